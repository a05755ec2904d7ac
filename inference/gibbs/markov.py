"""The blocked Gibbs sweep of a hidden Markov model. NUTS runs the same sweep between its trajectories."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from stickbreak.inference.gibbs import components, state_moves, transitions
from stickbreak.inference.gibbs.franchise import count_tables
from stickbreak.inference.gibbs.ordering import reorder
from stickbreak.inference.gibbs.state_moves import Summary
from stickbreak.models.families.base import ConjugateFamily
from stickbreak.models.markov import Dynamics, MarkovProgram
from stickbreak.models.random import as_key
from stickbreak.models.sharding import sum_blocks
from stickbreak.models.steps import Steps, sample_path

_SPLIT_MERGE_SHARE = 1 / 3  # a proposal costs about a sweep


class State(NamedTuple):
    seed: UInt32[Any, "2"]
    concentration: Float[Any, ""]
    log_weights: Float[Any, "K"]
    transition_concentration: Float[Any, ""]
    stickiness: Float[Any, ""]
    table: Float[Any, "1+K K"]
    hyper: Float[Any, "H"]
    params: dict[str, Any]
    counts: Float[Any, "K"]
    """The steps in each state."""

    @property
    def dynamics(self) -> Dynamics:
        return Dynamics(*self[1:5])


def blank_state(program: MarkovProgram, concentration: float = 1.0) -> State:
    """A state of the right shapes, whose parameters are yet to be drawn."""
    dynamics, size = transitions.first_dynamics(program, concentration), program.truncation
    table = np.tile(program.equal_weights, (1 + size, 1))
    return State(np.zeros(2, np.uint32), *dynamics, table, *components.blank_components(program), np.zeros(size))


def sweep(program: MarkovProgram, steps: Steps, pinned: Int[Array, "blocks B"], state: State) -> State:
    family, size = program.family, program.truncation
    keys = iter(jax.random.split(as_key(state.seed), 11))
    coefficients, free = family.coefficients(state.params), pinned[0, 0] < 0
    states = jnp.where(free, sample_path(next(keys), family, coefficients, state.table, steps), pinned.ravel())

    def add_block(
        totals: Array, inputs: tuple[PRNGKeyArray, Array, Steps], family: Any, coefficients: Any
    ) -> tuple[Array, Any]:
        key, labels, block = inputs
        counted, imputed = components.tally(key, family, coefficients, labels, block, size)
        return totals + counted, imputed

    blocks = jax.random.split(next(keys), len(pinned)), states.reshape(pinned.shape), steps
    totals, imputed = sum_blocks(
        add_block, components.empty_tally(family, coefficients, size), blocks, family, coefficients
    )
    clusters, counts = components.Clusters(totals[:, 0], totals[:, 1:]), steps.count(states, size)

    # Empty components, the sticks and the table are summed out from here on, and redrawn at the end.
    hyper = state.hyper
    if len(hyper):
        hyper = components.redraw_hyper(next(keys), family, state, coefficients, clusters.counts, free)
    exact = partial(count_tables, most=len(states))
    dynamics, served = transitions.redraw_settings(next(keys), program, state.dynamics, counts, exact)

    now = proposal = Summary(clusters, counts, served)
    if isinstance(family, ConjugateFamily) and size > 1:
        move = partial(
            state_moves.step, next(keys), program, hyper, dynamics, steps if imputed is None else imputed, states, now
        )
        proposal = jax.lax.cond(jax.random.uniform(next(keys)) < _SPLIT_MERGE_SHARE, move, lambda: now)
    accepted, order = jnp.asarray(True), jnp.arange(size)
    if program.is_infinite:
        accepted, order = reorder(next(keys), dynamics.concentration, 0.0, now.served, proposal.served)
    order = jnp.where(accepted & free, order, np.arange(size))
    clusters, counts, served = jax.tree.map(partial(jnp.where, accepted & free), proposal, now)
    clusters, counts = (
        jax.tree.map(lambda by_state: by_state[order], clusters),
        counts[jnp.append(0, 1 + order)][:, order],
    )

    dynamics = transitions.redraw_weights(next(keys), program, dynamics, served[order])
    table = transitions.redraw_table(next(keys), dynamics, counts)
    params = components.redraw_components(next(keys), program, hyper, clusters, state.params, order)
    return State(jax.random.key_data(next(keys)), *dynamics, table, hyper, params, counts.sum(0))


def with_counts(program: MarkovProgram, steps: Steps, state: State) -> State:
    """Draw the path, and nothing else, to count the steps in each state."""
    seed, key = jax.random.split(as_key(state.seed))
    states = sample_path(key, program.family, program.family.coefficients(state.params), state.table, steps)
    return state._replace(seed=jax.random.key_data(seed), counts=steps.count(states, program.truncation).sum(0))
