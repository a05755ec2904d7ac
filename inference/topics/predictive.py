"""Predictions of a topic model, averaged over draws in which the weights and topics are summed out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.special import logsumexp

from stickbreak.inference.gibbs.tokens import UNASSIGNED, fold_in, sweep, tally
from stickbreak.inference.gibbs.word_lists import WordTopics
from stickbreak.inference.posterior import Posterior
from stickbreak.inference.svi.topics import Guide
from stickbreak.inference.topics import alignment
from stickbreak.inference.topics.invariants import draw_chances
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models.base import NDArray
from stickbreak.models.corpus import Corpus, Tokens

_BLOCK_TOKENS = 100_000
_KEPT_PASSES = 40
_PAIR_ENTRIES = 4_000_000


class TopicDraw(NamedTuple):
    counts: sparse.csr_array
    """Words by topics."""
    shapes: Float[NDArray, "T"]
    smoothing: float
    chain: int
    labels: Int[NDArray, "N"] | None
    """A sampler's. A guide has none, and treats fitted documents as it does new ones."""


class Documents(NamedTuple):
    """Some documents of a corpus."""

    corpus: Corpus
    rows: Int[NDArray, "n"]
    fitted: bool

    def blocks(self) -> Iterator["Documents"]:
        ends = np.cumsum(self.corpus.lengths[self.rows] + 100) // _BLOCK_TOKENS
        return (self._replace(rows=rows) for rows in np.split(self.rows, np.flatnonzero(np.diff(ends)) + 1))


