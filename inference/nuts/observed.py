"""A NUTS trajectory whose metric follows the components.

No fixed mass matrix suits sticks that hold a large tight cluster at one moment and nothing at the next. So before
each trajectory, the components' sizes and scales are observed with noise. The metric is a function of those
observations, and their likelihood joins the target. This is a Gibbs step on auxiliary variables, so the posterior
is unchanged.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float
from numpyro.infer.util import constrain_fn, unconstrain_fn

from stickbreak.inference.nuts.trajectory import Options, Tuning, move
from stickbreak.models.base import Sites
from stickbreak.models.random import as_key
from stickbreak.models.rows import Rows

_NOISE = 0.25


def observed_move(
    seed: Array,
    program: Any,
    rows: Rows,
    sites: Sites,
    now: tuple[Array, Sites],
    expected_rows: Callable[[Array], Any],
    shared_variances: Callable[[Any], tuple[Float[Array, "T"], dict[str, Any]]],
    tuning: Tuning,
    options: Options,
) -> tuple[Array, Sites, Tuning]:
    """The next seed, and the new latent sites.

    `now` has the log weights and parameters that the program returns at `sites`. `expected_rows` turns such weights
    into counts. From the variances that those counts allow, `shared_variances` gives each component's, and those of
    the sites that are not the family's.
    """
    next_key, noise_key, move_key = jax.random.split(as_key(seed), 3)

    def log_scales(log_weights: Array, params: Sites) -> tuple[Any, Sites]:
        by_size = jax.tree.map(lambda count: -jnp.log1p(count) / 2, expected_rows(log_weights))
        return by_size, program.family.log_step_scales(params)

    exact, unravel = ravel_pytree(log_scales(*now))
    seen = exact + _NOISE * jax.random.normal(noise_key, exact.shape)

    def target() -> None:
        error = (ravel_pytree(log_scales(*program(rows)))[0] - seen) / _NOISE
        numpyro.factor("scales", -(error @ error) / 2)

    by_size, by_site = unravel(seen)
    plain, variances = shared_variances(jax.tree.map(lambda scale: 1 / (2 * jnp.exp(-2 * scale) + _NOISE**-2), by_size))
    variances["concentration"] = 1 / (program.truncation + 2)
    variances["hyper"] = 2 / (program.truncation * (program.family.dim + 2))
    for name, value in now[1].items():
        own = jnp.exp(2 * by_site[name]).T * plain if name in by_site else plain
        variances[name] = jnp.broadcast_to(own, value.T.shape).T
    free, tuning = move(move_key, target, unconstrain_fn(program.prior, (), {}, sites), variances, tuning, options)
    return jax.random.key_data(next_key), constrain_fn(program.prior, (), {}, free), tuning
