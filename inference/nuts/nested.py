"""Between hierarchical LDA's two states: the sites of a truncated tree, and the paths and levels that Gibbs moves."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro import handlers
from numpyro.infer.util import unconstrain_fn

from stickbreak.inference.gibbs.nested import TreeState, renumbered
from stickbreak.inference.nuts.topics import STIFFNESS
from stickbreak.inference.workers import uses_handlers
from stickbreak.models.base import Module, NDArray, Sites
from stickbreak.models.dirichlet import posterior_coordinates
from stickbreak.models.nested import TreeProgram
from stickbreak.models.random import as_key, categorical
from stickbreak.models.sticks import StickBreaking
from stickbreak.models.topics import Cells


def draw_sticks(paths: Int[NDArray, "D L"], concentration: Float[NDArray, "L-1"], rng: np.random.Generator) -> NDArray:
    """The stick that each document takes below each level, given the tree. It is the race of `ordering.reorder`."""
    local, sticks = renumbered(paths), []
    for above, nodes, rate in zip(local.T, local.T[1:], concentration, strict=False):
        sizes = np.bincount(nodes)
        parents, times = np.zeros_like(sizes), rng.standard_exponential(len(sizes)) / sizes
        parents[nodes] = above
        order = np.lexsort((times, parents))
        eldest = np.diff(parents[order], prepend=-1) > 0
        empty = rng.poisson(rate * np.where(eldest, times[order], np.diff(times[order], prepend=0)))
        passed = np.cumsum(1 + empty)
        places = passed - np.maximum.accumulate(np.where(eldest, passed - empty, 0))
        sticks.append(places[np.argsort(order)][nodes])
    return np.stack(sticks, 1)


@dataclass(frozen=True, eq=False)
class TreeTarget(Module):
    program: TreeProgram
    cells: Cells
    tokens: Cells
    """One cell for each."""

    def __call__(self) -> None:
        self.program(self.cells)

    def prior(self) -> Any:
        return self.program.prior(*self.cells.shape)

    def lower(self, sites: Sites, key: PRNGKeyArray) -> tuple[TreeState, Array]:
        program, (path_key, level_key), documents = self.program, jax.random.split(key), self.tokens.documents
        log_paths, log_levels, log_topics = handlers.substitute(self.prior, sites)()
        scores = program.path_scores(self.cells, log_paths, log_levels, log_topics).T
        leaves = categorical(path_key, jnp.exp(scores - scores.max(0)))
        paths = leaves[:, None] // (program.widths[-1] // np.array(program.widths))
        on_path = [topics[paths[documents, level], self.tokens.words] for level, topics in enumerate(log_topics)]
        scores = jnp.stack(on_path) + log_levels[documents].T
        levels = categorical(level_key, jnp.exp(scores - scores.max(0)))
        shapes = {"concentration": (program.depth - 1,), "doc_concentration": (), "smoothing": (program.depth,)}
        settings = (jnp.full(shape, sites.get(name, getattr(program, name)), float) for name, shape in shapes.items())
        branches = np.array(program.branches)
        state = TreeState._make([paths, levels, *settings, sites["log_levels"]])
        return state, (paths[:, 1:] % branches == branches - 1).any()

    @jax.jit
    @uses_handlers
    def lift(self, state: TreeState, seed: Array) -> Sites:
        """Unconstrained sites given a state whose paths number the nodes as the program does."""
        program, (num_documents, num_words), documents = self.program, self.cells.shape, self.tokens.documents
        keys = iter(jax.random.split(as_key(seed), 2 * program.depth))
        sites = {name: getattr(state, name) for name in (*program.learned, "log_levels")}
        by_level = jnp.zeros((num_documents, program.depth)).at[documents, state.levels].add(1)
        log_shapes = jnp.log(state.doc_concentration) + state.log_levels
        sites["doc_variates"] = posterior_coordinates(next(keys), log_shapes, by_level)
        for level, width in enumerate(program.widths):
            nodes, log_shapes = state.paths[:, level], jnp.full(num_words, jnp.log(state.smoothing[level]))
            counts = jnp.zeros((width, num_words)).at[nodes[documents], self.tokens.words].add(state.levels == level)
            sites[f"topic_variates_{level}"] = posterior_coordinates(next(keys), log_shapes, counts)
            if level:
                sticks = StickBreaking(state.concentration[level - 1], program.branches[level - 1], validate_args=False)
                sizes = jnp.zeros(width).at[nodes].add(1).reshape(-1, program.branches[level - 1])
                sites[f"log_branches_{level - 1}"] = sticks.sample_posterior(next(keys), sizes)
        free: Sites = unconstrain_fn(self.prior, (), {}, sites)
        return free

    def variances(self) -> dict[str, Any]:
        """No variate is stiffer than its document's or word's tokens make it."""
        lengths = np.bincount(self.tokens.documents, minlength=self.cells.shape[0])
        frequencies = np.bincount(self.tokens.words, minlength=self.cells.shape[1])
        coupled = 1 / (STIFFNESS * lengths.sum() + STIFFNESS)
        variances: dict[str, Any] = dict.fromkeys(("doc_concentration", "smoothing", "log_levels"), coupled)
        variances |= {
            "concentration": 1 / (self.program.widths[-1] + 2),
            "doc_variates": 1 / (lengths[:, None] + STIFFNESS),
        }
        for level in range(self.program.depth):
            variances[f"topic_variates_{level}"] = 1 / (frequencies + STIFFNESS)
            variances[f"log_branches_{level}"] = 1 / (len(lengths) + STIFFNESS)
        return variances
