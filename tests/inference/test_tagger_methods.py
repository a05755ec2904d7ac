import itertools

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.infer.util import log_density
from scipy import optimize, special, stats

import stickbreak as sb
from stickbreak.inference.diagnostics import effective_size
from stickbreak.inference.posterior import Posterior
from stickbreak.inference.tagging import sweeps
from stickbreak.inference.tagging.blocks import in_blocks
from stickbreak.inference.tagging.evaluation import chunks
from stickbreak.inference.tagging.predictive import Predictive, Weights
from stickbreak.models import HMMTagger, LinearChainCRF, Sentences
from stickbreak.models.tagging.hmm import Counts
from stickbreak.models.tagging.sentences import objects
from support import LIMIT, assert_mean, assert_share, log_forward, path_counts

PLAIN, VARYING = "U0:%x[0,0]\nU1:%x[-1,0]\nU\nB", "U0:%x[0,0]\nB\nB1:%x[0,0]"
FULL = [[("a", "X"), ("b", "Y"), ("a", "Z"), ("c", "X")], [("b", "X")], [("c", "Z"), ("c", "Y"), ("a", "X")]]
PARTIAL = [*FULL, [("a", None), ("c", {"X", "Y"}), ("b", "Z")]]


def stored(draws):
    return Weights(Posterior("nuts", {"x": draws[None, :, 0]}, {}, {"weights": draws[None]}, 1, {}))


class Enumerated:
    def __init__(self, template, index, sentences):
        self.paths, self.counts = zip(*(path_counts(template, index, rows) for rows in sentences), strict=True)
        self.agree = [
            np.array(
                [
                    all(row[-1] is None or label in row[-1] for row, label in zip(rows, path, strict=True))
                    for path in paths
                ]
            )
            for rows, paths in zip(sentences, self.paths, strict=True)
        ]

    def chances(self, weights):
        return [special.softmax(weights @ counts.T, -1) for counts in self.counts]

    def log_likelihood(self, weights):
        return sum(np.log(chances @ agree) for chances, agree in zip(self.chances(weights), self.agree, strict=True))

    def gradient(self, weights):
        parts = zip(self.chances(weights), self.agree, self.counts, strict=True)
        return sum((chances * agree / (chances @ agree) - chances) @ counts for chances, agree, counts in parts)


@pytest.mark.parametrize(
    ("template", "pairs", "data"), [(PLAIN, "seen", FULL), (PLAIN, "all", PARTIAL), (VARYING, "seen", PARTIAL)]
)
def test_the_likelihood_and_gradient_equal_enumeration_in_blocks_and_in_the_program(template, pairs, data, x64):
    model = LinearChainCRF(template, scale=2, pairs=pairs)
    prepared = model.prepare(data)
    exact, weights = (
        Enumerated(template, prepared.index, data),
        np.random.default_rng(0).normal(size=prepared.index.size),
    )
    gradient = np.zeros_like(weights)
    loss = sum(block.loss(weights, gradient).sum() for block in in_blocks(prepared, most=4))
    np.testing.assert_allclose(
        [-loss, *-gradient], [exact.log_likelihood(weights), *exact.gradient(weights)], atol=1e-12
    )
    joint = jax.jit(jax.value_and_grad(lambda z: log_density(model, (prepared,), {}, {"standardised": z})[0]))
    value, slope = joint(weights / 2)
    np.testing.assert_allclose(value, stats.norm.logpdf(weights / 2).sum() - loss)
    np.testing.assert_allclose(slope, -2 * gradient - weights / 2, atol=1e-12)


