"""Gibbs and NUTS for a mixture, as samplers for the chain driver."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np

from stickbreak.inference.chains import Plan, Sampler
from stickbreak.inference.diagnostics import MAX_LAST_STICK
from stickbreak.inference.gibbs.mixture import State, sweeps, with_counts
from stickbreak.inference.methods import NUTS, Gibbs
from stickbreak.inference.mixture import invariants, truncation
from stickbreak.inference.nuts.mixture import MAX_DEPTH, Tuning, trajectory
from stickbreak.inference.posterior import Draw, Posterior
from stickbreak.models.families.base import ConjugateFamily
from stickbreak.models.mixture import MixtureProgram, PreparedMixture
from stickbreak.models.rows import Rows

_LARGE_WORK = 1e7
_DEPTH_WITH_JUMPS = 4


@dataclass(frozen=True)
class MixtureSampler(Sampler):
    """A chain's state is a pair: the Gibbs state, and the tuning of NUTS or None."""

    method: NUTS | Gibbs
    program: MixtureProgram
    rows: Rows
    unpinned: Any
    monitor: invariants.Monitor
    num_rows: int
    may_grow: bool

    @classmethod
    def of(cls, prepared: PreparedMixture, method: NUTS | Gibbs, sticks: int, may_grow: bool) -> Self:
        program = replace(prepared.program, truncation=sticks)
        on_device = jax.device_put((program, prepared.rows, np.full(prepared.rows.weight.shape, -1)))
        return cls(method, *on_device, invariants.Monitor.of(prepared), len(prepared.informative), may_grow)

    @property
    def _conjugate(self) -> bool:
        return isinstance(self.program.family, ConjugateFamily)

    @property
    def _work(self) -> float:
        """Roughly the arithmetic in one sweep."""
        return (self.num_rows + 100) * self.program.truncation * (40 + self.program.family.dim**2 / 2)

    @property
    def _sweeps(self) -> int:
        if isinstance(self.method, NUTS) and not self.method.moves:
            return 0
        return int(np.clip(3 * _LARGE_WORK / self._work, 2, 12)) if self._conjugate else 2

    def plan(self) -> Plan:
        small = self._work <= _LARGE_WORK
        return (Plan(200, 1000, 8000) if small else Plan(200, 250, 2000)).obeying(self.method)

    def step(self, state: tuple[State, Any], warming: bool) -> tuple[State, Any]:
        gibbs, tuning = state
        if isinstance(self.method, NUTS):
            depth = _DEPTH_WITH_JUMPS if self.method.moves and self._conjugate else MAX_DEPTH
            gibbs, tuning = trajectory(self.program, self.rows, gibbs, tuning, warming, self.method.target_accept, depth)
        if self._sweeps:
            return sweeps(self.program, self.rows, self.unpinned, gibbs, self._sweeps), tuning
        return with_counts(self.program, self.rows, gibbs), tuning

    def record(self, state: tuple[State, Tuning | None]) -> Draw:
        draw = invariants.record(self.program, self.monitor, state[0])
        return draw._replace(stats=draw.stats | (state[1].stats if state[1] else {}))

    def info(self) -> dict[str, Any]:
        moves = ["reorder sticks", "redraw empty components", "redraw sticks and hyperparameters"]
        moves += ["split-merge", "redraw components"] * self._conjugate
        return {
            "truncation": self.program.truncation,
            "sweeps_per_draw": self._sweeps,
            "moves": moves if self._sweeps else [],
        }

    def enlarged(self, posterior: Posterior, states: list[Any]) -> tuple[Sampler, list[Any]] | None:
        sticks = self.program.truncation
        binds = posterior.stats["last_stick_occupied"].mean() > MAX_LAST_STICK
        if not (binds and self.may_grow and sticks < truncation.cap(self.num_rows)):
            return None
        concentrations = posterior.quantities.get("concentration", states[0][0].concentration)
        wanted = truncation.sufficient(concentrations, float(self.program.discount), self.num_rows)
        program = replace(self.program, truncation=truncation.at_least(max(sticks + 1, wanted), self.num_rows))
        return replace(self, program=program), [(_padded(gibbs, program.truncation), rest) for gibbs, rest in states]


def _padded(state: State, sticks: int) -> State:
    """The same mixture on more sticks: copies of the last component take a sliver of its weight."""
    extra = sticks - len(state.counts)
    log_weights = np.asarray(state.log_weights)
    log_weights = np.r_[log_weights, log_weights[-1] - 10 - np.arange(extra) / 10]
    return state._replace(
        log_weights=log_weights - np.logaddexp.reduce(log_weights),
        params=jax.tree.map(lambda value: np.asarray(value)[np.minimum(np.arange(sticks), len(value) - 1)], state.params),
        counts=np.pad(state.counts, (0, extra)),
    )
