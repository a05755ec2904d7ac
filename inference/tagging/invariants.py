"""The quantities on which a tagger is diagnosed and compared: what it says of a few training tokens."""

import numpy as np
from jaxtyping import Float

from stickbreak.inference.posterior import Arrays, spread, stack
from stickbreak.inference.tagging.blocks import SMALL, in_blocks
from stickbreak.models.base import NDArray
from stickbreak.models.tagging.sentences import Sentences
from stickbreak.models.tagging.weights import WeightIndex

PROBES = 8
KEPT_TOKENS = 20_000


def kept_part(sentences: Sentences) -> Sentences:
    """The sentences, or if they exceed `KEPT_TOKENS`, evenly spread ones of about half that which stand for all."""
    if sentences.num_tokens <= KEPT_TOKENS:
        return sentences
    filled = np.flatnonzero(sentences.lengths)
    part = sentences.part(
        filled[spread(1 + len(filled) * KEPT_TOKENS // (2 * sentences.num_tokens), len(filled))], KEPT_TOKENS
    )
    return part[part.bounds[1:] <= KEPT_TOKENS]


class Probes:
    """The beginnings of evenly spread sentences, and the middle token of each."""

    def __init__(self, index: WeightIndex, sentences: Sentences) -> None:
        kept = kept_part(sentences)
        filled = np.flatnonzero(kept.lengths)
        prepared = index.prepare(kept.part(filled[spread(PROBES, len(filled))], SMALL // PROBES))
        (self.block,) = in_blocks(prepared, most=SMALL)
        self.tokens = self.block.firsts + prepared.sentences.lengths // 2
        self.chosen = np.eye(len(index.labels), dtype=bool)[np.argmax(prepared.design.allowed, 1)[self.tokens]]  # type: ignore[arg-type]

    def _of_one(self, weights: Float[NDArray, "D"]) -> Arrays:
        chain = self.block.chain(np.asarray(weights, float))
        free, given = self.block.free(chain), self.block.given(chain)
        chosen, others = ((free.states[self.tokens] * mask).sum(1) + 1e-300 for mask in (self.chosen, ~self.chosen))
        mean = (given.log_totals - free.log_totals).sum() / len(self.block.tokens)
        return {"log_odds": np.log(chosen) - np.log(others), "mean_log_likelihood": mean}

    def of(self, draws: Float[NDArray, "S D"]) -> Arrays:
        quantities: Arrays = stack(list(map(self._of_one, draws)))
        return quantities
