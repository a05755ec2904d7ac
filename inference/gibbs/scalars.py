"""Exact updates for scalars that have no conjugate prior."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Float, PRNGKeyArray

from stickbreak.models.random import categorical

_POINTS = 16
_WIDEST = 0.6


def lattice_step(
    key: PRNGKeyArray,
    current: Float[Array, "H"],
    log_density: Callable[[Float[Array, "M H"]], Float[Array, "M H"]],
    finest: Float[Array, "H"] | float = 0.03,
    widest: Float[Array, "H"] | float = _WIDEST,
) -> Float[Array, "H"]:
    """Redraw H independent scalars from their density on a random lattice through each.

    The lattice is as likely from any of its points, so this is a Gibbs step. Unlike slice sampling it
    has no loop. Its spacing lies between `finest` and `widest`, which must not depend on `current`.
    """
    lattice_key, choice_key = jax.random.split(key)
    place, width = jax.random.uniform(lattice_key, (2, len(current)))
    spacing, own = finest * (widest / finest) ** width, jnp.floor(place * _POINTS)
    log_weights = log_density(current + spacing * (np.arange(_POINTS)[:, None] - own))
    return jnp.asarray(current + spacing * (categorical(choice_key, jnp.exp(log_weights - log_weights.max(0))) - own))


def log_scale_prior(prior: dist.Distribution, log_value: Float[Array, "*b"]) -> Float[Array, "*b"]:
    """The density of the log of a positive variate."""
    value = jnp.exp(log_value)
    return jnp.where(prior.support(value), prior.log_prob(value) + log_value, -jnp.inf)
