"""Deaths and merges of topics between the steps of SVI. Births need no move: a local step opens empty sticks."""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from stickbreak.inference.gibbs.tokens import tally
from stickbreak.inference.gibbs.topics import Shared, word_log_evidence
from stickbreak.inference.topics.alignment import similarity
from stickbreak.models.base import NDArray
from stickbreak.models.corpus import Tokens

_FEWEST_TOKENS = 4
_SIMILAR = 0.3
_MOST_PAIRS = 40


def without_dust(counts: sparse.csr_array, scale: float) -> sparse.csr_array:
    """Topics of a few tokens are dropped. Those of many batches would pile up, and pass for a large concentration."""
    totals = counts.sum(0)
    kept = sparse.csr_array(counts * (totals >= min(_FEWEST_TOKENS * max(scale, 1), totals.max())))
    kept.eliminate_zeros()
    return kept


def merges(
    counts: sparse.csr_array, tokens: Tokens, labels: Int[NDArray, "n"], shared: Shared, scale: float
) -> Int[NDArray, "T"]:
    """The topic that each one joins, which is mostly itself. `scale` batches make up the corpus.

    Two similar topics merge if that saves more divergence from the prior than it costs the batch's tokens.
    """
    by_topic, totals, shapes = counts.T.tocsr(), counts.sum(0), shared.shapes
    (num_words, size), smoothing, documents = counts.shape, shared.smoothing, tokens.documents
    in_documents = tally(documents, labels, (len(tokens.starts) - 1, size))
    by_document = in_documents.T.tocsr()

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
    # Copies of a topic share their words, and pieces of one share their documents.
    for pair in (*_closest_pairs(counts), *_closest_pairs(in_documents)):
        if not taken & set(pair) and gain(pair) > 0:
            targets[pair] = pair[totals[pair].argmax()]
            taken |= set(pair)
    return targets


def _closest_pairs(counts: sparse.csr_array) -> Int[NDArray, "P 2"]:
    similar = sparse.triu(similarity(counts, counts, counts.sum(1), by_size=False), 1)
    # A topic that is in a single document is like any other there.
    spread = np.bincount(counts.indices, minlength=counts.shape[1])
    scores = similar.data * (np.minimum(spread[similar.row], spread[similar.col]) > 2)
    best = np.argsort(-scores)[: min(_MOST_PAIRS, np.count_nonzero(scores > _SIMILAR))]
    return np.stack([similar.row[best], similar.col[best]], 1)


def merged(counts: sparse.csr_array, targets: Int[NDArray, "T"]) -> sparse.csr_array:
    joined = sparse.csr_array((counts.data, targets[counts.indices], counts.indptr), counts.shape, copy=True)
    joined.sum_duplicates()
    return joined
