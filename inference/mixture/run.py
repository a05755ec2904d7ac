"""Fitting a mixture by any method, and drawing more from a fit."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer.util import unconstrain_fn

from stickbreak.inference import chains, truncation
from stickbreak.inference.diagnostics import diagnose
from stickbreak.inference.gibbs.mixture import State, blank_state, with_counts
from stickbreak.inference.methods import NUTS, SVI, Gibbs, Method
from stickbreak.inference.mixture import invariants, sizing
from stickbreak.inference.mixture.sampler import MixtureSampler
from stickbreak.inference.mixture.starts import start_chains
from stickbreak.inference.nuts.mixture import latent_sites, with_sites
from stickbreak.inference.posterior import Draw, Posterior
from stickbreak.inference.svi import autoguide, restarts
from stickbreak.inference.svi import mixture as variational
from stickbreak.inference.workers import Progress
from stickbreak.models.base import InputError, Sites, float64
from stickbreak.models.families.base import ConjugateFamily
from stickbreak.models.mixture import DPMixture, PreparedMixture
from stickbreak.models.rows import Rows
from stickbreak.models.sticks import DEFAULT_TRUNCATION

SAMPLE_UP_TO_ROWS = 5000
FALL_BACK_UP_TO_ROWS = 20_000
_SLACK_PER_ROW, _MOST_SLACK = 0.01, 100.0


def default_method(prepared: PreparedMixture) -> Method:
    if len(prepared.informative) > SAMPLE_UP_TO_ROWS:
        return SVI()
    return Gibbs() if isinstance(prepared.program.family, ConjugateFamily) else NUTS()


def fit_by_default(
    model: DPMixture, prepared: PreparedMixture, seed: int, progress: Progress
) -> tuple[Method, Posterior]:
    """Where SVI comes first but fails its diagnostics, Gibbs takes over if the data are few enough."""
    method = default_method(prepared)
    posterior = fit(model, prepared, method, seed, progress)
    affordable = len(prepared.informative) <= FALL_BACK_UP_TO_ROWS and isinstance(
        prepared.program.family, ConjugateFamily
    )
    if isinstance(method, SVI) and affordable and not diagnose(posterior).ok:
        return Gibbs(), fit(model, prepared, Gibbs(), seed, progress)
    return method, posterior


def check_method(prepared: PreparedMixture, method: Method) -> None:
    family = prepared.program.family
    needs_conjugate = isinstance(method, Gibbs) or (isinstance(method, SVI) and method.guide == "conjugate")
    if needs_conjugate and not isinstance(family, ConjugateFamily):
        raise InputError(
            f"{type(family).__name__} is not conjugate, which {'Gibbs' if isinstance(method, Gibbs) else 'this guide'} "
            "needs; use NUTS, or SVI with its default guide"
        )


def fit(model: DPMixture, prepared: PreparedMixture, method: Method, seed: int, progress: Progress) -> Posterior:
    check_method(prepared, method)
    rng = np.random.default_rng(seed)
    with float64():
        if isinstance(method, SVI):
            posterior = _fit_guide(model, prepared, model.truncation, method, rng, progress)
        else:
            posterior = chains.sample(*start_chains(prepared, model.truncation, method, rng, progress), progress)
    rows, probes = invariants.monitored_rows(prepared)
    return replace(posterior, info=posterior.info | {"probe_rows": rows[probes].tolist()})


def extend(
    model: DPMixture, prepared: PreparedMixture, method: Method, earlier: Posterior, draws: int, progress: Progress
) -> Posterior:
    sticks = earlier.info["truncation"]
    with float64():
        if not isinstance(method, SVI):
            sampler = MixtureSampler.of(prepared, method, sticks, may_grow=False)
            like = sampler.chain(blank_state(sampler.program))
            return chains.extend(sampler, earlier, chains.resumed_states(earlier, like), draws, progress)[0]
        if earlier.info["guide"] == "conjugate":
            return restarts.extend(partial(variational.sampler, prepared), earlier, draws, progress)
        return restarts.extend(_optimiser(model, prepared, sticks, method, []).sampler, earlier, draws, progress)


def _fit_guide(
    model: DPMixture,
    prepared: PreparedMixture,
    sticks: int | None,
    method: SVI,
    rng: np.random.Generator,
    progress: Progress,
) -> Posterior:
    named = autoguide.is_named(method.guide)
    if isinstance(prepared.program.family, ConjugateFamily) and method.guide in (None, "conjugate"):
        runs = variational.restarts(prepared, sticks, method, rng, progress)
    else:
        count = method.restarts or 2
        states = [state for state, _ in start_chains(prepared, sticks, Gibbs(count), rng, progress)[1]] if named else []
        sticks = len(states[0].counts) if named else sticks or DEFAULT_TRUNCATION
        runs = _optimiser(model, prepared, sticks, method, states).restarts(
            count, {"truncation": sticks}, rng, progress
        )
    slack = min(_SLACK_PER_ROW * len(prepared.informative), _MOST_SLACK)
    posterior = restarts.best_of(runs, method.draws or restarts.DEFAULT_DRAWS, slack, rng, progress)
    sticks = int(posterior.info["truncation"])
    larger = truncation.at_least(sticks + 1, sizing.cap(len(prepared.informative)))
    if truncation.binds(posterior) and named and model.truncation is None and larger > sticks:
        return _fit_guide(model, prepared, larger, method, rng, progress)
    return posterior


def _optimiser(
    model: DPMixture, prepared: PreparedMixture, sticks: int, method: SVI, states: list[State]
) -> autoguide.Optimiser:
    program = replace(prepared.program, truncation=sticks)
    monitor, blank = invariants.Monitor.of(prepared), blank_state(program)

    def record(sites: Sites, seed: Array) -> Draw:
        state = with_counts(program, prepared.rows, with_sites(program, blank._replace(seed=seed), sites))
        return invariants.record(program, monitor, state)

    if not autoguide.is_named(method.guide):
        if method.batch_size:
            raise InputError("batch_size needs one of the named guides")
        return autoguide.Optimiser(autoguide.Problem(model, (prepared,), record), method)

    order = np.random.default_rng(0).permutation(prepared.informative)
    batches, _ = variational.minibatches(prepared, order, method.batch_size)

    def minibatch(key: PRNGKeyArray, _: Any) -> tuple[Rows]:
        count = len(batches.weight)
        batch = batches[jax.random.randint(key, (), 0, count) if count > 1 else 0]
        return (replace(batch, weight=batch.weight * count),)

    unconstrain = jax.jit(lambda state: unconstrain_fn(program.prior, (), {}, latent_sites(program, state)))
    problem = autoguide.Problem(program, (prepared.rows,), record, minibatch, [unconstrain(state) for state in states])
    return autoguide.Optimiser(problem, method)
