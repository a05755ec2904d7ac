"""Dirichlet weights whose shapes may be tiny, in coordinates that suit NUTS.

The weights are normalised gamma variates. The log x of one with shape a is spread over a range of 1 / a, which
is a funnel. So x = -log(expm1(exp(-t))) and t = y + log a: as a falls, y tends to a Gumbel variate, and x is
close to t wherever the weight matters.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import constraints

from stickbreak.models.random import log_gamma

_REACH = 30.0
"""Below t = -30 a weight is exp(-1e13), so holding t there changes no probability."""
_TILT = 4.0
"""The variates' total is independent of the weights, so it is given this extra shape to keep it away from 0."""


def sample_log_dirichlet(key: PRNGKeyArray, shapes: Float[Array, "*b K"]) -> Float[Array, "*b K"]:
    return jax.nn.log_softmax(jnp.maximum(log_gamma(key, shapes), -np.exp(_REACH)))


class StretchedDirichlet(dist.Distribution):  # type: ignore[misc]
    """Real vectors y such that `exp(log_weights(y))` is Dirichlet with shapes `exp(log_shapes)`."""

    arg_constraints: ClassVar = {"log_shapes": constraints.real_vector}
    support = constraints.real_vector
    pytree_data_fields = ("log_shapes",)

    def __init__(self, log_shapes: Float[Any, "*b K"]) -> None:
        self.log_shapes = log_shapes
        super().__init__(jnp.shape(log_shapes)[:-1], jnp.shape(log_shapes)[-1:], validate_args=False)

    def _log_variates(self, y: Float[Array, "*b K"]) -> tuple[Float[Array, "*b K"], Float[Array, "*b K"]]:
        """x, and its part log(1 - exp(-exp(-t)))."""
        decay = jnp.exp(-jnp.clip(y + self.log_shapes, -_REACH, _REACH))
        bend = jnp.log(-jnp.expm1(-decay))
        return -decay - bend, bend

    def log_weights(self, y: Float[Array, "*b K"]) -> Float[Array, "*b K"]:
        return jax.nn.log_softmax(self._log_variates(y)[0])

    def log_prob(self, value: Float[Array, "*b K"]) -> Float[Array, "*b"]:
        shapes, (x, bend) = jnp.exp(self.log_shapes), self._log_variates(value)
        each = -value - jnp.exp(-value) - (1 + shapes) * bend - jnp.exp(x) - gammaln(1 + shapes)
        total = shapes.sum(-1)
        return each.sum(-1) + _TILT * jax.nn.logsumexp(x, -1) + gammaln(total) - gammaln(total + _TILT)

    def coordinates(self, key: PRNGKeyArray, log_weights: Float[Array, "*b K"]) -> Float[Array, "*b K"]:
        """A draw of y given the weights."""
        total_key, tail_key = jax.random.split(key)
        totals = jnp.broadcast_to(jnp.exp(self.log_shapes).sum(-1) + _TILT, log_weights.shape[:-1])
        x = log_weights + log_gamma(total_key, totals)[..., None]
        # Out of reach x has been held, but there -a x is exponential and has no memory.
        beyond = jnp.exp(self.log_shapes + _REACH - 1) + jax.random.exponential(tail_key, x.shape)
        return jnp.where(x < -np.exp(_REACH - 1), -jnp.log(beyond), -jnp.log(jax.nn.softplus(-x)) - self.log_shapes)

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Float[Array, "*b K"]:
        weights_key, key = jax.random.split(key)
        shapes = jnp.broadcast_to(jnp.exp(self.log_shapes), self.shape(sample_shape))
        return self.coordinates(key, sample_log_dirichlet(weights_key, shapes))


def posterior_coordinates(key: PRNGKeyArray, log_shapes: Float[Array, "K"], counts: Float[Array, "G K"]) -> Array:
    """A draw of the site of `log_dirichlet`, given how often each weight was chosen."""
    weights_key, key = jax.random.split(key)
    log_weights = sample_log_dirichlet(weights_key, jnp.exp(log_shapes) + counts)
    return StretchedDirichlet(log_shapes).coordinates(key, log_weights)


def log_dirichlet(name: str, log_shapes: Float[Any, "*b K"], rows: int | None = None) -> Float[Array, "G K"]:
    """Log Dirichlet weights, through a NumPyro site. With `rows`, that many vectors share the shapes."""
    stretched = StretchedDirichlet(log_shapes)
    site = stretched if rows is None else stretched.expand([rows])
    return stretched.log_weights(numpyro.sample(name, site.to_event(1)))
