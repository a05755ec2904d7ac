"""Fitting a topic model by any method, and drawing more from a fit."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Array

from stickbreak.inference import chains, truncation
from stickbreak.inference.gibbs.topics import Chain, Shared, compile_ahead, first_shared
from stickbreak.inference.methods import MAP, NUTS, SVI, Gibbs, Method
from stickbreak.inference.nuts import topics as nuts
from stickbreak.inference.posterior import Draw, Posterior, stack
from stickbreak.inference.svi import autoguide, restarts
from stickbreak.inference.svi import topics as variational
from stickbreak.inference.topics.invariants import Probes
from stickbreak.inference.topics.sampler import SMALL_TOKENS, State, TopicSampler, require_dense_size, state_of
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models.base import InputError, NDArray, Sites, float64
from stickbreak.models.corpus import Corpus
from stickbreak.models.random import as_key
from stickbreak.models.sticks import DEFAULT_TRUNCATION
from stickbreak.models.topics import MAX_TOPICS, TopicModel

SAMPLE_UP_TO_TOKENS = 10_000_000
MAX_SAMPLED_TOKENS = 200_000_000
_GUIDE_DRAWS = 200
_PILOT = Gibbs(draws=50, warmup=50)


def default_method(corpus: Corpus) -> Method:
    return SVI() if corpus.streamed or corpus.num_tokens > SAMPLE_UP_TO_TOKENS else Gibbs()


def _is_dense(method: Method) -> bool:
    """Whether the method runs the NumPyro program, with every weight of every document and topic."""
    return isinstance(method, NUTS) or (isinstance(method, SVI) and method.guide not in (None, "conjugate"))


def check_method(model: TopicModel, corpus: Corpus, method: Method) -> None:
    if corpus.streamed and (_is_dense(method) or not isinstance(method, SVI)):
        raise InputError("a streamed corpus needs SVI with its default guide; the other methods hold every token")
    if isinstance(method, Gibbs) and corpus.num_tokens > MAX_SAMPLED_TOKENS:
        raise InputError(f"Gibbs takes at most {MAX_SAMPLED_TOKENS:,} tokens, not {corpus.num_tokens:,}; use SVI")
    if isinstance(method, SVI) and _is_dense(method) and method.batch_size:
        raise InputError("batch_size needs the default guide")
    if _is_dense(method):
        require_dense_size(corpus, model.size or DEFAULT_TRUNCATION, method)


def _first_size(model: TopicModel, corpus: Corpus, method: Method) -> int:
    """Spare sticks cost a sweep nothing, so there are many."""
    factor = 6 if corpus.num_tokens <= SMALL_TOKENS else 3 if isinstance(method, SVI) else 12
    return model.size or truncation.at_least(factor * np.sqrt(corpus.num_tokens), MAX_TOPICS)


def fit(model: TopicModel, corpus: Corpus, method: Method, seed: int, progress: Progress) -> Posterior:
    check_method(model, corpus, method)
    assert not isinstance(method, MAP)
    rng, sticks = np.random.default_rng(seed), _first_size(model, corpus, method)
    with float64():
        compile_ahead(model.program(sticks))
        if not isinstance(method, SVI):
            posterior = chains.sample(*_start_chains(model, corpus, sticks, method, rng, progress), progress)
        elif _is_dense(method):
            posterior = _fit_autoguide(model, corpus, method, rng, progress)
        else:
            posterior = _fit_guide(model, corpus, sticks, method, rng, progress)
    return replace(posterior, info=posterior.info | Probes.of(corpus).info())


def _start_chains(
    model: TopicModel, corpus: Corpus, sticks: int, method: NUTS | Gibbs, rng: np.random.Generator, progress: Progress
) -> tuple[TopicSampler, list[State]]:
    progress.begin("finding starts")
    count = method.chains or (chains.DEFAULT_CHAINS if corpus.num_tokens <= SMALL_TOKENS else 2)
    sampler = TopicSampler(method, model.program(sticks), corpus, may_grow=model.size is None)
    states = in_parallel(
        lambda stream: state_of(Chain.start(sampler.program, corpus, stream)), rng.spawn(count), progress
    )
    if isinstance(method, Gibbs):
        return sampler, states
    # Gibbs finds the truncation and the starts, in far less time than a trajectory takes to compile.
    pilot = chains.sample(replace(sampler, method=_PILOT), states, progress)
    states = chains.resumed_states(pilot, states[0])
    sticks = model.size or sampler.sufficient(pilot, states)
    require_dense_size(corpus, sticks, method)
    progress.begin("compiling")
    return sampler.resized(sticks, states)


def _fit_guide(
    model: TopicModel, corpus: Corpus, sticks: int, method: SVI, rng: np.random.Generator, progress: Progress
) -> Posterior:
    runs = variational.restarts(model.program(sticks), corpus, method, rng, progress)
    posterior = restarts.best_of(runs, method.draws or _GUIDE_DRAWS, np.inf, rng, progress)
    if model.size is None and sticks < MAX_TOPICS and truncation.binds(posterior):
        return _fit_guide(model, corpus, truncation.at_least(2 * sticks, MAX_TOPICS), method, rng, progress)
    return posterior


def _fit_autoguide(
    model: TopicModel, corpus: Corpus, method: SVI, rng: np.random.Generator, progress: Progress
) -> Posterior:
    count, sticks, starts = method.restarts or 2, model.size or DEFAULT_TRUNCATION, []
    if autoguide.is_named(method.guide):
        pilot = NUTS(count, draws=method.steps)
        sampler, states = _start_chains(model, corpus, _first_size(model, corpus, pilot), pilot, rng, progress)
        sticks, starts = sampler.program.truncation, [state.free or {} for state in states]
    runs = _autoguide(model, corpus, sticks, method, starts).restarts(count, {"truncation": sticks}, rng, progress)
    return restarts.best_of(runs, method.draws or _GUIDE_DRAWS, np.inf, rng, progress)


def _autoguide(model: TopicModel, corpus: Corpus, sticks: int, method: SVI, starts: list[Sites]) -> autoguide.Optimiser:
    """It draws labels, and records them as a sampler would."""
    sampler = TopicSampler(Gibbs(), model.program(sticks), corpus, may_grow=False)

    def labelled(sites: Sites, seed: Array) -> Draw:
        labels, shared = nuts.lower(sampler.program, sampler.cells[1], sites, as_key(seed))
        return Draw({}, {}, {"labels": labels, "shared": shared})

    def recorded(draws: Draw, seeds: NDArray) -> Any:
        drawn = draws.state
        each = zip(drawn["labels"], map(Shared._make, zip(*drawn["shared"], strict=True)), seeds, strict=True)
        return stack(
            [sampler.record(Chain(sampler.program, corpus, z, s, np.random.default_rng(k))) for z, s, k in each]
        )

    problem = autoguide.Problem(sampler.program, sampler.cells[:1], labelled, starts=starts, finish=recorded)
    own = autoguide.Problem(model, (corpus,), labelled, finish=recorded)
    return autoguide.Optimiser(problem if autoguide.is_named(method.guide) else own, method)


def extend(
    model: TopicModel, corpus: Corpus, method: Method, earlier: Posterior, draws: int, progress: Progress
) -> Posterior:
    assert not isinstance(method, MAP)
    program = model.program(earlier.info["truncation"])
    with float64():
        if not isinstance(method, SVI):
            sampler = TopicSampler(method, program, corpus, may_grow=False)
            blank = State(np.zeros(2, np.uint32), np.zeros(corpus.num_tokens, np.int16), first_shared(program, 1, 1))
            states = chains.resumed_states(earlier, sampler.lifted(blank))
            return chains.extend(sampler, earlier, states, draws, progress)[0]
        if not _is_dense(method):
            return restarts.extend(partial(variational.sampler, program, Probes.of(corpus)), earlier, draws, progress)
        optimiser = _autoguide(model, corpus, program.truncation, method, [])
        return restarts.extend(optimiser.sampler, earlier, draws, progress)
