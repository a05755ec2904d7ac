"""The collapsed token-by-token sweep, which serves Gibbs, the local step of SVI and new documents.

A token of word w takes topic k in proportion to (n_wk + eta) c_k, where c_k = (n_dk + a_k) / (n_k + V eta).
The part n_wk c_k needs only the topics that hold w, and the sum of eta c_k is kept up to date. So a token
costs as much as its word has topics, however many there are in all.

Where a document has few topics, its tokens hold each other in place. So a Metropolis jump offers all its tokens of
one topic another that it does not use, which is drawn as the topic of one of their words elsewhere in the corpus.
"""

from typing import Any, NamedTuple, Self

import numba
import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from stickbreak.models.base import NDArray
from stickbreak.models.corpus import Tokens

UNASSIGNED = -1
_BLOCK_BITS = 5
_STRIDE = 4
"""Lists are read this many entries at a time, past their end, since a loop of uneven length is mispredicted."""
_EMPTY = 1e-9
_BURN_IN = 10
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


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
        starts = np.r_[0, np.cumsum(np.minimum(sizes + room, counts.shape[1]) + _STRIDE)]
        places = np.arange(counts.nnz) + np.repeat(starts[:-1] - counts.indptr[:-1], sizes)
        topics, values = np.full(starts[-1], counts.shape[1], np.uint16), np.zeros(starts[-1])
        topics[places], values[places] = counts.indices, counts.data
        totals = np.bincount(counts.indices, counts.data, counts.shape[1]).astype(float)
        return cls(starts.astype(np.uint64), sizes.astype(np.uint64), topics, values, totals)

    def row(self, word: int) -> Float[NDArray, "T"]:
        span = slice(self.starts[word], self.starts[word] + self.sizes[word])
        return np.bincount(self.topics[span], self.counts[span], len(self.totals))


def tally(rows: Int[NDArray, "N"], labels: Int[NDArray, "*S N"], shape: tuple[int, int]) -> sparse.csr_array:
    """How many tokens of each word or document have each topic, averaged over any leading axis of `labels`."""
    share = np.full(labels.size, len(rows) / max(labels.size, 1))
    return sparse.csr_array(
        (share, (np.broadcast_to(rows.astype(np.int32), labels.shape).ravel(), labels.ravel())), shape
    )


class Swept(NamedTuple):
    tables: Float[NDArray, "T"]
    """The tables that serve each topic in the Chinese restaurant franchise, drawn given the labels."""
    log_evidence: Float[NDArray, "D"]
    """The log probability of each document's unassigned tokens, each given those before it and their labels."""


def sweep(
    tokens: Tokens,
    labels: Int[NDArray, "H N"],
    state: WordTopics,
    shapes: Float[NDArray, "T"],
    smoothing: float,
    seeds: Int[NDArray, "D"],
    passes: int = 1,
    keep: bool = True,
    seat: bool = False,
    jump: bool = False,
) -> Swept:
    """Redraw each document's labels `passes` times, in place.

    Pass p writes row p % H of `labels`, and the first starts from the last row. `state` counts the tokens that are
    assigned. Without `keep`, a document leaves it again before the next one enters. `seat` asks for the tables,
    and `jump` for a jump after each pass.
    """
    swept = Swept(np.zeros(len(shapes) * seat), np.zeros(len(seeds)))
    starts, seeds, shapes = tokens.starts.astype(np.uint64), seeds.astype(np.uint64), np.array(shapes, float)
    _sweep(starts, tokens.words, labels, *state, shapes, float(smoothing), seeds, passes, keep, jump, *swept)
    return swept


def fold_in(
    tokens: Tokens, state: WordTopics, shapes: Float[NDArray, "T"], smoothing: float, seed: int, kept: int
) -> Int[NDArray, "kept N"]:
    """Draws of the labels of new documents, each on its own. `state` ends as it began."""
    labels = np.full((kept, len(tokens.words)), UNASSIGNED, np.int16)
    seeds = np.full(len(tokens.starts) - 1, seed)
    sweep(tokens, labels, state, shapes, smoothing, seeds, _BURN_IN + kept, keep=False, jump=True)
    return labels


