"""One set of topics for a whole posterior: those of a typical draw, each followed through the other draws."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models.base import NDArray

SAME_TOPIC = 0.5
"""The similarity from which two topics can be the same one, and the stability from which a topic counts as stable."""


class Alignment(NamedTuple):
    """The K topics in use, heaviest first."""

    matches: Int[NDArray, "S K"]
    """Each one's number in each draw, or -1 where that draw does not have it."""
    stability: Float[NDArray, "K"]


def similarity(
    first: sparse.csr_array, second: sparse.csr_array, frequencies: NDArray, by_size: bool
) -> sparse.coo_array:
    """From 0 to 1, how far the topics of two words-by-topics tables claim the same tokens.

    With x = counts / sqrt(frequency), it is 2 x.y / (x.x + y.y), or without regard to size, the cosine. The scaling
    keeps words that are common in all topics from making them alike.
    """
    ours, theirs = (
        sparse.csr_array(counts / np.sqrt(np.maximum(frequencies, 1))[:, None]) for counts in (first, second)
    )
    products = (ours.T @ theirs).tocoo()
    left, right = ours.power(2).sum(0)[products.row], theirs.power(2).sum(0)[products.col]
    products.data /= (left + right) / 2 if by_size else np.sqrt(left * right)
    return products


def align(draws: Sequence[sparse.csr_array], chains: Int[NDArray, "S"], frequencies: Int[NDArray, "V"]) -> Alignment:
    """Topics match when each is the other's most similar. Stability is the mean similarity of the most similar
    topic in the other chains, or with one chain, in its other draws."""
    totals = np.array([counts.sum(0) for counts in draws])
    typical = int(np.argsort((totals >= 0.5).sum(1), kind="stable")[len(draws) // 2])
    used = np.flatnonzero(totals[typical] >= 0.5)
    reference = draws[typical][:, used]

    def match(counts: sparse.csr_array) -> tuple[NDArray, NDArray]:
        similar = similarity(reference, counts, frequencies, by_size=True)
        close = np.flatnonzero(similar.data > 0.05)
        close = close[np.argsort(similar.data[close], kind="stable")]
        ours, theirs, best = np.full(counts.shape[1], -1), np.full(len(used), -1), np.zeros(len(used))
        for ends, starts, values in ((ours, similar.col, similar.row), (theirs, similar.row, similar.col)):
            ranks = np.full(len(ends), -1)
            np.maximum.at(ranks, starts[close], np.arange(len(close)))
            ends[ranks >= 0] = values[close[ranks[ranks >= 0]]]
        np.maximum.at(best, similar.row[close], similar.data[close])
        return np.where((best >= SAME_TOPIC) & (ours[theirs] == np.arange(len(used))), theirs, -1), best

    matches, closest = map(np.array, zip(*in_parallel(match, draws, Progress()), strict=True))
    matches[typical] = used
    others = chains != chains[typical] if np.ptp(chains) else np.arange(len(draws)) != typical
    stability = np.minimum(closest[others].mean(0), 1) if others.any() else np.full(len(used), np.nan)
    sizes = np.average(np.take_along_axis(totals, matches, 1), 0, matches >= 0)
    order = np.argsort(-sizes, kind="stable")
    return Alignment(matches[:, order], stability[order])


def averaged(draws: Sequence[sparse.csr_array], matches: Int[NDArray, "S K"]) -> sparse.csr_array:
    """Counts by topic in their last axis, each averaged over the draws that have the topic."""
    found, total = matches >= 0, sparse.csr_array((draws[0].shape[0], matches.shape[1]))
    for counts, numbers, here in zip(draws, matches, found, strict=True):
        entries = 1 / found.sum(0)[here], (numbers[here], np.flatnonzero(here))
        total += counts @ sparse.csr_array(entries, (counts.shape[1], len(here)))
    return total
