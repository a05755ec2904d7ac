"""The buffet with its matrix: its start, its truncation and its label-invariant quantities."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy import special

from stickbreak.inference import truncation
from stickbreak.inference.chains import Plan
from stickbreak.inference.diagnostics import MAX_LAST_STICK
from stickbreak.inference.features.starts import first_state, start
from stickbreak.inference.gibbs.buffet import FeatureChain, FeatureState, redraw_settings
from stickbreak.inference.methods import NUTS, Method
from stickbreak.inference.nuts.buffet import FeatureTarget
from stickbreak.inference.posterior import Draw, Posterior, spread
from stickbreak.inference.sweeping.engine import ProgramEngine
from stickbreak.inference.workers import Progress
from stickbreak.models.base import InputError, NDArray, Sites
from stickbreak.models.buffet import DEFAULT_SUMMED, MAX_FEATURES, MAX_SUMMED, FeatureProgram, IndianBuffet, Matrix
from stickbreak.models.random import new_seed

MAX_CELLS = 50_000_000
MAX_PATTERN_CELLS = 50_000_000
_PROBES = 5
_SMALL_CELLS = 20_000


@dataclass(frozen=True)
class FeatureEngine(ProgramEngine):
    model: IndianBuffet
    matrix: Matrix
    sticks: int = 64
    summed: bool = True

    @cached_property
    def program(self) -> FeatureProgram:
        return self.model.program(self.matrix, self.sticks)

    @cached_property
    def values(self) -> Float[NDArray, "N D"]:
        return self.matrix.standardised(self.matrix.values)

    @property
    def _sweeps(self) -> int:
        return 4 if self.values.size <= _SMALL_CELLS else 1

    @property
    def work(self) -> float:
        rows, width = map(int, self.values.shape)
        return (
            self._sweeps * rows * ((500.0 if self.matrix.binary else 80) * width + 20 * self.program.truncation) + 5e5
        )

    def plan(self) -> Plan:
        if self.values.size <= _SMALL_CELLS:
            return Plan(150, 300, int(np.clip(1e10 // self.work, 600, 4800)))
        half = int(np.clip(1e10 // self.work, 50, 500))
        return Plan(half, half, half)

    def info(self) -> dict[str, Any]:
        moves = ["collapsed sweeps", "replace features", "combine features"]
        sizes = {"truncation": self.program.truncation, "summed": self.summed, "sweeps_per_draw": self._sweeps}
        return sizes | {"moves": moves, "probe_cells": np.transpose(self._probes).tolist()}

    def check(self, method: Method) -> None:
        if self.values.size > MAX_CELLS:
            raise InputError(f"the table has {self.values.size:,} cells, and the limit is {MAX_CELLS:,}")
        if isinstance(method, NUTS) and (self.model.truncation or 1) > self._most_summed:
            raise InputError(
                f"NUTS sums over every set of features, so for {len(self.values):,} rows its truncation is at most "
                f"{self._most_summed}; use Gibbs or SVI"
            )

    @property
    def _most_summed(self) -> int:
        return min(MAX_SUMMED, int(np.log2(MAX_PATTERN_CELLS / max(self.values.shape))))

    def compile_jobs(self) -> list[Callable[[], object]]:
        rng, tiny = np.random.default_rng(0), self.values[:1]
        chain = FeatureChain(
            replace(self.program, concentration=1.0, signal=1.0), tiny, first_state(self.program, tiny), rng
        )
        settings = np.ones(2), -np.ones(self.program.truncation), np.ones(4), new_seed(rng)
        return [chain.step, partial(redraw_settings, self.program, *settings)]

    def start(self, rng: np.random.Generator, progress: Progress) -> FeatureState:
        return start(self.program, self.values, rng, progress)

    def like(self) -> FeatureState:
        return first_state(self.program, self.values)

    def chain(self, state: FeatureState, rng: np.random.Generator) -> FeatureChain:
        return FeatureChain(self.program, self.values, state, rng)

    def advance(self, chain: FeatureChain) -> None:
        for _ in range(min(2, self._sweeps)):
            if self.program.binary and "signal" in self.program.learned:  # not in the search, which it would freeze
                chain.rescale()
            chain.step(-(-self._sweeps // 2))

    @cached_property
    def _probes(self) -> tuple[Int[NDArray, "P"], Int[NDArray, "P"]]:
        """Cells along the table's diagonal."""
        rows = spread(_PROBES, len(self.values))
        return rows, np.resize(spread(_PROBES, self.values.shape[1]), len(rows))

    @cached_property
    def _log_units(self) -> float:
        return float(self.matrix.log_units(self.values).sum())

    def record(self, chain: FeatureChain) -> Draw:
        state, (rows, columns), matrix = chain.state, self._probes, self.matrix
        holders, probed = state.has.sum(0, dtype=int), state.means(rows)[np.arange(len(rows)), columns]
        probed = special.ndtr(probed) if matrix.binary else probed
        quantities = {
            "num_features": np.count_nonzero(holders),
            "features_per_row": holders.sum() / len(self.values),
            **{name: getattr(state, name) for name in self.program.learned},
            "log_likelihood": (chain.log_likelihood() - self._log_units) / len(self.values),
            "shared_features": (state.has[rows] & state.has[np.roll(rows, 1)]).sum(1, dtype=int),
            "reconstruction": matrix.origin[columns] + matrix.scale[columns] * probed,
        }
        kept = {"has": np.packbits(state.has, axis=1), "log_chances": state.log_chances, "noise": state.noise}
        stats = {"last_stick_occupied": holders[state.log_chances.argmin()] > 0}
        return Draw(quantities, stats, kept | {"weights": state.weights.astype(np.float32)})

    def _resized(self, sticks: int, states: list[FeatureState]) -> tuple[Self, list[FeatureState]]:
        """The features with the most rows are kept. New sticks follow the last at their mean spacing."""

        def moved(state: FeatureState) -> FeatureState:
            kept = np.lexsort((-state.log_chances, -state.has.sum(0, dtype=int)))[:sticks]
            more, least = sticks - len(kept), min(state.log_chances.min(), -np.log(len(self.values)))
            return state._replace(
                has=np.pad(state.has[:, kept], ((0, 0), (0, more))),
                log_chances=np.r_[state.log_chances[kept], least - np.arange(1, more + 1) / state.concentration],
                weights=np.r_[state.weights[kept], np.zeros((more, len(state.noise))), state.weights[-1:]],
            )

        return replace(self, sticks=sticks), list(map(moved, states))

    def enlarged(self, posterior: Posterior, states: list[FeatureState]) -> tuple[Self, list[FeatureState]] | None:
        if self.model.truncation or self.sticks >= MAX_FEATURES or not truncation.binds(posterior):
            return None
        return self._resized(truncation.at_least(2 * self.sticks, MAX_FEATURES), states)

    @cached_property
    def target(self) -> FeatureTarget:
        return FeatureTarget(self.program, self.values, self.summed)

    @property
    def own_program(self) -> tuple[Self, Callable[..., Any], tuple[Any, ...]]:
        return replace(self, sticks=DEFAULT_SUMMED), self.model, (self.matrix,)

    def sized(self, pilot: Posterior, states: list[FeatureState], method: Method) -> tuple[Self, list[FeatureState]]:
        drawn = pilot.spaced_states(400)[0]
        occupied = np.unpackbits(np.bitwise_or.reduce(drawn["has"], 1), 1, drawn["log_chances"].shape[1])
        reach = (drawn["log_chances"] >= np.where(occupied, drawn["log_chances"], 0).min(1, keepdims=True)).sum(1)
        sticks = self.model.truncation or min(MAX_FEATURES, 2 + int(np.quantile(reach, 1 - MAX_LAST_STICK)))
        if isinstance(method, NUTS):
            if (
                found := int(np.median(pilot.quantities["num_features"]))
            ) >= self._most_summed and not self.model.truncation:
                raise InputError(
                    f"these data have about {found} features, and NUTS can sum over at most {self._most_summed}; use "
                    "Gibbs or SVI, or give a truncation"
                )
            sticks = min(sticks, self._most_summed)
        summed = isinstance(method, NUTS) or sticks <= min(DEFAULT_SUMMED, self._most_summed)
        return replace(self, summed=summed)._resized(sticks, states)

    def lift(self, state: FeatureState, rng: np.random.Generator) -> tuple[Sites, bool]:
        return jax.device_get(self.target.lift(state)), False

    def variances(self, state: FeatureState) -> Sites:
        return self.target.variances(state)
