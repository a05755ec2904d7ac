"""Sentences as numbers, and the index of their contexts and n-grams."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Int

from stickbreak.models.base import InputError, NDArray

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
UNITS = ("words", "characters")
MAX_CELLS = 500_000_000
"""Tokens times the order."""


def cut(sentence: Any, unit: str, place: str = "the context") -> list[str]:
    """A text's words or characters, or a list of tokens as it is. A missing text is empty."""
    if isinstance(sentence, str):
        text = unicodedata.normalize("NFC", sentence)
        return text.split() if unit == "words" else list(text.rstrip("\r\n"))
    if pd.api.types.is_scalar(sentence) and pd.isna(sentence):
        return []
    if isinstance(sentence, bytes | Mapping) or not isinstance(sentence, Iterable):
        raise InputError(f"{place} is {type(sentence).__name__}, not a text or a list of tokens")
    tokens = list(sentence)
    if other := [token for token in tokens if not isinstance(token, str)]:
        raise InputError(f"{place}: tokens must be text, unlike {other[0]!r}")
    return tokens


def tokenised(data: Any, unit: str) -> tuple[Int[NDArray, "N"], list[str], Int[NDArray, "S"]]:
    """Every token's number among the distinct ones, those, and the lengths. Each sentence gets its `END`."""
    if isinstance(data, PathLike):
        raise InputError("the data must be sentences, not a path; use stickbreak.read_corpus(path, format='lines')")
    if isinstance(data, pd.DataFrame) and data.shape[1] == 1:
        data = data.iloc[:, 0]
    if isinstance(data, str | bytes | Mapping | pd.DataFrame) or not isinstance(data, Iterable):
        raise InputError(
            f"the data must be a list of sentences, each a text or a list of tokens, not {type(data).__name__}"
        )
    numbers, sentences = {END: 0}, []
    for index, sentence in enumerate(data):
        tokens = cut(sentence, unit, f"sentence {index}")
        tokens = tokens[tokens[:1] == [START] : len(tokens) - (tokens[-1:] == [END])]
        if START in tokens or END in tokens:
            raise InputError(f"sentence {index} has {START} or {END} inside it; give each sentence on its own")
        sentences.append([*(numbers.setdefault(token, len(numbers)) for token in tokens), 0])
    if not sentences:
        raise InputError("there are no sentences")
    return np.fromiter(chain.from_iterable(sentences), np.int32), list(numbers), np.array(list(map(len, sentences)))


class Dishes(NamedTuple):
    """The distinct n-grams of every length. Shorter ones come first, and those of one context lie together."""

    contexts: Int[NDArray, "G"]
    parents: Int[NDArray, "G"]
    """The n-gram without its first word, or -1."""
    counts: Int[NDArray, "G"]
    bounds: Int[NDArray, "order+1"]
    """Where each length starts."""


