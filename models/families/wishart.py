"""The normal-inverse-Wishart distribution, on unconstrained coordinates.

A covariance is held as the lower triangular W with W^T W its inverse. Its coordinates are the logs of W's
diagonal and the entries below it divided by their column's diagonal, so a change of units only shifts them.
Methods are compiled whole, because NumPyro first runs a model eagerly, which would compile each operation.
"""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import constraints

from stickbreak.models.families import matrices
from stickbreak.models.random import log_gamma

LOG_TWO_PI = float(np.log(2 * np.pi))


def whitener(factor: Float[Array, "*b packed"]) -> tuple[Float[Array, "*b n n"], Float[Array, "*b n"]]:
    """W and the logs of its diagonal."""
    square = matrices.unpack(factor)
    size = square.shape[-1]
    log_diagonal = matrices.diagonal(square)
    unit = square * np.tri(size, k=-1, dtype=square.dtype) + np.eye(size, dtype=square.dtype)
    return unit * jnp.exp(log_diagonal)[..., None, :], log_diagonal


def log_normaliser(dof: Float[Array, "*b"], log_determinant: Float[Array, "*b"], size: int) -> Float[Array, "*b"]:
    """That of an inverse Wishart whose scale has this determinant."""
    gammas = gammaln((dof[..., None] - np.arange(size)) / 2).sum(-1) + size * (size - 1) / 4 * np.log(np.pi)
    return jnp.asarray(gammas + dof / 2 * (size * np.log(2) - log_determinant))


class PrecisionFactor(dist.Distribution):  # type: ignore[misc]
    """The coordinates of a covariance that is InverseWishart(dof, scale)."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector
    pytree_data_fields = ("dof", "scale")

    def __init__(self, dof: Float[Array, "*b"], scale: Float[Array, "*b n n"]) -> None:
        self.dof, self.scale = dof, scale
        size = scale.shape[-1]
        super().__init__(scale.shape[:-2], (size * (size + 1) // 2,))

    @partial(jax.jit, static_argnames="sample_shape")
    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Float[Array, "*b packed"]:
        size = self.scale.shape[-1]
        shape = (*sample_shape, *self.batch_shape, size)
        gamma_key, normal_key = jax.random.split(key)
        halves = jnp.broadcast_to((self.dof[..., None] - np.arange(size)[::-1]) / 2, shape)
        chi = jnp.exp((log_gamma(gamma_key, halves) + np.log(2)) / 2)
        on_diagonal = np.eye(size, dtype=bool)
        below = jnp.tril(jax.random.normal(normal_key, (*shape, size)), -1) if size > 1 else 0.0
        root = matrices.product(  # Bartlett's decomposition
            jnp.where(on_diagonal, chi[..., None], below), matrices.inverse_cholesky(self.scale)
        )
        pivots = matrices.diagonal(root)[..., None, :]
        return matrices.pack(jnp.where(on_diagonal, jnp.log(pivots), root / pivots))

    @jax.jit
    def log_prob(self, value: Float[Array, "*b packed"]) -> Float[Array, "*b"]:
        root, log_diagonal = whitener(value)
        size = root.shape[-1]
        trace = (matrices.product(root, self.scale) * root).sum((-2, -1))
        # The Jacobians, of W^T W and of these coordinates, come to 2^n |W|^(n + 1).
        kernel = self.dof * log_diagonal.sum(-1) - trace / 2 + size * np.log(2)
        return jnp.asarray(kernel - log_normaliser(self.dof, matrices.log_determinant(self.scale), size))


class WhitenedNormal(dist.Distribution):  # type: ignore[misc]
    """Normal(loc, covariance / precision), for a covariance given by its coordinates."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector
    pytree_data_fields = ("loc", "factor", "precision")

    def __init__(
        self, loc: Float[Array, "*b n"], factor: Float[Array, "*b packed"], precision: Float[Array, "*b"]
    ) -> None:
        self.loc, self.factor, self.precision = loc, factor, precision
        super().__init__(jnp.broadcast_shapes(factor.shape[:-1], loc.shape[:-1]), loc.shape[-1:])

    @partial(jax.jit, static_argnames="sample_shape")
    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Float[Array, "*b n"]:
        noise = jax.random.normal(key, self.shape(sample_shape)) / jnp.sqrt(self.precision)[..., None]
        return self.loc + (matrices.invert_lower(whitener(self.factor)[0]) * noise[..., None, :]).sum(-1)

    @jax.jit
    def log_prob(self, value: Float[Array, "*b n"]) -> Float[Array, "*b"]:
        root, log_diagonal = whitener(self.factor)
        white = (root * (value - self.loc)[..., None, :]).sum(-1)
        constant = root.shape[-1] / 2 * (jnp.log(self.precision) - LOG_TWO_PI)
        return log_diagonal.sum(-1) - self.precision * (white**2).sum(-1) / 2 + constant


class NormalInverseWishart(NamedTuple):
    """Covariance ~ InverseWishart(dof, scale) and mean ~ Normal(mean, covariance / mean_precision)."""

    mean: Float[Array, "*b n"]
    mean_precision: Float[Array, "*b"]
    dof: Float[Array, "*b"]
    scale: Float[Array, "*b n n"]

    def update(self, count: Float[Array, "*b"], moments: Float[Array, "*b n+1 n+1"]) -> NormalInverseWishart:
        """The posterior after `count` rows, where `moments` sums the outer products of (1, row)."""
        precision = self.mean_precision + moments[..., 0, 0]
        pseudo = self.mean_precision[..., None] * self.mean
        total = pseudo + moments[..., 1:, 0]
        mean = total / precision[..., None]
        # Raising the diagonal by its rounding error keeps the difference positive definite for a far outlier.
        squares = moments[..., 1:, 1:] * (1 + 1e-13 * np.eye(mean.shape[-1]))
        scatter = squares + pseudo[..., None] * self.mean[..., None, :] - total[..., None] * mean[..., None, :]
        return NormalInverseWishart(mean, precision, self.dof + count, self.scale + scatter)

    def log_normaliser(self) -> Float[Array, "*b"]:
        size = self.mean.shape[-1]
        return log_normaliser(self.dof, matrices.log_determinant(self.scale), size) - size / 2 * jnp.log(
            self.mean_precision
        )
