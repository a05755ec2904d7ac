"""Missing cells under a full covariance, given the quadratic form (1, x)^T Q (1, x) of each component.

Shapes: P rows of the block have missing cells, at most M each.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from stickbreak.models.families import matrices
from stickbreak.models.rows import Rows

_UNROLLED = 12  # beyond this, compiling the elimination step by step costs more than it saves


def _gaps(block: Rows) -> tuple[Int[Array, "P M"], Bool[Array, "P M"], Float[Array, "P D+1"]]:
    """Each incomplete row's missing columns, which of those entries are real, and the row after a 1."""
    missing = ~jnp.take(block.observed, block.incomplete, axis=1, mode="clip").T
    flags, columns = jax.lax.top_k(missing.astype(jnp.float32), min(block.most_missing, missing.shape[1]))
    values = jnp.take(block.values, block.incomplete, axis=1, mode="clip").T
    return columns, flags > 0, jnp.pad(values, ((0, 0), (1, 0)), constant_values=1)


def sum_out(form: Float[Array, "K D+1 D+1"], block: Rows) -> tuple[Float[Array, "K B"], Float[Array, "K B"]]:
    """How much the form falls at its minimum over the missing cells, and their log precision determinant."""
    columns, real, values = _gaps(block)
    by_cell = jnp.moveaxis(form, 0, -1)[1:]
    slope = jnp.where(real[..., None], (by_cell[columns] * values[:, None, :, None]).sum(2), 0)
    curvature = jnp.where(
        (real[:, :, None] & real[:, None, :])[..., None],
        by_cell[columns[:, :, None], 1 + columns[:, None, :]],
        np.eye(columns.shape[1])[..., None],
    )
    fall, log_determinant = _eliminate(slope, curvature)
    zeros = jnp.zeros((block.weight.shape[0], len(form)))
    return (
        zeros.at[block.incomplete].add(fall, mode="drop").T,
        zeros.at[block.incomplete].add(log_determinant, mode="drop").T,
    )


def _eliminate(
    slope: Float[Array, "P M K"], curvature: Float[Array, "P M M K"]
) -> tuple[Float[Array, "P K"], Float[Array, "P K"]]:
    """slope^T curvature^-1 slope, and log |curvature|."""
    if slope.shape[1] > _UNROLLED:
        root = matrices.inverse_cholesky(jnp.moveaxis(curvature, 3, 1))
        white = (root * jnp.moveaxis(slope, 2, 1)[:, :, None]).sum(-1)
        return (white**2).sum(-1), -2 * jnp.log(matrices.diagonal(root)).sum(-1)
    fall = log_determinant = jnp.zeros_like(slope[:, 0])
    for _ in range(slope.shape[1]):
        pivot = curvature[:, 0, 0]
        fall += slope[:, 0] ** 2 / pivot
        log_determinant += jnp.log(pivot)
        multiplier = curvature[:, 1:, 0] / pivot[:, None]
        slope = slope[:, 1:] - multiplier * slope[:, :1]
        curvature = curvature[:, 1:, 1:] - multiplier[:, :, None] * curvature[:, :1, 1:]
    return fall, log_determinant


def impute(key: PRNGKeyArray, form: Float[Array, "K D+1 D+1"], labels: Int[Array, "B"], block: Rows) -> Rows:
    """Draw the missing cells from their normal distribution given the row's other cells and component."""
    columns, real, values = _gaps(block)
    by_cell = form[jnp.take(labels, block.incomplete, mode="clip")[:, None], 1 + columns]
    slope = jnp.where(real, (by_cell * values[:, None]).sum(-1), 0)
    curvature = jnp.take_along_axis(by_cell, 1 + columns[:, None, :], -1)
    root = matrices.inverse_cholesky(
        jnp.where(real[:, :, None] & real[:, None, :], curvature, np.eye(columns.shape[1]))
    )
    white = jax.random.normal(key, slope.shape) - (root * slope[:, None]).sum(-1)
    shift = jnp.where(real, (root * white[..., None]).sum(1), 0)
    filled = jnp.asarray(block.values).at[columns, block.incomplete[:, None]].add(shift, mode="drop")
    return replace(block, values=filled)
