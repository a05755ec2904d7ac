"""Fitting an engine by any method, and drawing more."""

from typing import Any

import numpy as np
from jaxtyping import Array

from stickbreak.inference import chains
from stickbreak.inference.methods import MAP, NUTS, SVI, Gibbs, Method
from stickbreak.inference.posterior import Draw, Posterior, stack
from stickbreak.inference.svi import autoguide, restarts
from stickbreak.inference.sweeping.engine import Engine, ProgramEngine
from stickbreak.inference.sweeping.sampler import SweepSampler, recorded
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models.base import InputError, NDArray, Sites, float64
from stickbreak.models.random import as_key

_PILOT = Gibbs(draws=100, warmup=100)
_GUIDE_DRAWS = 400


def check_method(engine: Engine, method: Method) -> None:
    engine.check(method)
    if isinstance(method, SVI) and (method.batch_size or method.guide == "conjugate"):
        raise InputError("this model has no minibatches and no conjugate guide; use 'mean-field', 'low-rank' or 'full'")


def fit(engine: Engine, method: Method, seed: int, progress: Progress) -> Posterior:
    check_method(engine, method)
    assert not isinstance(method, MAP)
    rng = np.random.default_rng(seed)
    with float64():
        if isinstance(method, SVI):
            assert isinstance(engine, ProgramEngine)
            return _fit_guide(engine, method, rng, progress)
        plan = engine.plan()
        # Where the budget leaves no room to draw further, more chains than cores would only add to the wait.
        count = method.chains or (chains.DEFAULT_CHAINS if plan.budget > plan.draws else 2)
        if isinstance(method, NUTS):
            assert isinstance(engine, ProgramEngine)
            engine, states = _piloted(engine, method, count, rng, progress)
        else:
            states = _starts(engine, count, rng, progress)
        sampler = SweepSampler(method, engine)
        return chains.sample(sampler, [sampler.first(state, rng) for state in states], progress)


def _starts(engine: Engine, count: int, rng: np.random.Generator, progress: Progress) -> list[Any]:
    progress.begin("finding starts")
    in_parallel(lambda job: job(), engine.compile_jobs(), progress)
    return in_parallel(lambda stream: engine.start(stream, progress), rng.spawn(count), progress)


def _piloted(
    engine: ProgramEngine, method: Method, count: int, rng: np.random.Generator, progress: Progress
) -> tuple[ProgramEngine, list[Any]]:
    """Gibbs finds the truncation and the starts, in less time than a gradient takes to compile."""
    sampler = SweepSampler(_PILOT, engine)
    states = [sampler.first(state, rng) for state in _starts(engine, count, rng, progress)]
    pilot = chains.sample(sampler, states, progress)
    progress.begin("compiling")
    return engine.sized(pilot, [state.own for state in chains.resumed_states(pilot, states[0])], method)


def _fit_guide(engine: ProgramEngine, method: SVI, rng: np.random.Generator, progress: Progress) -> Posterior:
    count, starts = method.restarts or 2, []
    if autoguide.is_named(method.guide):
        engine, states = _piloted(engine, method, count, rng, progress)
        starts = [engine.guide_start(state, rng) for state in states]
    engine, optimiser = _optimiser(engine, method, starts)
    runs = optimiser.restarts(count, engine.info() | {"moves": []}, rng, progress)
    return restarts.best_of(runs, method.draws or _GUIDE_DRAWS, np.inf, rng, progress)


def _optimiser(engine: ProgramEngine, method: SVI, starts: list[Sites]) -> tuple[ProgramEngine, autoguide.Optimiser]:
    """It draws states, and records them as a sampler would."""
    engine, model, arguments = (engine, engine.target, ()) if autoguide.is_named(method.guide) else engine.own_program

    def lowered(sites: Sites, seed: Array) -> Draw:
        return Draw({}, {}, {"lowered": engine.target.lower(sites, as_key(seed))})

    def record(drawn: Draw, seeds: NDArray) -> Any:
        (states, outside), draws = drawn.state["lowered"], []
        for at, seed in enumerate(seeds):
            chain = engine.chain(states._make(part[at] for part in states), np.random.default_rng(seed))
            draws.append(recorded(engine, chain, outside[at]))
        return stack(draws)

    problem = autoguide.Problem(model, arguments, lowered, starts=starts, finish=record)
    return engine, autoguide.Optimiser(problem, method)


def extend(engine: Engine, method: Method, earlier: Posterior, draws: int, progress: Progress) -> Posterior:
    """`engine` must have the truncation of `earlier`."""
    assert not isinstance(method, MAP)
    with float64():
        if isinstance(method, SVI):
            assert isinstance(engine, ProgramEngine)
            return restarts.extend(_optimiser(engine, method, [])[1].sampler, earlier, draws, progress)
        sampler = SweepSampler(method, engine)
        states = chains.resumed_states(earlier, sampler.first(engine.like(), np.random.default_rng(0)))
        return chains.extend(sampler, earlier, states, draws, progress)[0]
