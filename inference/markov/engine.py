"""A hidden Markov model's parts, for the shared driver."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from stickbreak.inference import truncation
from stickbreak.inference.components.engine import Engine
from stickbreak.inference.gibbs import markov as gibbs
from stickbreak.inference.markov import invariants
from stickbreak.inference.nuts import markov as nuts
from stickbreak.inference.svi import markov as variational
from stickbreak.inference.svi.markov_search import MarkovSearch
from stickbreak.inference.svi.memoized import random_batch
from stickbreak.models.families.base import ConjugateFamily
from stickbreak.models.markov import MarkovProgram, PreparedMarkov
from stickbreak.models.steps import Steps

_TABLES_A_STATE = 4


def _moves(program: MarkovProgram) -> list[str]:
    sticks = ["reorder sticks", "redraw sticks"] * program.is_infinite
    conjugate = ["split-merge", "redraw components"] * isinstance(program.family, ConjugateFamily)
    return [*sticks, "redraw empty components", "redraw transitions and hyperparameters", *conjugate]


def _work(program: MarkovProgram, num_steps: int, component_size: int) -> float:
    """Scoring the steps, passing messages, and drawing components and transitions."""
    size = program.truncation
    return size * (num_steps * (200 + size + component_size) + 3000 * component_size + 2000 * size)


def _padded(state: gibbs.State, sticks: int) -> gibbs.State:
    rows = np.minimum(np.arange(1 + sticks), len(state.counts))
    return state._replace(table=truncation.padded(np.asarray(state.table)[rows], sticks))


def _minibatch(prepared: PreparedMarkov, size: int | None) -> Callable[[PRNGKeyArray, Any], tuple[Steps, float]]:
    batches = variational.minibatches(prepared, size, np.random.default_rng(0))[1]
    return lambda key, _: (random_batch(key, batches), float(len(batches.weight)))


MARKOV = Engine(
    blank_state=gibbs.blank_state,
    sweep=gibbs.sweep,
    trajectory=nuts.trajectory,
    with_counts=gibbs.with_counts,
    moves=_moves,
    most_seeds=lambda splits: 8 if splits else 20,
    work=_work,
    monitor=invariants.Monitor.of,
    record=invariants.record,
    probe_rows=invariants.probe_rows,
    cap=MarkovSearch.cap,
    customers=lambda steps, states: min(steps, int(_TABLES_A_STATE * states)),
    sticks_for=lambda _, __, states: 5 * states // 2 + 12,  # few to spare, since the cost is quadratic
    padded=_padded,
    partitions=variational.partitions,
    restarts=variational.restarts,
    guide_sampler=variational.sampler,
    latent_sites=nuts.latent_sites,
    with_sites=nuts.with_sites,
    minibatch=_minibatch,
)
