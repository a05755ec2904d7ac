"""A NUTS trajectory for a mixture, with a metric that follows the components.

No fixed mass matrix suits a mixture: a stick holds a large tight cluster at one moment and nothing at the
next. So before each trajectory, every component's size and scales are observed with noise. The metric is a
function of those observations, and their likelihood joins the target. This is a Gibbs step on auxiliary
variables, so the posterior is unchanged.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float
from numpyro.infer import hmc_util
from numpyro.infer.util import constrain_fn, potential_energy, unconstrain_fn

from stickbreak.inference.gibbs.mixture import State
from stickbreak.models.base import Sites
from stickbreak.models.mixture import MixtureProgram
from stickbreak.models.random import as_key
from stickbreak.models.rows import Rows

MAX_DEPTH = 8
_SCALE_NOISE = 0.25
_FIRST_STEP = 0.1
_, _adapt = hmc_util.dual_averaging()


class Tuning(NamedTuple):
    averaging: tuple[Any, ...]
    """The dual averaging state. Its first two entries are the log step size and its running average."""
    stats: dict[str, Any]


def first_tuning() -> Tuning:
    log_step = np.log(_FIRST_STEP)
    stats = {
        "diverging": np.False_,
        "n_steps": np.int64(0),
        "acceptance_rate": np.float64(0),
        "step_size": np.float64(0),
    }
    return Tuning((log_step, log_step, np.float64(0), np.int64(0), log_step + 1), stats)


def latent_sites(program: MixtureProgram, state: State) -> Sites:
    sites = {"log_weights": state.log_weights, **state.params}
    if program.learns_concentration:
        sites["concentration"] = state.concentration
    return sites | ({"hyper": state.hyper} if len(state.hyper) else {})


def with_sites(state: State, sites: Sites) -> State:
    shared = {name: sites[name] for name in ("concentration", "log_weights", "hyper") if name in sites}
    return state._replace(params={name: sites[name] for name in state.params}, **shared)


def trajectory(
    program: MixtureProgram,
    rows: Rows,
    state: State,
    tuning: Tuning,
    warming: Any,
    target_accept: float,
    max_depth: int,
) -> tuple[State, Tuning]:
    seed, noise_key, momentum_key, tree_key = jax.random.split(as_key(state.seed), 4)

    def log_scales(log_weights: Float[Array, "T"], params: Sites) -> tuple[Float[Array, "T"], Sites]:
        by_size = -jnp.logaddexp(0, log_weights + jnp.log(rows.weight.sum())) / 2
        return by_size, program.family.log_step_scales(params)

    exact, unravel_scales = ravel_pytree(log_scales(state.log_weights, state.params))
    seen = exact + _SCALE_NOISE * jax.random.normal(noise_key, exact.shape)

    def target() -> None:
        error = (ravel_pytree(log_scales(*program(rows)))[0] - seen) / _SCALE_NOISE
        numpyro.factor("scales", -(error @ error) / 2)

    free = unconstrain_fn(program.prior, (), {}, latent_sites(program, state))
    position, unravel = ravel_pytree(free)
    variances = ravel_pytree(_variances(program, free, *unravel_scales(seen)))[0]

    start, advance = hmc_util.velocity_verlet(
        lambda flat: potential_energy(target, (), {}, unravel(flat)), hmc_util.euclidean_kinetic_energy
    )
    step_size = jnp.exp(jnp.where(warming, tuning.averaging[0], tuning.averaging[1]))
    momentum = jax.random.normal(momentum_key, position.shape) / jnp.sqrt(variances)
    tree = hmc_util.build_tree(
        advance,
        hmc_util.euclidean_kinetic_energy,
        start(position, momentum),
        variances,
        step_size,
        tree_key,
        max_tree_depth=(max_depth, MAX_DEPTH),
    )
    accept = tree.sum_accept_probs / tree.num_proposals
    averaging = jax.tree.map(
        partial(jnp.where, warming), _adapt(target_accept - accept, tuning.averaging), tuning.averaging
    )
    stats = {
        "diverging": tree.diverging,
        "n_steps": tree.num_proposals,
        "acceptance_rate": accept,
        "step_size": step_size,
    }
    moved = with_sites(state, constrain_fn(program.prior, (), {}, unravel(tree.z_proposal)))
    return moved._replace(seed=jax.random.key_data(seed)), Tuning(averaging, stats)


def _variances(program: MixtureProgram, free: Sites, by_size: Float[Array, "T"], by_site: Sites) -> Sites:
    """Roughly each unconstrained coordinate's conditional variance."""
    plain = 1 / (2 * jnp.exp(-2 * by_size) + _SCALE_NOISE**-2)
    shared: dict[str, Any] = {
        "concentration": 1 / (program.truncation + 2),
        "hyper": 2 / (program.truncation * (program.family.dim + 2)),
        "log_weights": plain[:-1],
    }

    def variance(name: str, value: Array) -> Array:
        if name in shared:
            return jnp.broadcast_to(shared[name], value.shape)
        own = jnp.exp(2 * by_site[name]).T * plain if name in by_site else plain
        return jnp.broadcast_to(own, value.T.shape).T

    return {name: variance(name, value) for name, value in free.items()}
