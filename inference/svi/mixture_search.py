"""The moves of a mixture's conjugate guide."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy.special import gammaln

from stickbreak.inference import truncation
from stickbreak.inference.components import sizing
from stickbreak.inference.gibbs.components import first_hyper
from stickbreak.inference.svi import conjugate
from stickbreak.inference.svi.conjugate import Guide, Survey
from stickbreak.inference.svi.memoized import Memory, Outcome
from stickbreak.inference.svi.search import BIRTHS, LIVE, ROUGH, TRIAL_PASSES, Search, live
from stickbreak.models.base import NDArray
from stickbreak.models.mixture import MAX_TRUNCATION

_FAILURES = 2
_BIRTH_ROWS = 5


class MixtureSearch(Search):
    _ascend = staticmethod(conjugate.ascend)

    @staticmethod
    def cap(num_rows: int) -> int:
        return MAX_TRUNCATION if num_rows <= 1000 else 512

    @staticmethod
    def fewest_sticks(program: Any, num_rows: int, seeds: int) -> int:
        """The guide packs its clusters onto the first sticks, so the last need only have a negligible prior weight."""
        likely = sizing.likely_concentration(program, num_rows, seeds)
        return truncation.sufficient(likely, program.discount, 1, MixtureSearch.cap(num_rows))

    def seeded(self, rows: Int[NDArray, "n"], labels: Int[NDArray, "n"]) -> tuple[NDArray, NDArray, NDArray]:
        counts = np.bincount(labels, minlength=self.program.truncation)
        return self.statistics(rows, labels), counts, first_hyper(self.program.family)

    def labels(self, outcome: Outcome) -> Int[NDArray, "positions"]:
        return np.asarray(self.survey(outcome).labels)

    def survey(self, outcome: Outcome, partners: Int[NDArray, "T"] | None = None) -> Survey:
        partners = np.arange(self.program.truncation) if partners is None else partners
        parts = jax.device_get(
            [conjugate.survey(self.program, self.batches, at, outcome.expected, partners) for at in range(self.active)]
        )
        fields = [np.stack(field) for field in zip(*parts, strict=True)]
        return Survey(fields[0].ravel(), fields[1].ravel(), *(field.sum(0) for field in fields[2:]))

    def guide(self, outcome: Outcome) -> Guide:
        memory, facts = outcome.memory, self.survey(outcome)
        order = np.argsort(-memory.counts.sum(0), kind="stable")
        totals = memory.statistics.sum(0)[order], memory.counts.sum(0)[order]
        by_stick = outcome.expected.coefficients, facts.log_chance_empty, facts.count_variance
        return Guide(*totals, memory.hyper, *(values[order] for values in by_stick))

    def _pruned(self, best: Outcome, deletions: bool) -> Outcome:
        """Make every merge that is sure to raise the bound, then try the likeliest others and deletions."""
        while self.steps_left > 0 and live(best).sum() > 1:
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
            outcomes = (self.ascend(memory, TRIAL_PASSES, ROUGH) for memory in trials if self.steps_left > 0)
            fewer = (o for o in outcomes if o.bound > best.bound and live(o).sum() < live(best).sum())
            if (better := next(fewer, None)) is None:
                break
            best = better
        return best

    def _merge_gains(self, outcome: Outcome) -> tuple[Int[NDArray, "T"], Float[NDArray, "T"]]:
        """For each component, the other that best explains its rows, and what merging them would gain."""
        counts = outcome.memory.counts.sum(0)
        partners, evidence = self._partners(outcome, np.outer(counts, outcome.expected.log_weights))
        sizes = np.maximum(counts, 1)
        sticks = gammaln(sizes + sizes[partners]) - gammaln(sizes) - gammaln(sizes[partners])
        gains = evidence + sticks - self.survey(outcome, partners).merged_entropy_loss
        return partners, np.where(live(outcome), gains, -np.inf)

    def _with_births(self, outcome: Outcome) -> Memory | None:
        """New components at the worst explained rows, and others that pull random rows from their cluster."""
        if self.steps_left <= 0:
            return None
        facts, memory = self.survey(outcome), self._with_room(outcome)
        real = np.flatnonzero(np.isfinite(facts.log_density))
        slots = np.flatnonzero(memory.counts.sum(0) < LIVE)[: min(BIRTHS, len(real) // 2)]
        if not len(slots):
            return None
        worst = real[np.argsort(facts.log_density[real], kind="stable")]
        worst = worst[np.sort(np.unique(facts.labels[worst], return_index=True)[1])][: len(slots) // 3]
        rows = np.r_[worst, self.rng.choice(np.setdiff1d(real, worst), len(slots) - len(worst), replace=False)]
        own, parents = self.statistics(rows, slots)[slots], facts.labels[rows]
        sizes = memory.counts.sum(0)[parents]
        typical = memory.statistics.sum(0)[parents] / np.maximum(sizes, LIVE)[:, None]
        pulled = (np.arange(len(rows)) >= len(worst))[:, None]
        seeds = np.where(pulled, 2 * (own + typical), own) * _BIRTH_ROWS
        memory.statistics[: self.active, slots] = seeds / self.active
        memory.counts[: self.active, slots] = np.maximum(sizes / 4, 1) / self.active
        return memory


def _without(memory: Memory, components: list[int]) -> Memory:
    kept = ~np.isin(np.arange(memory.counts.shape[1]), components)
    return memory._replace(statistics=memory.statistics * kept[:, None], counts=memory.counts * kept)


def _merged(memory: Memory, components: list[int], partners: Int[NDArray, "T"]) -> Memory:
    merged = _without(memory, components)
    merged.statistics[:, partners[components]] += memory.statistics[:, components]
    merged.counts[:, partners[components]] += memory.counts[:, components]
    return merged
