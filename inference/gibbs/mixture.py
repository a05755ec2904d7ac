"""The blocked Gibbs sweep of a mixture. NUTS runs the same sweep between its trajectories."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from stickbreak.inference.gibbs import split_merge
from stickbreak.inference.gibbs.franchise import count_tables, redraw_top_concentration
from stickbreak.inference.gibbs.groups import GroupState, first_groups, redraw_groups, seat
from stickbreak.inference.gibbs.ordering import reorder
from stickbreak.inference.gibbs.scalars import lattice_step
from stickbreak.inference.gibbs.split_merge import Clusters
from stickbreak.inference.workers import uses_handlers
from stickbreak.models.base import NDArray, Sites
from stickbreak.models.families.base import ConjugateFamily, Family
from stickbreak.models.mixture import MixtureProgram
from stickbreak.models.random import as_key, categorical
from stickbreak.models.rows import Rows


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


def totals_by_label(values: Float[Array, "F B"], labels: Int[Array, "B"], size: int) -> Float[Array, "K F"]:
    """A label of -1 leaves its row out."""
    totals: Array = jax.lax.platform_dependent(
        cpu=lambda: jax.ops.segment_sum(values.T, labels, size),
        default=lambda: (labels == np.arange(size)[:, None]) @ values.T,  # a GPU's scatter adds in no fixed order
    )
    return totals


def hyper_log_density(family: Family, hyper: Float[Array, "M H"], coefficients: Any, used: Array) -> Array:
    means, scales = family.hyperprior()
    return jnp.asarray(family.hyper_log_likelihood(hyper, coefficients, used) - ((hyper - means) / scales) ** 2 / 2)


def sample_prior(key: PRNGKeyArray, program: MixtureProgram, hyper: Float[Array, "H"]) -> Sites:
    sites: Sites = numpyro.handlers.seed(program.family.prior, key)(program.truncation, hyper)
    return sites


def first_hyper(family: Family) -> Float[NDArray, "H"]:
    """Small prior scales, so that the starting clusters take their shape from their rows and not the prior."""
    means, scales = family.hyperprior()
    return np.asarray(means - 3 * scales)


def blank_state(program: MixtureProgram, concentration: float = 1.0) -> State:
    """A state of the right shapes, whose parameters are yet to be drawn."""
    seed = np.zeros(2, np.uint32)
    means = program.family.hyperprior()[0]
    conjugate = isinstance(program.family, ConjugateFamily)
    shapes = jax.eval_shape(uses_handlers(lambda: sample_prior(as_key(seed), program, means)))
    params = {name: np.zeros(site.shape) for name, site in shapes.items()}
    hyper = first_hyper(program.family) if conjugate else means
    size = program.truncation
    groups = first_groups(program.hierarchy, size) if program.hierarchy else None
    return State(seed, np.float64(concentration), np.zeros(size), hyper, params, np.zeros(size), groups)


def sweeps(program: MixtureProgram, rows: Rows, pinned: Int[Array, "blocks B"], state: State, count: int) -> State:
    """Take `count` sweeps. A chain starts with its labels held at `pinned`, which is -1 once they are free."""
    after: State = jax.lax.fori_loop(0, count, lambda _, state: _sweep(program, rows, pinned, state), state)
    return after


def _sweep(program: MixtureProgram, rows: Rows, pinned: Int[Array, "blocks B"], state: State) -> State:
    family, size, discount = program.family, program.truncation, program.discount
    keys = iter(jax.random.split(as_key(state.seed), 9))
    coefficients = family.coefficients(state.params)
    free = pinned[0, 0] < 0

    def assign(totals: Any, inputs: tuple[PRNGKeyArray, Rows, Array]) -> tuple[Any, Any]:
        key, block, given = inputs
        label_key, impute_key = jax.random.split(key)
        labels = jnp.where(free, draw_labels(label_key, family, coefficients, state.row_weights, block), given)
        if not isinstance(family, ConjugateFamily):
            return totals + totals_by_label(block.weight[None], labels, size), (labels, None)
        block = family.impute(impute_key, coefficients, labels, block)
        counted = jnp.pad(family.statistics(block), ((1, 0), (0, 0)), constant_values=1) * block.weight
        return totals + totals_by_label(counted, labels, size), (labels, block if block.most_missing else None)

    empty = jnp.zeros((size, 1 + (coefficients.shape[1] if isinstance(family, ConjugateFamily) else 0)))
    block_keys = jax.random.split(next(keys), len(pinned))
    totals, (labels, imputed) = jax.lax.scan(assign, empty, (block_keys, rows, pinned))
    clusters = Clusters(totals[:, 0], totals[:, 1:])

    # Empty components and the sticks are summed out of these two updates, and redrawn below.
    hyper, concentration, used = state.hyper, state.concentration, 1.0 * (clusters.counts > 0)
    if len(hyper):
        stale = ~free & (state.counts.sum() == 0)  # a new chain has no parameters yet
        moved = lattice_step(next(keys), hyper, lambda grid: hyper_log_density(family, grid, coefficients, used))
        hyper = jnp.where(stale, hyper, moved)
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
    if isinstance(family, ConjugateFamily):
        params = family.sample_posterior(params_key, hyper, clusters.statistics)
    else:
        params = jax.tree.map(
            lambda old, fresh: jnp.where(clusters.counts > 0, jnp.where(accepted, old[order], old).T, fresh.T).T,
            state.params,
            sample_prior(params_key, program, hyper),
        )
    log_weights = program.sticks(concentration).sample_posterior(sticks_key, served)
    groups = None
    if program.hierarchy:
        customers = jnp.where(accepted, customers[:, order], customers)
        groups = redraw_groups(next(keys), program.hierarchy, strengths, log_weights, customers)
    return State(jax.random.key_data(seed), concentration, log_weights, hyper, params, clusters.counts, groups)


def count_labels(
    key: PRNGKeyArray, family: Family, coefficients: Any, log_weights: Float[Array, "*G T"], rows: Rows
) -> Float[Array, "*G T"]:
    """Draw the labels, and count them for each vector of weights."""

    def add_block(counts: Array, inputs: tuple[PRNGKeyArray, Rows]) -> tuple[Array, None]:
        key, block = inputs
        labels = draw_labels(key, family, coefficients, log_weights, block)
        return counts.at[(block.groups, labels) if counts.ndim > 1 else labels].add(block.weight), None

    return jax.lax.scan(add_block, jnp.zeros_like(log_weights), (jax.random.split(key, len(rows.weight)), rows))[0]


def with_counts(program: MixtureProgram, rows: Rows, state: State) -> State:
    """Draw the labels, and nothing else, to count the rows on each stick."""
    seed, key = jax.random.split(as_key(state.seed))
    counts = count_labels(key, program.family, program.family.coefficients(state.params), state.row_weights, rows)
    return state._replace(seed=jax.random.key_data(seed), counts=jnp.atleast_2d(counts).sum(0))
