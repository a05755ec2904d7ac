"""Predictions of hierarchical LDA, averaged over draws of the tree."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.special import logsumexp, softmax

from stickbreak.inference.gibbs.nested import compact, level_counts, node_counts, parents_of
from stickbreak.inference.native import kernel, uniform
from stickbreak.inference.posterior import Posterior, spread
from stickbreak.inference.svi.restarts import origins
from stickbreak.inference.topics.predictive import Documents
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models.base import NDArray
from stickbreak.models.corpus import Corpus, Tokens
from stickbreak.models.random import GOLDEN, log_gammas

_CLOSE, _REFINING_STEPS = 15.0, 20_000
_FILTERED_WORK = 1000
"""Trees times their nodes, for new documents."""


def draw_chances(
    doc_shapes: Float[NDArray, "M L"],
    held: NDArray,
    totals: NDArray,
    smoothing: NDArray,
    words: int,
    rng: np.random.Generator,
) -> Float[NDArray, "M"]:
    """A draw of each token's probability, given the counts of its word and of all words along its path."""
    chances = softmax(log_gammas(np.stack([held + smoothing, totals - held + (words - 1) * smoothing]), rng), 0)[0]
    return np.asarray((softmax(log_gammas(doc_shapes, rng), 1) * chances).sum(1))


class Filtered(NamedTuple):
    """For each path of `TreeDraw.options`."""

    log_joints: Float[NDArray, "P"]
    chances: Float[NDArray, "P H"]
    """Of each word asked for, as the document's next."""


@kernel
def _filter(
    counts: NDArray,
    totals: NDArray,
    paths: NDArray,
    words: NDArray,
    asked: NDArray,
    priors: NDArray,
    scratch: Any,
    seed: Any,
    found: Filtered,
) -> None:
    """One particle for each path: it reads the tokens in turn, and draws each one's level given those before it."""
    (shapes, smoothing, padding), (seen, own, running) = priors, scratch
    for particle in range(len(paths)):
        path, mass, product = paths[particle], 0.0, 1.0
        for level in range(len(path)):
            own[level] = 0
            mass += shapes[level]
            for word in range(len(seen)):
                seen[word, level] = counts[path[level], word] + smoothing[level]
        for token in range(len(words) + len(asked)):
            word, total, chosen = words[token] if token < len(words) else asked[token - len(words)], 0.0, 0
            for level in range(len(path)):
                total += (
                    (own[level] + shapes[level])
                    * seen[word, level]
                    / (totals[path[level]] + padding[level] + own[level])
                )
                running[level] = total
            if token >= len(words):
                found.chances[particle, token - len(words)] = total / mass
                continue
            seed += GOLDEN
            point = uniform(seed) * total
            for level in range(len(path) - 1):
                chosen += running[level] <= point
            own[chosen] += 1
            seen[word, chosen] += 1
            product *= total / mass
            mass += 1
            if product < 1e-200:
                found.log_joints[particle] += math.log(product)
                product = 1.0
        found.log_joints[particle] += math.log(product)


