"""The topic samplers against formulas, enumeration and the prior."""

import itertools
from functools import cache
from types import SimpleNamespace

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import sparse, special, stats

import stickbreak as sb
from stickbreak.inference.gibbs.tokens import UNASSIGNED, fold_in, sweep, tally
from stickbreak.inference.gibbs.topics import Chain, Shared, first_shared
from stickbreak.inference.gibbs.word_lists import WordTopics
from stickbreak.inference.svi import topic_moves
from stickbreak.models import HDP, LDA, Corpus
from stickbreak.models.corpus import Tokens
from support import assert_mean, assert_share, crosstab, franchise_prior, quantile_grid

COUNTS = np.array([[2, 1, 0], [0, 1, 2]])
DOCUMENTS, WORDS = np.array([0, 0, 0, 1, 1, 1]), np.array([0, 0, 1, 1, 2, 2])
PRIORS = {"concentration": (4.0, 3.0), "doc_concentration": (4.0, 2.0), "smoothing": (4.0, 12.0)}
LEARNED = {name: dist.Gamma(*prior) for name, prior in PRIORS.items()}


def word_evidence(words, labels, size, smoothing, vocabulary=3):
    counts = crosstab(labels, words, (size, vocabulary))
    smoothing = np.atleast_1d(smoothing)[:, None]
    cells = special.poch(smoothing, counts.ravel()).prod(1)
    return cells / special.poch(vocabulary * smoothing, counts.sum(1)).prod(1)


@cache
def hdp_joint(extra=()):
    """Over all labellings on three sticks, of the corpus and any further (document, word) tokens: the evidence, the
    number of topics and the mean of each learned value."""
    grids = [quantile_grid(stats.gamma(shape, scale=1 / rate), 100) for shape, rate in PRIORS.values()]
    documents, words = np.hstack([[DOCUMENTS, WORDS], np.array(extra, int).reshape(-1, 2).T])
    prior = cache(lambda cells: franchise_prior(np.reshape(cells, (-1, 3)), *grids[:2]))
    topics, means = np.zeros(4), np.zeros(3)
    for labels in itertools.product(range(3), repeat=len(words)):
        first = prior(tuple(crosstab(documents, labels, (3, 3)).ravel()))
        second = word_evidence(words, labels, 3, grids[2])
        topics[len(set(labels))] += first.mean() * second.mean()
        means[:2] += second.mean() * np.array([(first.T * grids[0]).mean(), (first * grids[1]).mean()])
        means[2] += first.mean() * (second * grids[2]).mean()
    return topics.sum(), topics / topics.sum(), means / topics.sum()


@pytest.mark.parametrize(
    "method",
    [sb.Gibbs(2, 2500), sb.NUTS(2, 1200), pytest.param(sb.NUTS(2, 2000, moves=False), marks=pytest.mark.long)],
    ids=["gibbs", "nuts", "nuts alone"],
)
def test_hdp_matches_enumeration(method):
    fit = sb.fit(HDP(**LEARNED, truncation=3), COUNTS, method)
    evidence, topics, means = hdp_joint()
    drawn = fit.run.posterior.quantities
    for number in (1, 2, 3):
        assert_share(drawn["num_topics"] == number, topics[number], f"{number} topics")
    for name, mean in zip(PRIORS, means, strict=True):
        assert_mean(drawn[name], mean, 0.002 * mean, name)  # the grid's error
    for probe, token in enumerate(zip(fit.info["probe_documents"], fit.info["probe_words"], strict=True)):
        exact, chances = hdp_joint((token,))[0] / evidence, np.exp(drawn["log_probability"][..., probe])
        assert_mean(chances, exact, name=f"token {token}")
        # Summing the weights out only lowers the variance, so 400 spaced draws are within this.
        assert abs(fit.word_probs([token[0]])[0, token[1]] - exact) < 4.5 * chances.std() / np.sqrt(400)
    if isinstance(method, sb.Gibbs):
        exact = hdp_joint(((2, 0), (2, 2)))[0] / evidence
        assert np.exp(fit.log_predictive(np.array([[1, 0, 1]]), 4000)[0]) == pytest.approx(exact, rel=0.08)


