"""The Markov chain driver: warm up, draw, and go on until the diagnostics pass or the budget ends."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from stickbreak.inference import diagnostics
from stickbreak.inference.methods import NUTS, Gibbs
from stickbreak.inference.posterior import Draw, Posterior, stack, state_stride
from stickbreak.inference.workers import Progress, in_parallel

DEFAULT_CHAINS = 4
_STILL_WARMING_RHAT = 1.1


@dataclass(frozen=True)
class Plan:
    """Iterations for each chain."""

    warmup: int
    draws: int
    budget: int

    def obeying(self, method: NUTS | Gibbs) -> "Plan":
        warmup = self.warmup if method.warmup is None else method.warmup
        return Plan(warmup, method.draws or self.draws, method.draws or self.budget)


class Sampler(ABC):
    method: NUTS | Gibbs

    @abstractmethod
    def plan(self) -> Plan: ...

    @abstractmethod
    def step(self, state: Any, warming: bool) -> Any: ...

    @abstractmethod
    def record(self, state: Any) -> Draw: ...

    @abstractmethod
    def info(self) -> dict[str, Any]: ...

    def enlarged(self, posterior: Posterior, states: list[Any]) -> "tuple[Sampler, list[Any]] | None":
        """A sampler and states with a larger truncation, when this one binds and may grow."""
        return None


def sample(sampler: Sampler, states: list[Any], progress: Progress) -> Posterior:
    plan = sampler.plan()
    progress.begin("compiling")
    sampler.record(sampler.step(states[0], True))  # once, and not on every thread
    if plan.warmup:
        progress.begin("warming up", plan.warmup * len(states))
        skipped = plan.warmup // 2
        posterior, states = _run(sampler, states, plan.warmup - skipped, progress, skipped, warming=True)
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
    quantities, stats, kept = jax.tree.map(
        lambda *parts: np.concatenate(parts, 1),
        (earlier.quantities, earlier.stats, thinned),
        (later.quantities, later.stats, later.states),
    )
    return replace(later, quantities=quantities, stats=stats, states=kept, info=earlier.info), states


def resumed_states(posterior: Posterior, like: Any) -> list[Any]:
    """Each chain's last state, rebuilt in the structure of `like`."""
    layout = jax.tree.structure(like)
    return [layout.unflatten([leaf[chain] for leaf in posterior.resume]) for chain in range(posterior.shape[0])]


def _run(
    sampler: Sampler, states: list[Any], draws: int, progress: Progress, first: int = 0, warming: bool = False
) -> tuple[Posterior, list[Any]]:
    """Record draws number `first` onwards. In warm-up the earlier steps are taken here too, unrecorded."""
    example = jax.device_get(sampler.record(states[0]))
    stride = state_stride(example.state, (first + draws) * len(states))
    kept = [draw for draw in range(draws) if (first + draw) % stride == 0 and not warming]

    def blank(tree: dict[str, Any], length: int) -> dict[str, Any]:
        return {name: np.empty((len(states), length, *np.shape(v)), v.dtype) for name, v in tree.items()}

    out = Draw(blank(example.quantities, draws), blank(example.stats, draws), blank(example.state, len(kept)))
    slots = {draw: slot for slot, draw in enumerate(kept)}

    def run_chain(chain: int) -> Any:
        state = states[chain]
        for draw in range(-first if warming else 0, draws):
            state = jax.block_until_ready(sampler.step(state, warming))
            if draw >= 0:
                for store, values, at in zip(out, sampler.record(state), (draw, draw, slots.get(draw)), strict=True):
                    for name, value in values.items() if at is not None else ():
                        store[name][chain, at] = value
            progress.advance()
        return state

    states = in_parallel(run_chain, range(len(states)), progress)
    resume = stack([jax.tree.leaves(state) for state in states])
    return Posterior(sampler.method.name, *out, stride, sampler.info(), resume), states