@dataclass(frozen=True)
class TreeDraw:
    """Nodes are numbered from 0 without gaps."""

    counts: sparse.csr_array
    """Words by nodes."""
    paths: Int[NDArray, "D L"]
    by_level: Float[NDArray, "D L"]
    shapes: Float[NDArray, "L"]
    smoothing: Float[NDArray, "L"]
    concentration: Float[NDArray, "L-1"]
    chain: int = 0
    seed: int = 0

    @cached_property
    def totals(self) -> Float[NDArray, "K"]:
        return np.asarray(self.counts.sum(0))

    @cached_property
    def options(self) -> tuple[Int[NDArray, "K L"], Float[NDArray, "K"]]:
        """For each node, the path that leaves the tree there, or ends there, and its log prior. A new node is K."""
        parents, sizes = parents_of(self.paths), np.bincount(self.paths.ravel())
        options, log_priors, leaving = (
            np.full((len(sizes), len(self.shapes)), len(sizes)),
            np.zeros(len(sizes)),
            np.zeros(len(sizes)),
        )
        for level, nodes in enumerate(map(np.unique, self.paths.T)):
            if level:
                above = parents[nodes]
                options[nodes] = options[above]
                log_priors[nodes] = log_priors[above] + np.log(
                    sizes[nodes] / (sizes[above] + self.concentration[level - 1])
                )
            if level < len(self.concentration):
                leaving[nodes] = -np.log1p(sizes[nodes] / self.concentration[level])
            options[nodes, level] = nodes
        return options, log_priors + leaving

    def filtered(self, given: Corpus, rows: Int[NDArray, "n"], asked: Corpus | None = None) -> Iterator[Filtered]:
        """New documents, each on its own."""
        ours = Tokens.of(given.counts[rows]).interleaved()
        theirs = Tokens.of(asked.counts[rows]) if asked else Tokens(0 * ours.starts, ours.words)
        for at in range(len(rows)):
            yield self._document(*(own.words[own.starts[at] : own.starts[at + 1]] for own in (ours, theirs)))

    def _document(self, read: Int[NDArray, "N"], wanted: Int[NDArray, "H"]) -> Filtered:
        """By sequential importance sampling: one particle for every path, then many for those that come close."""
        (options, log_priors), totals = self.options, np.r_[self.totals, 0]
        priors = np.stack([self.shapes, self.smoothing, self.smoothing * self.counts.shape[0]])
        distinct, local = np.unique(np.r_[read, wanted], return_inverse=True)
        cells, counts = self.counts[distinct].tocoo(), np.zeros((len(totals), len(distinct)))
        counts[cells.col, cells.row] = cells.data
        scratch = np.zeros((len(distinct), len(self.shapes))), *np.zeros((2, len(self.shapes)))

        def particles(chosen: NDArray, stream: int) -> Filtered:
            found = Filtered(log_priors[chosen], np.zeros((len(chosen), len(wanted))))
            _filter(
                counts,
                totals,
                options[chosen],
                local[: len(read)],
                local[len(read) :],
                priors,
                scratch,
                np.uint64(stream),
                found,
            )
            return found

        found = particles(np.arange(len(options)), 2 * self.seed)
        close = np.flatnonzero(found.log_joints > found.log_joints.max() - _CLOSE)
        each = int(np.clip(_REFINING_STEPS // (len(close) * (len(local) + 1)), 2, 500))
        again = particles(close.repeat(each), 2 * self.seed + 1)
        logs = again.log_joints.reshape(len(close), each)
        found.log_joints[close] = sums = np.logaddexp.reduce(logs, 1)
        found.chances[close] = (
            np.exp(logs - sums[:, None])[:, None] @ again.chances.reshape(*logs.shape, len(wanted))
        )[:, 0]
        found.log_joints[close] -= np.log(each)
        return found

    def shares(self, rows: Int[NDArray, "n"]) -> Float[NDArray, "n L"]:
        """Of fitted documents, over the levels."""
        shapes = self.by_level[rows] + self.shapes
        return np.asarray(shapes / shapes.sum(1, keepdims=True))

    def held(self, rows: Int[NDArray, "M"], words: Int[NDArray, "M"]) -> Float[NDArray, "M L"]:
        """The count of each word along the path of each fitted document."""
        nodes = self.paths[rows]
        return np.reshape(
            self.counts[np.repeat(words, nodes.shape[1]), nodes.ravel()] if len(rows) else [], nodes.shape
        )

    def weights(self, rows: Int[NDArray, "n"]) -> Float[NDArray, "n L"]:
        """A word's probability is the sum of these times its smoothed counts along the path."""
        return np.asarray(self.shares(rows) / (self.totals[self.paths[rows]] + self.counts.shape[0] * self.smoothing))


@dataclass(frozen=True)
class TreePredictor:
    draws: list[TreeDraw]

    @classmethod
    def of(cls, corpus: Corpus | None, posterior: Posterior, most: int) -> Self:
        assert corpus is not None
        states, positions = posterior.spaced_states(most)
        chains = origins(posterior, positions)

        def draw(at: int) -> TreeDraw:
            paths, levels = compact(states["paths"][at]), states["levels"][at]
            counts, by_level = (
                node_counts(corpus, paths, levels, paths.max() + 1),
                level_counts(corpus.tokens, levels, paths.shape[1]),
            )
            settings = (states[name][at] for name in ("shapes", "smoothing", "concentration"))
            return TreeDraw(counts, paths, by_level, *settings, chain=chains[at], seed=at)  # type: ignore[misc]

        return cls(in_parallel(draw, range(len(positions)), Progress()))

    @cached_property
    def _few(self) -> list[TreeDraw]:
        count = max(8, min(20, _FILTERED_WORK // len(self.draws[0].totals)))
        return [self.draws[at] for at in spread(count, len(self.draws))]

    def word_probs(self, documents: Documents) -> Float[NDArray, "n V"]:
        """For fitted documents."""
        rows, blocks, floor = documents.rows, [], np.zeros(len(documents.rows))
        for draw in self.draws:
            weights, nodes = draw.weights(rows) / len(self.draws), draw.paths[rows]
            starts = np.arange(0, nodes.size + 1, nodes.shape[1])
            blocks.append(sparse.csr_array((weights.ravel(), nodes.ravel(), starts), (len(rows), len(draw.totals))))
            floor += weights @ draw.smoothing
        counts = sparse.hstack([draw.counts for draw in self.draws], "csr").T
        return np.asarray((sparse.hstack(blocks, "csr") @ counts).toarray() + floor[:, None])

    def log_completion(self, documents: Documents, rest: Corpus) -> Float[NDArray, "n"]:
        """The summed log probabilities of the tokens of `rest`, each as the next word of its document."""
        tokens = Tokens.of(rest.counts[documents.rows])
        rows = documents.rows[tokens.documents]

        def chances(draw: TreeDraw) -> NDArray:
            if documents.fitted:
                return np.asarray((draw.weights(rows) * (draw.held(rows, tokens.words) + draw.smoothing)).sum(1))
            each = draw.filtered(documents.corpus, documents.rows, rest)
            return np.concatenate([softmax(found.log_joints) @ found.chances for found in each])

        mean = np.mean(in_parallel(chances, self.draws if documents.fitted else self._few, Progress()), 0)
        return np.bincount(tokens.documents, np.log(mean), len(documents.rows))

    def log_evidence(self, documents: Documents) -> Float[NDArray, "n"]:
        def each(draw: TreeDraw) -> list[float]:
            return [np.logaddexp.reduce(found.log_joints) for found in draw.filtered(documents.corpus, documents.rows)]

        return np.asarray(logsumexp(in_parallel(each, self._few, Progress()), 0) - np.log(len(self._few)))

    def log_likelihood(self, documents: Documents, chosen: Any, count: int) -> Float[NDArray, "count n"]:
        """Of the `chosen` among fitted documents' tokens, under `count` draws of the weights and topics."""
        tokens, rng, found = Tokens.of(documents.corpus.counts[documents.rows]), np.random.default_rng(0), []
        rows, words = documents.rows[tokens.documents[chosen]], tokens.words[chosen]
        for at in range(count):
            draw = self.draws[at % len(self.draws)]
            counts = draw.by_level[rows] + draw.shapes, draw.held(rows, words), draw.totals[draw.paths[rows]]
            found.append(draw_chances(*counts, draw.smoothing, draw.counts.shape[0], rng))
        return np.log(found)
