"""Between a topic model's two states: the sites that NUTS moves, and the labels that Gibbs does."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray
from numpyro import handlers
from numpyro.infer.util import constrain_fn, unconstrain_fn

from stickbreak.inference.gibbs.topics import Shared
from stickbreak.inference.nuts.trajectory import Options, Tuning, move
from stickbreak.inference.workers import uses_handlers
from stickbreak.models.base import Sites
from stickbreak.models.dirichlet import posterior_coordinates
from stickbreak.models.random import as_key, categorical
from stickbreak.models.topics import Cells, TopicProgram

STIFFNESS = 8.0
"""Roughly the curvature of a variate's prior."""


@jax.jit
@uses_handlers
def lift(program: TopicProgram, tokens: Cells, labels: Int[Array, "N"], shared: Shared, seed: Array) -> Sites:
    """Unconstrained sites drawn given the labels. `tokens` has one cell for each, and topics are in stick order."""
    keys, (num_documents, num_words) = jax.random.split(as_key(seed)), tokens.shape
    sites = {name: getattr(shared, name) for name in program.learned}
    sites |= {"log_weights": shared.log_weights} if program.has_sticks else {}
    by_document = jnp.zeros((num_documents, program.truncation)).at[tokens.documents, labels].add(1)
    by_topic = jnp.zeros((program.truncation, num_words)).at[labels, tokens.words].add(1)
    levels = {
        "doc_variates": (jnp.log(shared.doc_concentration) + shared.log_weights, by_document),
        "topic_variates": (jnp.full(num_words, jnp.log(shared.smoothing)), by_topic),
    }
    sites |= {name: posterior_coordinates(key, *levels[name]) for key, name in zip(keys, levels, strict=True)}
    free: Sites = unconstrain_fn(program.prior, tokens.shape, {}, sites)
    return free


def lower(program: TopicProgram, tokens: Cells, sites: Sites, key: PRNGKeyArray) -> tuple[Int[Array, "N"], Shared]:
    """Labels drawn given constrained sites, and the shared values among those."""
    log_doc_topics, log_topics = handlers.substitute(program.prior, sites)(*tokens.shape)
    scores = log_doc_topics[tokens.documents].T + log_topics[:, tokens.words]
    size = program.truncation
    fixed: dict[str, Any] = {**vars(program), "log_weights": np.full(size, -np.log(size))}
    fixed |= {} if program.has_sticks else {"concentration": 0.0}
    values: list[Any] = [jnp.asarray(sites.get(name, fixed[name]), float) for name in Shared._fields[:-1]]
    return categorical(key, jnp.exp(scores - scores.max(0))).astype(jnp.int16), Shared._make([*values, np.arange(size)])


@jax.jit
@uses_handlers
def trajectory(
    program: TopicProgram, cells: Cells, tokens: Cells, free: Sites, tuning: Tuning, options: Options, seed: Array
) -> tuple[Sites, Tuning, Int[Array, "N"], Shared]:
    """New sites, and labels drawn given them. No variate is stiffer than its document's or word's tokens make it."""
    move_key, label_key = jax.random.split(as_key(seed))
    lengths = jax.ops.segment_sum(cells.counts, cells.documents, cells.shape[0])
    frequencies = jax.ops.segment_sum(cells.counts, cells.words, cells.shape[1])
    coupled = 1 / (STIFFNESS * lengths.sum() + STIFFNESS)
    variances: dict[str, Any] = {
        "concentration": 1 / (program.truncation + 2),
        "doc_concentration": coupled,
        "smoothing": coupled,
        "log_weights": coupled,
        "doc_variates": 1 / (lengths[:, None] + STIFFNESS),
        "topic_variates": 1 / (frequencies + STIFFNESS),
    }
    free, tuning = move(move_key, lambda: program(cells), free, variances, tuning, options)
    return free, tuning, *lower(program, tokens, constrain_fn(program.prior, tokens.shape, {}, free), label_key)