def test_lda_matches_enumeration():
    labellings = np.array(list(itertools.product(range(2), repeat=6)))
    joint = [
        special.poch(0.4, crosstab(DOCUMENTS, labels, (2, 2))).prod() * word_evidence(WORDS, labels, 2, 0.3)[0]
        for labels in labellings
    ]
    fit = sb.fit(LDA(2, doc_concentration=0.8, smoothing=0.3), COUNTS, sb.Gibbs(2, 4000))
    labels = fit.run.posterior.states["labels"]
    for first, second in itertools.combinations(range(6), 2):
        together = np.average(labellings[:, first] == labellings[:, second], weights=joint)
        assert_share(labels[..., first] == labels[..., second], together, f"tokens {first} and {second}")


@pytest.mark.usefixtures("x64")
@pytest.mark.long
def test_geweke_simulating_words_between_sweeps_keeps_the_prior():
    """On 40 sticks, so that the search through blocks of topics is used."""
    rng, size, vocabulary, starts = np.random.default_rng(0), 40, 6, np.array([0, 7, 7, 10, 14])
    priors = {**PRIORS, "concentration": (20.0, 2.0)}
    program = HDP(**{name: dist.Gamma(*prior) for name, prior in priors.items()}, truncation=size).program()

    def from_prior():
        values = [rng.gamma(shape, 1 / rate) for shape, rate in priors.values()]
        breaks = np.append(rng.beta(1, values[0], size - 1), 1)
        weights, labels = breaks * np.cumprod(np.append(1, 1 - breaks[:-1])), []
        for length in np.diff(starts):
            urn = values[1] * weights
            for _ in range(length):
                labels.append(np.searchsorted(urn.cumsum(), rng.random() * urn.sum()))
                urn[labels[-1]] += 1
        return np.array(labels, np.int16), Shared(*map(np.float64, values), np.log(weights), np.arange(size))

    def summary(labels, shared):
        sticks = np.argsort(shared.order)[labels]
        shares = np.exp(shared.log_weights[[shared.order[0], labels[0]]])
        return [*shared[:3], *shares, len(set(labels)), labels[0] == labels[1], labels[0] == labels[-1], sticks.mean()]

    reference = np.array([summary(*from_prior()) for _ in range(10_000)])
    (labels, shared), visited = from_prior(), []
    for _ in range(12_000):
        topics = rng.dirichlet(np.full(vocabulary, shared.smoothing), size)
        words = (topics[labels].cumsum(1)[:, :-1] < rng.random((len(labels), 1))).sum(1).astype(np.uint32)
        corpus = _Simulated(starts, words, vocabulary)
        chain = Chain(program, corpus, labels, shared, rng)
        chain.step(2)
        labels, shared = chain.labels, chain.shared
        visited.append(summary(labels, shared))
    for index, (ours, theirs) in enumerate(zip(np.array(visited).T, reference.T, strict=True)):
        assert_mean(ours, theirs.mean(), stats.sem(theirs), f"summary {index}")


class _Simulated(SimpleNamespace):
    """A corpus whose tokens keep their order."""

    def __init__(self, starts, words, vocabulary):
        frequencies = np.bincount(words, minlength=vocabulary)
        super().__init__(
            tokens=Tokens(starts, words), words=range(vocabulary), lengths=np.diff(starts), frequencies=frequencies
        )

    def __len__(self):
        return len(self.lengths)


