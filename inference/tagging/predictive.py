"""What a tagger's posterior says of sentences. Where they allow only some labels, it is conditioned on that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.special import logsumexp, softmax

from stickbreak.inference.posterior import Posterior
from stickbreak.inference.tagging.blocks import Block, in_blocks, run
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models.base import NDArray
from stickbreak.models.chain import kernel
from stickbreak.models.chain.nbest import best_paths
from stickbreak.models.tagging.weights import Prepared

FEWEST_DRAWS, MOST_DRAWS = 16, 400
ENOUGH_DRAWS = 10
_TINY = 1e-300
_FRESH_BYTES = 2**27


@dataclass(frozen=True, eq=False)
class Weights:
    """The posterior of the weights: stored draws, or a mean-field guide."""

    posterior: Posterior

    @property
    def guide(self) -> Sequence[NDArray]:
        """Its means and standard deviations, if there is one."""
        return () if self.posterior.states else self.posterior.resume[:2]

    @cached_property
    def mean(self) -> Float[NDArray, "D"]:
        return self.guide[0].astype(float) if self.guide else self.posterior.states["weights"].mean((0, 1), float)

    @cached_property
    def draws(self) -> Float[NDArray, "S D"]:
        if self.posterior.method == "map":
            return self.mean[None]
        if not self.guide:
            return self.posterior.spaced_states(MOST_DRAWS)[0]["weights"]
        (mean, sd), rng = self.guide, np.random.default_rng(self.posterior.info["draw_seed"])
        draws = np.empty(
            (np.clip(_FRESH_BYTES // mean.nbytes, FEWEST_DRAWS, MOST_DRAWS) // 2, 2, len(mean)), np.float32
        )
        for pair in draws:  # opposite draws cancel the error of the mean
            pair[:] = mean + sd * rng.standard_normal(len(mean), np.float32) * np.array([[1], [-1]], np.float32)
        return draws.reshape(-1, len(mean))


class Predictive:
    def __init__(self, weights: Weights, prepared: Prepared) -> None:
        self.weights, self.sentences, self.blocks = weights, prepared.sentences, in_blocks(prepared)
        self.num_labels = len(prepared.index.labels)

    def _map[Result](self, work: Callable[[Block], Result]) -> list[Result]:
        worth_threads = len(self.blocks) > (8 if self.weights.posterior.method == "map" else 1)
        return in_parallel(work, self.blocks, Progress()) if worth_threads else list(map(work, self.blocks))

    def _losses(self, block: Block, draws: Float[NDArray, "S D"]) -> Float[NDArray, "S sentences"]:
        return np.array([block.loss(draw) for draw in draws])

    def _log_shares(self, block: Block) -> Float[NDArray, "S sentences"]:
        """Given labels are evidence on the weights too, so they tilt the draws."""
        draws = self.weights.draws
        if block.allowed is None or len(draws) == 1:
            return np.full((len(draws), len(block.sentences)), -np.log(len(draws)))
        return np.log(softmax(-self._losses(block, draws), 0).clip(_TINY))  # type: ignore[no-any-return]

    def log_likelihood(self, draws: Float[NDArray, "S D"]) -> Float[NDArray, "S sentences"]:
        """Of each sentence's labels under each draw."""
        losses = self._map(lambda block: self._losses(block, draws))
        result = np.zeros((len(draws), len(self.sentences)))
        result[:, self.sentences.lengths > 0] = -np.hstack([np.zeros((len(draws), 0)), *losses])
        return result

    def log_predictive(self) -> Float[NDArray, "sentences"]:
        """The likelihood averaged over the draws. Where a few would decide that, it would come out far too low."""

        def score(block: Block) -> NDArray:
            scores = -self._losses(block, self.weights.draws)
            averaged = logsumexp(scores, 0, 1 / len(scores))
            effective = 1 / (softmax(scores.clip(-1e300), 0) ** 2).sum(0)
            doubtful = (effective < ENOUGH_DRAWS) & (len(scores) >= FEWEST_DRAWS)
            return np.where(doubtful, self._pair_by_pair(block), averaged) if doubtful.any() else averaged

        result = np.zeros(len(self.sentences))
        result[self.sentences.lengths > 0] = np.concatenate([np.zeros(0), *self._map(score)])
        return result

    def _pair_by_pair(self, block: Block) -> Float[NDArray, "sentences"]:
        """Under the Markov chain that has the posterior's marginals of neighbouring labels, which are steady."""
        allowed: Any = block.allowed
        (tokens, labels), draws = np.nonzero(allowed), self.weights.draws
        singles, pairs = np.zeros(allowed.shape), np.zeros((len(tokens), self.num_labels))
        for draw in draws:
            chain = block.chain(draw)
            states, filtered = block.free(chain).states / len(draws), run(kernel.filtered, chain)[0]
            into = chain.transitions[tokens, :, labels] if block.varies else chain.transitions.T[labels]
            earlier = softmax(np.log(filtered[tokens - 1] + _TINY) + into, 1)
            singles, pairs = singles + states, pairs + earlier * states[tokens, labels, None]
        added, message = np.zeros(len(allowed)), np.zeros(self.num_labels)
        for token, own in enumerate(np.split(pairs, np.cumsum(allowed.sum(1))[:-1])):
            given = message / (singles[token - 1] + _TINY)
            arriving = singles[token, allowed[token]] if block.starts[token] else own @ given
            message[:], added[token] = 0, arriving.sum() + _TINY
            message[allowed[token]] = arriving / added[token]
        return block.by_sentence(np.log(added))

    def best_path(self) -> Int[NDArray, "N"]:
        """Under the posterior mean of the weights."""

        def best(block: Block) -> NDArray:
            return np.asarray(
                run(kernel.best_path, block.constrained(block.chain(self.weights.mean)))[: len(block.tokens)]
            )

        return np.concatenate([np.zeros(0, int), *self._map(best)])

    def marginals(self) -> Float[NDArray, "N K"]:
        def average(block: Block) -> NDArray:
            total, lengths = np.zeros((len(block.tokens), self.num_labels)), self.sentences.lengths[block.sentences]
            for draw, log_shares in zip(self.weights.draws, self._log_shares(block), strict=True):
                total += np.repeat(np.exp(log_shares), lengths)[:, None] * block.given(block.chain(draw)).states
            return total

        return np.vstack([np.zeros((0, self.num_labels)), *self._map(average)])

    def best_paths(self, most: int) -> list[list[tuple[Int[NDArray, "T"], float]]]:
        """Each sentence's best paths under the mean weights, with their posterior probabilities."""

        def search(block: Block) -> list[list[tuple[NDArray, float]]]:
            chain = block.constrained(block.chain(self.weights.mean))
            prefixes, spans = run(kernel.best_prefixes, chain), list(pairwise([*block.firsts, len(block.tokens)]))
            into = np.broadcast_to(chain.transitions, (*prefixes.shape, self.num_labels))
            found = [list(best_paths(prefixes[first:end], into[first:end], most)) for first, end in spans]
            ranks = range(max(map(len, found)))
            joined = [np.concatenate([paths[min(rank, len(paths) - 1)] for paths in found]) for rank in ranks]
            chances = np.zeros((len(joined), len(found)))
            for draw, log_shares in zip(self.weights.draws, self._log_shares(block), strict=True):
                chain = block.chain(draw)
                scores = np.array([block.path_scores(chain, path) for path in joined])
                chances += np.exp(log_shares + scores - block.given(chain).log_totals)
            return [
                list(zip(paths, own.clip(0, 1).tolist(), strict=False))
                for paths, own in zip(found, chances.T, strict=True)
            ]

        filled = iter([paths for block in self._map(search) for paths in block])
        return [next(filled) if length else [(np.zeros(0, int), 1.0)] for length in self.sentences.lengths]

    def sample_paths(self, count: int, rng: np.random.Generator) -> Int[NDArray, "count N"]:
        """Sentences without given labels share one draw of the weights in each sample."""
        paths, uniforms = np.zeros((count, self.sentences.num_tokens), int), rng.random(count)
        for block in self.blocks:
            cumulative = np.cumsum(np.exp(self._log_shares(block)), 0)[:-1]
            for path, uniform in zip(paths, uniforms, strict=True):
                picks = np.repeat((cumulative <= uniform).sum(0), self.sentences.lengths[block.sentences])
                for pick in np.unique(picks):
                    chain = block.constrained(block.chain(self.weights.draws[pick]))
                    path[block.tokens[picks == pick]] = block.draw_path(chain, rng)[picks == pick]
        return paths
