"""One restart of the conjugate guide: ascend the bound, and try merges, deletions and births between."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Float, Int

from stickbreak.inference import truncation
from stickbreak.inference.checkpoints import remembered
from stickbreak.inference.components import seeding
from stickbreak.inference.methods import SVI
from stickbreak.inference.svi import memoized
from stickbreak.inference.svi.memoized import Memory, Outcome
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models.base import InputError, NDArray
from stickbreak.models.prepared import Prepared
from stickbreak.models.rows import Rows

LIVE = 0.5
"""The expected count from which a component takes part in moves."""
TRIAL_PASSES = 12
_FINAL_PASSES = 1000
_STEPS_AT_ONCE = 200  # few enough for the progress bar to move and an interrupt to be heard
_ROUNDS = 8
BIRTHS = 6
_MOST_SEEDS = 24
_ROWS_PER_SEED = 15
ROUGH, _FINE = 1e-4, 1e-5
"""Gains in the bound, per row and pass, below which an ascent stops."""


@dataclass
class Search(ABC):
    """Works on the first `active` batches, so that the clusters can be found on a sample first."""

    program: Any
    batches: Rows
    rng: np.random.Generator
    progress: Progress
    may_grow: bool
    steps_left: float
    active: int = 1
    steps: int = 0

    _ascend: ClassVar[Callable[..., Outcome]]

    def ascend(self, memory: Memory, passes: int, tolerance: float) -> Outcome:
        steps = int(max(1, min(passes * self.active + 1, self.steps_left)))
        rows = max(float(memory.counts.sum()), 100)
        settings = memory, self.active, steps, tolerance * rows
        ascend, arguments = type(self)._ascend, (self.program, self.batches, *settings)
        outcome: Outcome = remembered(
            self.progress.checkpoints,
            lambda: jax.device_get(ascend(*arguments)),
            lambda: jax.eval_shape(ascend, *arguments),
            (self.program, settings),
        )
        self.steps += int(outcome.steps)
        self.steps_left -= int(outcome.steps)
        self.progress.advance(int(outcome.steps))
        return outcome

    @staticmethod
    @abstractmethod
    def cap(num_rows: int) -> int:
        """The most sticks that may be used."""

    @staticmethod
    def fewest_sticks(program: Any, num_rows: int, seeds: int) -> int:
        return 0

    @abstractmethod
    def seeded(self, rows: Int[NDArray, "n"], labels: Int[NDArray, "n"]) -> tuple[NDArray, NDArray, NDArray]:
        """The statistics, counts and hyperparameters to start from, given labels at these positions."""

    @abstractmethod
    def labels(self, outcome: Outcome) -> Int[NDArray, "positions"]: ...

    @abstractmethod
    def _pruned(self, best: Outcome, deletions: bool) -> Outcome: ...

    @abstractmethod
    def _with_births(self, outcome: Outcome) -> Memory | None: ...

    def statistics(self, rows: Int[NDArray, "n"], labels: Int[NDArray, "n"]) -> Float[NDArray, "T F"]:
        """The statistics by label of the rows at these positions in the batches."""
        shape = self.batches.weight.shape[1:]
        batch, place = np.divmod(rows, np.prod(shape))
        totals = []
        for index in np.unique(batch):
            dense = np.full(shape, -1)
            dense.flat[place[batch == index]] = labels[batch == index]
            totals.append(np.asarray(memoized.labelled_statistics(self.program, self.batches, int(index), dense)))
        return np.asarray(sum(totals))

    def improve(self, memory: Memory, deletions: bool) -> Outcome:
        """Ascend and try moves until none helps."""
        best = self.ascend(memory, 2 * TRIAL_PASSES, ROUGH)
        for _ in range(_ROUNDS):
            best = self._pruned(best, deletions)
            born = self._with_births(best)
            if born is None:
                break
            trial = self._pruned(self.ascend(born, 2 * TRIAL_PASSES, ROUGH), deletions)
            gained = live(trial).sum() > live(best).sum()
            if not trial.bound > best.bound:
                break
            best = trial
            if not gained:
                break
        self.program = replace(self.program, truncation=best.memory.counts.shape[-1])
        return best

    def finish(self, outcome: Outcome, exact_steps: bool) -> Outcome:
        """Converge, or with `exact_steps` use up the steps that were asked for."""
        converged, passes = False, 0
        at_once = max(TRIAL_PASSES // 4, _STEPS_AT_ONCE // self.active)
        while self.steps_left > 0 and (exact_steps or not (converged or passes >= _FINAL_PASSES)):
            later = self.ascend(outcome.memory, at_once, 0.0 if converged else _FINE)
            converged, passes = converged or bool(later.converged), passes + at_once
            outcome = later._replace(bound=max(later.bound, outcome.bound))  # part of a pass gives no bound
        return outcome._replace(converged=converged)

    def _partners(self, outcome: Outcome, bonus: Any = 0) -> tuple[Int[NDArray, "T"], Float[NDArray, "T"]]:
        """For each component, the other that best explains its rows, and the evidence that merging them gains."""
        statistics, used = outcome.memory.statistics.sum(0), live(outcome)
        fits = statistics @ outcome.expected.coefficients.T + bonus
        partners = np.where(used & ~np.eye(len(used), dtype=bool), fits, -np.inf).argmax(1)
        hyper = outcome.memory.hyper[: len(self.program.family.hyperprior()[0])]
        return partners, np.asarray(memoized.merged_evidence_gain(self.program, hyper, statistics, partners))

    def _with_room(self, outcome: Outcome) -> Memory:
        """A copy of the memory, on more sticks if births need them and may have them."""
        used, memory = live(outcome), outcome.memory
        if self.may_grow and used.sum() + BIRTHS >= len(used):
            sticks = truncation.at_least(len(used) + 1, self.cap(int(memory.counts.sum())))
            self.program = replace(self.program, truncation=max(sticks, len(used)))
        extra = (0, self.program.truncation - len(used))
        return memory._replace(
            statistics=np.pad(memory.statistics, ((0, 0), extra, (0, 0))),
            counts=np.pad(memory.counts, ((0, 0), *[extra] * (memory.counts.ndim - 1))),
        )


def sizes(memory: Memory) -> Float[NDArray, "T"]:
    return np.asarray(memory.counts.reshape(-1, memory.counts.shape[-1]).sum(0))


def live(outcome: Outcome) -> Any:
    return sizes(outcome.memory) >= LIVE


def run_searches[Kind: Search, Result](
    kind: type[Kind],
    prepared: Prepared,
    batched: tuple[Int[NDArray, "N"], Rows, Int[NDArray, "N"]],
    sticks: int | None,
    method: SVI,
    rng: np.random.Generator,
    progress: Progress,
    conclude: Callable[[Kind, Outcome, NDArray], Result],
) -> list[Result]:
    """`batched` has the rows in their order of visiting, the minibatches, and those rows' positions in them."""
    order, batches, position = batched
    num_rows = len(order)
    count, batch_rows = len(batches.weight), int(np.prod(batches.weight.shape[1:]))
    if count > 1 and method.steps and method.steps < count + 2:
        raise InputError(f"steps must be at least {count + 2}, so that each of the {count} minibatches is visited")
    # A sample comes first: it finds the clusters at a fraction of the cost.
    sampled = int(position[min(num_rows, seeding.SAMPLE_ROWS) - 1]) // batch_rows + 1
    seeded = np.flatnonzero(position < sampled * batch_rows)
    cap = kind.cap(num_rows)
    most = sticks or cap // 2
    fewest = min(num_rows // _ROWS_PER_SEED + 2, _MOST_SEEDS, most)
    streams = rng.spawn(method.restarts or (4 if count == 1 else 2))
    starts = in_parallel(partial(seeding.seed_labels, prepared, order[seeded], fewest, most), streams, progress)
    seeds = max(int(labels.max()) + 1 for labels in starts)
    size = sticks or truncation.at_least(max(seeds + 7, kind.fewest_sticks(prepared.program, num_rows, seeds)), cap)
    program = jax.device_put(replace(prepared.program, truncation=size))

    def run(index: int) -> Result:
        budget = method.steps or np.inf
        reserved = min(budget - 1, max(2 * count + 1, (method.steps or 0) // 2)) if sampled < count else 0
        search = kind(program, batches, streams[index], progress, sticks is None, budget - reserved, sampled)
        share = (np.arange(count) < sampled) / sampled
        statistics, counts, hyper = search.seeded(position[seeded], starts[index])
        memory = Memory(np.multiply.outer(share, statistics), np.multiply.outer(share, counts), 0 * share, hyper)
        outcome = search.improve(memory, deletions=True)
        if sampled < count:
            search.active, search.steps_left = count, search.steps_left + reserved
            outcome = search.improve(outcome.memory, deletions=False)
        return conclude(search, outcome, position[np.argsort(order)])

    return in_parallel(run, range(len(streams)), progress)
