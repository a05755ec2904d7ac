"""One tree for a whole posterior: that of a typical draw, with each node followed through the other draws."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from stickbreak.inference.gibbs.nested import parents_of
from stickbreak.inference.nested.predictive import TreeDraw
from stickbreak.inference.posterior import spread
from stickbreak.inference.topics.alignment import SAME_TOPIC
from stickbreak.models.base import NDArray

LEVEL_IN_USE = 0.01
"""The share of the tokens from which a level counts."""
_CANDIDATES = 12


class Summary(NamedTuple):
    """The K nodes come each before its children, and siblings with more documents first."""

    matches: Int[NDArray, "S K"]
    """Each one's number in each draw, or -1 where that draw does not have it."""
    stability: Float[NDArray, "K"]
    paths: Int[NDArray, "D M"]
    levels: Int[NDArray, "M"]
    """The model's levels that the tree shows."""

    @property
    def parents(self) -> Int[NDArray, "K"]:
        return parents_of(self.paths)

    @property
    def depths(self) -> Int[NDArray, "K"]:
        depths = np.zeros(len(self.stability), int)
        depths[self.paths] = np.arange(self.paths.shape[1])
        return depths


def _closest(ours: Int[NDArray, "D M"], theirs: Int[NDArray, "D M"]) -> tuple[Int[NDArray, "K"], Float[NDArray, "K"]]:
    """For each of our nodes, theirs on the same level with the most similar documents, and Dice's coefficient."""
    width = theirs.max() + 1
    pairs, common = np.unique(ours * width + theirs, return_counts=True)
    left, right = np.divmod(pairs, width)
    similar = 2 * common / (np.bincount(ours.ravel())[left] + np.bincount(theirs.ravel())[right])
    order = np.lexsort((similar, left))
    best = order[np.diff(left[order], append=-1) != 0]
    return right[best], similar[best]


def _depth_first(paths: Int[NDArray, "D M"]) -> Int[NDArray, "D M"]:
    sizes = np.bincount(paths.ravel())
    ordered = paths[np.lexsort([key for column in paths.T[::-1] for key in (column, -sizes[column])])]
    nodes, first = np.unique(ordered, return_index=True)
    return np.asarray(first.argsort().argsort()[np.searchsorted(nodes, paths)])


def summarise(draws: Sequence[TreeDraw], every_level: bool) -> Summary:
    """The typical draw is the one whose nodes recur best. Stability is measured against the other chains, or with
    one chain, against its other draws."""
    chains = np.array([draw.chain for draw in draws])

    def summary(typical: int, among: Int[NDArray, "n"]) -> Summary:
        shares = draws[typical].by_level.sum(0) / draws[typical].by_level.sum()
        levels = np.flatnonzero((shares >= LEVEL_IN_USE) | every_level | (np.arange(len(shares)) == 0))
        paths = _depth_first(draws[typical].paths[:, levels])
        nodes, similar = map(np.array, zip(*(_closest(paths, draws[at].paths[:, levels]) for at in among), strict=True))
        others = chains[among] != chains[typical] if np.ptp(chains[among]) else among != typical
        stability = similar[others].mean(0) if others.any() else np.full(nodes.shape[1], np.nan)
        return Summary(np.where(similar >= SAME_TOPIC, nodes, -1), stability, paths, levels)

    candidates = spread(_CANDIDATES, len(draws))
    return summary(max(candidates, key=lambda at: summary(at, candidates).stability.mean()), np.arange(len(draws)))
