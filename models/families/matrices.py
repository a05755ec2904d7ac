"""Algebra on stacks of small symmetric matrices."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_LAPACK_FROM = 17  # below this size a call costs more than its arithmetic, and threads queue for its lock


def pack(matrix: Float[Array, "*b n n"]) -> Float[Array, "*b packed"]:
    """The lower triangle, row by row."""
    return matrix[..., *np.tril_indices(matrix.shape[-1])]


def unpack(packed: Float[Array, "*b packed"]) -> Float[Array, "*b n n"]:
    """The symmetric matrix with this lower triangle."""
    size = int((2 * packed.shape[-1]) ** 0.5)
    position = np.zeros((size, size), int)
    position[np.tril_indices(size)] = np.arange(packed.shape[-1])
    return packed[..., np.maximum(position, position.T)]


def diagonal(matrix: Float[Array, "*b n n"]) -> Float[Array, "*b n"]:
    return (matrix * np.eye(matrix.shape[-1], dtype=matrix.dtype)).sum(-1)


def product(left: Float[Array, "*b n m"], right: Float[Array, "*b m p"]) -> Float[Array, "*b n p"]:
    """A matrix product that, when small, fuses with its neighbours."""
    if left.shape[-1] >= _LAPACK_FROM:
        return left @ right
    return (left[..., :, :, None] * right[..., None, :, :]).sum(-2)


def _one_by_one(call: Callable[[Array], Array], stack: Float[Array, "*b n n"]) -> Float[Array, "*b n n"]:
    """A batched LAPACK call waits on XLA's thread pool from inside it, which deadlocks when chains fill it."""
    return jnp.reshape(jax.lax.map(call, stack.reshape(-1, *stack.shape[-2:])), stack.shape)


def inverse_cholesky(matrix: Float[Array, "*b n n"]) -> Float[Array, "*b n n"]:
    """The lower triangular W with W^T W equal to the inverse of a positive definite matrix."""
    size = matrix.shape[-1]
    if size == 1:
        return jax.lax.rsqrt(matrix)
    identity = jnp.broadcast_to(np.eye(size, dtype=matrix.dtype), matrix.shape)
    if size >= _LAPACK_FROM:
        return invert_lower(_one_by_one(jnp.linalg.cholesky, matrix))
    index = jnp.arange(size)[:, None]

    def eliminate(column: Array, table: Array) -> Array:
        row = jax.lax.dynamic_slice_in_dim(table, column, 1, -2)
        scale = jax.lax.rsqrt(jax.lax.dynamic_slice_in_dim(row, column, 1, -1))
        below = table - jax.lax.dynamic_slice_in_dim(table, column, 1, -1) * scale**2 * row
        return jnp.where(index > column, below, jnp.where(index == column, row * scale, table))

    table: Array = jax.lax.fori_loop(0, size, eliminate, jnp.concatenate([matrix, identity], -1))
    return table[..., size:]


@jax.custom_jvp
def invert_lower(lower: Float[Array, "*b n n"]) -> Float[Array, "*b n n"]:
    size = lower.shape[-1]
    identity = jnp.broadcast_to(np.eye(size, dtype=lower.dtype), lower.shape)
    if size >= _LAPACK_FROM:
        return _one_by_one(
            partial(jax.scipy.linalg.solve_triangular, b=np.eye(size, dtype=lower.dtype), lower=True), lower
        )
    pivots = diagonal(lower)[..., None]
    strict = lower * np.tri(size, k=-1, dtype=lower.dtype) / pivots

    def eliminate(column: Array, inverse: Array) -> Array:
        row = jax.lax.dynamic_slice_in_dim(inverse, column, 1, -2)
        return inverse - jax.lax.dynamic_slice_in_dim(strict, column, 1, -1) * row

    inverse: Array = jax.lax.fori_loop(0, size - 1, eliminate, identity / pivots) if size > 1 else 1 / lower
    return inverse


@invert_lower.defjvp
def _invert_lower_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = invert_lower(primals[0])
    return inverse, -product(inverse, product(jnp.tril(tangents[0]), inverse))


@jax.custom_jvp
def log_determinant(matrix: Float[Array, "*b n n"]) -> Float[Array, "*b"]:
    return -2 * jnp.log(diagonal(inverse_cholesky(matrix))).sum(-1)


@log_determinant.defjvp
def _log_determinant_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    root = inverse_cholesky(primals[0])
    return -2 * jnp.log(diagonal(root)).sum(-1), (product(root.mT, root) * tangents[0]).sum((-2, -1))