@given(st.integers(0, 10**6), st.integers(1, 9), st.sampled_from([1, 99]), st.sampled_from([1, 5000]))
def test_the_quick_sweep_is_exact_wherever_it_answers(seed, size, reach, scale):
    rng = np.random.default_rng(seed)
    scores, moves = scale * rng.normal(size=(60, size)), reach * rng.choice([-1.0, 1.0], (size, size))
    scores[:, 1:][rng.random((60, size - 1)) < 0.3] = -np.inf
    added, states, counts = sweeps.marginals(scores, moves, np.arange(60) == 0)
    forward, backward = [scores[0]], [np.zeros(size)]
    for early, late in zip(scores[1:], scores[:0:-1], strict=True):
        forward.append(special.logsumexp(forward[-1][:, None] + moves, 0) + early)
        backward.insert(0, special.logsumexp(moves + late + backward[0], 1))
    total, forward, backward = special.logsumexp(forward[-1]), np.array(forward), np.array(backward)
    pairs = np.exp(forward[:-1, :, None] + moves + (scores + backward)[1:, None] - total).sum(0)
    np.testing.assert_allclose(
        [added.sum(), *states.flat, *counts.flat],
        [total, *np.exp(forward + backward - total).flat, *pairs.flat],
        atol=1e-7,
    )
    assert sweeps.marginals(scores, moves, np.arange(60) == 0) and not sweeps.marginals(
        scores - np.inf, moves, np.arange(60) == 0
    )


@pytest.mark.parametrize(("template", "size"), [(PLAIN, 1), (PLAIN, 150), (VARYING, 1)])
def test_predictions_equal_enumeration_over_paths_and_draws(template, size):
    """The last sentence's labels are given, so they also tilt the draws."""
    prepared, new = LinearChainCRF(template).prepare(FULL), [[("a", None), ("new", None), ("c", None)], PARTIAL[-1]]
    draws = size * np.random.default_rng(1).normal(size=(3, prepared.index.size))
    predictive = Predictive(stored(draws), prepared.other(new))
    exact, labels = Enumerated(template, prepared.index, new), objects(prepared.index.labels)
    parts = (
        prepared.other(new).sentences.split(by_token)
        for by_token in (
            predictive.marginals(),
            predictive.best_path(),
            predictive.sample_paths(400, np.random.default_rng(0)).T,
        )
    )
    for at, (marginals, best, sampled, found) in enumerate(zip(*parts, predictive.best_paths(5), strict=True)):
        paths, joint = exact.paths[at], exact.chances(draws)[at].mean(0) * exact.agree[at]
        chances = joint / joint.sum()
        order = np.argsort(np.where(exact.agree[at], -exact.counts[at] @ draws.mean(0), np.inf))[:5]
        np.testing.assert_allclose(predictive.log_predictive()[at], np.log(joint.sum()), atol=1e-9)
        np.testing.assert_allclose(marginals, np.tensordot(chances, paths[..., None] == labels, 1), atol=1e-9)
        assert [labels[path].tolist() for path, _ in found] == paths[order].tolist() and (found[0][0] == best).all()
        np.testing.assert_allclose([chance for _, chance in found], chances[order], atol=1e-9)
        assert_share((labels[sampled.T] == paths[chances.argmax()]).all(1), chances.max())


def test_a_wide_posterior_scores_a_long_sentence_without_bias():
    """Under independent symmetric weights, each of 40 words has either label with probability one half."""
    sentence = [(str(word), "XY"[word % 2]) for word in range(40)]
    prepared = LinearChainCRF("U:%x[0,0]", pairs="all").prepare([[*sentence[:-1], ("39", None)]])
    draws = 5 * np.random.default_rng(0).normal(size=(400, prepared.index.size))
    predictive = Predictive(stored(draws), prepared)
    assert predictive.log_predictive()[0] == pytest.approx(39 * np.log(0.5), abs=LIMIT * np.sqrt(39 / 400))
    assert special.logsumexp(predictive.log_likelihood(draws)) - np.log(400) < 39 * np.log(0.5) - 5


def test_the_pair_by_pair_score_is_exact_where_all_draws_are_alike():
    for template in (PLAIN, VARYING):
        prepared = LinearChainCRF(template).prepare(PARTIAL)
        draws = np.random.default_rng(0).normal(size=(1, prepared.index.size)).repeat(2, 0)
        predictive = Predictive(stored(draws), prepared)
        np.testing.assert_allclose(predictive._pair_by_pair(*predictive.blocks), predictive.log_likelihood(draws)[0])


