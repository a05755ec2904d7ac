"""Words-by-topics counts as a short list for each word, and the compiled steps that read and change them.

Indices are unsigned throughout, which spares Numba's test for negative ones.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from stickbreak.inference.native import inner
from stickbreak.models.base import NDArray

STRIDE = 6
"""Lists are read this many entries at a time, past their end, since a loop of uneven length is mispredicted."""
ONE = np.uint64(1)
_EMPTY = 1e-9


class WordTopics(NamedTuple):
    """For each word, a list of its topics and their counts, with room to grow. A sweep changes it in place."""

    starts: Int[NDArray, "V+1"]
    sizes: Int[NDArray, "V"]
    topics: Int[NDArray, "C"]
    counts: Float[NDArray, "C"]
    totals: Float[NDArray, "T"]

    @classmethod
    def of(cls, counts: sparse.csr_array, room: Int[NDArray, "V"]) -> Self:
        """From words-by-topics counts. Word w may come to have `room[w]` more topics."""
        sizes = np.diff(counts.indptr)
        starts = np.r_[0, np.cumsum(np.minimum(sizes + room, counts.shape[1]) + STRIDE)]
        places = np.arange(counts.nnz) + np.repeat(starts[:-1] - counts.indptr[:-1], sizes)
        topics, values = np.full(starts[-1], counts.shape[1], np.uint16), np.zeros(starts[-1])
        topics[places], values[places] = counts.indices, counts.data
        totals = np.bincount(counts.indices, counts.data, counts.shape[1]).astype(float)
        return cls(starts.astype(np.uint64), sizes.astype(np.uint64), topics, values, totals)

    def row(self, word: int) -> Float[NDArray, "T"]:
        span = slice(self.starts[word], self.starts[word] + self.sizes[word])
        return np.bincount(self.topics[span], self.counts[span], len(self.totals))


@inner
def find(state: Any, word: Any, topic: Any) -> Any:
    """The topic's place in the word's list, or the end of the list, where the count is 0."""
    at, end = state.starts[word], state.starts[word] + state.sizes[word]
    while at < end and state.topics[at] != topic:
        at += ONE
    return at


@inner
def take_one(state: Any, word: Any, at: Any) -> None:
    state.counts[at] -= 1
    if state.counts[at] < _EMPTY:
        state.sizes[word] -= ONE
        last = state.starts[word] + state.sizes[word]
        state.topics[at], state.counts[at] = state.topics[last], state.counts[last]
        state.topics[last], state.counts[last] = len(state.totals), 0


@inner
def add_one(state: Any, word: Any, topic: Any) -> None:
    at = find(state, word, topic)
    if at == state.starts[word] + state.sizes[word]:
        state.topics[at] = topic
        state.sizes[word] += ONE
    state.counts[at] += 1
