"""The mixture's parts, for the shared driver."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from stickbreak.inference import truncation
from stickbreak.inference.components import sizing
from stickbreak.inference.components.engine import Engine
from stickbreak.inference.gibbs import mixture as gibbs
from stickbreak.inference.mixture import invariants
from stickbreak.inference.nuts import mixture as nuts
from stickbreak.inference.svi import mixture as variational
from stickbreak.inference.svi.memoized import random_batch
from stickbreak.inference.svi.mixture_search import MixtureSearch
from stickbreak.models.families.base import ConjugateFamily
from stickbreak.models.mixture import MAX_TRUNCATION, MixtureProgram, PreparedMixture
from stickbreak.models.rows import Rows


def _moves(program: MixtureProgram) -> list[str]:
    conjugate = isinstance(program.family, ConjugateFamily)
    moves = ["reorder sticks", "redraw empty components", "redraw sticks and hyperparameters"]
    moves += ["redraw group weights"] if program.hierarchy else ["split-merge"] * conjugate
    return moves + ["redraw components"] * conjugate


def _work(program: MixtureProgram, num_rows: int, component_size: int) -> float:
    """Scoring the rows, and drawing components and groups."""
    drawing = 3000 * component_size + 500 * (program.num_weights - 1)
    return program.truncation * (num_rows * (40 + component_size) + drawing)


def _sticks_for(program: MixtureProgram, num_rows: int, clusters: int) -> int:
    spread = np.exp(np.array([0, 1.5]) / np.sqrt(clusters) * program.learns_concentration)
    likely = sizing.likely_concentration(program, num_rows, clusters)
    return truncation.sufficient(likely * spread, program.discount, num_rows, MixtureSearch.cap(num_rows))


def _padded(state: gibbs.State, sticks: int) -> gibbs.State:
    groups = state.groups and state.groups._replace(table=truncation.padded(state.groups.table, sticks))
    return state._replace(groups=groups)


def _minibatch(prepared: PreparedMixture, size: int | None) -> Callable[[PRNGKeyArray, Any], tuple[Rows]]:
    batches, _ = variational.minibatches(prepared, np.random.default_rng(0).permutation(prepared.informative), size)

    def draw(key: PRNGKeyArray, _: Any) -> tuple[Rows]:
        batch = random_batch(key, batches)
        return (replace(batch, weight=batch.weight * len(batches.weight)),)

    return draw


MIXTURE = Engine(
    blank_state=gibbs.blank_state,
    sweep=gibbs.sweep,
    trajectory=nuts.trajectory,
    with_counts=gibbs.with_counts,
    moves=_moves,
    most_seeds=lambda _: MAX_TRUNCATION,
    work=_work,
    monitor=invariants.Monitor.of,
    record=invariants.record,
    probe_rows=invariants.probe_rows,
    cap=MixtureSearch.cap,
    customers=lambda rows, _: rows,
    sticks_for=_sticks_for,
    padded=_padded,
    partitions=variational.partitions,
    restarts=variational.restarts,
    guide_sampler=variational.sampler,
    latent_sites=nuts.latent_sites,
    with_sites=nuts.with_sites,
    minibatch=_minibatch,
)
