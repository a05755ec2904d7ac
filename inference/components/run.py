"""Fitting a mixture or a hidden Markov model by any method, and drawing more from a fit."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jaxtyping import Array
from numpyro.infer.util import unconstrain_fn

from stickbreak.inference import chains, truncation
from stickbreak.inference.components.engine import Engine, State
from stickbreak.inference.components.sampler import BlockedSampler
from stickbreak.inference.components.starts import start_chains
from stickbreak.inference.diagnostics import diagnose
from stickbreak.inference.markov.engine import MARKOV
from stickbreak.inference.methods import MAP, NUTS, SVI, Gibbs, Method
from stickbreak.inference.mixture.engine import MIXTURE
from stickbreak.inference.posterior import Draw, Posterior
from stickbreak.inference.svi import autoguide, restarts
from stickbreak.inference.workers import Progress
from stickbreak.models.base import InputError, Sites, float64
from stickbreak.models.families.base import ConjugateFamily
from stickbreak.models.hmm import MarkovModel
from stickbreak.models.markov import PreparedMarkov
from stickbreak.models.mixture import DPMixture, PreparedMixture
from stickbreak.models.sticks import DEFAULT_TRUNCATION

type Model = DPMixture | MarkovModel
type Data = PreparedMixture | PreparedMarkov

SAMPLE_UP_TO_ROWS = 5000
FALL_BACK_UP_TO_ROWS = 20_000
_SLACK_PER_ROW, _MOST_SLACK = 0.01, 100.0


def engine_of(prepared: Data) -> Engine:
    return MARKOV if isinstance(prepared, PreparedMarkov) else MIXTURE


def default_method(prepared: Data) -> Method:
    if len(prepared.informative) > SAMPLE_UP_TO_ROWS:
        return SVI()
    return Gibbs() if isinstance(prepared.program.family, ConjugateFamily) else NUTS()


def fit_by_default(model: Model, prepared: Data, seed: int, progress: Progress) -> Posterior:
    """Where SVI comes first but fails its diagnostics, Gibbs takes over if the data are few enough."""
    method = default_method(prepared)
    posterior = fit(model, prepared, method, seed, progress)
    affordable = len(prepared.informative) <= FALL_BACK_UP_TO_ROWS and isinstance(
        prepared.program.family, ConjugateFamily
    )
    if isinstance(method, SVI) and affordable and not diagnose(posterior).ok:
        return fit(model, prepared, Gibbs(), seed, progress)
    return posterior


def check_method(prepared: Data, method: Method) -> None:
    family = prepared.program.family
    needs_conjugate = isinstance(method, Gibbs) or (isinstance(method, SVI) and method.guide == "conjugate")
    if needs_conjugate and not isinstance(family, ConjugateFamily):
        raise InputError(
            f"{type(family).__name__} is not conjugate, which {'Gibbs' if isinstance(method, Gibbs) else 'this guide'} "
            "needs; use NUTS, or SVI with its default guide"
        )


def fit(model: Model, prepared: Data, method: Method, seed: int, progress: Progress) -> Posterior:
    check_method(prepared, method)
    assert not isinstance(method, MAP)
    engine, rng = engine_of(prepared), np.random.default_rng(seed)
    with float64():
        if isinstance(method, SVI):
            posterior = _fit_guide(model, prepared, model.fixed_truncation, method, rng, progress)
        else:
            posterior = chains.sample(
                *start_chains(engine, prepared, model.fixed_truncation, method, rng, progress), progress
            )
    return replace(posterior, info=posterior.info | {"probe_rows": engine.probe_rows(prepared).tolist()})


def extend(
    model: Model, prepared: Data, method: Method, earlier: Posterior, draws: int, progress: Progress
) -> Posterior:
    assert not isinstance(method, MAP)
    engine, sticks = engine_of(prepared), earlier.info["truncation"]
    with float64():
        if not isinstance(method, SVI):
            sampler = BlockedSampler.of(engine, prepared, method, sticks, may_grow=False)
            like = sampler.chain(engine.blank_state(sampler.program, 1.0))
            return chains.extend(sampler, earlier, chains.resumed_states(earlier, like), draws, progress)[0]
        if earlier.info["guide"] == "conjugate":
            return restarts.extend(partial(engine.guide_sampler, prepared), earlier, draws, progress)
        return restarts.extend(_optimiser(model, prepared, sticks, method, []).sampler, earlier, draws, progress)


def _fit_guide(
    model: Model,
    prepared: Data,
    sticks: int | None,
    method: SVI,
    rng: np.random.Generator,
    progress: Progress,
) -> Posterior:
    engine, named = engine_of(prepared), autoguide.is_named(method.guide)
    if isinstance(prepared.program.family, ConjugateFamily) and method.guide in (None, "conjugate"):
        runs = engine.restarts(prepared, sticks, method, rng, progress)
    else:
        count = method.restarts or 2
        states = (
            [state for state, _ in start_chains(engine, prepared, sticks, Gibbs(count), rng, progress)[1]]
            if named
            else []
        )
        sticks = len(states[0].counts) if named else sticks or DEFAULT_TRUNCATION
        runs = _optimiser(model, prepared, sticks, method, states).restarts(
            count, {"truncation": sticks}, rng, progress
        )
    slack = min(_SLACK_PER_ROW * len(prepared.informative), _MOST_SLACK)
    posterior = restarts.best_of(runs, method.draws or restarts.DEFAULT_DRAWS, slack, rng, progress)
    sticks = int(posterior.info["truncation"])
    larger = truncation.at_least(sticks + 1, engine.cap(len(prepared.informative)))
    if truncation.binds(posterior) and named and model.fixed_truncation is None and larger > sticks:
        return _fit_guide(model, prepared, larger, method, rng, progress)
    return posterior


def _optimiser(model: Model, prepared: Data, sticks: int, method: SVI, states: list[State]) -> autoguide.Optimiser:
    engine, program = engine_of(prepared), replace(prepared.program, truncation=sticks)
    monitor, blank = engine.monitor(prepared), engine.blank_state(program, 1.0)

    def record(sites: Sites, seed: Array) -> Draw:
        state = engine.with_counts(program, prepared.rows, engine.with_sites(program, blank._replace(seed=seed), sites))
        return engine.record(program, monitor, state)

    if not autoguide.is_named(method.guide):
        if method.batch_size:
            raise InputError("batch_size needs one of the named guides")
        return autoguide.Optimiser(autoguide.Problem(model, (prepared,), record), method)

    minibatch = engine.minibatch(prepared, method.batch_size)
    unconstrain = jax.jit(lambda state: unconstrain_fn(program.prior, (), {}, engine.latent_sites(program, state)))
    problem = autoguide.Problem(program, (prepared.rows,), record, minibatch, [unconstrain(state) for state in states])
    return autoguide.Optimiser(problem, method)
