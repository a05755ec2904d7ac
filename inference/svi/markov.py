"""SVI for a hidden Markov model with the structured guide: its minibatches, restarts and draws."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from stickbreak.inference.gibbs import transitions
from stickbreak.inference.gibbs.franchise import expected_tables
from stickbreak.inference.gibbs.markov import State
from stickbreak.inference.markov import invariants
from stickbreak.inference.methods import SVI
from stickbreak.inference.posterior import Draw
from stickbreak.inference.svi import memoized
from stickbreak.inference.svi.markov_search import MarkovSearch, dynamics_of
from stickbreak.inference.svi.memoized import Outcome
from stickbreak.inference.svi.restarts import Restart, Sample
from stickbreak.inference.svi.search import run_searches, sizes
from stickbreak.inference.workers import Progress
from stickbreak.models.base import NDArray
from stickbreak.models.markov import Dynamics, PreparedMarkov
from stickbreak.models.random import as_key
from stickbreak.models.rows import block_size
from stickbreak.models.steps import Steps

_LONGEST_STRETCH = 1024
_SETTLING_STEPS = 5


class Guide(NamedTuple):
    """The fitted guide, with the most visited state first."""

    statistics: Float[Any, "K F"]
    counts: Float[Any, "1+K K"]
    hyper: Float[Any, "H+2"]
    coefficients: Float[Any, "K F"]


def minibatches(
    prepared: PreparedMarkov, size: int | None, rng: np.random.Generator
) -> tuple[Int[NDArray, "N"], Steps, Int[NDArray, "N"]]:
    """The steps in their order of visiting, as batches with leading axes (batch, block), and their positions there.

    Where there are several batches, each is a random choice of sequences, or of stretches of long ones.
    """
    order = prepared.informative
    lay_out = partial(memoized.lay_out, size=size, block_of=partial(block_size, dim=prepared.series.lagged.shape[1]))
    if len(lay_out(order)[0]) > 1:
        stretch = np.cumsum(prepared.layout.positions % _LONGEST_STRETCH == 0) - 1
        order = np.argsort(rng.permutation(stretch[-1] + 1)[stretch], kind="stable")
    source, position = lay_out(order)
    steps = prepared.pack(prepared.series, source.ravel(), source.shape[2])
    steps.linked[:: source.shape[1], 0] = False
    return order, memoized.stacked(steps, len(source)), position


def _searches[Result](
    prepared: PreparedMarkov,
    sticks: int | None,
    method: SVI,
    rng: np.random.Generator,
    progress: Progress,
    conclude: Callable[[MarkovSearch, Outcome, NDArray], Result],
) -> list[Result]:
    batched = minibatches(prepared, method.batch_size, rng)
    return run_searches(MarkovSearch, prepared, batched, sticks, method, rng, progress, conclude)


def partitions(
    prepared: PreparedMarkov, sticks: int | None, count: int, rng: np.random.Generator, progress: Progress
) -> list[Int[NDArray, "N"]]:
    """The paths that `count` independent optimisations reach."""
    return _searches(
        prepared, sticks, SVI(restarts=count), rng, progress, lambda search, end, rows: search.labels(end)[rows]
    )


def restarts(
    prepared: PreparedMarkov, sticks: int | None, method: SVI, rng: np.random.Generator, progress: Progress
) -> list[Restart]:
    def conclude(search: MarkovSearch, outcome: Outcome, _: NDArray) -> Restart:
        outcome = search.finish(outcome, exact_steps=method.steps is not None)
        memory, order = outcome.memory, np.argsort(-sizes(outcome.memory), kind="stable")
        counts = memory.counts.sum(0)[np.ix_(np.r_[0, 1 + order], order)]
        leaves = [memory.statistics.sum(0)[order], counts, memory.hyper, outcome.expected.coefficients[order]]
        info = {"guide": "conjugate", "truncation": len(order), "batches": search.active}
        bound, converged = float(outcome.bound), bool(outcome.converged)
        return Restart(sampler(prepared, leaves), bound, search.steps, converged, info, leaves)

    progress.begin("optimising")
    return _searches(prepared, sticks, method, rng, progress, conclude)


def sampler(prepared: PreparedMarkov, leaves: list[NDArray]) -> Sample:
    guide = Guide(*leaves)
    program = replace(prepared.program, truncation=len(guide.statistics))
    return partial(_draws, program, invariants.Monitor.of(prepared), guide)


@jax.jit
def _draws(program: Any, monitor: invariants.Monitor, guide: Guide, seeds: Array) -> Draw:
    """The sticks and the settings have no closed form given the counts, so a few Gibbs steps draw them."""
    family, hyper = program.family, guide.hyper[:-2]
    draw_hyper = memoized.hyper_sampler(family, hyper, guide.coefficients, guide.counts.sum(0))
    start = dynamics_of(program, guide.counts, guide.hyper)
    if program.is_infinite:
        grid, log_joint = memoized.concentration_grid(program, jnp.minimum(guide.counts, 1).sum(0))
        start = start._replace(concentration=jnp.exp(grid[log_joint.argmax()]))

    def one(seed: Array) -> Draw:
        round_key, hyper_key, table_key, params_key, key = jax.random.split(as_key(seed), 5)
        counts = jnp.floor(guide.counts + jax.random.uniform(round_key, guide.counts.shape))

        def settle(dynamics: Dynamics, keys: Array) -> tuple[Dynamics, None]:
            dynamics, served = transitions.redraw_settings(keys[0], program, dynamics, counts, expected_tables)
            return transitions.redraw_weights(keys[1], program, dynamics, served), None

        dynamics = jax.lax.scan(settle, start, jax.random.split(key, (_SETTLING_STEPS, 2)))[0]
        table = transitions.redraw_table(table_key, dynamics, guide.counts)
        params = family.sample_posterior(params_key, hyper, guide.statistics)
        visits = jnp.where(guide.counts.sum(0) < 0.5, counts.sum(0), jnp.maximum(counts.sum(0), 1))
        return invariants.record(program, monitor, State(seed, *dynamics, table, draw_hyper(hyper_key), params, visits))

    draws: Draw = jax.lax.map(one, seeds)
    return draws
