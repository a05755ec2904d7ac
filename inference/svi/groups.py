"""SVI for grouped rows. The search on the pooled rows finds the clusters, and these steps part the groups.

Components take natural-gradient steps on minibatches. The weights' factor, which is their posterior given the
expected counts, has no closed form, so each step takes a draw of it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from stickbreak.inference.gibbs.franchise import expected_tables, redraw_top_concentration
from stickbreak.inference.gibbs.groups import GroupState, first_groups, redraw_groups, seat
from stickbreak.inference.gibbs.mixture import State
from stickbreak.inference.svi.conjugate import Guide
from stickbreak.inference.svi.memoized import Expected, Outcome, expected_coefficients
from stickbreak.inference.svi.mixture_search import MixtureSearch
from stickbreak.models import concentration, kernel
from stickbreak.models.random import as_key, new_seed
from stickbreak.models.rows import Rows

_WINDOW = 50
_MOST_WINDOWS = 100
_LEVEL = 1e-3
"""The gain in log density a row, from one window to the next, below which the steps end."""
_SETTLING_STEPS = 10


class Weights(NamedTuple):
    counts: Float[Any, "1+G T"]
    concentration: Float[Any, ""]
    groups: GroupState


def _redrawn(key: PRNGKeyArray, program: Any, weights: Weights) -> Weights:
    round_key, seat_key, top_key, sticks_key, groups_key = jax.random.split(key, 5)
    counts = jnp.floor(weights.counts + jax.random.uniform(round_key, weights.counts.shape))
    concentrations, customers = seat(seat_key, program.hierarchy, weights.groups, counts, expected_tables)
    top = redraw_top_concentration(top_key, program.concentration, 0.0, weights.concentration, customers[0])
    log_weights = program.sticks(top).sample_posterior(sticks_key, customers[0])
    return Weights(
        weights.counts, top, redraw_groups(groups_key, program.hierarchy, concentrations, log_weights, customers)
    )


def with_weights(program: Any, weights: Weights, state: State) -> State:
    """A draw of the pooled guide, with the groups' weights in place of its own."""
    keys = jax.random.split(jax.random.fold_in(as_key(state.seed), 1), _SETTLING_STEPS)
    drawn = jax.lax.scan(lambda now, key: (_redrawn(key, program, now), None), weights, keys)[0]
    return state._replace(concentration=drawn.concentration, log_weights=drawn.groups.table[0], groups=drawn.groups)


@jax.jit
def _window(
    program: Any, batches: Rows, hyper: Array, carry: tuple[Array, Weights], seed: Array, first: int, steps: int
) -> tuple[tuple[Array, Weights], Array]:
    """The statistics and weights after these steps, and the mean log density of the rows along the way."""
    count, num_rows = len(batches.weight), batches.weight.sum()

    def step(index: Array, both: Any) -> Any:
        (statistics, weights), score = both
        batch = batches[index % count]
        coefficients = program.family.expected_coefficients(hyper, statistics)
        total, *fresh = kernel.expectation(program.family, coefficients, weights.groups.table, batch)
        rate, scale = (1 + index / 10) ** -0.7, num_rows / batch.weight.sum()
        statistics, counts = (
            (1 - rate) * old + rate * scale * new for old, new in zip((statistics, weights.counts), fresh, strict=True)
        )
        weights = _redrawn(jax.random.fold_in(as_key(seed), index), program, weights._replace(counts=counts))
        return (statistics, weights), score + total / batch.weight.sum() / steps

    after: tuple[tuple[Array, Weights], Array] = jax.lax.fori_loop(first, first + steps, step, (carry, 0.0))
    return after


def refine(search: MixtureSearch, outcome: Outcome, guide: Guide, steps: int | None) -> tuple[Outcome, Guide, Weights]:
    """Go on from the pooled guide for `steps` steps, or until the rows' density levels off."""
    program: Any = search.program
    groups, count = first_groups(program.hierarchy, program.truncation), len(search.batches.weight)
    groups.table[:] = np.log((guide.counts + 1e-6) / guide.counts.sum())
    top = np.float64(concentration.start(program.concentration, 1.0))
    carry = guide.statistics, Weights(np.zeros_like(groups.table), top, groups)
    size = count * -(-_WINDOW // count)
    # Starting as if some steps had been taken keeps the first minibatch from replacing the pooled statistics.
    first = done = 10 * (count - 1)
    budget, earlier, converged = first + (steps or size * _MOST_WINDOWS), -np.inf, False
    while done < budget and (steps or not converged):
        taken = min(size, budget - done)
        carry, score = _window(program, search.batches, guide.hyper, carry, new_seed(search.rng), done, taken)
        converged, earlier, done = converged or float(score) - earlier < _LEVEL, float(score), done + taken
        search.progress.advance(taken)
    search.steps += done - first
    statistics, weights = jax.device_get(carry)
    coefficients = np.asarray(expected_coefficients(program, guide.hyper, statistics))
    facts = search.survey(outcome._replace(expected=Expected(coefficients, weights.groups.table)))
    guide = Guide(statistics, weights.counts.sum(0), guide.hyper, coefficients, *facts[3:])
    return outcome._replace(converged=converged), guide, weights
