"""The collapsed token-by-token sweep, which serves Gibbs, the local step of SVI and new documents.

A token of word w takes topic k in proportion to (n_wk + eta) c_k, where c_k = (n_dk + a_k) / (n_k + V eta).
The part n_wk c_k needs only the topics that hold w, and the sum of eta c_k is kept up to date. So a token
costs as much as its word has topics, however many there are in all.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from stickbreak.inference.gibbs import jumps
from stickbreak.inference.gibbs.word_lists import STRIDE, WordTopics, add_one, find, take_one
from stickbreak.inference.native import kernel, prefetch, uniform
from stickbreak.models.base import NDArray
from stickbreak.models.corpus import Tokens
from stickbreak.models.random import GOLDEN

UNASSIGNED = -1
_BLOCK_BITS = 5
_BURN_IN = 10
_LOOK_AHEAD = 3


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
    room = len(shapes) + STRIDE  # allocated here, which spares Numba from compiling an allocator
    scratch = (*np.zeros((4, room)), np.zeros(room, np.uint64), np.zeros(len(state.sizes)))
    _sweep(starts, tokens.words, labels, state, shapes, float(smoothing), seeds, passes, keep, jump, scratch, *swept)
    return swept


def fold_in(
    tokens: Tokens, state: WordTopics, shapes: Float[NDArray, "T"], smoothing: float, seed: int, kept: int
) -> Int[NDArray, "kept N"]:
    """Draws of the labels of new documents, each on its own. `state` ends as it began."""
    labels = np.full((kept, len(tokens.words)), UNASSIGNED, np.int16)
    seeds = np.full(len(tokens.starts) - 1, seed)
    sweep(tokens, labels, state, shapes, smoothing, seeds, _BURN_IN + kept, keep=False, jump=True)
    return labels


@kernel
def _sweep(
    starts: NDArray,
    words: NDArray,
    labels: NDArray,
    state: WordTopics,
    shapes: NDArray,
    smoothing: float,
    seeds: NDArray,
    passes: int,
    keep: bool,
    jump: bool,
    scratch: tuple[NDArray, ...],
    tables: NDArray,
    log_evidence: NDArray,
) -> None:
    index: Any = np.uint64
    word_starts, sizes, topics, counts, totals = state
    one, bits, size = index(1), index(_BLOCK_BITS), index(len(shapes))
    padding, doc_concentration = smoothing * len(sizes), 0.0
    own, share, running, blocks, present, repeats = scratch
    whole, last = 0.0, index(len(words) - 1)

    def set_share(topic: Any, fresh: float) -> Any:
        change = fresh - share[topic]
        share[topic] = fresh
        blocks[topic >> bits] += change
        return change

    def refresh(topic: Any) -> Any:
        return set_share(topic, (own[topic] + shapes[topic]) / (totals[topic] + padding))

    for each in range(size):
        whole += refresh(each)
        doc_concentration += shapes[each]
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
                ahead = word_starts[words[min(token + index(_LOOK_AHEAD), last)]]
                prefetch(topics, ahead)
                prefetch(counts, ahead)
                start, length, mass, old_at, entry = word_starts[word], sizes[word], 0.0, index(0), index(0)
                while entry < length:
                    part = -0.0  # a stride's sum need not wait for the one before it
                    for _ in range(STRIDE):
                        held = topics[start + entry]
                        old_at = entry if held == old else old_at
                        part += counts[start + entry] * share[held]
                        running[entry] = mass + part
                        entry += one
                    mass += part
                seed += GOLDEN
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
                    whole += set_share(topic, without)
                else:
                    point = uniform(seed) * (mass + smoothing * whole)
                    log_evidence[document] += np.log(abs(mass + smoothing * whole) / (assigned + doc_concentration))
                    assigned += 1
                if 0 <= point < mass:  # `whole` can round to below 0
                    at = start
                    entry = index(0)
                    while entry < length:
                        for _ in range(STRIDE):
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
                    add_one(state, word, new)
                if old >= 0:
                    take_one(state, word, start + old_at)
                labels[row, token] = new
                own[new] += 1
                totals[new] += 1
                whole += refresh(new)
            if jump and first < end:
                seed += index(3) * GOLDEN
                span = words[first:end], labels[row, first:end]
                left, taken = jumps.jump(*span, state, own, shapes, smoothing, repeats, seed)
                if left != taken:
                    whole += refresh(left) + refresh(taken)
        distinct = index(0)
        for token in range(first, end):
            present[distinct] = topic = index(labels[row, token])
            own[topic] -= 1
            distinct += index(own[topic] == 0)
            if len(tables):
                seed += GOLDEN
                tables[topic] += uniform(seed) * (shapes[topic] + own[topic]) <= shapes[topic]
            if not keep:
                totals[topic] -= 1
                take_one(state, words[token], find(state, words[token], topic))
        for each in range(distinct):
            whole += refresh(present[each])
