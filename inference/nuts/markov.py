"""A NUTS trajectory for a hidden Markov model, with the states summed out."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from stickbreak.inference.gibbs.markov import State
from stickbreak.inference.nuts.observed import observed_move
from stickbreak.inference.nuts.trajectory import Options, Tuning
from stickbreak.models.base import Sites
from stickbreak.models.dirichlet import StretchedDirichlet
from stickbreak.models.markov import VARIATES, MarkovProgram
from stickbreak.models.random import as_key
from stickbreak.models.steps import Steps

_DOUBLINGS = 10


def latent_sites(program: MarkovProgram, state: State) -> Sites:
    names = [*program.learned, *["log_weights"] * program.is_infinite, *["hyper"] * bool(len(state.hyper))]
    key = jax.random.fold_in(as_key(state.seed), 0)
    variates = StretchedDirichlet(state.dynamics.log_shapes).coordinates(key, state.table)
    return {name: getattr(state, name) for name in names} | {VARIATES: variates} | state.params


def with_sites(program: MarkovProgram, state: State, sites: Sites) -> State:
    shared: dict[str, Any] = {name: sites[name] for name in (*state.dynamics._fields, "hyper") if name in sites}
    state = state._replace(params={name: sites[name] for name in state.params}, **shared)
    return state._replace(table=StretchedDirichlet(state.dynamics.log_shapes).log_weights(sites[VARIATES]))


def trajectory(
    program: MarkovProgram, steps: Steps, state: State, tuning: Tuning, options: Options
) -> tuple[State, Tuning]:
    length, sequences = steps.counted.sum(), steps.opens.sum()

    def expected_steps(table: Float[Array, "1+K K"]) -> tuple[Float[Array, "K"], Float[Array, "1+K K"]]:
        """Roughly, from the shares of time over the first thousand steps."""

        def double(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
            shares, leap = carry
            return ((shares + shares @ leap) / 2, leap @ leap), None

        chances = jnp.exp(table)
        visits = length * jax.lax.scan(double, (chances[0], chances[1:]), length=_DOUBLINGS)[0][0]
        return visits, jnp.append(sequences, visits)[:, None] * chances

    def variances(plain: tuple[Array, Array]) -> tuple[Array, dict[str, Any]]:
        # Every row's variates move with the sticks and the settings above them.
        coupled = 1 / (2 * length + 16 * program.truncation)
        sticks = 1 / (1 / plain[0][:-1] + 16 * program.truncation)
        shared = {"transition_concentration": coupled, "stickiness": coupled, "log_weights": sticks}
        return plain[0], shared | {VARIATES: plain[1]}

    sites, now = latent_sites(program, state), (state.table, state.params)
    seed, sites, tuning = observed_move(
        state.seed, program, steps, sites, now, expected_steps, variances, tuning, options
    )
    return with_sites(program, state, sites)._replace(seed=seed), tuning
