"""A NUTS trajectory for a mixture."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from stickbreak.inference.gibbs.groups import GroupState
from stickbreak.inference.gibbs.mixture import State
from stickbreak.inference.nuts.observed import observed_move
from stickbreak.inference.nuts.trajectory import Options, Tuning
from stickbreak.models import hierarchy
from stickbreak.models.base import Sites
from stickbreak.models.concentration import is_learned
from stickbreak.models.dirichlet import StretchedDirichlet
from stickbreak.models.mixture import MixtureProgram
from stickbreak.models.random import as_key
from stickbreak.models.rows import Rows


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
    sizes = rows.group_sizes(program.num_weights)

    def expected_rows(log_weights: Float[Array, "*G T"]) -> Float[Array, "T"]:
        return sizes @ jnp.exp(jnp.atleast_2d(log_weights))

    def variances(plain: Float[Array, "T"]) -> tuple[Array, dict[str, Any]]:
        if not program.hierarchy:
            return plain, {"log_weights": plain[:-1]}
        # Every group's variates move with the sticks and the concentrations above them.
        coupled = 1 / (2 * sizes.sum() + 16 * program.num_weights)
        shared = {"group_concentration": coupled, "log_weights": 1 / (1 / plain[:-1] + 16 * program.num_weights)}
        return plain, shared | {hierarchy.site(level): plain for level in range(len(program.hierarchy.parents))}

    sites, now = latent_sites(program, state), (state.row_weights, state.params)
    seed, sites, tuning = observed_move(
        state.seed, program, rows, sites, now, expected_rows, variances, tuning, options
    )
    return with_sites(program, state, sites)._replace(seed=seed), tuning
