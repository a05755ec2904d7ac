"""Births and merges of topics between the steps of SVI."""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from stickbreak.inference.gibbs.tokens import tally
from stickbreak.inference.gibbs.topics import Shared, word_log_evidence
from stickbreak.inference.topics.alignment import profiles
from stickbreak.models.base import NDArray
from stickbreak.models.corpus import Tokens

_BIRTHS = 2
_SIMILAR = 0.3
_MOST_MERGES = 50


def with_births(shapes: Float[NDArray, "T"], totals: Float[NDArray, "T"], rng: np.random.Generator) -> NDArray:
    """Shapes under which a few empty topics are on offer as if they were typical ones.

    A batch's last sweep is under the true shapes, so such a topic lives only if its tokens stay in it.
    """
    empty, offered = np.flatnonzero(totals < 0.5), shapes.copy()
    born = empty[np.argsort(-shapes[empty])[:_BIRTHS]]
    offered[born] = np.maximum(shapes[born], rng.choice(shapes[totals >= 0.5], len(born)))
    return offered


def merges(
    counts: sparse.csr_array, tokens: Tokens, labels: Int[NDArray, "n"], shared: Shared, scale: float
) -> Int[NDArray, "T"]:
    """The topic that each one joins, which is mostly itself. `scale` batches make up the corpus.

    Two similar topics merge if that saves more divergence from the prior than it costs the batch's tokens.
    """
    by_topic, totals, shapes = counts.T.tocsr(), counts.sum(0), shared.shapes
    (num_words, size), smoothing, documents = counts.shape, shared.smoothing, tokens.documents
    unit = profiles(counts, counts.sum(1))
    similar = sparse.triu(unit @ unit.T, 1)
    by_document = tally(documents, labels, (len(tokens.starts) - 1, size)).T.tocsr()

    def divergence(row: Float[NDArray, "V"]) -> float:
        held = row[row > 0]
        fitted = held @ np.log((held + smoothing) / (held.sum() + num_words * smoothing))
        return float(fitted - word_log_evidence(held, held.sum(keepdims=True), smoothing, num_words))

    def gain(pair: Int[NDArray, "2"]) -> float:
        rows, members = by_topic[pair].toarray(), np.flatnonzero(np.isin(labels, pair))
        own = labels[members] == pair[:, None]
        weights = by_document[pair].toarray()[:, documents[members]] - own + shapes[pair, None]
        chances = np.maximum(rows[:, tokens.words[members]] - own, 0) + smoothing
        apart = (weights * chances / (totals[pair, None] + num_words * smoothing)).sum(0)
        together = weights.sum(0) * (chances.sum(0) - smoothing) / (totals[pair].sum() + num_words * smoothing)
        saved = divergence(rows[0]) + divergence(rows[1]) - divergence(rows.sum(0))
        return float(saved + scale * np.log(together / apart).sum()) if len(members) else -np.inf

    targets, taken = np.arange(size), set[int]()
    for at in np.argsort(-similar.data)[: min(_MOST_MERGES, np.count_nonzero(similar.data > _SIMILAR))]:
        pair = np.array([similar.row[at], similar.col[at]])
        if not taken & set(pair) and gain(pair) > 0:
            targets[pair] = pair[totals[pair].argmax()]
            taken |= set(pair)
    return targets


def merged(counts: sparse.csr_array, targets: Int[NDArray, "T"]) -> sparse.csr_array:
    joined = sparse.csr_array((counts.data, targets[counts.indices], counts.indptr), counts.shape, copy=True)
    joined.sum_duplicates()
    return joined
