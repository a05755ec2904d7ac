"""Gibbs, and NUTS with Gibbs sweeps between its trajectories, as samplers for the chain driver."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, UInt32
from numpyro.infer.util import constrain_fn

from stickbreak.inference.chains import Plan, Sampler
from stickbreak.inference.methods import NUTS, Gibbs
from stickbreak.inference.nuts.trajectory import DEPTH_WITH_JUMPS, MAX_DEPTH, Options, Tuning, first_tuning, move
from stickbreak.inference.posterior import Draw, Posterior, stack
from stickbreak.inference.sweeping.engine import Engine, ProgramEngine, Target
from stickbreak.inference.workers import uses_handlers
from stickbreak.models.base import NDArray, Sites
from stickbreak.models.random import as_key, new_seed

_CHUNK_NANOSECONDS = 1e9
_NUTS_PLAN = Plan(60, 200, 1600)


class State(NamedTuple):
    seed: UInt32[NDArray, "2"]
    own: Any
    free: Sites | None = None
    variances: Sites | None = None
    tuning: Tuning | None = None


@jax.jit
@uses_handlers
def _trajectory(target: Target, state: State, options: Options) -> tuple[Sites, Tuning, Any, Any]:
    assert state.free and state.variances and state.tuning
    move_key, lower_key = jax.random.split(as_key(state.seed))
    free, tuning = move(move_key, target, state.free, state.variances, state.tuning, options)
    return free, tuning, *target.lower(constrain_fn(target.prior, (), {}, free), lower_key)


@dataclass(frozen=True)
class SweepSampler(Sampler):
    method: NUTS | Gibbs
    engine: Engine

    @property
    def chunk(self) -> int:
        return 10 if isinstance(self.method, NUTS) else int(np.clip(_CHUNK_NANOSECONDS // self.engine.work, 1, 50))

    @property
    def state_bytes(self) -> int:
        """Room for a few dozen states, whose size follows the work."""
        return int(np.clip(self.engine.work / 8, 2**24, 2**28))

    def plan(self) -> Plan:
        return (_NUTS_PLAN if isinstance(self.method, NUTS) else self.engine.plan()).obeying(self.method)

    def info(self) -> dict[str, Any]:
        return self.engine.info() | ({} if getattr(self.method, "moves", True) else {"moves": []})

    def first(self, own: Any, rng: np.random.Generator) -> State:
        if isinstance(self.method, Gibbs):
            return State(new_seed(rng), own)
        assert isinstance(self.engine, ProgramEngine)
        return State(new_seed(rng), own, self.engine.lift(own, rng)[0], self.engine.variances(own), first_tuning())

    def kept_like(self, state: State) -> dict[str, Any]:
        return self.engine.record(self.engine.chain(state.own, np.random.default_rng(0))).state

    def advance(self, state: State, warming: bool, steps: int) -> tuple[State, Draw]:
        rng, engine, draws = np.random.default_rng(state.seed), self.engine, []
        if isinstance(self.method, Gibbs):
            chain = engine.chain(state.own, rng)
            for _ in range(steps):
                engine.advance(chain)
                draws.append(engine.record(chain))
            return State(new_seed(rng), chain.state), engine.finish(stack(draws))
        for _ in range(steps):
            state, draw = self._nuts_step(self.method, state, warming, rng)
            draws.append(draw)
        return state._replace(seed=new_seed(rng)), stack(draws)

    def _nuts_step(self, method: NUTS, state: State, warming: bool, rng: np.random.Generator) -> tuple[State, Draw]:
        """Where the sweeps know no truncation, the two laws agree on the states that leave the last sticks empty.
        So a trajectory that starts or ends outside those counts as rejected."""
        engine, outside, stats = self.engine, False, first_tuning().stats
        assert isinstance(engine, ProgramEngine)
        if method.moves:
            free, outside = engine.lift(state.own, rng)
            state = state._replace(free=free)
        if not outside:
            options = Options(warming, method.target_accept, DEPTH_WITH_JUMPS if method.moves else MAX_DEPTH)
            moved = _trajectory(engine.target, state._replace(seed=new_seed(rng), own=None), options)
            free, tuning, own, outside = jax.device_get(moved)
            stats = tuning.stats
            state = state._replace(free=free, tuning=tuning, own=state.own if outside and method.moves else own)
        chain = engine.chain(state.own, rng)
        if method.moves:
            engine.advance(chain)
        return state._replace(own=chain.state), recorded(engine, chain, outside, **stats)

    def enlarged(self, posterior: Posterior, states: list[State]) -> tuple[Sampler, list[Any]] | None:
        larger = isinstance(self.method, Gibbs) and self.engine.enlarged(posterior, [state.own for state in states])
        if not larger:
            return None
        return replace(self, engine=larger[0]), list(
            map(State, (state.seed for state in states), larger[1], strict=True)
        )


def recorded(engine: Engine, chain: Any, outside: Array | bool, **stats: Any) -> Draw:
    draw = engine.record(chain)
    return draw._replace(stats={"last_stick_occupied": np.bool_(outside)} | draw.stats | stats)
