"""SVI for a mixture with the conjugate guide."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Int

from stickbreak.inference.components import seeding
from stickbreak.inference.gibbs.groups import GroupState
from stickbreak.inference.methods import SVI
from stickbreak.inference.mixture import invariants
from stickbreak.inference.posterior import Draw
from stickbreak.inference.svi import groups, memoized
from stickbreak.inference.svi.conjugate import Guide, guide_sampler
from stickbreak.inference.svi.memoized import Outcome
from stickbreak.inference.svi.mixture_search import MixtureSearch
from stickbreak.inference.svi.restarts import Restart, Sample
from stickbreak.inference.svi.search import run_searches
from stickbreak.inference.workers import Progress
from stickbreak.models.base import NDArray, require_count
from stickbreak.models.mixture import MixtureProgram, PreparedMixture
from stickbreak.models.rows import Rows, block_size


def minibatches(prepared: PreparedMixture, order: Int[NDArray, "N"], size: int | None) -> tuple[Rows, NDArray]:
    """Rows with leading axes (batch, block), and each row's position in them."""
    source, position = memoized.lay_out(order, size, partial(block_size, dim=prepared.values.shape[1]))
    rows = prepared.pack_rows(np.where(source < 0, order[0], source).ravel(), source.shape[2])
    return memoized.stacked(replace(rows, weight=1.0 * (source >= 0).reshape(rows.weight.shape)), len(source)), position


def _searches[Result](
    prepared: PreparedMixture,
    sticks: int | None,
    method: SVI,
    rng: np.random.Generator,
    progress: Progress,
    conclude: Callable[[MixtureSearch, Outcome, NDArray], Result],
) -> list[Result]:
    order = seeding.shuffled(prepared, rng)
    batched = order, *minibatches(prepared, order, method.batch_size)
    return run_searches(MixtureSearch, prepared, batched, sticks, method, rng, progress, conclude)


def partitions(
    prepared: PreparedMixture, sticks: int | None, count: int, rng: np.random.Generator, progress: Progress
) -> list[Int[NDArray, "N"]]:
    """The labels that `count` independent optimisations reach."""
    return _searches(
        prepared, sticks, SVI(restarts=count), rng, progress, lambda search, end, rows: search.labels(end)[rows]
    )


def restarts(
    prepared: PreparedMixture, sticks: int | None, method: SVI, rng: np.random.Generator, progress: Progress
) -> list[Restart]:
    grouped_steps = method.steps and method.steps // 2
    if prepared.groups and method.steps:
        require_count("steps", method.steps, 2)
        method = replace(method, steps=method.steps - method.steps // 2)

    def conclude(search: MixtureSearch, outcome: Outcome, _: NDArray) -> Restart:
        outcome = search.finish(outcome, exact_steps=method.steps is not None)
        guide = search.guide(outcome)
        leaves = list(guide)
        if prepared.groups:
            outcome, guide, weights = groups.refine(search, outcome, guide, grouped_steps)
            leaves = jax.tree.leaves((guide, weights))
        info = {"guide": "conjugate", "truncation": len(guide.counts), "batches": search.active}
        bound, converged = float(outcome.bound), bool(outcome.converged)
        return Restart(sampler(prepared, leaves), bound, search.steps, converged, info, leaves)

    progress.begin("optimising")
    return _searches(prepared, sticks, method, rng, progress, conclude)


def sampler(prepared: PreparedMixture, leaves: list[NDArray]) -> Sample:
    guide, rest = Guide(*leaves[: len(Guide._fields)]), leaves[len(Guide._fields) :]
    weights = groups.Weights(rest[0], rest[1], GroupState(*rest[2:])) if rest else None
    program = replace(prepared.program, truncation=len(guide.counts))
    return partial(_draws, program, invariants.Monitor.of(prepared), guide, weights)


@jax.jit
def _draws(
    program: MixtureProgram, monitor: invariants.Monitor, guide: Guide, weights: groups.Weights | None, seeds: Array
) -> Draw:
    sample = guide_sampler(program, guide)

    def one(seed: Array) -> Draw:
        state = sample(seed)
        return invariants.record(program, monitor, groups.with_weights(program, weights, state) if weights else state)

    draws: Draw = jax.lax.map(one, seeds)
    return draws
