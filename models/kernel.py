"""The mixture E-step: one pass gives the likelihood and its gradient, which is the expected statistics."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from stickbreak.models.base import Sites, known_gradient, widened
from stickbreak.models.families.base import Family
from stickbreak.models.rows import Rows
from stickbreak.models.sharding import sum_blocks

type EStep = Callable[..., tuple[Array, Any, Array]]


def normalise(scores: Float[Array, "K B"], precision: Any = None) -> tuple[Float[Array, "B"], Float[Array, "K B"]]:
    """Each row's log-sum-exp over the components, and its responsibilities."""
    peak = scores.max(0)
    scaled = jnp.exp((scores - peak).astype(precision or scores.dtype))  # nothing cancels from here on
    total = scaled.sum(0)
    return peak + jnp.log(total), (scaled * (1 / total)).astype(scores.dtype)


def responsibilities(
    family: Family, coefficients: Any, log_weights: Float[Array, "*G K"], block: Rows
) -> tuple[Float[Array, "B"], Float[Array, "K B"]]:
    """Each row's log density, less `family.log_base`, and its probabilities over the components."""
    return normalise(family.score(coefficients, block) + block.log_prior(log_weights))


def expectation(
    family: Family, coefficients: Any, log_weights: Float[Array, "*G K"], rows: Rows, precision: Any = None
) -> tuple[Float[Array, ""], Any, Float[Array, "*G K"]]:
    """The summed log density, less `family.log_base`, and its gradients in the two arguments.

    For a conjugate family these are the expected sufficient statistics and the expected counts. Only one
    block's responsibilities exist at a time, and their exponentials are taken at `precision`.
    """

    def add_block(totals: Any, block: Rows, family: Family, coefficients: Any, log_weights: Array) -> tuple[Any, None]:
        scores, pull_back = jax.vjp(lambda point: family.score(point, block), coefficients)
        log_density, shares = normalise(scores + block.log_prior(log_weights), precision)
        shares = shares * block.weight
        grouped = log_weights.ndim > 1
        counts = jax.ops.segment_sum(shares.T, block.groups, len(log_weights)) if grouped else shares.sum(1)
        terms = (log_density @ block.weight, pull_back(shares)[0], counts)
        return jax.tree.map(jnp.add, totals, terms), None

    zeros = jax.tree.map(jnp.zeros_like, (log_weights.sum(), coefficients, log_weights))
    totals: tuple[Array, Any, Array] = sum_blocks(add_block, zeros, rows, family, coefficients, log_weights)[0]
    return totals


@partial(jax.jit, static_argnums=0)
def _value_and_gradient(
    e_step: EStep, family: Family, params: Sites, log_weights: Float[Array, "*G K"], rows: Rows
) -> Any:
    family, wide_params, wide_log_weights, rows = widened((family, params, log_weights, rows))
    coefficients, pull_back = jax.vjp(family.coefficients, wide_params)
    total, statistics, counts = e_step(family, coefficients, wide_log_weights, rows, log_weights.dtype)
    total += (jax.vmap(family.log_base)(rows) * rows.weight).sum()
    return jax.tree.map(lambda array: array.astype(log_weights.dtype), (total, (pull_back(statistics)[0], counts)))


def log_likelihood(
    family: Family, params: Sites, log_weights: Float[Array, "*G K"], rows: Rows, e_step: EStep = expectation
) -> Float[Array, ""]:
    """The log-likelihood, a mixture's unless `e_step` is given, differentiable in `params` and `log_weights`.

    It is worked in 64 bits even inside a 32-bit program: statistics such as x x^T cancel badly for a tight
    cluster far from the centre.
    """
    # At the program's precision, like all that enters.
    family, rows, point = jax.tree.map(jnp.asarray, (family, rows, (params, log_weights)))
    return known_gradient(lambda point: _value_and_gradient(e_step, family, *point, rows), point)
