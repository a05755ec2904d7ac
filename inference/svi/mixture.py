"""SVI for a mixture with the conjugate guide."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Array, Int

from stickbreak.inference import truncation
from stickbreak.inference.gibbs.groups import GroupState
from stickbreak.inference.gibbs.mixture import first_hyper
from stickbreak.inference.methods import SVI
from stickbreak.inference.mixture import invariants, seeding, sizing
from stickbreak.inference.posterior import Draw
from stickbreak.inference.svi import groups
from stickbreak.inference.svi.conjugate import Guide, Memory, Outcome, guide_sampler
from stickbreak.inference.svi.restarts import Restart, Sample
from stickbreak.inference.svi.search import Search
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models.base import InputError, NDArray, require_count
from stickbreak.models.mixture import MixtureProgram, PreparedMixture
from stickbreak.models.rows import Rows, block_size

Result = TypeVar("Result")

_FULL_BATCH_ROWS = 2**14
_BATCH_ROWS = 2**13
_MOST_SEEDS = 24
_ROWS_PER_SEED = 15


def minibatches(prepared: PreparedMixture, order: Int[NDArray, "N"], size: int | None) -> tuple[Rows, NDArray]:
    """Rows with leading axes (batch, block), and each row's position in them."""
    num_rows, dim = len(order), prepared.values.shape[1]
    if size is None:
        size = -(-num_rows // (1 if num_rows <= _FULL_BATCH_ROWS else -(-num_rows // _BATCH_ROWS)))
    size = min(size, num_rows)
    block = block_size(size, dim)
    padded = -(-size // block) * block
    batch, place = np.divmod(np.arange(num_rows), size)
    position = batch * padded + place
    weight = np.zeros((batch[-1] + 1) * padded)
    weight[position] = 1
    source = np.full(len(weight), order[0])
    source[position] = order
    rows = replace(prepared.pack_rows(source, block), weight=weight.reshape(-1, block))
    shape = (batch[-1] + 1, padded // block)
    return jax.device_put(jax.tree.map(lambda array: array.reshape(*shape, *array.shape[1:]), rows)), position


def _searches(
    prepared: PreparedMixture,
    sticks: int | None,
    method: SVI,
    rng: np.random.Generator,
    progress: Progress,
    conclude: Callable[[Search, Outcome, NDArray], Result],
) -> list[Result]:
    order = seeding.shuffled(prepared, rng)
    num_rows = len(order)
    batches, position = minibatches(prepared, order, method.batch_size)
    count, batch_rows = len(batches.weight), int(np.prod(batches.weight.shape[1:]))
    if count > 1 and method.steps and method.steps < count + 2:
        raise InputError(f"steps must be at least {count + 2}, so that each of the {count} minibatches is visited")
    # A sample comes first: it finds the clusters at a fraction of the cost.
    sampled = int(position[min(num_rows, seeding.SAMPLE_ROWS) - 1]) // batch_rows + 1
    seeded = np.flatnonzero(position < sampled * batch_rows)
    cap = sizing.cap(num_rows)
    most = sticks or cap // 2
    fewest = min(num_rows // _ROWS_PER_SEED + 2, _MOST_SEEDS, most)
    streams = rng.spawn(method.restarts or (4 if count == 1 else 2))
    starts = in_parallel(partial(seeding.seed_labels, prepared, order[seeded], fewest, most), streams, progress)
    seeds = max(int(labels.max()) + 1 for labels in starts)
    # The guide packs its clusters onto the first sticks, so the last need only have a negligible prior weight.
    negligible = truncation.sufficient(sizing.likely_concentration(prepared, seeds), prepared.program.discount, 1, cap)
    size = sticks or truncation.at_least(max(seeds + 7, negligible), cap)
    program = jax.device_put(replace(prepared.program, truncation=size))

    def run(index: int) -> Result:
        budget = method.steps or np.inf
        reserved = min(budget - 1, max(2 * count + 1, (method.steps or 0) // 2)) if sampled < count else 0
        search = Search(program, batches, streams[index], progress, sticks is None, budget - reserved, sampled)
        share = (np.arange(count) < sampled) / sampled
        statistics = search.statistics(position[seeded], starts[index])
        counts = np.bincount(starts[index], minlength=size)
        memory = Memory(
            share[:, None, None] * statistics, np.outer(share, counts), 0 * share, first_hyper(program.family)
        )
        outcome = search.improve(memory, deletions=True)
        if sampled < count:
            search.active, search.steps_left = count, search.steps_left + reserved
            outcome = search.improve(outcome.memory, deletions=False)
        return conclude(search, outcome, position[np.argsort(order)])

    return in_parallel(run, range(len(streams)), progress)


def partitions(
    prepared: PreparedMixture, sticks: int | None, count: int, rng: np.random.Generator, progress: Progress
) -> list[Int[NDArray, "N"]]:
    """The labels that `count` independent optimisations reach."""
    return _searches(
        prepared, sticks, SVI(restarts=count), rng, progress, lambda search, end, rows: search.survey(end).labels[rows]
    )


def restarts(
    prepared: PreparedMixture, sticks: int | None, method: SVI, rng: np.random.Generator, progress: Progress
) -> list[Restart]:
    grouped_steps = method.steps and method.steps // 2
    if prepared.groups and method.steps:
        require_count("steps", method.steps, 2)
        method = replace(method, steps=method.steps - method.steps // 2)

    def conclude(search: Search, outcome: Outcome, _: NDArray) -> Restart:
        outcome, guide = search.finish(outcome, exact_steps=method.steps is not None)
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
