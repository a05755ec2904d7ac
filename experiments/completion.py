"""One evaluator of document completion, for our models and the peers'."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from stickbreak.experiments import datasets
from stickbreak.models import Corpus
from stickbreak.models.base import NDArray
from stickbreak.topic_fit import TopicFit
from stickbreak.tree_fit import TreeFit

WordProbs = Callable[[Int[NDArray, "n"]], Float[NDArray, "n V"]]


def split(name: str) -> tuple[Corpus, Corpus]:
    """A random tenth of each document's tokens is held out."""
    return datasets.corpus(name).split(0.1, seed=0)


def held_out_chances(word_probs: WordProbs, train: Corpus, held: Corpus) -> Float[NDArray, "N"]:
    """The probability of each held-out token whose word was seen in training."""
    chances = []
    for rows in np.array_split(np.arange(len(train)), -(-len(train) // 1000)):
        table, tokens = word_probs(rows), held[rows].tokens
        np.testing.assert_allclose(table.sum(1), 1, rtol=1e-3)
        chances.append(table[tokens.documents, tokens.words][train.frequencies[tokens.words] > 0])
    return np.concatenate(chances)


def perplexity(chances: Float[NDArray, "N"]) -> float:
    return float(np.exp(-np.log(chances).mean()))


def perplexities(fit: TopicFit | TreeFit, held: Corpus) -> dict[str, float]:
    """Of the last state of one chain or restart, and averaged over the draws."""
    predictor: Any = fit.predictor
    last = replace(predictor, draws=predictor.draws[-1:])
    sides: dict[str, WordProbs] = {
        "last_state": lambda rows: last.word_probs(fit.fitted(rows)),
        "averaged": fit.word_probs,
    }
    return {name: perplexity(held_out_chances(side, fit.corpus, held)) for name, side in sides.items()}
