"""The blocked Gibbs sweep of a mixture. NUTS runs the same sweep between its trajectories."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from stickbreak.inference.gibbs import split_merge
from stickbreak.inference.gibbs.ordering import reorder
from stickbreak.inference.gibbs.scalars import lattice_step, log_scale_prior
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


def draw_labels(key: PRNGKeyArray, family: Family, coefficients: Any, log_weights: Array, block: Rows) -> Array:
    scores = family.score(coefficients, block) + log_weights[:, None]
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
    return State(
        seed, np.float64(concentration), np.zeros(program.truncation), hyper, params, np.zeros(program.truncation)
    )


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
        labels = jnp.where(free, draw_labels(label_key, family, coefficients, state.log_weights, block), given)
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
    if program.learns_concentration:

        def log_density(grid: Array) -> Array:
            evidence = program.sticks(jnp.exp(grid)).log_evidence(clusters.counts)
            return evidence + log_scale_prior(program.concentration, grid)

        concentration = jnp.exp(lattice_step(next(keys), jnp.log(concentration)[None], log_density)[0])

    proposal = clusters
    if isinstance(family, ConjugateFamily):
        filled = rows if imputed is None else imputed
        now = split_merge.Partition(family, hyper, concentration, discount, filled, labels, clusters)
        proposal = split_merge.step(next(keys), now)
    accepted, order = reorder(next(keys), concentration, discount, clusters.counts, proposal.counts)
    accepted &= free
    clusters = jax.tree.map(lambda new, old: jnp.where(accepted, new[order], old), proposal, clusters)

    sticks_key, params_key, seed = jax.random.split(next(keys), 3)
    if isinstance(family, ConjugateFamily):
        params = family.sample_posterior(params_key, hyper, clusters.statistics)
    else:
        params = jax.tree.map(
            lambda old, fresh: jnp.where(clusters.counts > 0, jnp.where(accepted, old[order], old).T, fresh.T).T,
            state.params,
            sample_prior(params_key, program, hyper),
        )
    log_weights = program.sticks(concentration).sample_posterior(sticks_key, clusters.counts)
    return State(jax.random.key_data(seed), concentration, log_weights, hyper, params, clusters.counts)


def with_counts(program: MixtureProgram, rows: Rows, state: State) -> State:
    """Draw the labels, and nothing else, to count the rows on each stick."""
    coefficients = program.family.coefficients(state.params)
    seed, key = jax.random.split(as_key(state.seed))

    def count(inputs: tuple[PRNGKeyArray, Rows]) -> Array:
        labels = draw_labels(inputs[0], program.family, coefficients, state.log_weights, inputs[1])
        return totals_by_label(inputs[1].weight[None], labels, program.truncation)[:, 0]

    counts = jax.lax.map(count, (jax.random.split(key, len(rows.weight)), rows)).sum(0)
    return state._replace(seed=jax.random.key_data(seed), counts=counts)
