"""Collapsed Gibbs for LDA, and the direct-assignment Chinese restaurant franchise for the HDP."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import gammaln

from stickbreak.inference.gibbs.franchise import draw_rate, draw_tables, redraw_concentrations, redraw_top_concentration
from stickbreak.inference.gibbs.ordering import reorder
from stickbreak.inference.gibbs.tokens import UNASSIGNED, sweep, tally
from stickbreak.inference.gibbs.word_lists import WordTopics
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models import concentration
from stickbreak.models.base import NDArray
from stickbreak.models.corpus import Corpus
from stickbreak.models.random import as_key, new_seed
from stickbreak.models.sticks import StickBreaking
from stickbreak.models.topics import TopicProgram

_SETTLING_SWEEPS = 10
_FIRST_DOC_CONCENTRATION = 20.0
_FEW_TOPICS = 16


class Shared(NamedTuple):
    """What all documents share, apart from the topics. Topics keep their numbers while `order` changes."""

    concentration: Float[Any, ""]
    doc_concentration: Float[Any, ""]
    smoothing: Float[Any, ""]
    log_weights: Float[Any, "T"]
    order: Int[Any, "T"]
    """The topic on each stick."""

    @property
    def shapes(self) -> Float[NDArray, "T"]:
        """Of the Dirichlet distribution of a document's weights."""
        return np.asarray(self.doc_concentration * np.exp(self.log_weights))


class Seating(NamedTuple):
    """What the counts say about `Shared`. Pairs are for the documents, then for the topics' words."""

    by_topic: Float[Any, "T"]
    tables: Float[Any, "2"]
    rates: Float[Any, "2"]


def first_shared(program: TopicProgram, topics: int, num_words: int) -> Shared:
    """Equal weights on the first `topics` sticks."""
    size = program.truncation
    return Shared(
        np.float64(concentration.start(program.concentration, topics / 5) if program.has_sticks else 0),
        np.float64(concentration.start(program.doc_concentration, min(_FIRST_DOC_CONCENTRATION, topics / 2))),
        np.float64(concentration.start(program.smoothing, float(np.clip(10 / num_words, 0.01, 0.5)))),
        np.where(np.arange(size) < topics, -np.log(topics), -100.0),
        np.arange(size),
    )


def redraw_shared(program: TopicProgram, shared: Shared, seating: Seating, rng: np.random.Generator) -> Shared:
    if not (program.has_sticks or program.learned):
        return shared
    return Shared(*map(np.asarray, _redraw_shared(program, shared, seating, new_seed(rng))))


@jax.jit
def _redraw_shared(program: TopicProgram, shared: Shared, seating: Seating, seed: Array) -> Shared:
    lower_key, top_key, order_key, sticks_key = jax.random.split(as_key(seed), 4)
    priors, current = (program.doc_concentration, program.smoothing), jnp.stack(shared[1:3])
    lower = redraw_concentrations(lower_key, priors, current, seating.tables, seating.rates)
    shared = shared._replace(doc_concentration=lower[0], smoothing=lower[1])
    if not program.has_sticks:
        return shared
    tables = seating.by_topic[shared.order]
    top = redraw_top_concentration(top_key, program.concentration, 0.0, shared.concentration, tables)
    accepted, moved = reorder(order_key, top, 0.0, tables, tables)
    order = jnp.where(accepted, shared.order[moved], shared.order)
    sticks = StickBreaking(top, program.truncation, validate_args=False)
    log_weights = shared.log_weights.at[order].set(sticks.sample_posterior(sticks_key, seating.by_topic[order]))
    return shared._replace(concentration=top, log_weights=log_weights, order=order)


def compile_ahead(program: TopicProgram) -> None:
    """JAX and Numba each take a second or two, and can do so side by side."""
    shared, rng = first_shared(program, 1, 1), np.random.default_rng(0)
    seating, tiny = Seating(np.zeros(program.truncation), np.ones(2), np.ones(2)), Corpus(np.ones((1, 1)))
    jobs: tuple[Callable[[], object], ...] = (
        partial(redraw_shared, program, shared, seating, rng),
        Chain(program, tiny, np.zeros(1, np.int16), shared, rng).sweep_tokens,
    )
    in_parallel(lambda job: job(), jobs, Progress())


def word_log_evidence(counts: Float[NDArray, "C"], totals: Float[NDArray, "T"], smoothing: float, words: int) -> float:
    """The log probability of the words given their topics, from the words-by-topics counts that are not zero."""
    cells = gammaln(counts + smoothing).sum() - len(counts) * gammaln(smoothing)
    return float(cells - (gammaln(totals + words * smoothing) - gammaln(words * smoothing)).sum())


class Chain:
    """A corpus with a topic for every token. Sweeps change it in place."""

    def __init__(
        self, program: TopicProgram, corpus: Corpus, labels: Int[NDArray, "N"], shared: Shared, rng: np.random.Generator
    ) -> None:
        self.program, self.corpus, self.labels, self.shared, self.rng = program, corpus, labels.copy(), shared, rng
        assigned = labels >= 0
        counts = tally(corpus.tokens.words[assigned], labels[assigned], (len(corpus.words), program.truncation))
        self.words = WordTopics.of(counts, corpus.frequencies - np.diff(counts.indptr))

    @classmethod
    def start(cls, program: TopicProgram, corpus: Corpus, rng: np.random.Generator) -> Self:
        """Tokens enter one by one, with many topics on offer since topics die more easily than they are born.

        Topics take shape before the rest is learned, which would otherwise blur them.
        """
        topics = program.truncation
        if program.has_sticks:
            room = max(topics // 3, min(topics - 1, _FEW_TOPICS), 1)
            topics = int(np.clip(2 * np.sqrt(corpus.num_tokens), 1, room))
        labels = np.full(corpus.num_tokens, UNASSIGNED, np.int16)
        chain = cls(program, corpus, labels, first_shared(program, topics, len(corpus.words)), rng)
        chain.step(_SETTLING_SWEEPS)
        return chain

    def sweep_tokens(self, seat: bool = False, jump: bool = False) -> Float[NDArray, "T"]:
        """Redraw every label, and with `seat` return the number of tables that then serve each topic."""
        seeds, shared = self.rng.integers(2**63, size=len(self.corpus)), self.shared
        tokens, labels = self.corpus.tokens, self.labels[None]
        return sweep(tokens, labels, self.words, shared.shapes, shared.smoothing, seeds, seat=seat, jump=jump).tables

    def step(self, sweeps: int = 1) -> None:
        """Some sweeps of the tokens, every other one with jumps, then one of everything else."""
        seat = self.program.has_sticks or bool(self.program.learned)
        for later in reversed(range(sweeps)):
            tables = self.sweep_tokens(seat and not later, jump=later % 2 == 1)
        if not seat:
            return
        shared, size = self.shared, len(self.corpus.words)
        word_tables = draw_tables(self.words.counts, shared.smoothing, self.rng)  # a topic's words are a restaurant too
        rates = (
            draw_rate(shared.doc_concentration, self.corpus.lengths, self.rng),
            size * draw_rate(size * shared.smoothing, self.words.totals, self.rng),
        )
        seating = Seating(tables, np.array([tables.sum(), word_tables]), np.array(rates))
        self.shared = redraw_shared(self.program, shared, seating, self.rng)

    def log_likelihood(self) -> float:
        """Of the words given their topics, per token."""
        counts, size = self.words.counts, len(self.corpus.words)
        return word_log_evidence(counts[counts > 0], self.words.totals, self.shared.smoothing, size) / len(self.labels)