@pytest.mark.parametrize("prior", ["normal", "laplace"])
def test_the_point_estimate_meets_the_conditions_of_an_optimum(prior):
    fit = sb.fit(LinearChainCRF(PLAIN, prior, 3, "all"), PARTIAL, sb.MAP(tolerance=1e-12))
    weights, exact = fit.posterior_weights.mean, Enumerated(PLAIN, fit.index, PARTIAL)
    slope, zero = exact.gradient(weights), weights == 0
    penalty, pull = (
        (weights @ weights / 18, weights / 9)
        if prior == "normal"
        else (np.abs(weights).sum() / 3, np.sign(weights) / 3)
    )
    np.testing.assert_allclose(slope[~zero], pull[~zero], atol=1e-5)
    assert (np.abs(slope[zero]) <= 1 / 3 + 1e-5).all() and (zero.mean() > 0.5) == (prior == "laplace")
    assert fit.info["objective"] == pytest.approx(penalty - exact.log_likelihood(weights)) and fit.diagnose().ok
    assert not sb.fit(fit.model, PARTIAL, sb.MAP(steps=1)).diagnose().ok


@pytest.mark.parametrize("outlier", [1, 1e5, 1e11])
def test_values_on_any_scale_reach_the_optimum_of_logistic_regression(outlier):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 3)) * [1e-2, 1, 1e6]
    labels = (rng.logistic(size=300) < values @ [1, 1, 1e-6]).astype(int)
    values[0, 1], labels[0] = outlier, 1
    fit = sb.fit(
        LinearChainCRF(scale=1), [[({"x": row}, label)] for row, label in zip(values, labels, strict=True)], "map"
    )

    def objective(slopes):  # the difference of two weights has variance 2
        return np.logaddexp(0, (1 - 2 * labels) * (values @ (slopes / [1, 1, 1e6]))).sum() + slopes[:2] @ slopes[:2] / 4

    assert fit.info["objective"] == pytest.approx(optimize.minimize(objective, np.ones(3)).fun, 1e-4)


@pytest.mark.parametrize("scale", [0.5, 3])
def test_the_scale_that_made_the_data_is_found(scale):
    """400 weights give the scale to about 5%. The search's grid and the guide's bias may make that 40%."""
    rng = np.random.default_rng(0)
    words, weights = rng.integers(100, size=(400, 10)), rng.normal(0, scale, (100, 4))
    data = words.tolist(), (weights[words] + rng.gumbel(size=(400, 10, 4))).argmax(-1).tolist()
    model = LinearChainCRF("U:%x[0,0]", pairs="all")
    found = sb.fit(model, data, "map").info["scale"], sb.fit(model, data, sb.SVI(draws=40)).summary()["mean"]["scale"]
    assert np.abs(np.log(np.array(found) / scale)).max() < np.log(1.4)


@pytest.mark.parametrize(("low", "high"), [(0, 1000), (1.001, 1.005), (5, 9)])
def test_a_vague_or_narrow_prior_of_the_scale_is_obeyed(low, high):
    model = LinearChainCRF(PLAIN, scale=dist.Uniform(low, high))
    rng = np.random.default_rng(0)
    noise = [[(str(word), label) for word, label in rng.integers([30, 2], size=(5, 2)).tolist()] for _ in range(20)]
    draws = sb.fit(model, noise, sb.SVI(steps=101, draws=40, batch_size=50)).idata.posterior["scale"]
    assert low < sb.fit(model, noise, "map").info["scale"] < low + 1
    assert low < draws.min() < draws.max() < high


TINY, TINY_DATA = (
    "U\nB",
    [[("", "X"), ("", "X"), ("", "Y")], [("", "X"), ("", "X")], [("", "Y")], [("", None), ("", "Y")]],
)


def quadrature(size, points):
    nodes, masses = special.roots_hermitenorm(points)
    grid = np.array(list(itertools.product(range(points), repeat=size)))
    return nodes[grid], masses[grid].prod(1) / masses.sum() ** size


def test_nuts_matches_quadrature_and_draws_on_after_loading(tmp_path):
    fit = sb.fit(LinearChainCRF(TINY, scale=1.5), TINY_DATA, sb.NUTS(2, 500, 100))
    nodes, masses = quadrature(fit.index.size, 24)
    masses = masses * np.exp(Enumerated(TINY, fit.index, TINY_DATA).log_likelihood(1.5 * nodes))
    loaded = sb.load(fit.save(tmp_path / "fit.nc"))
    assert loaded.idata.equals(fit.idata) and fit.idata.log_likelihood["tags"].shape == (2, 500, 4)
    draws = loaded.extend().idata.posterior["weights"].to_numpy().astype(float)
    assert draws.shape[1] == 1000 and effective_size(draws[..., 0]) > 200
    for at, power in itertools.product(range(fit.index.size), (1, 2)):
        assert_mean(draws[..., at] ** power, np.average((1.5 * nodes[:, at]) ** power, weights=masses))


