"""Simulators for the models of tables and sequences. Cells that are missing in the template stay missing."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro import handlers

from stickbreak.inference.calibration.simulation import Replica, Simulator, twice
from stickbreak.inference.components.run import Model, engine_of
from stickbreak.inference.features.engine import FeatureEngine
from stickbreak.inference.gibbs.buffet import FeatureState
from stickbreak.inference.networks.invariants import Probes
from stickbreak.inference.posterior import Arrays
from stickbreak.inference.workers import uses_handlers
from stickbreak.models.base import InputError, NDArray
from stickbreak.models.buffet import DEFAULT_SUMMED, IndianBuffet
from stickbreak.models.grouped import HDPMixture
from stickbreak.models.hierarchy import ungroup
from stickbreak.models.hmm import MarkovModel
from stickbreak.models.networks.junction import UNSEEN
from stickbreak.models.networks.kinds import LearnableNetwork
from stickbreak.models.networks.likelihood import Cases
from stickbreak.models.random import new_seed
from stickbreak.models.sticks import DEFAULT_TRUNCATION


def components(model: Model, like: Any) -> Simulator:
    if not model.fixed_truncation:
        model = replace(model, truncation=DEFAULT_TRUNCATION)  # type: ignore[arg-type]
    template: Any = model.prepare(like)
    if template.program.family.lags:
        raise InputError("a family with lags is conditional on part of its data, so it cannot be calibrated")
    # Simulated values are not rounded.
    program = replace(template.program, family=template.program.family.for_prediction())
    template, engine = replace(template, program=program), engine_of(template)
    simulate, blank = twice(partial(model, template, simulate=True)), engine.blank_state(program, 1.0)
    labels = ungroup(like, model.group)[1] if isinstance(model, HDPMixture) else pd.DataFrame()

    @jax.jit
    @uses_handlers
    def truth(rows: Any, monitor: Any, sites: Any, seed: NDArray) -> Arrays:
        state = engine.with_sites(program, blank._replace(seed=seed), sites)
        return engine.record(program, monitor, engine.with_counts(program, rows, state)).quantities

    def draw(rng: np.random.Generator) -> Replica:
        sites, other = simulate(rng)
        data = replace(template, values=np.where(np.isnan(template.values), np.nan, sites["obs"]))
        held_out: Any = template.schema.decode(other["obs"]).assign(**labels)
        if isinstance(model, MarkovModel):
            held_out = np.split(held_out.to_numpy(), template.layout.lengths.cumsum()[:-1])
        true = truth(data.rows, engine.monitor(data), sites, new_seed(rng))
        return Replica(data, held_out, jax.device_get(true))

    return Simulator(model, draw)


def features(model: IndianBuffet, like: Any) -> Simulator:
    model = replace(model, truncation=model.truncation or DEFAULT_SUMMED)
    template = model.prepare(like)
    program, simulate = model.program(template), twice(partial(model, template, simulate=True), ("assignments", "obs"))
    parameters = jax.jit(lambda sites: handlers.substitute(program.prior, sites)(len(template.scale)))

    def draw(rng: np.random.Generator) -> Replica:
        sites, other = simulate(rng)
        data = template._replace(values=np.where(np.isnan(template.values), np.nan, sites["obs"]))
        settings = (np.float64(sites.get(name, getattr(program, name))) for name in ("concentration", "signal"))
        state = FeatureState._make(
            [sites["assignments"].astype(np.uint8), *jax.device_get(parameters(sites)), *settings]
        )
        engine = FeatureEngine(model, data)
        return Replica(data, template.schema.decode(other["obs"]), engine.record(engine.chain(state, rng)).quantities)

    return Simulator(model, draw)


def network(model: LearnableNetwork, like: Any) -> Simulator:
    unseen, prior = model.prepare(like).rows == UNSEEN, jax.jit(lambda seed: handlers.seed(model.prior, seed)())

    def draw(rng: np.random.Generator) -> Replica:
        logs, size = np.asarray(prior(jax.random.key(int(rng.integers(2**31))))), unseen.shape[1]
        frame = model.with_entries(np.exp(logs)).sample(2 * size, seed=int(rng.integers(2**31)))
        rows = np.where(np.tile(unseen, 2), UNSEEN, model.prepare(frame).rows)
        data = Cases.of(rows[:, :size])
        truth = {name: value[0] for name, value in Probes(model, data).of(logs[None]).items()}
        return Replica(data, Cases.of(rows[:, size:]), truth)

    return Simulator(model, draw)
