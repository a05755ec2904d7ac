"""Collapsed Gibbs for hierarchical LDA, on a tree with no limit to its branches."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse
from scipy.special import gammaln

from stickbreak.inference.gibbs.franchise import draw_rate, draw_tables, redraw_concentrations
from stickbreak.inference.gibbs.paths import Gammas, Scratch, Tree, relevel, reseat
from stickbreak.inference.gibbs.scalars import lattice_step, log_scale_prior
from stickbreak.inference.gibbs.tokens import tally
from stickbreak.inference.gibbs.topics import word_log_evidence
from stickbreak.inference.gibbs.word_lists import WordTopics
from stickbreak.models.base import InputError, NDArray
from stickbreak.models.corpus import Corpus, Tokens
from stickbreak.models.nested import LEVEL_CONCENTRATION, TreeProgram
from stickbreak.models.random import as_key, new_seed
from stickbreak.models.sticks import draw_log_weights

MAX_NODES = 65_000
"""The words' lists number nodes in 16 bits."""
_TABULATED = 2**13
_SPARE_NODES = 3


class TreeState(NamedTuple):
    paths: Int[Any, "D L"]
    """Each document's node at each level, by any numbers that tell a level's nodes apart."""
    levels: Int[Any, "N"]
    concentration: Float[Any, "L-1"]
    doc_concentration: Float[Any, ""]
    smoothing: Float[Any, "L"]
    log_levels: Float[Any, "L"]

    @property
    def shapes(self) -> Float[NDArray, "L"]:
        """Of the Dirichlet distribution of a document's weights over levels."""
        return np.asarray(self.doc_concentration * np.exp(self.log_levels))


def renumbered(paths: Int[NDArray, "D L"]) -> Int[NDArray, "D L"]:
    """Each level's nodes from 0, in the order of their first documents."""
    found = (np.unique(column, return_index=True, return_inverse=True) for column in paths.T)
    return np.stack([first.argsort().argsort()[inverse] for _, first, inverse in found], 1)


def compact(paths: Int[NDArray, "D L"]) -> Int[NDArray, "D L"]:
    """The nodes of all levels numbered apart, from 0 and without gaps."""
    local = renumbered(paths)
    return np.asarray(local + np.r_[0, (local.max(0) + 1).cumsum()[:-1]])


def parents_of(paths: Int[NDArray, "D L"], nodes: int = 0) -> Int[NDArray, "K"]:
    """Of nodes that are numbered apart, and -1 for the root."""
    parents = np.full(nodes or paths.max() + 1, -1)
    parents[paths[:, 1:]] = paths[:, :-1]
    return parents


def level_counts(tokens: Tokens, levels: Int[NDArray, "N"], depth: int) -> Int[NDArray, "D L"]:
    return np.bincount(depth * tokens.documents + levels, minlength=depth * (len(tokens.starts) - 1)).reshape(-1, depth)


def node_counts(corpus: Corpus, paths: Int[NDArray, "D L"], levels: Int[NDArray, "N"], nodes: int) -> sparse.csr_array:
    """Words by nodes, where `paths` numbers the nodes of all levels apart."""
    return tally(corpus.tokens.words, paths[corpus.tokens.documents, levels], (len(corpus.words), nodes))


def _exchange_score(corpus: Corpus, state: TreeState, pair: list[int]) -> float:
    """The terms of the log density that change when these two levels trade their tokens and settings."""
    tokens, size, tails = corpus.tokens, len(corpus.words), np.logaddexp.accumulate(state.log_levels[::-1])
    total = (LEVEL_CONCENTRATION - 1) * tails[0] - tails[1:].sum()
    for level in pair:
        own = state.levels == level
        nodes = state.paths[tokens.documents[own], level].astype(int)
        cells, totals = (np.unique(keys, return_counts=True)[1] for keys in (nodes * size + tokens.words[own], nodes))
        total += word_log_evidence(cells, totals, state.smoothing[level], size)
    return float(total)


