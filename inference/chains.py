"""The Markov chain driver: warm up, draw, and go on until the diagnostics pass or the budget ends."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

from stickbreak.inference import diagnostics
from stickbreak.inference.checkpoints import Loop
from stickbreak.inference.compiling import evaluated
from stickbreak.inference.methods import NUTS, Gibbs
from stickbreak.inference.posterior import STATE_BYTES, Draw, Posterior, concatenate, kept, stack, state_stride
from stickbreak.inference.workers import Progress, in_parallel

DEFAULT_CHAINS = 4
_STILL_WARMING_RHAT = 1.1


@dataclass(frozen=True)
class Plan:
    """Iterations for each chain."""

    warmup: int
    draws: int
    budget: int

    def obeying(self, method: NUTS | Gibbs) -> Plan:
        warmup = self.warmup if method.warmup is None else method.warmup
        return Plan(warmup, method.draws or self.draws, method.draws or self.budget)


class Sampler(ABC):
    method: NUTS | Gibbs

    @property
    @abstractmethod
    def chunk(self) -> int:
        """Steps for each compiled call: enough to hide its overhead, few enough to stop promptly."""

    @property
    def state_bytes(self) -> int:
        """How much memory the kept states may take."""
        return STATE_BYTES

    @abstractmethod
    def plan(self) -> Plan: ...

    @abstractmethod
    def advance(self, state: Any, warming: bool, steps: int) -> tuple[Any, Draw]:
        """Take `steps` steps, no more than `chunk`, and return the state and `chunk` draws (see `chunked`)."""

    def kept_like(self, state: Any) -> dict[str, Any]:
        """Arrays of the sizes that one draw keeps of its state."""
        return {name: chunk[0] for name, chunk in jax.device_get(self.advance(state, True, 0)[1].state).items()}

    @abstractmethod
    def info(self) -> dict[str, Any]: ...

    def enlarged(self, posterior: Posterior, states: list[Any]) -> tuple[Sampler, list[Any]] | None:
        """A sampler and states with a larger truncation, when this one binds and may grow."""
        return None


def chunked(step: Callable[[Any], tuple[Any, Draw]], state: Any, steps: int, chunk: int) -> tuple[Any, Draw]:
    """Like `lax.scan`, but only the first `steps` of the `chunk` draws are made, with no new compiling."""
    # Traced once, for its shapes and for the loop. An inner jit would hide its constants from `shared_jit`.
    traced, shapes = jax.make_jaxpr(step, return_shape=True)(state)

    def write(index: Any, carry: tuple[Any, Draw]) -> tuple[Any, Draw]:
        state, draw = evaluated(traced, traced.consts, shapes, carry[0])
        return state, jax.tree.map(lambda store, value: store.at[index].set(value), carry[1], draw)

    blank = jax.tree.map(lambda like: jnp.zeros((chunk, *like.shape), like.dtype), shapes[1])
    after: tuple[Any, Draw] = jax.lax.fori_loop(0, steps, write, (state, blank))
    return after


def sample(sampler: Sampler, states: list[Any], progress: Progress) -> Posterior:
    plan = sampler.plan()
    if plan.warmup:
        progress.begin("warming up", plan.warmup * len(states))
        for half in filter(None, (plan.warmup // 2, plan.warmup - plan.warmup // 2)):
            posterior, states = _run(sampler, states, half, progress, warming=True)
        if enlarged := sampler.enlarged(posterior, states):
            return sample(*enlarged, progress)
    progress.begin("sampling", plan.draws * len(states))
    posterior, states = _run(sampler, states, plan.draws, progress)
    warmup, spent = plan.warmup, plan.draws
    while not (enlarged := sampler.enlarged(posterior, states)):
        if spent >= plan.budget or diagnostics.has_mixed(posterior):
            return replace(posterior, info=posterior.info | {"warmup": warmup, "budget": plan.budget})
        more = min(spent, plan.budget - spent)
        progress.begin("sampling further", more * len(states))
        if sampler.method.warmup is None and diagnostics.worst_rhat(posterior) > _STILL_WARMING_RHAT:
            warmup += posterior.shape[1]
            posterior, states = _run(sampler, states, more, progress)
        else:
            posterior, states = extend(sampler, posterior, states, more, progress)
        spent += more
    return sample(*enlarged, progress)


def extend(
    sampler: Sampler, earlier: Posterior, states: list[Any], draws: int, progress: Progress
) -> tuple[Posterior, list[Any]]:
    later, states = _run(sampler, states, draws, progress, earlier.shape[1])
    thinned = {name: value[:, :: later.stride // earlier.stride] for name, value in earlier.states.items()}
    parts = (Draw(earlier.quantities, earlier.stats, thinned), Draw(later.quantities, later.stats, later.states))
    return Posterior(later.method, *concatenate(parts, axis=1), later.stride, earlier.info, later.resume), states


def resumed_states(posterior: Posterior, like: Any) -> list[Any]:
    """Each chain's last state, rebuilt in the structure of `like`."""
    layout = jax.tree.structure(like)
    return [
        jax.tree.unflatten(layout, [leaf[chain] for leaf in posterior.resume]) for chain in range(posterior.shape[0])
    ]


def _run(
    sampler: Sampler, states: list[Any], draws: int, progress: Progress, first: int = 0, warming: bool = False
) -> tuple[Posterior, list[Any]]:
    """Make draws number `first` onwards."""
    stride = state_stride(sampler.kept_like(states[0]), (first + draws) * len(states), sampler.state_bytes)

    def run_chain(state: Any) -> tuple[Any, Draw]:
        parts, done = list[Draw](), 0
        loop = Loop(progress.checkpoints, lambda: (done, state, concatenate(parts)), first, draws, stride, warming)
        while (before := done) < draws:
            steps = min(sampler.chunk, draws - done)
            state, part = sampler.advance(state, warming, steps)
            parts.append(kept(jax.device_get(part), first + done, steps, stride))
            done += steps
            if saved := loop.turn(done == draws):
                done, state, *parts = saved
            progress.advance(done - before)
        return jax.device_get(state), concatenate(parts)

    ends, drawn = zip(*in_parallel(run_chain, states, progress), strict=True)
    resume = stack([jax.tree.leaves(state) for state in ends])
    joined: Draw = stack(drawn)
    return Posterior(sampler.method.name, *joined, stride, sampler.info(), resume), list(ends)
