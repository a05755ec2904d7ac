"""Sentences in blocks of a few fixed sizes, so that the chain kernel is not compiled again for other data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from stickbreak.inference.tagging import sweeps
from stickbreak.models.base import NDArray, float64, require_memory
from stickbreak.models.chain import kernel
from stickbreak.models.random import as_key, new_seed
from stickbreak.models.tagging.sentences import runs
from stickbreak.models.tagging.weights import Prepared

SMALL, USUAL = 256, 2048
_GROWTH = USUAL // SMALL


def run(function: Any, *arguments: Any) -> Any:
    """A function of the chain kernel, in 64 bits, with its results on the host."""
    with float64():
        return jax.tree.map(np.asarray, function(*arguments))


@jax.jit
def _draw_path(seed: NDArray, chain: kernel.Chain) -> Any:
    return kernel.sample_path(as_key(seed), chain)


class Tally(NamedTuple):
    """Of one path, or summed over many."""

    log_totals: Float[NDArray, "S"]
    states: Float[NDArray, "N K"]
    transitions: Float[NDArray, "*size K K"]


@dataclass(frozen=True, eq=False)
class Block:
    """Whole sentences, and then padding of one-token sentences."""

    sentences: Int[NDArray, "S"]
    tokens: Int[NDArray, "N"]
    """Their numbers in the data."""
    starts: Bool[NDArray, "size"]
    states: sweeps.Places
    transitions: sweeps.Places
    allowed: Bool[NDArray, "N K"] | None
    num_labels: int
    varies: bool

    @cached_property
    def firsts(self) -> Int[NDArray, "S"]:
        return np.flatnonzero(self.starts[: len(self.tokens)])

    @cached_property
    def touched(self) -> Int[NDArray, "T"]:
        """The weights on which the block depends."""
        firsts, ends = np.vstack([self.states.weight_spans, self.transitions.weight_spans]).astype(int).T
        return runs(firsts, ends - firsts).astype(np.uint32)

    @cached_property
    def _only_path(self) -> Int[NDArray, "N"] | None:
        return self.allowed.argmax(1) if self.allowed is not None and (self.allowed.sum(1) == 1).all() else None

    def chain(self, weights: Float[NDArray, "D"]) -> kernel.Chain:
        size, labels = len(self.starts), self.num_labels
        unary, moves = np.zeros((size, labels)), np.zeros((size if self.varies else 1, labels, labels))
        sweeps.gather(*self.states, weights, np.empty(labels), unary)
        sweeps.gather(*self.transitions, weights, np.empty(labels**2), moves.reshape(len(moves), -1))
        picks = np.arange(size)[:, None] if self.varies else None
        return kernel.Chain(unary, moves if self.varies else moves[0], self.starts, picks)

    def constrained(self, chain: kernel.Chain) -> kernel.Chain:
        if self.allowed is None:
            return chain
        unary = chain.unary.copy()
        unary[: len(self.tokens)][~self.allowed] = -np.inf
        return replace(chain, unary=unary)

    def by_sentence(self, by_token: Float[NDArray, "size"]) -> Float[NDArray, "S"]:
        return np.add.reduceat(by_token[: len(self.tokens)], self.firsts)

    def free(self, chain: kernel.Chain) -> Tally:
        """Over all paths."""
        own = slice(len(self.tokens))
        quick = None if self.varies else sweeps.marginals(chain.unary[own], chain.transitions, self.starts[own])
        if quick is None:
            found = run(kernel.marginals, chain)
            quick = found.added, found.states[own], found.transitions
        return Tally(self.by_sentence(quick[0]), *quick[1:])

    def given(self, chain: kernel.Chain) -> Tally:
        """Over the paths that the labels allow."""
        return self.free(self.constrained(chain)) if self._only_path is None else self.along(chain, self._only_path)

    @property
    def is_labelled(self) -> bool:
        return self._only_path is not None

    @cached_property
    def _steps(self) -> Int[NDArray, "M"]:
        return np.flatnonzero(~self.starts)

    def _moves(self, path: Int[NDArray, "N"]) -> Int[NDArray, "M"]:
        """Where the path's transitions lie among the chain's."""
        pairs: NDArray = path[self._steps - 1] * self.num_labels + path[self._steps]
        return pairs + self._steps * self.num_labels**2 if self.varies else pairs

    def path_scores(self, chain: kernel.Chain, path: Int[NDArray, "N"]) -> Float[NDArray, "S"]:
        scores = chain.unary.take(np.arange(len(path)) * self.num_labels + path)
        scores[self._steps] += chain.transitions.take(self._moves(path))
        return self.by_sentence(scores)

    def draw_path(self, chain: kernel.Chain, rng: np.random.Generator) -> Int[NDArray, "N"]:
        return np.asarray(run(_draw_path, new_seed(rng), chain)[: len(self.tokens)])

    def along(self, chain: kernel.Chain, path: Int[NDArray, "N"]) -> Tally:
        moves = np.bincount(self._moves(path), minlength=chain.transitions.size).reshape(chain.transitions.shape)
        states = np.zeros((len(path), self.num_labels))
        states[np.arange(len(path)), path] = 1
        return Tally(self.path_scores(chain, path), states, moves.astype(float))

    def add_difference(self, first: Tally, second: Tally, totals: Float[NDArray, "D"]) -> None:
        """Add to each weight how much more often it counts in the first than in the second."""
        sweeps.scatter(*self.states, first.states - second.states, totals)
        moves = first.transitions - second.transitions
        sweeps.scatter(*self.transitions, moves.reshape(-1, self.num_labels**2), totals)

    def loss(self, weights: Float[NDArray, "D"], gradient: Float[NDArray, "D"] | None = None) -> Float[NDArray, "S"]:
        """Minus the log-likelihood of each sentence. The gradient of their sum is added to `gradient`."""
        chain = self.chain(weights)
        free, given = self.free(chain), self.given(chain)
        if gradient is not None:
            self.add_difference(free, given, gradient)
        return free.log_totals - given.log_totals


def _size(tokens: int, least: int) -> int:
    return least if tokens <= least else _size(tokens, _GROWTH * least)


def _spans(lengths: Int[NDArray, "S"], most: int) -> Iterator[slice]:
    """Runs of sentences with up to `most` tokens. A longer sentence stands alone."""
    ends, first = np.cumsum(lengths), 0
    while first < len(lengths):
        end = max(first + 1, int(np.searchsorted(ends, ends[first] - lengths[first] + most, "right")))
        yield slice(first, end)
        first = end


def _usual_size(prepared: Prepared) -> int:
    """Small where there is little to fill a block, or where each step has a matrix."""
    return SMALL if prepared.index.varies or prepared.sentences.num_tokens <= USUAL // 2 else USUAL


def in_blocks(prepared: Prepared, order: Int[NDArray, "C"] | None = None, most: int | None = None) -> list[Block]:
    """The sentences numbered in `order`, or all, in blocks of up to `most` tokens. Empty ones are left out."""
    sentences, index, design = prepared.sentences, prepared.index, prepared.design
    order = np.flatnonzero(sentences.lengths) if order is None else order[sentences.lengths[order] > 0]
    labels, lengths, most = len(index.labels), sentences.lengths[order], most or _usual_size(prepared)
    longest = int(lengths.max(initial=0))
    size = 100 * _size(max(longest, most), SMALL) * labels ** (1 + index.varies)
    require_memory(size, f"a sentence of {longest:,} tokens with {labels} labels", "part sentences with blank lines")
    shared = None if index.varies else sweeps.Places.of(design.transitions, index)
    blocks = []
    for span in _spans(lengths, most):
        tokens = runs(sentences.bounds[order[span]], lengths[span])
        starts = np.arange(_size(max(len(tokens), most), SMALL)) >= len(tokens)
        starts[np.cumsum(lengths[span]) - lengths[span]] = True
        states = sweeps.Places.of(design.states[tokens], index)
        transitions = shared or sweeps.Places.of(design.transitions[tokens], index)
        allowed = None if design.allowed is None else design.allowed[tokens]
        blocks.append(Block(order[span], tokens, starts, states, transitions, allowed, labels, index.varies))
    return blocks
