"""How good topics are: perplexity and coherence."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from stickbreak.models.base import InputError, NDArray
from stickbreak.models.corpus import Corpus


class Perplexity(NamedTuple):
    per_token: float
    per_document: float
    """The mean of the documents' own perplexities."""
    tokens: int
    unseen: int
    """Tokens left out, because the fit has not seen their word."""

    @classmethod
    def of(cls, log_probabilities: Float[NDArray, "D"], lengths: Int[NDArray, "D"], unseen: int) -> Self:
        if not (scored := lengths > 0).any():
            raise InputError("no token is left to score: the documents are too short, or their words are unseen")
        each = np.exp(-log_probabilities[scored] / lengths[scored])
        return cls(
            float(np.exp(-log_probabilities.sum() / lengths.sum())), float(each.mean()), int(lengths.sum()), unseen
        )


def coherence(top_words: Sequence[Int[NDArray, "W"]], corpus: Corpus) -> Float[NDArray, "K"]:
    """For each list, the mean over its pairs of the normalised pointwise mutual information of sharing a document."""
    pairs = [(topic, *pair) for topic, words in enumerate(top_words) for pair in combinations(words, 2)]
    topics, first, second = np.array(pairs, int).reshape(-1, 3).T
    alone, together = np.zeros(len(corpus.words)), np.zeros(len(topics))
    for block in corpus.blocks():
        present = np.packbits((block.T[np.union1d(first, second)] > 0).toarray(), axis=1)
        ours, theirs = np.searchsorted(np.union1d(first, second), [first, second])
        alone += np.bincount(block.indices, minlength=len(alone))
        together += np.bitwise_count(present[ours] & present[theirs]).sum(1)
    with np.errstate(divide="ignore", invalid="ignore"):
        joint = np.log(together / len(corpus))
        values = np.log(alone[first] * alone[second] / len(corpus) ** 2) / joint - 1
        values = np.select([together == 0, together == len(corpus)], [-1, 1], values)
        return np.bincount(topics, values, len(top_words)) / np.bincount(topics, minlength=len(top_words))