def test_a_new_token_follows_its_conditional_over_long_lists_and_leaves_no_trace():
    rng = np.random.default_rng(0)
    counts, shapes = rng.poisson(1.0, (3, 70)) * rng.uniform(0.5, 1, (3, 70)), rng.gamma(3, 0.1, 70)
    weights = shapes * (counts[1] + 0.4) / (counts.sum(0) + 3 * 0.4)
    state = WordTopics.of(sparse.csr_array(counts), np.full(3, 70))
    tokens, labels = (
        Tokens(np.arange(100_001), np.ones(100_000, np.uint32)),
        np.full((3, 100_000), UNASSIGNED, np.int16),
    )
    swept = sweep(tokens, labels, state, shapes, 0.4, rng.integers(2**63, size=100_000), passes=3, keep=False)
    np.testing.assert_allclose(swept.log_evidence, np.log(weights.sum() / shapes.sum()))
    for drawn in labels:
        assert stats.chisquare(np.bincount(drawn, minlength=70), 100_000 * weights / weights.sum()).pvalue > 1e-5
    np.testing.assert_allclose([state.row(word) for word in range(3)], counts, atol=1e-9)


def test_jumps_carry_a_document_between_topics_where_single_tokens_cannot():
    counts, words = np.array([[4.0, 1, 0, 0], [1, 2.5, 3, 0], [0.5, 2, 1, 0]]), np.array([0, 1, 0, 2, 1], np.uint32)
    shapes, own = 1e-9 * np.array([1, 2, 3, 4]), np.bincount(words)[:, None]
    exact = shapes * special.poch(counts + 0.4, own).prod(0) / special.poch(counts.sum(0) + 3 * 0.4, len(words))
    state = WordTopics.of(sparse.csr_array(counts), np.full(3, 4))
    labels = fold_in(Tokens(np.array([0, 5]), words), state, shapes, 0.4, 0, kept=100_000)
    assert (labels == labels[:, :1]).all()
    for topic, probability in enumerate(exact / exact.sum()):
        assert_share(labels[:, 0] == topic, probability, f"topic {topic}")
    np.testing.assert_allclose([state.row(word) for word in range(3)], counts, atol=1e-9)


def test_tables_follow_antoniak():
    tokens, rng = Tokens(np.arange(2) * 6, np.zeros(6, np.uint32)), np.random.default_rng(0)
    state, labels = WordTopics.of(sparse.csr_array([[6.0]]), np.ones(1, int)), np.zeros((1, 6), np.int16)
    seeds = rng.integers(2**63, size=(20_000, 1))
    tables = np.array([sweep(tokens, labels, state, np.array([1.7]), 0.1, seed, seat=True).tables[0] for seed in seeds])
    stirling = np.array([120, 274, 225, 85, 15, 1]) * 1.7 ** np.arange(1, 7)
    assert stats.chisquare(np.bincount(tables.astype(int))[1:], 20_000 * stirling / stirling.sum()).pvalue > 1e-5


def test_a_merge_joins_copies_of_a_topic_and_not_topics_that_overlap():
    rng = np.random.default_rng(0)
    topics = np.array([[1, 1, 1, 1, 0, 0, 0, 0], [1, 1, 1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 1, 1, 0, 0]]) / 4
    tokens = Corpus(np.array([rng.multinomial(40, topics[document % 3]) for document in range(90)])).tokens
    shared = first_shared(HDP().program(4), 3, 8)._replace(doc_concentration=2.0, smoothing=0.05)
    counts = sparse.csr_array(np.pad(1200 * topics.T, ((0, 0), (0, 1))))
    labels = fold_in(tokens, WordTopics.of(counts, np.full(8, 4)), shared.shapes, shared.smoothing, 0, 1)[0]
    labels[labels < 2] = rng.integers(2, size=np.count_nonzero(labels < 2))
    counts = tally(tokens.words, labels, (8, 4))
    targets = topic_moves.merges(counts, tokens, labels, shared, 1.0)
    assert targets[0] == targets[1] != targets[2] == 2
    np.testing.assert_allclose(topic_moves.merged(counts, targets).sum(1), counts.sum(1))
