"""The weights of grouped rows: tables are counted up the hierarchy, and weights are drawn down it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from stickbreak.inference.gibbs.franchise import redraw_concentrations
from stickbreak.models import concentration
from stickbreak.models.dirichlet import sample_log_dirichlet
from stickbreak.models.hierarchy import Hierarchy
from stickbreak.models.random import log_gamma

type TableCounter = Callable[[PRNGKeyArray, Float[Array, "G T"], Float[Array, "G T"]], Float[Array, "G T"]]


class GroupState(NamedTuple):
    concentrations: Float[Any, "C"]
    table: Float[Any, "1+G T"]
    """Log weights."""


def first_groups(hierarchy: Hierarchy, sticks: int) -> GroupState:
    concentrations = np.full(hierarchy.owners[-1] + 1, concentration.start(hierarchy.concentration, 3.0))
    return GroupState(concentrations, np.full((hierarchy.spans[-1].stop, sticks), -np.log(sticks)))


def seat(
    key: PRNGKeyArray, hierarchy: Hierarchy, state: GroupState, counts: Float[Array, "1+G T"], tables_of: TableCounter
) -> tuple[Float[Array, "C"], Float[Array, "1+G T"]]:
    """New concentrations, and everyone's customers: rows for the innermost groups, and above them tables."""
    rate_key, concentration_key, *keys = jax.random.split(key, 2 + len(hierarchy.parents))
    customers, tables = counts, list[Array]()
    for level, span in reversed(list(enumerate(hierarchy.spans))):
        shapes = jnp.exp(hierarchy.log_shapes(level, state.concentrations, state.table))
        opened = tables_of(keys[level], customers[span], shapes)
        customers = customers.at[np.array(hierarchy.parents[level])].add(opened)
        tables.insert(0, opened.sum(1))
    owners, sizes = hierarchy.owners, customers[1:].sum(1)
    own, theirs = log_gamma(rate_key, jnp.stack([state.concentrations[owners], sizes]))
    by_group = jnp.stack([jnp.concatenate(tables), jax.nn.softplus(theirs - own)], 1)
    totals = jax.ops.segment_sum(by_group, owners, len(state.concentrations)).T
    return redraw_concentrations(
        concentration_key, (hierarchy.concentration,), state.concentrations, *totals
    ), customers


def redraw_groups(
    key: PRNGKeyArray,
    hierarchy: Hierarchy,
    concentrations: Float[Array, "C"],
    log_weights: Float[Array, "T"],
    customers: Float[Array, "1+G T"],
) -> GroupState:
    def child(level: int, log_shapes: Array) -> Array:
        shapes = jnp.exp(log_shapes) + customers[hierarchy.spans[level]]
        return sample_log_dirichlet(jax.random.fold_in(key, level), shapes)

    return GroupState(concentrations, hierarchy.descend(concentrations, log_weights, child))
