"""SVI for topic models: natural-gradient steps on minibatches of documents, with sampled, collapsed local steps.

Each topic's factor is Dirichlet(smoothing + counts). A step samples the labels of a minibatch with its weights and
the topics summed out, and moves the counts towards those that the corpus would have if it were all like the batch.
Nothing is kept of a document, so memory does not grow with the corpus.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.special import digamma

from stickbreak.inference.checkpoints import Loop
from stickbreak.inference.gibbs.tokens import UNASSIGNED, Swept, fold_in, sweep, tally
from stickbreak.inference.gibbs.topics import Chain, Seating, Shared, redraw_shared
from stickbreak.inference.gibbs.word_lists import WordTopics
from stickbreak.inference.methods import SVI
from stickbreak.inference.posterior import Draw, stack
from stickbreak.inference.svi import topic_moves
from stickbreak.inference.svi.restarts import Restart, Sample
from stickbreak.inference.topics import invariants
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models.base import NDArray
from stickbreak.models.corpus import Corpus, Tokens
from stickbreak.models.topics import TopicProgram

_BATCH_TOKENS = 50_000
_FEWEST_BATCHES = 4
_LOCAL_SWEEPS = 16
_STARTING_TOKENS = 2e6
_MERGE_EVERY = 6
_LEAST_RATE = 0.02
_SPARSE_BELOW = 0.2
_WINDOW_STEPS = 24, 200
_MOST_WINDOWS, _MOST_TOKENS = 100, 1e8
_LEVEL = 0.005
"""The gain in nats a token, from one window of steps to the next, below which the steps end."""


class Guide(NamedTuple):
    data: Float[NDArray, "C"]
    indices: Int[NDArray, "C"]
    indptr: Int[NDArray, "V+1"]
    shared: Shared
    seating: Seating

    @property
    def counts(self) -> sparse.csr_array:
        """Words by topics."""
        return sparse.csr_array(self[:3], (len(self.indptr) - 1, len(self.shared.order)))

    @classmethod
    def from_leaves(cls, leaves: list[NDArray]) -> Guide:
        return cls(leaves[0], leaves[1], leaves[2], Shared(*leaves[3:8]), Seating(*leaves[8:]))


@dataclass
class _Optimiser:
    program: TopicProgram
    corpus: Corpus
    counts: sparse.csr_array
    shared: Shared
    seating: Seating
    rng: np.random.Generator
    seen: float
    steps: int = 0

    @classmethod
    def start(
        cls, program: TopicProgram, corpus: Corpus, documents: Int[NDArray, "n"], budget: int, rng: np.random.Generator
    ) -> Self:
        """From collapsed Gibbs on a sample, since a random start leaves the steps in a poor optimum."""
        sample = corpus[documents]
        chain, size = Chain.start(program, sample, rng), sample.num_tokens
        for _ in range(min(budget, int(np.clip(_STARTING_TOKENS / size, 10, 150)))):
            chain.step(2)
        counts = tally(sample.tokens.words, chain.labels, (len(corpus.words), program.truncation))
        seating = Seating(
            chain.sweep_tokens(seat=True),
            np.zeros(2),
            np.array([_expected_rate(chain.shared.doc_concentration, sample.lengths), 0]),
        )
        return cls(program, corpus, counts, chain.shared, seating, rng, size)

    def snapshot(self) -> tuple[Guide, float, int, np.random.Generator]:
        guide = Guide(self.counts.data, self.counts.indices, self.counts.indptr, self.shared, self.seating)
        return guide, self.seen, self.steps, self.rng

    def restore(self, guide: Guide, seen: float, steps: int, _: np.random.Generator) -> None:
        self.counts, self.shared, self.seating = guide.counts, guide.shared, guide.seating
        self.seen, self.steps = seen, steps

    def step(self, documents: Int[NDArray, "B"], passes: float, merge: bool) -> tuple[float, int]:
        """Returns the log probability of the batch's tokens before the step, and their number."""
        tokens, total = Tokens.of(self.corpus.counts[documents]).interleaved(), self.corpus.num_tokens
        size, shared = len(tokens.words), self.shared
        # Until the first pass ends, the counts stand for the tokens seen so far.
        seen = min(self.seen + size, total)
        rate = max(size / seen, _LEAST_RATE) if self.seen < total else _rate(size / total, passes)
        keep, scale = (1 - rate) * seen / self.seen, rate * seen / size
        counts = keep * self.counts
        labels, swept = self._local_step(tokens, counts)
        counts = _thinned(counts, _SPARSE_BELOW * scale, self.rng) + scale * tally(tokens.words, labels, counts.shape)
        by_topic = keep * self.seating.by_topic + scale * swept.tables
        if self.program.has_sticks:
            if merge:
                targets = topic_moves.merges(counts, tokens, labels, shared, seen / size)
                counts, by_topic = topic_moves.merged(counts, targets), np.bincount(targets, by_topic, len(targets))
            counts = topic_moves.without_dust(counts, scale)
        counts.data *= seen / counts.sum()
        self.counts, self.seen, self.steps = counts, seen, self.steps + 1
        doc_rate = _expected_rate(shared.doc_concentration, np.diff(tokens.starts))
        self._update_shared(by_topic, keep * self.seating.rates[0] + scale * doc_rate)
        return float(swept.log_evidence.sum()), size

    def _local_step(self, tokens: Tokens, counts: sparse.csr_array) -> tuple[Int[NDArray, "n"], Swept]:
        words = WordTopics.of(counts, np.bincount(tokens.words, minlength=counts.shape[0]))
        labels, shared = np.full((1, len(tokens.words)), UNASSIGNED, np.int16), self.shared
        seeds = self.rng.integers(2**63, size=len(tokens.starts) - 1)
        return labels[0], sweep(
            tokens, labels, words, shared.shapes, shared.smoothing, seeds, _LOCAL_SWEEPS, seat=True, jump=True
        )

    def _update_shared(self, by_topic: Float[NDArray, "T"], doc_rate: float) -> None:
        """The log joint is linear in the tables and rates, so their means give the optimal factor to draw from."""
        smoothing, size, totals = self.shared.smoothing, self.counts.shape[0], self.counts.sum(0)
        sample = self.counts.data[:: 1 + self.counts.nnz // 20_000]
        # A fraction of a token stands for a whole one that is there some of the time.
        each = np.minimum(sample, 1) + smoothing * (digamma(smoothing + np.maximum(sample, 1)) - digamma(smoothing + 1))
        tables = np.array([by_topic.sum(), each.mean() * self.counts.nnz])
        rates = np.array([doc_rate, size * _expected_rate(size * smoothing, totals)])
        self.seating = Seating(np.where(totals >= 0.5, np.maximum(by_topic, 0.5), 0), tables, rates)
        self.shared = redraw_shared(self.program, self.shared, self.seating, self.rng)


def _rate(share: float, passes: float) -> float:
    """Early on, a pass forgets most of the one before, so that a document does not hold its own words in place."""
    return float(np.clip(3 * share, _LEAST_RATE, 0.5) * (1 + passes / 8) ** -0.6)


def _expected_rate(strength: float, customers: NDArray) -> float:
    return float((digamma(strength + customers) - digamma(strength)).sum())


def _thinned(counts: sparse.csr_array, least: float, rng: np.random.Generator) -> sparse.csr_array:
    """Small counts are rounded at random to `least` or 0, which keeps their means and the matrix sparse."""
    small = np.flatnonzero(counts.data < least / 2)
    counts.data[small] = least * (least * rng.random(len(small)) < counts.data[small])
    counts.eliminate_zeros()
    return counts


def restarts(
    program: TopicProgram, corpus: Corpus, method: SVI, rng: np.random.Generator, progress: Progress
) -> list[Restart]:
    filled = np.flatnonzero(corpus.lengths)
    parts = max(_FEWEST_BATCHES, -(-corpus.num_tokens // _BATCH_TOKENS))
    count = min(len(filled), -(-len(filled) // method.batch_size) if method.batch_size else parts)
    window = int(np.clip(count, *_WINDOW_STEPS))
    budget = max(count, min(_MOST_WINDOWS * window, count * int(_MOST_TOKENS / corpus.num_tokens)))

    def run(stream: np.random.Generator) -> Restart:
        order = stream.permutation(filled)
        batches = np.array_split(order, count)
        sample = order[::-1][: 1 + np.searchsorted(np.cumsum(corpus.lengths[order[::-1]]), _BATCH_TOKENS)]
        now = _Optimiser.start(program, corpus, sample, 3 * (method.steps or _MOST_WINDOWS), stream)
        scores, earlier, converged = list[tuple[float, int]](), -np.inf, False
        loop = Loop(progress.checkpoints, lambda: (now.snapshot(), np.array(scores), earlier, converged))

        def unfinished() -> bool:
            return bool(now.steps < (method.steps or budget) and (method.steps or not converged or now.steps < count))

        while unfinished():
            before = now.steps
            scores.append(now.step(batches[now.steps % count], now.steps / count, len(scores) % _MERGE_EVERY == 1))
            if len(scores) == window:
                latest = np.divide(*np.sum(scores, 0))
                scores, earlier, converged = [], latest, converged or bool(latest - earlier < _LEVEL)
            if saved := loop.turn(not unfinished()):
                now.restore(*saved[0])
                scores, earlier, converged = saved[1].tolist(), *saved[2:]
            progress.advance(now.steps - before)
        bound = corpus.num_tokens * float(earlier if np.isfinite(earlier) else np.divide(*np.sum(scores, 0)))
        now.counts.data *= corpus.num_tokens / now.seen
        leaves = jax.tree.leaves(now.snapshot()[0])
        info = {"guide": "conjugate", "truncation": program.truncation, "batches": count}
        return Restart(sampler(program, probes, leaves), bound, now.steps, converged, info, leaves)

    probes, streams = invariants.Probes.of(corpus), rng.spawn(method.restarts or 2)
    progress.begin("optimising", method.steps and method.steps * len(streams))
    return in_parallel(run, streams, progress)


def sampler(program: TopicProgram, probes: invariants.Probes, leaves: list[NDArray]) -> Sample:
    guide = Guide.from_leaves(leaves)

    def sample(seeds: Any) -> Draw:
        words = WordTopics.of(guide.counts, np.bincount(probes.tokens.words, minlength=len(guide.indptr) - 1))
        shared, draws = guide.shared, []
        for rng in map(np.random.default_rng, seeds):
            shared = redraw_shared(program, shared, guide.seating, rng)
            labels = fold_in(probes.tokens, words, shared.shapes, shared.smoothing, int(rng.integers(2**63)), kept=1)
            draws.append(invariants.record(program, probes, labels[0], words, shared, rng))
        drawn: Draw = stack(draws)
        return drawn

    return sample