@jax.jit
def redraw_settings(program: TreeProgram, own: TreeState, by_level: Array, restaurants: Array, seed: Array) -> Any:
    """`restaurants` has the tables and the rates of the concentrations and then of the smoothings.

    Documents have so many tables that those would hold their concentration in place, so it does without them.
    """
    key, doc_key = jax.random.split(as_key(seed))
    priors = (program.concentration,) * (program.depth - 1) + (program.smoothing,) * program.depth
    new = redraw_concentrations(key, priors, jnp.concatenate([own.concentration, own.smoothing]), *restaurants)

    def log_density(logs: Float[Array, "M 1"]) -> Array:
        shapes, strength = jnp.exp(logs + own.log_levels)[:, None], jnp.exp(logs)
        levels = jnp.where(by_level > 0, jax.lax.lgamma(shapes + by_level) - jax.lax.lgamma(shapes), 0).sum(2)
        each = levels + jax.lax.lgamma(strength) - jax.lax.lgamma(strength + by_level.sum(1))
        return each.sum(1, keepdims=True) + log_scale_prior(program.doc_concentration, logs)

    strength = own.doc_concentration
    if "doc_concentration" in program.learned:
        strength = jnp.exp(lattice_step(doc_key, jnp.log(strength)[None], log_density, 0.5 / np.sqrt(by_level.size))[0])
    return new[: program.depth - 1], strength, new[program.depth - 1 :]