@dataclass(frozen=True)
class Predictor:
    draws: list[TopicDraw]

    @classmethod
    def of(cls, corpus: Corpus | None, posterior: Posterior, most: int) -> Self:
        if "labels" not in posterior.states:
            pooled = posterior.info["pooled"]
            each = len(posterior.resume) // pooled
            guides = [Guide.from_leaves(posterior.resume[at * each : (at + 1) * each]) for at in range(pooled)]
            return cls(
                [TopicDraw(g.counts, g.shared.shapes, g.shared.smoothing, at, None) for at, g in enumerate(guides)]
            )
        assert corpus is not None
        (states, positions), words = posterior.spaced_states(most), corpus.tokens.words

        def draw(at: int) -> TopicDraw:
            labels, shapes = states["labels"][at], states["shapes"][at]
            counts = tally(words, labels, (len(corpus.words), len(shapes)))
            return TopicDraw(counts, shapes, states["smoothing"][at], positions[at] // posterior.shape[1], labels)

        return cls(in_parallel(draw, range(len(positions)), Progress()))

    def _each[Result](self, work: Callable[[int, TopicDraw], Result]) -> list[Result]:
        return in_parallel(lambda at: work(at, self.draws[at]), range(len(self.draws)), Progress())

    def _labels(self, block: Documents, kept: int, seed: int = 0) -> tuple[Tokens, list[Int[NDArray, "H n"]]]:
        """The block's tokens, and their labels under each draw. They do not depend on the other documents."""
        if block.fitted and self.draws[0].labels is not None:
            starts, places = block.corpus.tokens.positions(block.rows)
            held: list[Any] = [draw.labels for draw in self.draws]
            return Tokens(starts, block.corpus.tokens.words[places]), [labels[None, places] for labels in held]
        tokens = Tokens.of(block.corpus.counts[block.rows])
        room = np.bincount(tokens.words, minlength=len(block.corpus.words))

        def labels(at: int, draw: TopicDraw) -> NDArray:
            words = WordTopics.of(draw.counts, room)
            return fold_in(tokens, words, draw.shapes, draw.smoothing, seed * len(self.draws) + at, kept)

        return tokens, self._each(labels)

    def _doc_counts(self, block: Documents) -> list[sparse.csr_array]:
        tokens, labels = self._labels(block, kept=int(np.clip(_KEPT_PASSES // len(self.draws), 2, 10)))
        documents = tokens.documents
        return self._each(lambda at, draw: tally(documents, labels[at], (len(block.rows), len(draw.shapes))))

    def doc_topics(self, documents: Documents, matches: Int[NDArray, "S K"], most: int | None = None) -> NDArray:
        """Each document's share of each aligned topic, or of only the first `most`."""
        prior = alignment.averaged([sparse.csr_array(draw.shapes[None]) for draw in self.draws], matches).toarray()
        shares, done = np.empty((len(documents.rows), len(prior[0, :most]))), 0
        for block in documents.blocks():
            counts = alignment.averaged(self._doc_counts(block), matches)
            own = (counts[:, :most].toarray() + prior[:, :most]) / (counts.sum(1) + prior.sum())[:, None]
            shares[done : (done := done + len(own))] = own
        return shares

    @cached_property
    def _factors(self) -> tuple[sparse.csr_array, Float[NDArray, "V S"], Float[NDArray, "S*T"]]:
        """With m_k = n_k + V eta, a word's probability is the sum of (n_dk + a_k) (n_wk + eta) / m_k, over n_d + a.

        These are n_wk / m_k for all draws side by side, the terms without n_dk, and eta / m_k.
        """
        scaled, bases, floors = [], [], []
        for draw in self.draws:
            inverse = 1 / (draw.counts.sum(0) + draw.counts.shape[0] * draw.smoothing)
            scaled.append(sparse.csr_array(draw.counts * inverse))
            floors.append(draw.smoothing * inverse)
            bases.append(scaled[-1] @ draw.shapes + floors[-1] @ draw.shapes)
        return sparse.hstack(scaled, "csr"), np.stack(bases, 1), np.concatenate(floors)

    def _weights(self, block: Documents) -> tuple[sparse.csr_array, Float[NDArray, "n S"]]:
        """n_dk and 1, each over n_d + a and the number of draws."""
        strengths = np.array([draw.shapes.sum() for draw in self.draws])
        shares = 1 / (block.corpus.lengths[block.rows, None] + strengths) / len(strengths)
        stacked = sparse.hstack(self._doc_counts(block), "csr")
        rows = np.repeat(np.arange(len(shares)), np.diff(stacked.indptr))
        stacked.data *= shares[rows, stacked.indices // len(self.draws[0].shapes)]
        return stacked, shares

    def word_probs(self, documents: Documents) -> Float[NDArray, "n V"]:
        scaled, bases, floors = self._factors
        by_topic = scaled.T.tocsr()

        def rows(block: Documents) -> NDArray:
            weights, shares = self._weights(block)
            return np.asarray((weights @ by_topic).toarray() + shares @ bases.T + (weights @ floors)[:, None])

        return np.vstack(in_parallel(rows, list(documents.blocks()), Progress()))

    def log_completion(self, documents: Documents, rest: Corpus) -> Float[NDArray, "n"]:
        """The summed log probabilities of the tokens of `rest`, each as the next word of its document."""
        scaled, bases, floors = self._factors

        def totals(block: Documents) -> NDArray:
            (weights, shares), cells = self._weights(block), rest.counts[block.rows].tocoo()
            chances, step = (weights @ floors)[cells.row], 1 + _PAIR_ENTRIES * len(shares) // (1 + weights.nnz)
            for span in (slice(start, start + step) for start in range(0, cells.nnz, step)):
                rows, words = cells.row[span], cells.col[span]
                chances[span] += (weights[rows] * scaled[words]).sum(1) + (shares[rows] * bases[words]).sum(1)
            return np.bincount(cells.row, cells.data * np.log(chances), len(shares))

        return np.concatenate(in_parallel(totals, list(documents.blocks()), Progress()))

    def log_evidence(self, documents: Documents, particles: int) -> Float[NDArray, "n"]:
        """The log probability of each whole new document, by sequential importance sampling."""

        def estimate(block: Documents) -> NDArray:
            tokens = Tokens.of(block.corpus.counts[block.rows]).interleaved()
            room, repeats = (
                np.bincount(tokens.words, minlength=len(block.corpus.words)),
                -(-particles // len(self.draws)),
            )

            def weights(at: int, draw: TopicDraw) -> list[NDArray]:
                words, found = WordTopics.of(draw.counts, room), []
                for seed in range(at * repeats, (at + 1) * repeats):
                    labels, seeds = (
                        np.full((1, len(tokens.words)), UNASSIGNED, np.int16),
                        np.full(len(block.rows), seed),
                    )
                    found.append(
                        sweep(tokens, labels, words, draw.shapes, draw.smoothing, seeds, keep=False).log_evidence
                    )
                return found

            every = np.concatenate(self._each(weights))
            return np.asarray(logsumexp(every, 0) - np.log(len(every)))

        return np.concatenate(list(map(estimate, documents.blocks())))

    def log_likelihood(self, documents: Documents, chosen: Any, count: int) -> Float[NDArray, "count n"]:
        """Of the `chosen` among the documents' tokens, under `count` draws of the weights and topics."""
        parts = []
        for turn in range(-(-count // len(self.draws))):
            tokens, labels = self._labels(documents, 1, turn)
            words, column = np.unique(tokens.words[chosen], return_inverse=True)

            def one(at: int, draw: TopicDraw) -> NDArray:
                shapes = tally(tokens.documents, labels[at], (len(documents.rows), len(draw.shapes))).toarray()  # noqa: B023
                own, rng = draw.counts[words].toarray(), np.random.default_rng([turn, at])  # noqa: B023
                chances = draw_chances(
                    shapes + draw.shapes, own, draw.counts.sum(0), draw.smoothing, draw.counts.shape[0], rng
                )
                return np.asarray(np.log(chances[tokens.documents[chosen], column]))  # noqa: B023

            parts += self._each(one)
        return np.array(parts[:count])
