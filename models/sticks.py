"""The truncated stick-breaking prior, with weights kept as logs.

Stick k of T breaks off the fraction v_k ~ Beta(1 - d, a + k d) of what is left; the last takes the rest.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from numpyro.distributions import constraints, transforms
from numpyro.distributions.util import promote_shapes, validate_sample
from scipy import special

from stickbreak.models.base import NDArray, cumulative
from stickbreak.models.random import log_gamma, log_gammas

DEFAULT_TRUNCATION = 32


def _log_weights(taken: Float[Array, "*b T-1"], left: Float[Array, "*b T-1"]) -> Float[Array, "*b T"]:
    """Log weights from each stick's log v and log(1 - v)."""
    zero = jnp.zeros((*taken.shape[:-1], 1), taken.dtype)
    return jnp.concatenate([zero, cumulative(left.T).T], -1) + jnp.concatenate([taken, zero], -1)


def break_sticks(logits: Float[Any, "*b T-1"]) -> Float[Array, "*b T"]:
    """Log weights, where each stick takes the share sigmoid(logit) of what is left, and one more takes the rest."""
    return _log_weights(jax.nn.log_sigmoid(logits), jax.nn.log_sigmoid(-logits))


def log_remaining(log_weights: Float[Array, "*b T"]) -> Float[Array, "*b T"]:
    """The log of the weight on each stick and all later ones."""
    if log_weights.shape[-1] > 64:  # slow to compile, but linear in the length
        return jax.lax.cumlogsumexp(log_weights, log_weights.ndim - 1, reverse=True)
    later = np.triu(np.ones(2 * log_weights.shape[-1:], bool))
    return jax.nn.logsumexp(jnp.where(later, log_weights[..., None, :], -jnp.inf), -1)


class _LogSimplex(constraints.ParameterFreeConstraint):  # type: ignore[misc]
    event_dim = 1

    def __call__(self, value: Array) -> Array:
        return jnp.abs(jax.nn.logsumexp(value, -1)) < 1e-3

    def feasible_like(self, prototype: Array) -> Array:
        return jnp.full_like(prototype, -np.log(prototype.shape[-1]))


class _BreakSticks(transforms.ParameterFreeTransform):  # type: ignore[misc]
    """From y = log(-log(1 - v)) to log weights.

    Under a Dirichlet process y is a Gumbel variate shifted by -log(a), so its shape is the same for every
    concentration: there is no funnel, and no sigmoid to clip.
    """

    domain = constraints.real_vector
    codomain = _LogSimplex()
    _TINY = -20.0  # below this, log v and y differ by less than 1e-9

    @jax.jit
    def __call__(self, y: Array) -> Array:
        taken = jnp.log(-jnp.expm1(-jnp.exp(jnp.maximum(y, self._TINY))))
        return _log_weights(jnp.where(y < self._TINY, y, taken), -jnp.exp(y))

    @jax.jit
    def _inverse(self, log_weights: Array) -> Array:
        odds = log_weights[..., :-1] - log_remaining(log_weights)[..., 1:]
        return jnp.where(odds < self._TINY, odds, jnp.log(jax.nn.softplus(jnp.maximum(odds, self._TINY))))

    @jax.jit
    def log_abs_det_jacobian(self, y: Array, log_weights: Array, intermediates: Any = None) -> Array:
        # d log v / dy = exp(y) (1 - v) / v, and the products of v and of 1 - v follow from the weights.
        left = -jnp.exp(y)
        taken = log_weights[..., :-1] - _log_weights(jnp.zeros_like(y), left)[..., :-1]
        return (y + left - taken).sum(-1)

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], shape[-1] + 1)

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], shape[-1] - 1)


transforms.biject_to.register(_LogSimplex, lambda _: _BreakSticks())


