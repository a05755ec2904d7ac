"""The language model's probabilities, under each of several seatings."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from stickbreak.inference.gibbs.seating import Counts, Layout
from stickbreak.inference.posterior import Arrays
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models.base import NDArray
from stickbreak.models.ngrams import NGrams

_BLOCK_CELLS = 200_000


def _rows(
    counts: Int[NDArray, "n 2 S"], kept: Int[NDArray, "n"], numbers: Int[NDArray, "M"]
) -> Float[NDArray, "2 M S"]:
    """Customers and tables: none of what is not there, and one of what the layout leaves out."""
    places = np.searchsorted(kept, numbers)
    stored = np.flatnonzero(places < len(kept))
    stored = stored[kept[places[stored]] == numbers[stored]]
    found = np.empty((len(numbers), *counts.shape[1:]))
    found[:] = (numbers >= 0)[:, None, None]
    found[stored] = counts[places[stored]]
    return found.swapaxes(0, 1)


@dataclass(frozen=True)
class Predictor:
    """The draws are on the last axis."""

    ngrams: NGrams
    layout: Layout
    counts: Counts
    discount: Float[NDArray, "L S"]
    strength: Float[NDArray, "L S"]

    @classmethod
    def of(cls, ngrams: NGrams, layout: Layout, states: Arrays) -> Self:
        shapes = ((len(kept), 2, len(states["tables"])) for kept in (layout.dishes, layout.restaurants))
        counts = Counts(*(np.empty(shape, np.int32) for shape in shapes))

        def fill(at: int) -> None:
            counts.dishes[..., at], counts.restaurants[..., at] = Counts.of(layout, states["tables"][at])

        in_parallel(fill, range(len(states["tables"])), Progress())
        return cls(ngrams, layout, counts, states["discount"].T, states["strength"].T)

    def _terms(
        self, level: int, contexts: NDArray, dishes: NDArray
    ) -> tuple[Float[NDArray, "M S"], Float[NDArray, "M S"]]:
        """What each dish has of its own, and the weight that its context passes to the next shorter one."""
        discount, strength = self.discount[level], self.strength[level]
        eating, tables = _rows(self.counts.dishes, self.layout.dishes, dishes)
        customers, all_tables = _rows(self.counts.restaurants, self.layout.restaurants, contexts)
        return (eating - discount * tables) / (strength + customers), (strength + discount * all_tables) / (
            strength + customers
        )

    def chances(self, contexts: Int[NDArray, "L M"], dishes: Int[NDArray, "L M"]) -> Float[NDArray, "M S"]:
        chances = np.full((), 1 / len(self.ngrams.words))
        for level, pair in enumerate(zip(contexts, dishes, strict=True)):
            own, passed = self._terms(level, *pair)
            chances = own + passed * chances
        return chances

    def token_log_probs(self, tokens: Int[NDArray, "M"]) -> Float[NDArray, "M"]:
        """For whole sentences. An unseen word has NaN, and no context reaches back past it."""
        contexts = self.ngrams.contexts(self.ngrams.histories(tokens), len(tokens))

        def block(rows: NDArray) -> NDArray:
            return np.asarray(
                self.chances(contexts[:, rows], self.ngrams.find(contexts[:, rows], tokens[rows])).mean(1)
            )

        blocks = np.array_split(np.arange(len(tokens)), 1 + len(tokens) * self.discount.shape[1] // _BLOCK_CELLS)
        return np.where(tokens < 0, np.nan, np.log(np.concatenate(in_parallel(block, blocks, Progress()))))

    def _menu_terms(self, level: int, context: Int[NDArray, "1"]) -> tuple[NDArray, NDArray, NDArray]:
        span, words = self.ngrams.menu(context[0])
        return words, *self._terms(level, context, np.arange(span.start, span.stop))

    @cached_property
    def _unigram_terms(self) -> tuple[NDArray, NDArray, NDArray]:
        """The largest menu, which every context reaches."""
        return self._menu_terms(0, np.zeros(1, int))

    def next_word_probs(self, earlier: Int[NDArray, "n"]) -> Float[NDArray, "V"]:
        """After a sentence's first words."""
        order, size = self.ngrams.order, len(self.ngrams.words)
        history = np.r_[earlier[::-1], np.full(order, size)][: order - 1, None]
        chances, reaching = np.zeros(size), np.ones(self.discount.shape[1]) / self.discount.shape[1]
        for level, context in reversed(list(enumerate(self.ngrams.contexts(history, 1)))):
            if context[0] >= 0:
                words, own, passed = self._menu_terms(level, context) if level else self._unigram_terms
                chances[words] += own @ reaching
                reaching = reaching * passed[0]
        return np.asarray(chances + reaching.sum() / size)
