"""The Chinese restaurant franchise above its customers: tables, concentrations and the shared sticks.

Given the tables, the top level is a Dirichlet process with one customer for each table.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma
from jaxtyping import Array, Float, PRNGKeyArray

from stickbreak.inference.gibbs.scalars import lattice_step, log_scale_prior
from stickbreak.models.base import NDArray
from stickbreak.models.concentration import is_learned
from stickbreak.models.random import log_gammas
from stickbreak.models.sticks import StickBreaking

_LATTICE_STEPS = 6


def count_tables(
    key: PRNGKeyArray,
    customers: Float[Array, "G T"],
    shapes: Float[Array, "G T"],
    most: int,
    part: Float[Array, "G T"] | None = None,
) -> Float[Array, "G T"]:
    """Customer i + 1 of a dish opens a table with probability shape / (shape + i). There are at most `most`.

    With `part`, only the tables owed to that part of the shape are counted, among those that the same key gives.
    """
    counts = customers.ravel().astype(int)
    ends = jnp.cumsum(counts)
    cell = jnp.cumsum(jnp.zeros(most, int).at[ends].add(1, mode="drop"))
    before, shape = jnp.arange(most) - (ends - counts)[cell], shapes.ravel()[cell]
    opens = jax.random.uniform(key, (most,)) * (shape + before) <= (shape if part is None else part.ravel()[cell])
    return jax.ops.segment_sum(1.0 * opens, cell, len(counts)).reshape(customers.shape)


def expected_tables(
    _: PRNGKeyArray,
    customers: Float[Array, "G T"],
    shapes: Float[Array, "G T"],
    part: Float[Array, "G T"] | None = None,
) -> Float[Array, "G T"]:
    """The mean of `count_tables`, whose cost does not grow with the customers."""
    tables = jnp.where(
        customers > 0, 1 + shapes * (digamma(shapes + jnp.maximum(customers, 1)) - digamma(shapes + 1)), 0
    )
    return tables if part is None else jnp.where(part < shapes, tables * part / shapes, tables)


def draw_tables(customers: Float[NDArray, "C"], shape: float, rng: np.random.Generator) -> int:
    """The sum of `count_tables` over cells of one shape, on the host. Their i-th customers share one binomial draw."""
    with_more = np.bincount(customers.astype(int))[:0:-1].cumsum()[::-1]
    return int(rng.binomial(with_more, shape / (shape + np.arange(len(with_more)))).sum())


def draw_rate(strength: float, customers: Float[NDArray, "G"], rng: np.random.Generator) -> float:
    """What these restaurants add to the rate of `redraw_concentrations`."""
    customers = customers[customers > 0]
    own = log_gammas(np.full(len(customers), strength), rng)
    return float(np.logaddexp(0, np.log(rng.standard_gamma(customers)) - own).sum())


def redraw_concentrations(
    key: PRNGKeyArray, priors: tuple[Any, ...], current: Float[Array, "H"], tables: Array, rates: Array
) -> Float[Array, "H"]:
    """Each concentration c from its prior times c^tables exp(-rate c). One prior may serve them all.

    A restaurant of n customers adds -log Beta(c, n) to the rate (Escobar and West, 1995).
    """
    if not any(map(is_learned, priors)):
        return current

    def log_density(grid: Float[Array, "M H"]) -> Float[Array, "M H"]:
        parts = zip(priors, jnp.split(grid, len(priors), 1), strict=True)
        log_priors = [log_scale_prior(prior, part) if is_learned(prior) else 0 * part for prior, part in parts]
        return jnp.concatenate(log_priors, 1) + tables * grid - rates * jnp.exp(grid)

    def step(log_values: Array, key: PRNGKeyArray) -> tuple[Array, None]:
        return lattice_step(key, log_values, log_density, finest=0.2 / jnp.sqrt(1 + tables)), None

    moved = jnp.exp(jax.lax.scan(step, jnp.log(current), jax.random.split(key, _LATTICE_STEPS))[0])
    return jnp.where(np.array(list(map(is_learned, priors))), moved, current)


def redraw_top_concentration(
    key: PRNGKeyArray, prior: Any, discount: Any, current: Float[Array, ""], counts: Float[Array, "T"]
) -> Float[Array, ""]:
    """The sticks' concentration given how many rows or tables each has, with the weights summed out."""
    if not is_learned(prior):
        return current

    def log_density(grid: Array) -> Array:
        sticks = StickBreaking(jnp.exp(grid), len(counts), discount, validate_args=False)
        return sticks.log_evidence(counts) + log_scale_prior(prior, grid)

    return jnp.exp(lattice_step(key, jnp.log(current)[None], log_density)[0])
