"""A topic model's label-invariant quantities."""

from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax
from scipy.stats import entropy

from stickbreak.inference.gibbs.topics import Shared
from stickbreak.inference.gibbs.word_lists import WordTopics
from stickbreak.inference.posterior import Draw, spread
from stickbreak.models.base import NDArray
from stickbreak.models.corpus import Corpus, Tokens
from stickbreak.models.random import log_gammas
from stickbreak.models.topics import TopicProgram

_PROBES = 7
_NEGLIGIBLE = 1e-12


def draw_chances(
    doc_shapes: Float[NDArray, "M T"],
    word_counts: Float[NDArray, "W T"],
    totals: Float[NDArray, "T"],
    smoothing: float,
    num_words: int,
    rng: np.random.Generator,
) -> Float[NDArray, "M W"]:
    """The probability of some words in some documents, under one draw of the weights and topics given the counts."""
    live = doc_shapes.max(0) > _NEGLIGIBLE
    others = np.maximum(totals - word_counts.sum(0), 0) + (num_words - len(word_counts)) * smoothing
    topics = softmax(log_gammas(np.vstack([word_counts + smoothing, others])[:, live], rng), 0)
    return np.asarray(softmax(log_gammas(doc_shapes[:, live], rng), 1) @ topics[:-1].T)


class Probes(NamedTuple):
    """A few documents spread through the corpus, each with one of its words, from common to rare."""

    documents: Int[NDArray, "P"]
    tokens: Tokens
    words: Int[NDArray, "P"]

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        filled = np.flatnonzero(corpus.lengths)
        documents = filled[spread(_PROBES, len(filled))]
        tokens = Tokens.of(corpus.counts[documents])
        words = []
        for number, own in enumerate(np.split(tokens.words, tokens.starts[1:-1])):
            ranked = own[np.argsort(-corpus.frequencies[own], kind="stable")]
            words.append(ranked[len(own) * number // (len(documents) + 1)])
        return cls(documents, tokens, np.array(words))

    def info(self) -> dict[str, Any]:
        return {"probe_documents": self.documents.tolist(), "probe_words": self.words.tolist()}


def record(
    program: TopicProgram,
    probes: Probes,
    labels: Int[NDArray, "M"],
    words: WordTopics,
    shared: Shared,
    rng: np.random.Generator,
) -> Draw:
    """`labels` are those of the probes' tokens."""
    doc_shapes = np.tile(shared.shapes, (len(probes.words), 1))
    np.add.at(doc_shapes, (probes.tokens.documents, labels), 1)
    distinct, column = np.unique(probes.words, return_inverse=True)
    counts, totals = np.array([words.row(word) for word in distinct]), words.totals
    chances = draw_chances(doc_shapes, counts, totals, shared.smoothing, len(words.sizes), rng)
    quantities = {
        "num_topics": np.count_nonzero(totals >= 0.5),
        "effective_topics": round(np.exp(entropy(totals))),
        **{name: getattr(shared, name) for name in program.learned},
        "log_probability": np.log(chances[np.arange(len(column)), column]),
    }
    stats = {"last_stick_occupied": totals[shared.order[-1]] >= 0.5} if program.has_sticks else {}
    return Draw(quantities, stats, {"shapes": shared.shapes, "smoothing": shared.smoothing})