@pytest.mark.parametrize("prior", ["normal", "laplace"])
def test_svi_finds_the_best_mean_field_guide(prior):
    """Stochastic steps stop short of the optimum by a little: here by under a twentieth of a nat."""
    data = 5 * TINY_DATA
    fit = sb.fit(LinearChainCRF(TINY, prior, 1.5), data, sb.SVI(draws=100, batch_size=20))
    (nodes, masses), exact = quadrature(fit.index.size, 7), Enumerated(TINY, fit.index, TINY_DATA)

    def loss(point):
        mean, sd = point[:4], np.exp(point[4:])
        cost = (mean**2 + sd**2) / 4.5 if prior == "normal" else stats.foldnorm.mean(np.abs(mean) / sd, scale=sd) / 1.5
        return cost.sum() - np.log(sd).sum() - 5 * masses @ exact.log_likelihood(mean + sd * nodes)

    mean, sd = fit.posterior_weights.guide
    assert 0 <= loss(np.r_[mean, np.log(sd)].astype(float)) - optimize.minimize(loss, np.zeros(8)).fun < 0.05
    draws = fit.posterior_weights.draws
    assert np.abs(draws.std(0) / sd - 1).max() < LIMIT / np.sqrt(len(draws))


def test_a_full_guide_on_the_program_finds_the_correlation_that_the_likelihood_leaves():
    """Only the difference of the two labels' weights matters, so their sum keeps its prior variance of 2."""
    data = [[("", label)] for label in "XXXY" * 25]
    fit = sb.fit(LinearChainCRF("U\n", scale=1), data, sb.SVI("full", draws=400))
    first, second = fit.posterior_weights.draws.T
    assert np.std(first + second) == pytest.approx(np.sqrt(2), rel=LIMIT / np.sqrt(800) + 0.05)
    assert fit.marginals([[""]])[0]["X"][0] == pytest.approx(0.745, abs=0.02)


def test_the_hidden_markov_tagger_decodes_with_its_posterior_means():
    model = HMMTagger()
    fit, (moves, emissions) = sb.fit(model, FULL), Counts(model, model.prepare(FULL)).means()
    scores = np.log(emissions[:, [2, 0, 1]].T) + np.outer([0, 0, 1], np.log(moves[:3, 3]))
    joint = np.log(moves[3, 1] * moves[1, 0] * moves[0, 2]) + scores[[0, 1, 2], [1, 0, 2]].sum()
    expected = joint - log_forward(np.log(moves[3, :3]), np.log(moves[:3, :3]), scores)
    np.testing.assert_allclose(fit.log_predictive([[("c", "Y"), ("a", "X"), ("b", "Z")]]), [expected], rtol=1e-5)
    words = {"V": ["walking", "singing", "eating"], "N": ["nation", "station", "motion"], "P": ["Rome", "Oslo", "Bern"]}
    spelled = sb.fit(model, [[(word, label)] for label, some in words.items() for word in some])
    assert spelled.predict([["jumping"], ["lotion"], ["Paris"]]) == [["V"], ["N"], ["P"]]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("B-A I-A B-A I-B O I-A | I-A", "0-2A 2-3A 3-4B 5-6A 6-7A"),
        ("I-A E-A I-A S-A I-A U-B-C L-A", "0-2A 2-3A 3-4A 4-5A 5-6B-C 6-7A"),
        ("B M E M S | E O", "0-3 3-4 4-5 5-6"),
    ],
)
def test_chunks_follow_conlleval(labels, expected):
    sentences = Sentences.of([part.split() for part in labels.split("|")])
    found = chunks(sentences.columns[0], sentences)
    assert " ".join(f"{first}-{end}{kind}" for first, end, kind in found.to_numpy()) == expected
