"""Blocked Gibbs, and NUTS with the same sweeps between its trajectories, as samplers for the chain driver."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Int

from stickbreak.inference import truncation
from stickbreak.inference.chains import Plan, Sampler, chunked
from stickbreak.inference.components.engine import Engine, Program, State
from stickbreak.inference.gibbs.components import blank_components
from stickbreak.inference.methods import NUTS, Gibbs
from stickbreak.inference.nuts.trajectory import DEPTH_WITH_JUMPS, MAX_DEPTH, Options, Tuning, first_tuning
from stickbreak.inference.posterior import Draw, Posterior
from stickbreak.inference.workers import uses_handlers
from stickbreak.models.base import NDArray
from stickbreak.models.families.base import ConjugateFamily
from stickbreak.models.rows import Rows

_LARGE_WORK = 1e7
_PINNED_SWEEPS = 30

type Chain = tuple[State, Tuning | None]


class _Settings(NamedTuple):
    steps: int
    sweeps: int
    trajectory: Options


@partial(jax.jit, static_argnames=("engine", "chunk", "moves"))
@uses_handlers
def _advance(
    engine: Engine,
    program: Program,
    rows: Rows,
    monitor: Any,
    pinned: Int[Array, "blocks B"],
    chain: Chain,
    settings: _Settings,
    chunk: int,
    moves: bool,
) -> tuple[Chain, Draw]:
    """Starting, warming up and sampling all run through this one compiled function."""

    def step(chain: Chain) -> tuple[Chain, Draw]:
        state, tuning = chain
        if tuning is not None:
            state, tuning = jax.lax.cond(
                pinned[0, 0] < 0,
                lambda now: engine.trajectory(program, rows, now[0], now[1], settings.trajectory),
                lambda now: now,
                chain,
            )
        state = jax.lax.fori_loop(
            0, settings.sweeps, lambda _, state: engine.sweep(program, rows, pinned, state), state
        )
        if not moves:
            state = engine.with_counts(program, rows, state)
        draw = engine.record(program, monitor, state)
        return (state, tuning), draw._replace(stats=draw.stats | (tuning.stats if tuning else {}))

    return chunked(step, chain, settings.steps, chunk)


@dataclass(frozen=True)
class BlockedSampler(Sampler):
    engine: Engine
    method: NUTS | Gibbs
    program: Program
    rows: Rows
    unpinned: Any
    monitor: Any
    num_rows: int
    component_size: int
    may_grow: bool

    @classmethod
    def of(cls, engine: Engine, prepared: Any, method: NUTS | Gibbs, sticks: int, may_grow: bool) -> Self:
        program = replace(prepared.program, truncation=sticks)
        size = sum(value[0].size for value in blank_components(program)[1].values())
        program, rows, unpinned = jax.device_put((program, prepared.rows, np.full(prepared.rows.weight.shape, -1)))
        return cls(
            engine, method, program, rows, unpinned, engine.monitor(prepared), len(prepared.informative), size, may_grow
        )

    @property
    def _conjugate(self) -> bool:
        return isinstance(self.program.family, ConjugateFamily)

    @property
    def _work(self) -> float:
        return self.engine.work(self.program, self.num_rows, self.component_size)

    @property
    def _sweeps(self) -> int:
        if isinstance(self.method, NUTS) and not self.method.moves:
            return 0
        return int(np.clip(8 * _LARGE_WORK / self._work, 2, 25)) if self._conjugate else 2

    def plan(self) -> Plan:
        small = self._work <= _LARGE_WORK
        return (Plan(200, 1000, 8000) if small else Plan(200, 250, 2000)).obeying(self.method)

    @property
    def chunk(self) -> int:
        return 25 if self._work <= _LARGE_WORK else 5 if self._work <= 30 * _LARGE_WORK else 1

    def advance(self, state: Chain, warming: bool, steps: int) -> tuple[Chain, Draw]:
        return self._call(state, self.unpinned, warming, steps, self._sweeps)

    def settled(self, state: State, labels: Int[NDArray, "blocks B"]) -> Chain:
        """A chain whose parameters have been drawn while its labels were held."""
        settled: Chain = jax.device_get(self._call(self.chain(state), labels, False, 1, _PINNED_SWEEPS)[0])
        return settled

    def chain(self, state: State) -> Chain:
        return state, first_tuning() if isinstance(self.method, NUTS) else None

    def _call(self, state: Chain, pinned: Any, warming: bool, steps: int, count: int) -> tuple[Chain, Draw]:
        nuts = self.method if isinstance(self.method, NUTS) else NUTS()
        depth = DEPTH_WITH_JUMPS if nuts.moves and self._conjugate else MAX_DEPTH
        settings = _Settings(steps, count, Options(warming, nuts.target_accept, depth))
        arguments = self.program, self.rows, self.monitor, pinned, state, settings
        after: tuple[Chain, Draw] = _advance(self.engine, *arguments, chunk=self.chunk, moves=nuts.moves)
        return after

    def info(self) -> dict[str, Any]:
        return {
            "truncation": self.program.truncation,
            "sweeps_per_draw": self._sweeps,
            "moves": self.engine.moves(self.program) if self._sweeps else [],
        }

    def enlarged(self, posterior: Posterior, states: list[Any]) -> tuple[Sampler, list[Any]] | None:
        sticks, cap = self.program.truncation, self.engine.cap(self.num_rows)
        if not (self.may_grow and sticks < cap and truncation.binds(posterior)):
            return None
        concentrations = posterior.quantities.get("concentration", states[0][0].concentration)
        customers = self.engine.customers(self.num_rows, int(np.count_nonzero(states[0][0].counts)))
        wanted = truncation.sufficient(concentrations, float(self.program.discount), customers, cap)
        program = replace(self.program, truncation=truncation.at_least(max(sticks + 1, wanted), cap))
        return replace(self, program=program), [
            (self._padded(state, program.truncation), rest) for state, rest in states
        ]

    def _padded(self, state: State, sticks: int) -> State:
        """The same model on more sticks: copies of the last component take a sliver of its weight."""
        copied = np.minimum(np.arange(sticks), len(state.counts) - 1)
        return self.engine.padded(state, sticks)._replace(
            log_weights=truncation.padded(state.log_weights, sticks),
            params=jax.tree.map(lambda value: np.asarray(value)[copied], state.params),
            counts=np.pad(state.counts, (0, sticks - len(state.counts))),
        )
