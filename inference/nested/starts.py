"""A first tree, built from the leaves up.

From a random start, a node takes words that belong to its parent or its child, and no single move undoes that.
So a root with only leaves is settled first, and leaves that share words are then given a parent.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from scipy.special import gammaln

from stickbreak.inference.gibbs.nested import (
    TreeChain,
    TreeState,
    compact,
    level_counts,
    node_counts,
    parents_of,
    renumbered,
)
from stickbreak.inference.gibbs.tokens import tally
from stickbreak.inference.workers import Progress
from stickbreak.models import concentration
from stickbreak.models.base import NDArray
from stickbreak.models.corpus import Corpus
from stickbreak.models.nested import TreeProgram

_DIMENSIONS, _ROUNDS, _BLOCK = 50, 5, 4096
_MOST_LEAVES, _SCORING_SWEEPS = 1000, 5
_SMALL_LEAF = 3
"""Documents."""
_CHEAP_TOKENS = 50_000
_CLEAR_GAIN = 10.0
"""Nats, for a merge or another level."""


def _unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array(matrix / np.maximum(np.sqrt(matrix.power(2).sum(1)), 1e-30)[:, None])


def _normalised(points: Float[NDArray, "n E"]) -> Float[NDArray, "n E"]:
    return np.asarray(points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-30))


def _centres(points: Float[NDArray, "D E"], labels: Int[NDArray, "D"]) -> Float[NDArray, "K E"]:
    return _normalised(sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels))))) @ points)


def _directions(corpus: Corpus, rng: np.random.Generator) -> Float[NDArray, "D E"]:
    """The documents along the leading directions of their counts, by a randomised range finder."""
    rows = _unit_rows(sparse.csr_array(corpus.counts.sqrt() / np.maximum(corpus.frequencies, 1) ** 0.25))
    basis = rng.normal(size=(rows.shape[1], _DIMENSIONS))
    for _ in range(3):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    return _normalised(rows @ basis)


def _k_means(points: Float[NDArray, "D E"], count: int, rng: np.random.Generator) -> Int[NDArray, "D"]:
    centres, blocks = points[rng.choice(len(points), count, replace=False)], 1 + len(points) // _BLOCK
    for _ in range(_ROUNDS):
        labels = np.concatenate([(part @ centres.T).argmax(1) for part in np.array_split(points, blocks)])
        centres = _centres(points, labels)
    return labels


def _by_gaps(topics: sparse.csr_array, sizes: Int[NDArray, "K"], levels: int) -> Iterator[Int[NDArray, "K levels"]]:
    """Groups of the leaves, coarse to fine, cut where average linkage has its widest gaps, and then at narrower ones.

    The few tokens of a small leaf are like no other's, so it joins its most similar large one.
    """
    large = np.flatnonzero(sizes >= min(_SMALL_LEAF, 0.1 * np.median(sizes.repeat(sizes))))
    large = large[np.argsort(-sizes[large], kind="stable")[:_MOST_LEAVES]]
    if len(large) < 3:
        return
    rows = _unit_rows(topics.sqrt())
    similar = (rows @ rows[large].T).toarray()
    merges = hierarchy.linkage(squareform(np.maximum(1 - similar[large], 0), checks=False), "average")
    widest = np.resize(1 + np.argsort(-np.diff(merges[:, 2]), kind="stable"), max(levels, len(merges) - 1))
    for last in widest[levels - 1 :]:
        kept = np.sort([*widest[: levels - 1], last])[::-1]
        cuts = [hierarchy.fcluster(merges, len(large) - merged, "maxclust") for merged in kept]
        yield np.stack(cuts, 1)[similar.argmax(1)]


def _evenly(centres: Float[NDArray, "K E"], levels: int, rng: np.random.Generator) -> Int[NDArray, "K levels"]:
    """Groups of the leaves, coarse to fine, with about as many branches at every level. Real text has no gaps."""
    groups = [np.arange(len(centres))]
    for level in range(levels, 0, -1):
        finer = _centres(centres, groups[0])
        count = min(len(finer), round(len(centres) ** (level / (levels + 1))))
        groups.insert(0, _k_means(finer, count, rng)[groups[0]])
    return np.stack(groups[:-1], 1)


def _merged(corpus: Corpus, state: TreeState) -> TreeState | None:
    """With siblings joined where their words are likelier under one topic, or None if there are none such."""
    paths, size = compact(state.paths), len(corpus.words)
    firsts, parents = np.r_[0, paths.max(0) + 1], parents_of(paths)
    topics = node_counts(corpus, paths, state.levels, firsts[-1]).T.tocsr()
    # Giving each family its own copy of the vocabulary leaves only siblings with a product.
    rows = _unit_rows(topics.sqrt()).tocoo()
    columns = np.unique((parents[rows.row] + 1) * size + rows.col, return_inverse=True)[1]
    apart = sparse.csr_array((rows.data, (rows.row, columns)), (firsts[-1], len(columns)))
    similar = sparse.triu(apart @ apart.T, 1).tocsr()
    ours = np.flatnonzero(np.diff(similar.indptr))
    theirs, smoothing = similar.argmax(1)[ours], np.repeat(state.smoothing, np.diff(firsts))[ours]

    def evidence(counts: sparse.csr_array) -> Float[NDArray, "M"]:
        cells = counts.tocoo()
        each = gammaln(cells.data + smoothing[cells.row]) - gammaln(smoothing[cells.row])
        totals = gammaln(counts.sum(1) + size * smoothing) - gammaln(size * smoothing)
        return np.asarray(np.bincount(cells.row, each, len(ours)) - totals)

    gains = evidence(topics[ours] + topics[theirs]) - evidence(topics[ours]) - evidence(topics[theirs])
    target, busy = np.arange(firsts[-1]), set[int]()
    for pair in np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > _CLEAR_GAIN)]:
        if busy.isdisjoint(both := (ours[pair], theirs[pair])):
            busy.update(both)
            target[both[0]] = both[1]
    return state._replace(paths=target[paths]) if busy else None


def _all_merged(corpus: Corpus, state: TreeState) -> TreeState:
    while merged := _merged(corpus, state):
        state = merged
    return state


def _settled(
    program: TreeProgram, corpus: Corpus, state: TreeState, rng: np.random.Generator, progress: Progress
) -> TreeChain:
    """Topics take shape before the settings are learned, which would otherwise blur them."""
    chain, steps = TreeChain(program, corpus, state, rng), int(np.clip(1.5e6 // corpus.num_tokens, 6, 30))
    for _ in range(2 * steps):
        chain.sweep_levels()
    for _ in range(3):
        for _ in range(steps // 2):
            chain.step()
            progress.advance(0)
        chain = TreeChain(program, corpus, _all_merged(corpus, chain.state), rng)
    return chain


def _evidence(chain: TreeChain, used: int) -> float:
    """Roughly the log probability of the words and of the first `used` levels of the tree.

    It is their joint with the tokens' levels, less the log probability of each of those given the others.
    """
    own, corpus, each = chain.state, chain.corpus, []
    for _ in range(_SCORING_SWEEPS):
        drawn = chain.sweep_levels()
        counts = level_counts(corpus.tokens, chain.tree.levels, len(own.shapes))
        rows, levels = np.nonzero(counts)
        shares = (gammaln(counts[rows, levels] + own.shapes[levels]) - gammaln(own.shapes[levels])).sum()
        shares -= (gammaln(corpus.lengths + own.doc_concentration) - gammaln(own.doc_concentration)).sum()
        each.append(corpus.num_tokens * chain.word_evidence() + shares - drawn)
    sizes, tree = [np.bincount(nodes) for nodes in renumbered(own.paths).T[:used]], 0.0
    for above, below, rate in zip(sizes, sizes[1:], own.concentration, strict=False):
        tree += (np.log(rate) + gammaln(below)).sum() - (gammaln(above + rate) - gammaln(rate)).sum()
    return float(np.mean(each) + tree)


def _equal_levels(used: int, depth: int) -> Float[NDArray, "L"]:
    return np.where(np.arange(depth) < used, -np.log(used), -30.0)


def _in_common(
    corpus: Corpus, leaves: Int[NDArray, "D"], groups: Int[NDArray, "K"], rng: np.random.Generator
) -> NDArray:
    """Tokens drawn as far as all the leaves of their group use their word as much as their own does.

    From a random start, the largest leaf would draw its own words up into the parent.
    """
    own, words, sizes = leaves[corpus.tokens.documents], corpus.tokens.words, np.bincount(leaves)
    shares = tally(own, words, (len(sizes), len(corpus.words))).toarray()
    shares /= np.maximum(shares.sum(1, keepdims=True), 1)
    least = np.full((groups.max() + 1, len(corpus.words)), np.inf)
    np.minimum.at(least, groups[sizes >= _SMALL_LEAF], shares[sizes >= _SMALL_LEAF])
    return np.asarray(rng.random(len(words)) < np.minimum(least[groups[own], words] / shares[own, words], 0.9))


def _is_cheap(corpus: Corpus) -> bool:
    """Whether more starts are worth trying."""
    return corpus.num_tokens <= _CHEAP_TOKENS and len(corpus) * len(corpus.words) <= 200 * _CHEAP_TOKENS


def _flat(
    program: TreeProgram, corpus: Corpus, leaves: Int[NDArray, "D"], rng: np.random.Generator
) -> Iterator[TreeState]:
    yield (state := first_state(program, corpus, leaves, rng))
    if _is_cheap(corpus):
        state = _all_merged(corpus, state._replace(levels=np.ones_like(state.levels)))
        leaves = renumbered(state.paths)[:, 1]
        yield state._replace(levels=~_in_common(corpus, leaves, np.zeros(leaves.max() + 1, int), rng))


def _deepened(flat: TreeChain, points: Float[NDArray, "D E"], used: int) -> Iterator[TreeState]:
    """A few trees with the leaves of `flat` on level `used - 1`, and their tokens spread over the new levels."""
    state, depth, rng = flat.state, flat.program.depth, flat.rng
    leaves, at_leaf = renumbered(state.paths)[:, 1], np.minimum(state.levels, 1)
    topics = node_counts(flat.corpus, np.c_[0 * leaves, 1 + leaves], at_leaf, leaves.max() + 2).T.tocsr()[1:]
    cuts = islice(_by_gaps(topics, np.bincount(leaves), used - 2), 2 if _is_cheap(flat.corpus) else 1)
    for between in (*cuts, _evenly(_centres(points, leaves), used - 2, rng)):
        spread = state._replace(
            paths=np.c_[0 * leaves, between[leaves], np.tile(leaves[:, None], depth - used + 1)],
            levels=at_leaf * rng.integers(1, used, len(at_leaf), np.uint8),
            smoothing=state.smoothing[np.minimum(np.arange(depth), 1)],
            log_levels=_equal_levels(used, depth),
        )
        yield spread
        if _is_cheap(flat.corpus):
            levels = np.full(len(at_leaf), used - 1)
            for level in range(used - 2, 0, -1):
                levels[_in_common(flat.corpus, leaves, between[:, level - 1], rng)] = level
            yield spread._replace(levels=at_leaf * levels)


def first_state(program: TreeProgram, corpus: Corpus, leaves: Int[NDArray, "D"], rng: np.random.Generator) -> TreeState:
    """Half of the tokens at the root, and half at these nodes below it."""
    depth = program.depth
    return TreeState(
        np.c_[0 * leaves, np.tile(leaves[:, None], depth - 1)].astype(np.uint16),
        rng.integers(2, size=corpus.num_tokens, dtype=np.uint8),
        np.full(depth - 1, concentration.start(program.concentration, 1.0)),
        np.float64(concentration.start(program.doc_concentration, 10.0)),
        np.full(depth, concentration.start(program.smoothing, float(np.clip(10 / len(corpus.words), 0.02, 0.5)))),
        _equal_levels(2, depth),
    )


def start(
    program: TreeProgram, corpus: Corpus, infer_depth: bool, rng: np.random.Generator, progress: Progress
) -> TreeState:
    """To infer the depth, levels are added for as long as each makes the words clearly likelier."""
    points = _directions(corpus, rng)
    # There are many leaves, since they merge more easily than they split.
    leaves = _k_means(points, int(min(len(corpus), 3 * np.sqrt(len(corpus)), _MOST_LEAVES)), rng)

    def likeliest(states: Iterator[TreeState], used: int) -> tuple[float, TreeChain]:
        chains = (_settled(program, corpus, state, rng, progress) for state in states)
        return max(((_evidence(chain, used), chain) for chain in chains), key=lambda scored: scored[0])

    _, flat = best = likeliest(_flat(program, corpus, leaves, rng), 2)
    for used in range(3 if infer_depth else max(3, program.depth), program.depth + 1):
        deeper = likeliest(_deepened(flat, points, used), used)
        if infer_depth and deeper[0] < best[0] + _CLEAR_GAIN:
            break
        best = deeper
    return best[1].state