# Indices are unsigned throughout, which spares Numba's test for negative ones.
@numba.njit(nogil=True, cache=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _sweep(
    starts: NDArray,
    words: NDArray,
    labels: NDArray,
    word_starts: NDArray,
    sizes: NDArray,
    topics: NDArray,
    counts: NDArray,
    totals: NDArray,
    shapes: NDArray,
    smoothing: float,
    seeds: NDArray,
    passes: int,
    keep: bool,
    jump: bool,
    tables: NDArray,
    log_evidence: NDArray,
) -> None:
    index: Any = np.uint64
    one, bits, size = index(1), index(_BLOCK_BITS), index(len(shapes))
    padding, doc_concentration = smoothing * len(sizes), 0.0
    room = len(shapes) + _STRIDE
    own, share, running, blocks = np.zeros(room), np.zeros(room), np.zeros(room), np.zeros(room)
    present, whole, repeats, reach = np.zeros(room, np.uint64), 0.0, np.zeros(len(sizes)), np.zeros(room)

    def refresh(topic: Any) -> Any:
        fresh = (own[topic] + shapes[topic]) / (totals[topic] + padding)
        change = fresh - share[topic]
        share[topic] = fresh
        blocks[topic >> bits] += change
        return change

    def uniform(seed: Any) -> Any:  # SplitMix64
        seed = (seed ^ (seed >> index(30))) * index(0xBF58476D1CE4E5B9)
        seed = (seed ^ (seed >> index(27))) * index(0x94D049BB133111EB)
        return np.int64(seed >> index(11)) * 2.0**-53

    def find(word: Any, topic: Any) -> Any:
        at, end = word_starts[word], word_starts[word] + sizes[word]
        while at < end and topics[at] != topic:
            at += one
        return at

    def take_one(word: Any, at: Any) -> None:
        counts[at] -= 1
        if counts[at] < _EMPTY:
            sizes[word] -= one
            last = word_starts[word] + sizes[word]
            topics[at], counts[at] = topics[last], counts[last]
            topics[last], counts[last] = size, 0

    def add_one(word: Any, topic: Any) -> Any:
        at = find(word, topic)
        if at == word_starts[word] + sizes[word]:
            topics[at] = topic
            sizes[word] += one
        counts[at] += 1

    def propose(word: Any, topic: Any, moving: float, point: float) -> Any:
        """In proportion to the word's tokens that do not move, plus one more that follows the prior."""
        first, end, mass = word_starts[word], word_starts[word] + sizes[word], 1.0 - moving
        for at in range(first, end):
            mass += counts[at]
        point, target = point * mass, size
        for at in range(first, end):
            point -= counts[at] - moving * (topics[at] == topic)
            if point < 0 and target == size:
                target = index(topics[at])
        if target == size:
            target = index(0)
            while target + one < size and reach[target] <= point * doc_concentration:
                target += one
        return target

    def log_gain(first: Any, end: Any, row: Any, old: Any, new: Any) -> float:
        """Of the joint, as the document's tokens leave `old` from the last and enter `new` from the first."""
        logs, ratio, moved = 0.0, 1.0, 0
        for token in range(first, end):
            if labels[row, token] == old:
                word = words[token]
                entering = (shapes[new] + moved) * (counts[find(word, new)] + repeats[word] + smoothing)
                repeats[word] += 1
                moved += 1
                leaving = (shapes[old] + (own[old] - moved)) * (
                    max(counts[find(word, old)] - repeats[word], 0) + smoothing
                )
                ratio *= entering * (totals[old] - moved + padding) / (leaving * (totals[new] + moved - 1 + padding))
                if not 1e-50 < ratio < 1e50:
                    logs, ratio = logs + np.log(ratio), 1.0
        for token in range(first, end):
            repeats[words[token]] = 0
        return float(logs + np.log(ratio))

    for each in range(size):
        whole += refresh(each)
        doc_concentration += shapes[each]
        reach[each] = doc_concentration
    for document in range(len(seeds)):
        first, end, seed, row = starts[document], starts[document + 1], seeds[document], index(len(labels) - 1)
        assigned, distinct = 0, index(0)
        for token in range(first, end):
            if labels[row, token] >= 0:
                present[distinct] = topic = index(labels[row, token])
                distinct += index(own[topic] == 0)
                own[topic] += 1
                assigned += 1
        for each in range(distinct):
            whole += refresh(present[each])
        for number in range(passes):
            previous, row = row, index(number % len(labels))
            for token in range(first, end):
                word, old = words[token], labels[previous, token]
                start, length, mass, old_at, entry = word_starts[word], sizes[word], 0.0, index(0), index(0)
                while entry < length:
                    for _ in range(_STRIDE):
                        held = topics[start + entry]
                        old_at = entry if held == old else old_at
                        mass += counts[start + entry] * share[held]
                        running[entry] = mass
                        entry += one
                seed += _GOLDEN
                if old >= 0:
                    # Most tokens stay where they are, so that is tested before anything is changed.
                    topic, count = index(old), counts[start + old_at]
                    without = (own[topic] - 1 + shapes[topic]) / (totals[topic] - 1 + padding)
                    staying, skipped = (count - 1) * without, count * share[topic]
                    point = uniform(seed) * (staying + mass - skipped + smoothing * (whole - share[topic] + without))
                    if point < staying:
                        labels[row, token] = old
                        continue
                    point -= staying
                    point += skipped * (point + skipped >= running[old_at])
                    own[topic] -= 1
                    totals[topic] -= 1
                    whole += refresh(topic)
                else:
                    point = uniform(seed) * (mass + smoothing * whole)
                    log_evidence[document] += np.log((mass + smoothing * whole) / (assigned + doc_concentration))
                    assigned += 1
                if point < mass:
                    at = start
                    entry = index(0)
                    while entry < length:
                        for _ in range(_STRIDE):
                            at += index(running[entry] <= point)
                            entry += one
                    new = index(topics[at])
                    counts[at] += 1
                else:
                    point, new = (point - mass) / smoothing, index(0)
                    while new + (one << bits) < size and point >= blocks[new >> bits]:
                        point -= blocks[new >> bits]
                        new += one << bits
                    while new + one < size and point >= share[new]:
                        point -= share[new]
                        new += one
                    add_one(word, new)
                if old >= 0:
                    take_one(word, start + old_at)
                labels[row, token] = new
                own[new] += 1
                totals[new] += 1
                whole += refresh(new)
            if jump and first < end:
                seed += index(3) * _GOLDEN
                chosen = first + index(uniform(seed) * (end - first))
                word, topic, moving = words[chosen], index(labels[row, chosen]), 0.0
                for token in range(first, end):
                    moving += (words[token] == word) & (labels[row, token] == topic)
                new = propose(word, topic, moving, uniform(seed - _GOLDEN))
                there = counts[find(word, new)] + shapes[new] / doc_concentration
                back = max(counts[find(word, topic)] - moving, 0) + shapes[topic] / doc_concentration
                needed = uniform(seed - _GOLDEN - _GOLDEN) * there / back
                if own[new] == 0 and np.log(needed) < log_gain(first, end, row, topic, new):
                    for token in range(first, end):
                        if labels[row, token] == topic:
                            take_one(words[token], find(words[token], topic))
                            add_one(words[token], new)
                            labels[row, token] = new
                    totals[topic] -= own[topic]
                    totals[new] += own[topic]
                    own[topic], own[new] = 0, own[topic]
                    whole += refresh(topic) + refresh(new)
        distinct = index(0)
        for token in range(first, end):
            present[distinct] = topic = index(labels[row, token])
            own[topic] -= 1
            distinct += index(own[topic] == 0)
            if len(tables):
                seed += _GOLDEN
                tables[topic] += uniform(seed) * (shapes[topic] + own[topic]) <= shapes[topic]
            if not keep:
                totals[topic] -= 1
                take_one(words[token], find(words[token], topic))
        for each in range(distinct):
            whole += refresh(present[each])