class TreeChain:
    """A corpus with a path for every document and a level for every token. Steps change it in place."""

    def __init__(self, program: TreeProgram, corpus: Corpus, state: TreeState, rng: np.random.Generator) -> None:
        self.program, self.corpus, self.rng = program, corpus, rng
        self._load(state)

    def _load(self, state: TreeState) -> None:
        self.settings, corpus, depth = state, self.corpus, self.program.depth
        room = [1, *[min(len(corpus), MAX_NODES // (depth - 1))] * (depth - 1)]
        firsts = np.cumsum([0, *room])
        paths = renumbered(state.paths) + firsts[:-1]
        parents = parents_of(paths, firsts[-1])
        documents, level_of = np.bincount(paths.ravel(), minlength=firsts[-1] + 1), np.repeat(np.arange(depth), room)
        levels, ends = np.array(state.levels, np.uint8), paths.max(0) + 1
        self.tree = Tree(paths.astype(np.uint16), levels, parents, documents, level_of.astype(np.uint8), firsts, ends)
        counts = node_counts(corpus, paths, levels, firsts[-1])
        self.words = WordTopics.of(counts, corpus.frequencies - np.diff(counts.indptr))
        held, touched = np.zeros((len(corpus.words), depth), np.int64), np.zeros(len(corpus.words), np.uint32)
        self._scratch = Scratch(held, touched, np.zeros(firsts[-1]), np.zeros((4, depth + 1)))

    @property
    def state(self) -> TreeState:
        return self.settings._replace(paths=self.tree.paths.copy(), levels=self.tree.levels.copy())

    @property
    def num_nodes(self) -> Int[NDArray, "L"]:
        return np.asarray(np.add.reduceat(self.tree.documents[:-1] > 0, self.tree.firsts[:-1]))

    def _seed(self) -> np.uint64:
        return np.uint64(self.rng.integers(2**63))

    def sweep_levels(self) -> float:
        """Returns the sum of the log probabilities of the levels drawn."""
        shapes, smoothing = self.settings.shapes, np.array(self.settings.smoothing)
        return float(relevel(self.corpus.tokens, self.tree, self.words, shapes, smoothing, self._scratch, self._seed()))

    def _tabulate(self) -> Gammas:
        own = self.settings
        bases = np.r_[own.smoothing, len(self.corpus.words) * own.smoothing, own.concentration, 0]
        return Gammas(bases, gammaln(bases[:, None] + np.arange(min(_TABULATED, len(self.tree.levels) // 8))))

    def sweep_paths(self, gammas: Gammas, subtrees: bool) -> None:
        """Move each document, and with `subtrees` each node with all that hangs from it."""
        count, depth = len(self.corpus), self.program.depth
        for below in range(depth, 1 if subtrees else depth - 1, -1):
            # The order of the blocks must not depend on where they hang, as the nodes' own numbers might.
            blocks = np.arange(count) if below == depth else renumbered(self.tree.paths[:, [below]])[:, 0]
            members, bounds = np.argsort(blocks, kind="stable"), np.r_[0, np.bincount(blocks).cumsum()]
            parts = self.corpus.tokens, self.tree, self.words, gammas, self._scratch
            try:
                reseat(*parts, members, bounds, below, self._seed())
            except MemoryError:
                raise InputError(
                    f"a level of the tree is over its limit of {MAX_NODES // (depth - 1):,} nodes; use fewer levels, "
                    "or fix a larger smoothing or a smaller concentration"
                ) from None

    def exchange_levels(self) -> None:
        """Offer two neighbouring levels each other's tokens and settings.

        Where nodes have mostly one child, either level could hold a topic, and tokens cannot cross one by one.
        """
        upper, order = int(self.rng.integers(self.program.depth - 1)), np.arange(self.program.depth, dtype=np.uint8)
        pair = [upper, upper + 1]
        above, below = self.num_nodes[pair]
        if below > above + _SPARE_NODES:  # the paths stay, so the way back is offered just as often
            return
        order[pair], old = pair[::-1], self.state
        new = old._replace(levels=order[old.levels], smoothing=old.smoothing[order], log_levels=old.log_levels[order])
        if -self.rng.exponential() < _exchange_score(self.corpus, new, pair) - _exchange_score(self.corpus, old, pair):
            self._load(new)

    def redraw_settings(self) -> None:
        """Nodes, documents and topics are all restaurants."""
        own, tree, rng, size, depth = self.settings, self.tree, self.rng, len(self.corpus.words), self.program.depth
        by_level = level_counts(self.corpus.tokens, tree.levels, depth).T
        level_tables = np.array([draw_tables(*pair, rng) for pair in zip(by_level, own.shapes, strict=True)])
        self.settings = own = own._replace(log_levels=draw_log_weights(level_tables, LEVEL_CONCENTRATION, 0, rng))
        if not self.program.learned:
            return
        spans, filled = list(map(slice, tree.firsts[:-1], tree.ends, strict=True)), self.words.counts > 0
        cells, cell_levels = self.words.counts[filled], tree.level_of[self.words.topics[filled]]
        restaurants: list[tuple[Any, float]] = [
            (np.count_nonzero(tree.documents[below]), draw_rate(value, tree.documents[span], rng))
            for value, span, below in zip(own.concentration, spans, spans[1:], strict=False)
        ]
        for level, smoothing in enumerate(own.smoothing):
            rate = size * draw_rate(size * smoothing, self.words.totals[spans[level]], rng)
            restaurants.append((draw_tables(cells[cell_levels == level], smoothing, rng), rate))
        arguments = own._replace(paths=None, levels=None), 1.0 * by_level.T, np.transpose(restaurants), new_seed(rng)
        new = map(np.array, redraw_settings(self.program, *arguments))
        self.settings = TreeState._make([*own[:2], *new, own.log_levels])

    def word_evidence(self) -> float:
        """The log probability of the words given their nodes, per token."""
        counts, totals, level_of = self.words.counts, self.words.totals, self.tree.level_of
        cells, cell_levels = counts[counts > 0], level_of[self.words.topics[counts > 0]]
        each = (
            word_log_evidence(
                cells[cell_levels == level], totals[(level_of == level) & (totals > 0)], own, len(self.corpus.words)
            )
            for level, own in enumerate(self.settings.smoothing)
        )
        return sum(each) / len(self.tree.levels)

    def step(self, sweeps: int = 1) -> None:
        gammas = self._tabulate()
        for later in reversed(range(sweeps)):
            self.sweep_paths(gammas, subtrees=not later)
            self.sweep_levels()
        self.redraw_settings()
