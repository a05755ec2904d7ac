"""Algebra on stacks of small symmetric matrices."""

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


def inverse_cholesky(matrix: Float[Array, "*b n n"]) -> Float[Array, "*b n n"]:
    """The lower triangular W with W^T W equal to the inverse of a positive definite matrix."""
    size = matrix.shape[-1]
    if size == 1:
        return jax.lax.rsqrt(matrix)
    identity = jnp.broadcast_to(np.eye(size, dtype=matrix.dtype), matrix.shape)
    if size >= _LAPACK_FROM:
        return jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(matrix), identity, lower=True)
    index = jnp.arange(size)[:, None]

    def eliminate(column: Array, table: Array) -> Array:
        row = jax.lax.dynamic_slice_in_dim(table, column, 1, -2)
        scale = jax.lax.rsqrt(jax.lax.dynamic_slice_in_dim(row, column, 1, -1))
        below = table - jax.lax.dynamic_slice_in_dim(table, column, 1, -1) * scale**2 * row
        return jnp.where(index > column, below, jnp.where(index == column, row * scale, table))

    table: Array = jax.lax.fori_loop(0, size, eliminate, jnp.concatenate([matrix, identity], -1))
    return table[..., size:]


def solve_lower(lower: Float[Array, "*b n n"], right: Float[Array, "*b n"]) -> Float[Array, "*b n"]:
    """Solve lower @ x = right. Each pass of the loop makes one more entry exact."""
    if lower.shape[-1] >= _LAPACK_FROM:
        return jax.scipy.linalg.solve_triangular(lower, right[..., None], lower=True)[..., 0]
    strict = lower * np.tri(lower.shape[-1], k=-1, dtype=lower.dtype)
    pivots = diagonal(lower)
    solution: Array = jax.lax.fori_loop(
        1, lower.shape[-1], lambda _, x: (right - (strict * x[..., None, :]).sum(-1)) / pivots, right / pivots
    )
    return solution


@jax.custom_jvp
def log_determinant(matrix: Float[Array, "*b n n"]) -> Float[Array, "*b"]:
    return -2 * jnp.log(diagonal(inverse_cholesky(matrix))).sum(-1)


@log_determinant.defjvp
def _log_determinant_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    root = inverse_cholesky(primals[0])
    return -2 * jnp.log(diagonal(root)).sum(-1), (product(root.mT, root) * tangents[0]).sum((-2, -1))
