"""A NUTS trajectory for a mixture, with a metric that follows the components.

No fixed mass matrix suits a mixture: a stick holds a large tight cluster at one moment and nothing at the
next. So before each trajectory, every component's size and scales are observed with noise. The metric is a
function of those observations, and their likelihood joins the target. This is a Gibbs step on auxiliary
variables, so the posterior is unchanged.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float
from numpyro.infer.util import constrain_fn, unconstrain_fn

from stickbreak.inference.gibbs.groups import GroupState
from stickbreak.inference.gibbs.mixture import State
from stickbreak.inference.nuts.trajectory import Options, Tuning, move
from stickbreak.models import hierarchy
from stickbreak.models.base import Sites
from stickbreak.models.concentration import is_learned
from stickbreak.models.dirichlet import StretchedDirichlet
from stickbreak.models.mixture import MixtureProgram
from stickbreak.models.random import as_key
from stickbreak.models.rows import Rows

_SCALE_NOISE = 0.25


def latent_sites(program: MixtureProgram, state: State) -> Sites:
    sites = {"log_weights": state.log_weights, **state.params}
    if program.learns_concentration:
        sites["concentration"] = state.concentration
    if program.hierarchy and state.groups:
        keys = jax.random.split(jax.random.fold_in(as_key(state.seed), 0), len(program.hierarchy.parents))
        for level, span in enumerate(program.hierarchy.spans):
            stretched = StretchedDirichlet(program.hierarchy.log_shapes(level, *state.groups))
            sites[hierarchy.site(level)] = stretched.coordinates(keys[level], state.groups.table[span])
        if is_learned(program.hierarchy.concentration):
            sites["group_concentration"] = state.groups.concentrations
    return sites | ({"hyper": state.hyper} if len(state.hyper) else {})


def with_sites(program: MixtureProgram, state: State, sites: Sites) -> State:
    shared: dict[str, Any] = {name: sites[name] for name in ("concentration", "log_weights", "hyper") if name in sites}
    if program.hierarchy and state.groups:
        concentrations = sites.get("group_concentration", state.groups.concentrations)
        table = program.hierarchy.descend(
            concentrations,
            sites["log_weights"],
            lambda level, log_shapes: StretchedDirichlet(log_shapes).log_weights(sites[hierarchy.site(level)]),
        )
        shared["groups"] = GroupState(concentrations, table)
    return state._replace(params={name: sites[name] for name in state.params}, **shared)


def trajectory(
    program: MixtureProgram, rows: Rows, state: State, tuning: Tuning, options: Options
) -> tuple[State, Tuning]:
    seed, noise_key, move_key = jax.random.split(as_key(state.seed), 3)
    sizes = rows.group_sizes(program.num_weights)

    def log_scales(log_weights: Float[Array, "*G T"], params: Sites) -> tuple[Float[Array, "T"], Sites]:
        expected_rows = sizes @ jnp.exp(jnp.atleast_2d(log_weights))
        return -jnp.log1p(expected_rows) / 2, program.family.log_step_scales(params)

    exact, unravel_scales = ravel_pytree(log_scales(state.row_weights, state.params))
    seen = exact + _SCALE_NOISE * jax.random.normal(noise_key, exact.shape)

    def target() -> None:
        error = (ravel_pytree(log_scales(*program(rows)))[0] - seen) / _SCALE_NOISE
        numpyro.factor("scales", -(error @ error) / 2)

    free = unconstrain_fn(program.prior, (), {}, latent_sites(program, state))
    variances = _variances(program, state.params, sizes.sum(), *unravel_scales(seen))
    free, tuning = move(move_key, target, free, variances, tuning, options)
    moved = with_sites(program, state, constrain_fn(program.prior, (), {}, free))
    return moved._replace(seed=jax.random.key_data(seed)), tuning


def _variances(
    program: MixtureProgram, params: Sites, num_rows: Array, by_size: Float[Array, "T"], by_site: Sites
) -> Sites:
    """Roughly each unconstrained coordinate's conditional variance."""
    plain = 1 / (2 * jnp.exp(-2 * by_size) + _SCALE_NOISE**-2)
    variances: dict[str, Any] = {
        "concentration": 1 / (program.truncation + 2),
        "hyper": 2 / (program.truncation * (program.family.dim + 2)),
        "log_weights": plain[:-1],
    }
    if program.hierarchy:
        # Every group's variates move with the sticks and the concentrations above them.
        coupled = 1 / (2 * num_rows + 16 * program.num_weights)
        variances |= {"group_concentration": coupled, "log_weights": 1 / (1 / plain[:-1] + 16 * program.num_weights)}
        variances |= {hierarchy.site(level): plain for level in range(len(program.hierarchy.parents))}
    for name, value in params.items():
        own = jnp.exp(2 * by_site[name]).T * plain if name in by_site else plain
        variances[name] = jnp.broadcast_to(own, value.T.shape).T
    return variances
