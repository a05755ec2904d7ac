"""The compiled steps of collapsed hierarchical LDA: paths given levels, and levels given paths.

Each word lists the nodes that hold it, so scoring all paths costs a document as much as its words have nodes.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from stickbreak.inference.gibbs.word_lists import WordTopics, add_one, find, take_one
from stickbreak.inference.native import inner, kernel, uniform
from stickbreak.models.base import NDArray
from stickbreak.models.corpus import Tokens
from stickbreak.models.random import GOLDEN

_NEGLIGIBLE = -40.0


class Tree(NamedTuple):
    """Level l numbers its nodes from `firsts[l]`, and has used those below `ends[l]`. An empty node is free."""

    paths: Int[NDArray, "D L"]
    levels: Int[NDArray, "N"]
    parents: Int[NDArray, "T"]
    documents: Int[NDArray, "T"]
    level_of: Int[NDArray, "T"]
    firsts: Int[NDArray, "L+1"]
    ends: Int[NDArray, "L"]


class Gammas(NamedTuple):
    """log Gamma(base + n) for small n. Each level has a base eta, V eta and gamma in turn, and the last is 0."""

    bases: Float[NDArray, "3*L"]
    table: Float[NDArray, "3*L M"]


class Scratch(NamedTuple):
    held: Int[NDArray, "V L"]
    """The lifted tokens of each word at each level. The root's column marks the words in `touched`."""
    touched: Int[NDArray, "V"]
    scores: Float[NDArray, "T"]
    by_level: Float[NDArray, "4 L+1"]


@inner
def _rising(gammas: Any, row: Any, start: Any, length: Any) -> Any:
    """The log of x (x + 1) ... (x + length - 1), where x is the row's base plus `start`."""
    if start + length < gammas.table.shape[1]:
        return gammas.table[row, np.uint64(start + length)] - gammas.table[row, np.uint64(start)]
    return math.lgamma(gammas.bases[row] + start + length) - math.lgamma(gammas.bases[row] + start)


@inner
def _choose_path(tree: Any, state: Any, gammas: Any, scratch: Any, touched: Any, size: Any, below: Any, u: Any) -> Any:
    """The last existing node on a new path for `size` lifted documents. Any levels after it get new nodes."""
    depth, scores, (mine, tails, _, _) = len(tree.ends), scratch.scores, scratch.by_level
    for level in range(below):
        for node in range(tree.firsts[level], tree.ends[level]):
            scores[node] = 0.0
    for each in range(touched):
        word = scratch.touched[each]
        scratch.held[word, 0] = 0
        for at in range(state.starts[word], state.starts[word] + state.sizes[word]):
            node = state.topics[at]
            row = tree.level_of[node]
            copies = scratch.held[word, row]
            if copies:
                scores[node] += _rising(gammas, row, int(state.counts[at]), copies) - _rising(gammas, row, 0, copies)
        for level in range(1, below):
            scratch.held[word, level] = 0
    tails[below] = 0.0
    for level in range(below - 1, 0, -1):
        tails[level] = tails[level + 1] + math.log(gammas.bases[2 * depth + level - 1]) + math.lgamma(size)
        tails[level] -= _rising(gammas, depth + level, 0, int(mine[level]))
        if level < depth - 1:
            tails[level] -= _rising(gammas, 2 * depth + level, 0, size)
    best, scores[0] = tails[1], 0.0
    for level in range(1, below):
        for node in range(tree.firsts[level], tree.ends[level]):
            others = tree.documents[node]
            if others:
                scores[node] += scores[tree.parents[node]] + _rising(gammas, 3 * depth - 1, others, size)
                scores[node] -= _rising(gammas, depth + level, int(state.totals[node]), int(mine[level]))
                if level < depth - 1:
                    scores[node] -= _rising(gammas, 2 * depth + level, others, size)
                best = max(best, scores[node] + tails[level + 1])
    total = 0.0
    for level in range(below):
        for node in range(tree.firsts[level], tree.ends[level]):
            gap = scores[node] + tails[level + 1] - best
            total += math.exp(gap) if gap > _NEGLIGIBLE and (tree.documents[node] or not level) else 0.0
            scores[node] = total
    for level in range(below):
        for node in range(tree.firsts[level], tree.ends[level]):
            if scores[node] > u * total:
                return node
    return 0