@dataclass(frozen=True, eq=False, repr=False)
class NGrams:
    """Sentences over a vocabulary in which `END` is word 0. Before its start, a sentence is padded with word V."""

    tokens: Int[NDArray, "N"]
    words: list[str]
    order: int
    column: str | None = None
    """The column of a table that held the sentences."""

    @classmethod
    def of(cls, data: Any, order: int, unit: str, min_count: int) -> Self:
        tokens, words, lengths = tokenised(data, unit)
        tokens = tokens[np.repeat(lengths > 1, lengths)]
        if not len(tokens):
            raise InputError("the sentences are all empty")
        if len(tokens) * order > MAX_CELLS:
            raise InputError(
                f"{len(tokens):,} tokens at order {order} are over the limit of {MAX_CELLS:,} for the product"
            )
        frequent = np.bincount(tokens) >= min_count
        kept = [word if common else UNKNOWN for word, common in zip(words[1:], frequent[1:], strict=True)]
        column = data.name if isinstance(data, pd.Series) and isinstance(data.name, str) else None
        numbers = {word: number for number, word in enumerate([END, *sorted(set(kept))])}
        return cls(np.array([0, *map(numbers.__getitem__, kept)], np.int32)[tokens], list(numbers), order, column)

    def __repr__(self) -> str:
        return f"<NGrams of order {self.order}: {len(self.tokens):,} tokens and {len(self.words):,} words>"

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)} | {START: len(self.words)}

    def numbered(self, words: Sequence[str]) -> Int[NDArray, "M"]:
        """An unseen word counts as `UNKNOWN` where the vocabulary has that, and is otherwise -1."""
        unseen = self._numbers.get(UNKNOWN, -1)
        return np.array([self._numbers.get(word, unseen) for word in words], np.int64)

    def histories(self, tokens: Int[NDArray, "M"]) -> Iterable[Int[NDArray, "M"]]:
        """The word before each token of these whole sentences, then the word before that, and so on."""
        earlier, first = tokens, np.r_[True, tokens[:-1] == 0]
        for _ in range(self.order - 1):
            yield (earlier := np.where(first, len(self.words), np.roll(earlier, 1)))

    def _key(self, contexts: Int[NDArray, "M"], words: Int[NDArray, "M"]) -> Int[NDArray, "M"]:
        """Negative where either is."""
        return np.where(words < 0, -1, contexts.astype(np.int64) * (len(self.words) + 1) + words)

    @cached_property
    def _index(self) -> tuple[Dishes, Int[NDArray, "G"], Int[NDArray, "R-1"]]:
        """With the sorted keys of the dishes, and of all contexts but the empty one, which is number 0."""
        contexts, dishes, earlier = (
            np.zeros(len(self.tokens), int),
            np.full(len(self.tokens), -1),
            iter(self.histories(self.tokens)),
        )
        dish_keys, context_keys, parents, counts = list[NDArray](), [np.zeros(0, int)], [], []
        for length in range(self.order):
            if length:
                keys, inverse = np.unique(self._key(contexts, next(earlier)), return_inverse=True)
                contexts = inverse + 1 + sum(map(len, context_keys))
                context_keys.append(keys)
            keys, inverse = np.unique(self._key(contexts, self.tokens), return_inverse=True)
            parents.append(np.zeros(len(keys), np.int32))
            parents[-1][inverse], dishes = dishes, inverse + sum(map(len, dish_keys))
            dish_keys.append(keys)
            counts.append(np.bincount(inverse).astype(np.int32))
        bounds = np.cumsum([0, *map(len, dish_keys)])
        every, known, shorter, occurrences = map(_drained, (dish_keys, context_keys, parents, counts))
        owners = np.floor_divide(every, len(self.words) + 1, out=np.empty(len(every), np.int32), casting="unsafe")
        return Dishes(owners, shorter, occurrences, bounds), every, known

    @property
    def dishes(self) -> Dishes:
        return self._index[0]

    def contexts(self, histories: Iterable[Int[NDArray, "M"]], count: int) -> Int[NDArray, "order M"]:
        """The contexts of every length from 0, or -1 from the first that the sentences do not have."""
        found = [np.zeros(count, int)]
        for words in histories:
            places = _search(self._index[2], self._key(found[-1], words))
            found.append(np.where(places < 0, -1, places + 1))
        return np.stack(found)

    def find(self, contexts: Int[NDArray, "order M"], words: Int[NDArray, "M"]) -> Int[NDArray, "order M"]:
        """The dish of each word in each context, or -1."""
        return _search(self._index[1], self._key(contexts, words))

    def menu(self, context: int) -> tuple[slice, Int[NDArray, "W"]]:
        """A context's dishes, and their words."""
        keys, base = self._index[1], len(self.words) + 1
        span = slice(*np.searchsorted(keys, [context * base, (context + 1) * base]))
        return span, keys[span] % base


def _drained(parts: list[NDArray]) -> NDArray:
    """Joined, and the list emptied, so that only one array is held twice at a time."""
    joined = np.concatenate(parts)
    parts.clear()
    return joined


def _search(keys: Int[NDArray, "G"], wanted: Int[NDArray, "*b"]) -> Int[NDArray, "*b"]:
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[places] == wanted, places, -1)
