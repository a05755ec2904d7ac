"""Gibbs updates of the components, given each row's label."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from stickbreak.inference.gibbs.scalars import lattice_step
from stickbreak.inference.workers import uses_handlers
from stickbreak.models.base import NDArray, Sites
from stickbreak.models.families.base import ConjugateFamily, Family
from stickbreak.models.random import as_key
from stickbreak.models.rows import Rows


class Clusters(NamedTuple):
    counts: Float[Array, "K"]
    statistics: Float[Array, "K F"]


def totals_by_label(values: Float[Array, "F B"], labels: Int[Array, "B"], size: int) -> Float[Array, "K F"]:
    """A label of -1 leaves its row out."""
    totals: Array = jax.lax.platform_dependent(
        cpu=lambda: jax.ops.segment_sum(values.T, labels, size),
        default=lambda: (labels == np.arange(size)[:, None]) @ values.T,  # a GPU's scatter adds in no fixed order
    )
    return totals


def empty_tally(family: Family, coefficients: Any, size: int) -> Float[Array, "K 1+F"]:
    return jnp.zeros((size, 1 + (coefficients.shape[1] if isinstance(family, ConjugateFamily) else 0)))


def tally(
    key: PRNGKeyArray, family: Family, coefficients: Any, labels: Int[Array, "B"], block: Rows, size: int
) -> tuple[Float[Array, "K 1+F"], Rows | None]:
    """Each label's rows and any conjugate statistics, and the block if cells were imputed for them."""
    if not isinstance(family, ConjugateFamily):
        return totals_by_label(block.weight[None], labels, size), None
    block = family.impute(key, coefficients, labels, block)
    counted = jnp.pad(family.statistics(block), ((1, 0), (0, 0)), constant_values=1) * block.weight
    return totals_by_label(counted, labels, size), block if block.most_missing else None


def hyper_log_density(family: Family, hyper: Float[Array, "M H"], coefficients: Any, used: Array) -> Array:
    means, scales = family.hyperprior()
    return jnp.asarray(family.hyper_log_likelihood(hyper, coefficients, used) - ((hyper - means) / scales) ** 2 / 2)


def redraw_hyper(
    key: PRNGKeyArray, family: Family, state: Any, coefficients: Any, counts: Float[Array, "K"], free: Bool[Array, ""]
) -> Float[Array, "H"]:
    """With the empty components summed out."""
    stale, used = ~free & (state.counts.sum() == 0), 1.0 * (counts > 0)  # a new chain has no parameters yet
    moved = lattice_step(key, state.hyper, lambda grid: hyper_log_density(family, grid, coefficients, used))
    return jnp.where(stale, state.hyper, moved)


def redraw_components(
    key: PRNGKeyArray, program: Any, hyper: Float[Array, "H"], clusters: Clusters, old: Sites, order: Int[Array, "K"]
) -> Sites:
    """Without a conjugate update, components in use keep their `old` parameters, in their new order."""
    if isinstance(program.family, ConjugateFamily):
        return program.family.sample_posterior(key, hyper, clusters.statistics)
    used: Bool[Array, "K"] = clusters.counts > 0
    fresh = sample_prior(key, program, hyper)
    return {name: jnp.where(used, value[order].T, fresh[name].T).T for name, value in old.items()}


def sample_prior(key: PRNGKeyArray, program: Any, hyper: Float[Array, "H"]) -> Sites:
    sites: Sites = numpyro.handlers.seed(program.family.prior, key)(program.truncation, hyper)
    return sites


def first_hyper(family: Family) -> Float[NDArray, "H"]:
    """Small prior scales, so that the starting clusters take their shape from their rows and not the prior."""
    means, scales = family.hyperprior()
    return np.asarray(means - 3 * scales)


def blank_components(program: Any) -> tuple[Float[NDArray, "H"], dict[str, NDArray]]:
    """Hyperparameters to start from, and parameters of the right shapes that are yet to be drawn."""
    means = program.family.hyperprior()[0]
    shapes = jax.eval_shape(uses_handlers(lambda: sample_prior(as_key(np.zeros(2, np.uint32)), program, means)))
    hyper = first_hyper(program.family) if isinstance(program.family, ConjugateFamily) else means
    return hyper, {name: np.zeros(site.shape) for name, site in shapes.items()}