@inner
def _free_node(tree: Any, level: Any) -> Any:
    node = tree.firsts[level]
    while tree.documents[node]:
        node += 1
    if node >= tree.firsts[level + 1]:
        raise MemoryError
    tree.ends[level] = max(tree.ends[level], node + 1)
    return node


@kernel
def reseat(
    tokens: Tokens,
    tree: Tree,
    state: WordTopics,
    gammas: Gammas,
    scratch: Scratch,
    members: Int[NDArray, "D"],
    bounds: Int[NDArray, "B+1"],
    below: int,
    seed: Any,
) -> None:
    """Redraw the first `below` nodes of each block of `members`, which must be one document or all those of a node at
    level `below`. Raises MemoryError when a level has no number left."""
    mine = scratch.by_level[0]
    for block in range(len(bounds) - 1):
        size, path, touched = bounds[block + 1] - bounds[block], tree.paths[members[bounds[block]]], 0
        for level in range(below):
            mine[level] = 0
            tree.documents[path[level]] -= size
        for place in range(bounds[block], bounds[block + 1]):
            for token in range(tokens.starts[members[place]], tokens.starts[members[place] + 1]):
                word, level = tokens.words[token], tree.levels[token]
                if 0 < level < below:
                    take_one(state, word, find(state, word, path[level]))
                    if not scratch.held[word, 0]:
                        scratch.touched[touched], scratch.held[word, 0] = word, 1
                        touched += 1
                    scratch.held[word, level] += 1
                    mine[level] += 1
        for level in range(1, below):
            state.totals[path[level]] -= mine[level]
        seed += GOLDEN
        node = _choose_path(tree, state, gammas, scratch, touched, size, below, uniform(seed))
        for level in range(tree.level_of[node] + 1, below):
            fresh = _free_node(tree, level)
            tree.parents[fresh], node = node, fresh
        if below < len(path):
            tree.parents[path[below]] = node
        for level in range(below - 1, -1, -1):
            path[level], node = node, tree.parents[node]
            tree.documents[path[level]] += size
            state.totals[path[level]] += mine[level]
        for place in range(bounds[block], bounds[block + 1]):
            for level in range(below):
                tree.paths[members[place], level] = path[level]
            for token in range(tokens.starts[members[place]], tokens.starts[members[place] + 1]):
                if 0 < tree.levels[token] < below:
                    add_one(state, tokens.words[token], path[tree.levels[token]])


@kernel
def relevel(
    tokens: Tokens, tree: Tree, state: WordTopics, shapes: NDArray, smoothing: NDArray, scratch: Scratch, seed: Any
) -> float:
    """Redraw every token's level. Returns the sum of each new level's log probability given all the others."""
    (own, counts, running, _), depth, words, total, product = scratch.by_level, len(shapes), len(state.sizes), 0.0, 1.0
    for document in range(len(tree.paths)):
        path, first, end = tree.paths[document], tokens.starts[document], tokens.starts[document + 1]
        for level in range(depth):
            own[level] = 0
        for token in range(first, end):
            own[tree.levels[token]] += 1
        for token in range(first, end):
            word, old, mass, new = tokens.words[token], tree.levels[token], 0.0, 0
            if token == first or word != tokens.words[token - 1]:
                for level in range(depth):
                    counts[level] = 0
                for at in range(state.starts[word], state.starts[word] + state.sizes[word]):
                    if path[tree.level_of[state.topics[at]]] == state.topics[at]:
                        counts[tree.level_of[state.topics[at]]] = state.counts[at]
            own[old] -= 1
            counts[old] -= 1
            state.totals[path[old]] -= 1
            for level in range(depth):
                chance = (counts[level] + smoothing[level]) / (state.totals[path[level]] + words * smoothing[level])
                mass += (own[level] + shapes[level]) * chance
                running[level] = mass
            seed += GOLDEN
            point = uniform(seed) * mass
            for level in range(depth - 1):
                new += running[level] <= point
            own[new] += 1
            counts[new] += 1
            state.totals[path[new]] += 1
            if new != old:
                take_one(state, word, find(state, word, path[old]))
                add_one(state, word, path[new])
                tree.levels[token] = new
            product *= (running[new] - running[new - 1] * (new > 0)) / mass
            if product < 1e-200:
                total, product = total + math.log(product), 1.0
    return total + math.log(product)
