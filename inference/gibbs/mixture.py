"""The blocked Gibbs sweep of a mixture. NUTS runs the same sweep between its trajectories."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from stickbreak.inference.gibbs import split_merge
from stickbreak.inference.gibbs.components import (
    Clusters,
    blank_components,
    empty_tally,
    redraw_components,
    redraw_hyper,
    tally,
)
from stickbreak.inference.gibbs.franchise import count_tables, redraw_top_concentration
from stickbreak.inference.gibbs.groups import GroupState, first_groups, redraw_groups, seat
from stickbreak.inference.gibbs.ordering import reorder
from stickbreak.models.families.base import ConjugateFamily, Family
from stickbreak.models.mixture import MixtureProgram
from stickbreak.models.random import as_key, categorical
from stickbreak.models.rows import Rows
from stickbreak.models.sharding import sum_blocks


class State(NamedTuple):
    seed: UInt32[Any, "2"]
    concentration: Float[Any, ""]
    log_weights: Float[Any, "T"]
    hyper: Float[Any, "H"]
    params: dict[str, Any]
    counts: Float[Any, "T"]
    groups: GroupState | None = None

    @property
    def row_weights(self) -> Float[Any, "*G T"]:
        """The log weights that rows use."""
        return self.groups.table if self.groups else self.log_weights


def draw_labels(key: PRNGKeyArray, family: Family, coefficients: Any, log_weights: Array, block: Rows) -> Array:
    scores = family.score(coefficients, block) + block.log_prior(log_weights)
    return categorical(key, jnp.exp(scores - scores.max(0)))


def blank_state(program: MixtureProgram, concentration: float = 1.0) -> State:
    """A state of the right shapes, whose parameters are yet to be drawn."""
    seed, (hyper, params) = np.zeros(2, np.uint32), blank_components(program)
    size = program.truncation
    groups = first_groups(program.hierarchy, size) if program.hierarchy else None
    return State(seed, np.float64(concentration), np.zeros(size), hyper, params, np.zeros(size), groups)


def sweep(program: MixtureProgram, rows: Rows, pinned: Int[Array, "blocks B"], state: State) -> State:
    family, size, discount = program.family, program.truncation, program.discount
    keys = iter(jax.random.split(as_key(state.seed), 9))
    coefficients = family.coefficients(state.params)
    free = pinned[0, 0] < 0

    def assign(totals: Any, inputs: tuple[PRNGKeyArray, Rows, Array], *model: Any) -> tuple[Any, Any]:
        (key, block, given), (family, coefficients, log_weights) = inputs, model
        label_key, impute_key = jax.random.split(key)
        labels = jnp.where(free, draw_labels(label_key, family, coefficients, log_weights, block), given)
        counted, imputed = tally(impute_key, family, coefficients, labels, block, size)
        return totals + counted, (labels, imputed)

    empty = empty_tally(family, coefficients, size)
    block_keys = jax.random.split(next(keys), len(pinned))
    totals, (labels, imputed) = sum_blocks(
        assign, empty, (block_keys, rows, pinned), family, coefficients, state.row_weights
    )
    clusters = Clusters(totals[:, 0], totals[:, 1:])

    # Empty components and the sticks are summed out of these two updates, and redrawn below.
    hyper, concentration = state.hyper, state.concentration
    if len(hyper):
        hyper = redraw_hyper(next(keys), family, state, coefficients, clusters.counts, free)
    served = clusters.counts  # what the sticks see: rows, or for grouped data tables
    if program.hierarchy and state.groups:
        by_group = jnp.zeros_like(state.groups.table).at[rows.groups, labels].add(rows.weight)
        exact = partial(count_tables, most=rows.weight.size)
        strengths, customers = seat(next(keys), program.hierarchy, state.groups, by_group, exact)
        served = customers[0]
    concentration = redraw_top_concentration(next(keys), program.concentration, discount, concentration, served)

    proposal, proposed = clusters, served
    if isinstance(family, ConjugateFamily) and not program.hierarchy:
        filled = rows if imputed is None else imputed
        now = split_merge.Partition(family, hyper, concentration, discount, filled, labels, clusters)
        proposal = split_merge.step(next(keys), now)
        proposed = proposal.counts
    accepted, order = reorder(next(keys), concentration, discount, served, proposed)
    accepted &= free
    clusters, served = jax.tree.map(
        lambda new, old: jnp.where(accepted, new[order], old), (proposal, proposed), (clusters, served)
    )

    sticks_key, params_key, seed = jax.random.split(next(keys), 3)
    order = jnp.where(accepted, order, np.arange(size))
    params = redraw_components(params_key, program, hyper, clusters, state.params, order)
    log_weights = program.sticks(concentration).sample_posterior(sticks_key, served)
    groups = None
    if program.hierarchy:
        groups = redraw_groups(next(keys), program.hierarchy, strengths, log_weights, customers[:, order])
    return State(jax.random.key_data(seed), concentration, log_weights, hyper, params, clusters.counts, groups)


def count_labels(
    key: PRNGKeyArray, family: Family, coefficients: Any, log_weights: Float[Array, "*G T"], rows: Rows
) -> Float[Array, "*G T"]:
    """Draw the labels, and count them for each vector of weights."""

    def add_block(counts: Array, inputs: tuple[PRNGKeyArray, Rows], *model: Any) -> tuple[Array, None]:
        (key, block), (family, coefficients, log_weights) = inputs, model
        labels = draw_labels(key, family, coefficients, log_weights, block)
        return counts.at[(block.groups, labels) if counts.ndim > 1 else labels].add(block.weight), None

    blocks = jax.random.split(key, len(rows.weight)), rows
    return jnp.asarray(sum_blocks(add_block, jnp.zeros_like(log_weights), blocks, family, coefficients, log_weights)[0])


def with_counts(program: MixtureProgram, rows: Rows, state: State) -> State:
    """Draw the labels, and nothing else, to count the rows on each stick."""
    seed, key = jax.random.split(as_key(state.seed))
    counts = count_labels(key, program.family, program.family.coefficients(state.params), state.row_weights, rows)
    return state._replace(seed=jax.random.key_data(seed), counts=jnp.atleast_2d(counts).sum(0))