class StickBreaking(dist.Distribution):  # type: ignore[misc]
    """The **log** weights of a Dirichlet or Pitman-Yor process, truncated at `truncation` sticks.

    The density is with respect to the first `truncation - 1` log weights.
    """

    arg_constraints: ClassVar = {"concentration": constraints.positive, "discount": constraints.unit_interval}
    support = _LogSimplex()
    pytree_data_fields = ("concentration", "discount")

    def __init__(
        self, concentration: ArrayLike, truncation: int, discount: ArrayLike = 0.0, *, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.discount = promote_shapes(concentration, discount)
        batch_shape = jnp.broadcast_shapes(jnp.shape(concentration), jnp.shape(discount))
        super().__init__(batch_shape, (truncation,), validate_args=validate_args)

    def _beta_shapes(self) -> list[Float[Array, "*b T-1"]]:
        concentration, discount = jnp.expand_dims(self.concentration, -1), jnp.expand_dims(self.discount, -1)
        return list(jnp.broadcast_arrays(1.0 - discount, concentration + discount * np.arange(1, *self.event_shape)))

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Float[Array, "*b T"]:
        return jnp.asarray(self.sample_posterior(key, jnp.zeros(self.shape(sample_shape))))

    @validate_sample  # type: ignore[untyped-decorator]
    @jax.jit
    def log_prob(self, value: Float[Array, "*b T"]) -> Float[Array, "*b"]:
        first, second = self._beta_shapes()
        remaining = log_remaining(value)
        taken, left = value[..., :-1] - remaining[..., :-1], jnp.diff(remaining)
        normaliser = gammaln(first + second) - gammaln(first) - gammaln(second)
        return (first * taken + (second - 1) * left + normaliser).sum(-1)

    @jax.jit
    def sample_posterior(self, key: PRNGKeyArray, counts: Float[Array, "*b T"]) -> Float[Array, "*b T"]:
        """Log weights given the number of rows on each stick."""
        first, second = self._beta_shapes()
        taken, left = log_gamma(key, jnp.stack([first + counts[..., :-1], second + _later(counts)]))
        total = jnp.logaddexp(taken, left)
        return _log_weights(taken - total, left - total)

    def log_evidence(self, counts: Float[Array, "T"]) -> Float[Array, "*b"]:
        """The log probability of one labelling with these counts, the weights summed out.

        The product of Beta functions telescopes, leaving four gamma functions of the concentration.
        """
        alpha, discount = jnp.asarray(self.concentration), jnp.asarray(self.discount)
        strength = alpha[..., None] + discount[..., None] * np.arange(len(counts))
        own = gammaln(1 - discount[..., None] + counts[:-1]) - gammaln(1 - discount[..., None])
        passed = jnp.log1p((counts[:-1] + _later(counts)) / strength[..., :-1])
        last = gammaln(strength[..., -1] + counts[-1]) - gammaln(strength[..., -1])
        return (own - passed).sum(-1) + last + gammaln(alpha) - gammaln(alpha + counts.sum())


def _later(counts: Float[Array, "*b T"]) -> Float[Array, "*b T-1"]:
    return cumulative(counts.T[:0:-1])[::-1].T


def draw_log_weights(
    counts: Float[NDArray, "T"], concentration: float, discount: float, rng: np.random.Generator
) -> Float[NDArray, "T"]:
    """`StickBreaking.sample_posterior` on the host, where a new length needs no compiling."""
    later = concentration + discount * np.arange(1, len(counts)) + counts[:0:-1].cumsum()[::-1]
    parts = log_gammas(np.stack([1 - discount + counts[:-1], later]), rng)
    taken, left = parts - np.logaddexp(*parts)
    return np.asarray(np.r_[0, left.cumsum()] + np.r_[taken, 0])


def expected_clusters(concentration: Any, num_rows: Any, discount: float = 0.0) -> Float[NDArray, "..."]:
    """The prior mean of the number of clusters among `num_rows` rows, without truncation."""
    alpha = np.asarray(concentration, float)
    if discount < 1e-8:  # the other form would cancel
        return np.asarray(alpha * (special.digamma(alpha + num_rows) - special.digamma(alpha)))
    growth = special.poch(alpha + num_rows, discount) / special.poch(alpha, discount)
    return np.asarray(alpha / discount * (growth - 1))
