"""One restart of the conjugate guide: ascend the bound, and try merges, deletions and births between."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy.special import gammaln

from stickbreak.inference import truncation
from stickbreak.inference.mixture import sizing
from stickbreak.inference.svi import conjugate
from stickbreak.inference.svi.conjugate import Guide, Memory, Outcome, Survey
from stickbreak.inference.workers import Progress
from stickbreak.models.base import NDArray
from stickbreak.models.mixture import MixtureProgram
from stickbreak.models.rows import Rows

_LIVE = 0.5
"""The expected count from which a component takes part in moves."""
_TRIAL_PASSES = 12
_FINAL_PASSES = 1000
_STEPS_AT_ONCE = 200  # few enough for the progress bar to move and an interrupt to be heard
_ROUNDS = 8
_FAILURES = 2
_BIRTHS = 6
_BIRTH_ROWS = 5
_ROUGH, _FINE = 1e-4, 1e-5
"""Gains in the bound, per row and pass, below which an ascent stops."""


@dataclass
class Search:
    """Works on the first `active` batches, so that the clusters can be found on a sample first."""

    program: MixtureProgram
    batches: Rows
    rng: np.random.Generator
    progress: Progress
    may_grow: bool
    steps_left: float
    active: int = 1
    steps: int = 0

    def ascend(self, memory: Memory, passes: int, tolerance: float) -> Outcome:
        steps = int(max(1, min(passes * self.active + 1, self.steps_left)))
        rows = max(float(memory.counts.sum()), 100)
        arguments = (self.program, self.batches, memory, self.active, steps, tolerance * rows)
        outcome: Outcome = jax.device_get(conjugate.ascend(*arguments))
        self.steps += int(outcome.steps)
        self.steps_left -= int(outcome.steps)
        self.progress.advance(int(outcome.steps))
        return outcome

    def survey(self, outcome: Outcome, partners: Int[NDArray, "T"] | None = None) -> Survey:
        partners = np.arange(self.program.truncation) if partners is None else partners
        parts = jax.device_get(
            [conjugate.survey(self.program, self.batches, at, outcome.expected, partners) for at in range(self.active)]
        )
        fields = [np.stack(field) for field in zip(*parts, strict=True)]
        return Survey(fields[0].ravel(), fields[1].ravel(), *(field.sum(0) for field in fields[2:]))

    def statistics(self, rows: Int[NDArray, "n"], labels: Int[NDArray, "n"]) -> Float[NDArray, "T F"]:
        """The statistics by label of the rows at these positions in the batches."""
        shape = self.batches.weight.shape[1:]
        batch, place = np.divmod(rows, np.prod(shape))
        totals = []
        for index in np.unique(batch):
            dense = np.full(shape, -1)
            dense.flat[place[batch == index]] = labels[batch == index]
            totals.append(np.asarray(conjugate.labelled_statistics(self.program, self.batches, int(index), dense)))
        return np.asarray(sum(totals))

    def improve(self, memory: Memory, deletions: bool) -> Outcome:
        """Ascend and try moves until none helps."""
        best = self.ascend(memory, 2 * _TRIAL_PASSES, _ROUGH)
        for _ in range(_ROUNDS):
            best = self._pruned(best, deletions)
            born = self._with_births(best)
            if born is None:
                break
            trial = self._pruned(self.ascend(born, 2 * _TRIAL_PASSES, _ROUGH), deletions)
            gained = _live(trial).sum() > _live(best).sum()
            if not trial.bound > best.bound:
                break
            best = trial
            if not gained:
                break
        self.program = replace(self.program, truncation=best.memory.counts.shape[1])
        return best

    def finish(self, outcome: Outcome, exact_steps: bool) -> tuple[Outcome, Guide]:
        """Converge, or with `exact_steps` use up the steps that were asked for."""
        converged, passes = False, 0
        at_once = max(_TRIAL_PASSES // 4, _STEPS_AT_ONCE // self.active)
        while self.steps_left > 0 and (exact_steps or not (converged or passes >= _FINAL_PASSES)):
            later = self.ascend(outcome.memory, at_once, 0.0 if converged else _FINE)
            converged, passes = converged or bool(later.converged), passes + at_once
            outcome = later._replace(bound=max(later.bound, outcome.bound))  # part of a pass gives no bound
        outcome = outcome._replace(converged=converged)
        memory, facts = outcome.memory, self.survey(outcome)
        order = np.argsort(-memory.counts.sum(0), kind="stable")
        totals = memory.statistics.sum(0)[order], memory.counts.sum(0)[order]
        by_stick = outcome.expected.coefficients, facts.log_chance_empty, facts.count_variance
        return outcome, Guide(*totals, memory.hyper, *(values[order] for values in by_stick))

    def _pruned(self, best: Outcome, deletions: bool) -> Outcome:
        """Make every merge that is sure to raise the bound, then try the likeliest others and deletions."""
        while self.steps_left > 0 and _live(best).sum() > 1:
            partners, gains = self._merge_gains(best)
            promising = [int(k) for k in np.argsort(-gains) if np.isfinite(gains[k])]
            sure, taken = [], set[int]()
            for k in promising:
                if gains[k] > 0 and not {k, partners[k]} & taken:
                    sure.append(k)
                    taken |= {k, partners[k]}
            trials = [_merged(best.memory, sure, partners)] if sure else []
            if deletions:
                distinct = [k for k in promising if partners[partners[k]] != k or k < partners[k]]
                smallest = sorted(promising, key=lambda k: best.memory.counts[:, k].sum())
                trials += [_merged(best.memory, [k], partners) for k in distinct[:_FAILURES]]
                trials += [_without(best.memory, [k]) for k in smallest[:_FAILURES]]
            outcomes = (self.ascend(memory, _TRIAL_PASSES, _ROUGH) for memory in trials if self.steps_left > 0)
            fewer = (o for o in outcomes if o.bound > best.bound and _live(o).sum() < _live(best).sum())
            if (better := next(fewer, None)) is None:
                break
            best = better
        return best

    def _merge_gains(self, outcome: Outcome) -> tuple[Int[NDArray, "T"], Float[NDArray, "T"]]:
        """For each component, the other that best explains its rows, and what merging them would gain."""
        statistics, counts = outcome.memory.statistics.sum(0), outcome.memory.counts.sum(0)
        live = _live(outcome)
        fits = statistics @ outcome.expected.coefficients.T + np.outer(counts, outcome.expected.log_weights)
        partners = np.where(live & ~np.eye(len(live), dtype=bool), fits, -np.inf).argmax(1)
        evidence = np.asarray(conjugate.merged_evidence_gain(self.program, outcome.memory.hyper, statistics, partners))
        sizes = np.maximum(counts, 1)
        sticks = gammaln(sizes + sizes[partners]) - gammaln(sizes) - gammaln(sizes[partners])
        gains = evidence + sticks - self.survey(outcome, partners).merged_entropy_loss
        return partners, np.where(live, gains, -np.inf)

    def _with_births(self, outcome: Outcome) -> Memory | None:
        """New components at the worst explained rows, and others that pull random rows from their cluster."""
        if self.steps_left <= 0:
            return None
        facts, live = self.survey(outcome), _live(outcome)
        if self.may_grow and live.sum() + _BIRTHS >= len(live):
            sticks = truncation.at_least(len(live) + 1, sizing.cap(int(outcome.memory.counts.sum())))
            self.program = replace(self.program, truncation=max(sticks, len(live)))
        memory = self._widened(outcome.memory)
        real = np.flatnonzero(np.isfinite(facts.log_density))
        slots = np.flatnonzero(memory.counts.sum(0) < _LIVE)[: min(_BIRTHS, len(real) // 2)]
        if not len(slots):
            return None
        worst = real[np.argsort(facts.log_density[real], kind="stable")]
        worst = worst[np.sort(np.unique(facts.labels[worst], return_index=True)[1])][: len(slots) // 3]
        rows = np.r_[worst, self.rng.choice(np.setdiff1d(real, worst), len(slots) - len(worst), replace=False)]
        own, parents = self.statistics(rows, slots)[slots], facts.labels[rows]
        sizes = memory.counts.sum(0)[parents]
        typical = memory.statistics.sum(0)[parents] / np.maximum(sizes, _LIVE)[:, None]
        pulled = (np.arange(len(rows)) >= len(worst))[:, None]
        seeds = np.where(pulled, 2 * (own + typical), own) * _BIRTH_ROWS
        memory.statistics[: self.active, slots] = seeds / self.active
        memory.counts[: self.active, slots] = np.maximum(sizes / 4, 1) / self.active
        return memory

    def _widened(self, memory: Memory) -> Memory:
        """A copy on as many sticks as the program now has."""
        extra = self.program.truncation - memory.counts.shape[1]
        return memory._replace(
            statistics=np.pad(memory.statistics, ((0, 0), (0, extra), (0, 0))),
            counts=np.pad(memory.counts, ((0, 0), (0, extra))),
        )


def _live(outcome: Outcome) -> Any:
    return outcome.memory.counts.sum(0) >= _LIVE


def _without(memory: Memory, components: list[int]) -> Memory:
    kept = ~np.isin(np.arange(memory.counts.shape[1]), components)
    return memory._replace(statistics=memory.statistics * kept[:, None], counts=memory.counts * kept)


def _merged(memory: Memory, components: list[int], partners: Int[NDArray, "T"]) -> Memory:
    merged = _without(memory, components)
    merged.statistics[:, partners[components]] += memory.statistics[:, components]
    merged.counts[:, partners[components]] += memory.counts[:, components]
    return merged
