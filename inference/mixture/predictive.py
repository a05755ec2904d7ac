"""Predictions averaged over posterior draws, one block of rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import logsumexp

from stickbreak.inference.components.states import default_draws, parameters
from stickbreak.inference.gibbs.mixture import draw_labels
from stickbreak.inference.posterior import Arrays, Posterior
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models import kernel
from stickbreak.models.base import NDArray, float64
from stickbreak.models.families.base import Family
from stickbreak.models.mixture import MixtureProgram, PreparedMixture
from stickbreak.models.random import as_key, new_seed
from stickbreak.models.rows import Rows, block_size

_SMALL_BLOCK = 128
_BLOCKS_AT_ONCE = 16


@dataclass(frozen=True)
class Predictor:
    """S posterior draws of a mixture. Rows come and go in the data's units."""

    prepared: PreparedMixture
    states: Arrays
    groups: Int[NDArray, "N"] | None = None
    """The group of each row to come. Without any, a grouped mixture has the pooled weights of its fitted rows."""

    @classmethod
    def of(cls, prepared: PreparedMixture, posterior: Posterior, draws: int | None = None) -> Self:
        states = posterior.spaced_states(draws or default_draws(len(prepared.informative)))[0]
        if prepared.groups:
            shares = np.bincount(prepared.groups.of_rows)[:, None] / len(prepared.values)
            states["log_weights"] = logsumexp(states["group_table"], 1, shares)
        return cls(prepared, states)

    def at(self, rows: Any) -> Self:
        """For the fitted rows at this index."""
        return replace(self, groups=self.prepared.groups_at(rows))

    @property
    def _log_weights(self) -> Float[NDArray, "S *G T"]:
        return self.states["log_weights" if self.groups is None else "group_table"]

    def __len__(self) -> int:
        return len(self.states["log_weights"])

    @property
    def _family(self) -> Family:
        return self.prepared.program.family

    def _by_block(self, values: Float[NDArray, "N D"], work: Any, *arguments: Any) -> Iterator[NDArray]:
        """`work(*arguments, coefficients, log_weights, block, number)` for each block, with rows last."""
        size = _SMALL_BLOCK if len(values) <= 2048 else block_size(2**20, values.shape[1])
        rows = self.prepared.pack(values, size, self.groups)
        with float64():
            shared = jax.device_put((*arguments, _coefficients(self._family, self.states), self._log_weights))

        def run(index: int) -> NDArray:
            return np.asarray(work(*shared, rows[index], index))[..., : len(values) - index * size]

        for start in range(0, len(rows.weight), _BLOCKS_AT_ONCE):
            with float64():
                done = in_parallel(run, range(start, min(start + _BLOCKS_AT_ONCE, len(rows.weight))), Progress())
            yield from done

    def log_densities(self, values: Float[NDArray, "N D"]) -> Float[NDArray, "S N"]:
        parts = self._by_block(values, _log_densities, self._family.for_prediction())
        return np.asarray(np.hstack(list(parts)) + self.prepared.log_jacobian(values))

    def log_predictive(self, values: Float[NDArray, "N D"]) -> Float[NDArray, "N"]:
        parts = self._by_block(values, _log_densities, self._family.for_prediction())
        totals = np.concatenate([logsumexp(part, axis=0) for part in parts])
        return np.asarray(totals - np.log(len(self)) + self.prepared.log_jacobian(values))

    def labels(self, values: Float[NDArray, "N D"], rng: np.random.Generator) -> Int[NDArray, "S N"]:
        """Each row's component, drawn under each draw."""
        return np.hstack(list(self._by_block(values, _labels, self._family, new_seed(rng, len(self)))))

    def memberships(self, values: Float[NDArray, "N D"], mapping: Float[NDArray, "S T C"]) -> Iterator[NDArray]:
        """Block by block, the (C, rows) probabilities of clusters to which `mapping` relates the components."""
        return self._by_block(values, _memberships, self._family, mapping)

    def coclustering(self, values: Float[NDArray, "N D"]) -> Float[NDArray, "N N"]:
        with float64():
            block = self.prepared.pack(values, len(values), self.groups)[0]
            shared = np.array(
                _coclustering(self._family, _coefficients(self._family, self.states), self._log_weights, block)
            )
        np.fill_diagonal(shared, 1)
        return shared

    def simulate(self, like: Float[NDArray, "S N D"], rng: np.random.Generator) -> Float[NDArray, "S N D"]:
        """A table from each draw. `like` has standard units, and supplies what the model conditions on."""
        program = replace(self.prepared.program, truncation=self.states["log_weights"].shape[1])
        centre, spread = self._family.units()
        with float64():
            return np.asarray(
                centre
                + spread * np.asarray(_simulate(program, self.states, self.groups, like, new_seed(rng, len(self))))
            )


@jax.jit
def _coefficients(family: Family, states: Arrays) -> Any:
    return jax.lax.map(family.coefficients, parameters(states))


@jax.jit
def _log_densities(family: Family, coefficients: Any, log_weights: Array, block: Rows, _: int) -> Array:
    totals = jax.lax.map(
        lambda draw: kernel.responsibilities(family, draw[0], draw[1], block)[0], (coefficients, log_weights)
    )
    return jnp.asarray(totals + family.log_base(block))


@jax.jit
def _labels(family: Family, seeds: Array, coefficients: Any, log_weights: Array, block: Rows, number: int) -> Array:
    def one(draw: Any) -> Array:
        return draw_labels(jax.random.fold_in(as_key(draw[0]), number), family, draw[1], draw[2], block)

    return jnp.asarray(jax.lax.map(one, (seeds, coefficients, log_weights)), jnp.int16)


@jax.jit
def _memberships(family: Family, mapping: Array, coefficients: Any, log_weights: Array, block: Rows, _: int) -> Array:
    def add(total: Array, draw: Any) -> tuple[Array, None]:
        scores = family.score(draw[1], block) + block.log_prior(draw[2])
        # Capped, so that a row far from every cluster still has a nearest one: its shares do not underflow.
        shares = jnp.exp(jnp.minimum(scores - jnp.where(draw[0].any(1)[:, None], scores, -jnp.inf).max(0), 600))
        return total + draw[0].T @ shares / shares.sum(0), None

    zeros = jnp.zeros((mapping.shape[2], len(block.weight)))
    return jax.lax.scan(add, zeros, (mapping, coefficients, log_weights))[0] / len(mapping)


@jax.jit
def _coclustering(family: Family, coefficients: Any, log_weights: Array, block: Rows) -> Array:
    def add(total: Array, draw: Any) -> tuple[Array, None]:
        shares = kernel.responsibilities(family, draw[0], draw[1], block)[1]
        return total + shares.T @ shares, None

    return jax.lax.scan(add, jnp.zeros(2 * block.weight.shape), (coefficients, log_weights))[0] / len(log_weights)


@jax.jit
def _simulate(program: MixtureProgram, states: Arrays, groups: Array | None, like: Array, seeds: Array) -> Array:
    def one(draw: Any) -> Array:
        state, rows, seed = draw
        log_weights = state["log_weights"] if groups is None else state["group_table"][groups]
        return program.simulate(as_key(seed), log_weights, parameters(state), rows)

    return jnp.asarray(jax.lax.map(one, (states, like, seeds)))
