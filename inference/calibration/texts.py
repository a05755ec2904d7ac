"""Simulators for the models of text. The template gives the vocabulary and the lengths."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Int
from scipy.special import softmax

from stickbreak.inference.calibration.simulation import Replica, Simulator, twice
from stickbreak.inference.gibbs.nested import TreeState
from stickbreak.inference.gibbs.topics import Chain
from stickbreak.inference.methods import Gibbs
from stickbreak.inference.nested.engine import TreeEngine
from stickbreak.inference.nuts.topics import lower
from stickbreak.inference.posterior import stack
from stickbreak.inference.tagging.run import Program
from stickbreak.inference.topics.sampler import TopicSampler
from stickbreak.models import concentration
from stickbreak.models.base import NDArray
from stickbreak.models.corpus import Corpus
from stickbreak.models.language import PitmanYorLM
from stickbreak.models.nested import HLDA, LEVEL_CONCENTRATION
from stickbreak.models.processes import nested_restaurant
from stickbreak.models.random import log_gammas
from stickbreak.models.sticks import DEFAULT_TRUNCATION, draw_log_weights
from stickbreak.models.tagging.crf import LinearChainCRF
from stickbreak.models.tagging.sentences import objects
from stickbreak.models.topics import HDP, TopicModel
from stickbreak.models.vocabulary import Vocabulary

_lower = jax.jit(lower)


def topics(model: TopicModel, like: Any) -> Simulator:
    template, model = model.prepare(like), replace(model, vocabulary=Vocabulary())
    if isinstance(model, HDP):
        model = replace(model, truncation=model.size or DEFAULT_TRUNCATION)
    simulate = twice(partial(model, Corpus(template.counts), simulate=True), ("doc_variates", "obs"))

    def draw(rng: np.random.Generator) -> Replica:
        sites, other = simulate(rng)
        sampler = TopicSampler(Gibbs(), model.program(), Corpus(sites["obs"]), may_grow=False)
        key = jax.random.key(int(rng.integers(2**31)))
        labels, shared = jax.device_get(_lower(sampler.program, sampler.cells[1], sites, key))
        truth = sampler.record(Chain(sampler.program, sampler.corpus, labels, shared, rng)).quantities
        return Replica(sampler.corpus, Corpus(other["obs"]), truth)

    return Simulator(model, draw)


def _settings(program: Any, **shapes: tuple[int, ...]) -> Any:
    """A function that draws these settings from their priors, or gives their fixed values."""

    def settings() -> None:
        for name, shape in shapes.items():
            concentration.sample(name, getattr(program, name), shape)

    def draw(rng: np.random.Generator) -> list[NDArray]:
        sites = simulate(rng)[0]
        return [np.full(shape, sites.get(name, getattr(program, name)), float)[()] for name, shape in shapes.items()]

    simulate = twice(settings)
    return draw


def _choices(chances: NDArray, rng: np.random.Generator) -> Int[NDArray, "N"]:
    return np.asarray(rng.multinomial(1, chances).argmax(-1))


def tree(model: HLDA, like: Any) -> Simulator:
    """From the nested restaurant, which has no truncation."""
    template, model = model.prepare(like), replace(model, vocabulary=Vocabulary())
    depth, count, width = model.program().depth, len(template), len(template.words)
    settings = _settings(model.program(), concentration=(depth - 1,), doc_concentration=(), smoothing=(depth,))
    documents = np.repeat(np.arange(2 * count), np.tile(template.lengths, 2))

    def draw(rng: np.random.Generator) -> Replica:
        branching, closeness, smoothing = settings(rng)
        paths = nested_restaurant(2 * count, depth, branching, rng)
        log_levels = draw_log_weights(np.zeros(depth), LEVEL_CONCENTRATION, 0.0, rng)
        shares = softmax(log_gammas(np.tile(closeness * np.exp(log_levels), (2 * count, 1)), rng), 1)
        topics = softmax(log_gammas(np.broadcast_to(smoothing[:, None], (paths.max() + 1, depth, width)), rng), 2)
        levels = _choices(shares[documents], rng)
        words = _choices(topics[paths[documents, levels], levels], rng)
        both = Corpus(np.bincount(documents * width + words, minlength=2 * count * width).reshape(-1, width))
        in_order = levels[np.lexsort((words, documents))][: template.num_tokens]
        engine = TreeEngine(model, both[:count])
        state = TreeState(paths[:count], in_order, branching, closeness, smoothing, log_levels)
        return Replica(engine.corpus, both[count:], engine.record(engine.chain(state, rng)).quantities)

    return Simulator(model, draw)


def language(model: PitmanYorLM, like: Any) -> Simulator:
    """As many tokens as the template has, wherever sentences then end. Only the settings and tables are judged."""
    template, order = model.prepare(like), model.order
    settings = _settings(model.program(), discount=(order,), strength=(order,))

    def draw(rng: np.random.Generator) -> Replica:
        discount, strength = settings(rng)
        restaurants: dict[tuple[int, ...], list[list[int]]] = defaultdict(list)

        def serve(context: tuple[int, ...]) -> int:
            """Each table is a word with its customers."""
            tables, level = restaurants[context], len(context)
            weights = np.array(
                [size - discount[level] for _, size in tables] + [strength[level] + discount[level] * len(tables)]
            )
            if (chosen := rng.choice(len(weights), p=weights / weights.sum())) == len(tables):
                tables.append([serve(context[1:]) if context else int(rng.integers(len(template.words))), 0])
            tables[chosen][1] += 1
            return tables[chosen][0]

        def text() -> Int[NDArray, "N"]:
            tokens, context = [], (start := (len(template.words),) * (order - 1))
            for _ in template.tokens:
                tokens.append(serve(context))
                context = (*context, tokens[-1])[1:] if tokens[-1] else start
            return np.array(tokens, np.int32)

        data = replace(template, tokens=text())
        truth = {"discount": discount, "strength": strength, "num_tables": np.sum(list(map(len, restaurants.values())))}
        further = text()
        sentences = np.split(further, np.flatnonzero(further[:-1] == 0) + 1)
        return Replica(data, [[template.words[token] for token in one if token] for one in sentences], truth)

    return Simulator(model, draw)


def tagger(model: LinearChainCRF, like: Any) -> Simulator:
    """New labels for the template's tokens, under its attributes and pairs."""
    template = model.prepare(like)
    index, labels = template.index, objects(template.index.labels)
    simulate = twice(partial(model, index.prepare(template.sentences, False)), ("tags",))

    def draw(rng: np.random.Generator) -> Replica:
        both = simulate(rng)
        fitted, held_out = (replace(template.sentences, labels=labels[sites["tags"]]) for sites in both)
        program = Program(model, index.prepare(fitted))
        truth = program.probed(stack([program.record(both[0])])).quantities  # type: ignore[arg-type]
        return Replica(program.prepared, held_out, {name: value[0] for name, value in truth.items()})

    return Simulator(model, draw)
