"""Sentences of tokens, with or without labels, from the forms in which people hold them."""

import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from numbers import Integral
from typing import Any, Self, overload

import numpy as np
import pandas as pd
from jaxtyping import Int, Shaped

from stickbreak.models.base import InputError, NDArray

type Label = str | int
ROWS, DICTIONARIES, CHARACTERS = "rows", "dictionaries", "characters"
ALONE, FIRST, INSIDE, LAST = "S", "B", "M", "E"
"""A character's place in its word."""


def objects(items: Iterable[Any]) -> NDArray:
    return np.fromiter(items, object)


def runs(firsts: Int[NDArray, "C"], lengths: Int[NDArray, "C"]) -> Int[NDArray, "M"]:
    """The ranges that have these beginnings and lengths, end to end."""
    return np.asarray(np.repeat(firsts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum()))


@dataclass(frozen=True, eq=False, repr=False)
class Sentences:
    """They lie end to end. An item is a list of rows that end with their label, and a slice is `Sentences`."""

    columns: tuple[Shaped[NDArray, "N"], ...]
    """Text, or one column of dictionaries."""
    labels: Shaped[NDArray, "N"] | None
    """A token has a label, None where that is unknown, or a frozenset of the labels that it may have."""
    lengths: Int[NDArray, "S"]
    kind: str = ROWS
    fields: tuple[str, ...] = ()
    """The names of the columns and the label, where they came from CoNLL-U."""

    @classmethod
    def of(cls, tokens: Iterable[Any], labels: Iterable[Any] | None = None) -> Self:
        """From sentences of words, of rows of columns or of dictionaries, and from a list of labels for each."""
        sentences = cls._unchecked(tokens)
        if sentences._begins_with(Mapping):
            sentences._require(0, Mapping, "a dictionary like the first token")
            sentences = replace(sentences, kind=DICTIONARIES)
        else:
            sentences = replace(sentences, columns=sentences._split_rows())._as_text()
        return sentences if labels is None else sentences.labelled(labels)

    @classmethod
    def of_words(cls, sentences: Iterable[Sequence[str]]) -> Self:
        """Characters labelled by their place in a word: B, M, E, or S when alone. Give a space as a word of its own."""
        words = cls._unchecked(sentences)
        words._require(0, str, "a word")
        pieces = [[piece for word in sentence for piece in re.split(r"(\s)", word)] for sentence in words.words]
        characters = cls.of_texts(map("".join, pieces))
        return replace(characters, labels=objects("".join(map(_places, chain.from_iterable(pieces)))))

    @classmethod
    def of_texts(cls, texts: Iterable[str]) -> Self:
        """The characters of each text."""
        listed = _listed(texts, "texts")
        if wrong := [at for at, text in enumerate(listed) if not isinstance(text, str)]:
            raise InputError(f"text {wrong[0]} is {reprlib.repr(listed[wrong[0]])}, not a string")
        return cls((objects("".join(listed)),), None, np.array(list(map(len, listed)), int), CHARACTERS)

    @classmethod
    def _unchecked(cls, sentences: Any) -> Self:
        """One column of the tokens as they were given."""
        flat, lengths = _flatten(sentences, "sentence")
        return cls((objects(flat),), None, lengths)

    def _begins_with(self, kinds: Any) -> bool:
        return bool(self.num_tokens) and isinstance(self.columns[0][0], kinds)

    def labelled(self, labels: Iterable[Any]) -> Self:
        flat, lengths = _flatten(labels, "list of labels")
        if len(lengths) != len(self):
            raise InputError(f"there are {len(self):,} sentences but {len(lengths):,} lists of labels")
        if len(wrong := np.flatnonzero(lengths != self.lengths)):
            at = wrong[0]
            raise InputError(f"sentence {at} has {self.lengths[at]} tokens but {lengths[at]} labels")
        if set(map(type, flat)) - {str, int, type(None)}:
            flat = [self._label(label, at) for at, label in enumerate(flat)]
        return replace(self, labels=objects(flat))

    @cached_property
    def bounds(self) -> Int[NDArray, "S+1"]:
        return np.concatenate([[0], np.cumsum(self.lengths)])

    @property
    def num_tokens(self) -> int:
        return len(self.columns[0])

    @property
    def words(self) -> list[list[Any]]:
        """The first column."""
        return self.split(self.columns[0].tolist())

    @property
    def tags(self) -> list[list[Any]]:
        return self.split(self.known_labels().tolist())

    def known_labels(self) -> Shaped[NDArray, "N"]:
        if self.labels is None:
            raise InputError("these sentences have no labels")
        return self.labels

    def split(self, by_token: Any) -> list[Any]:
        return [by_token[first:end] for first, end in pairwise(self.bounds.tolist())]

    def part(self, chosen: Int[NDArray, "C"], longest: int | None = None) -> Self:
        """The sentences with these numbers, each cut after `longest` tokens."""
        lengths = self.lengths[chosen].clip(0, longest)
        tokens = runs(self.bounds[chosen], lengths)
        labels = None if self.labels is None else self.labels[tokens]
        return replace(self, columns=tuple(column[tokens] for column in self.columns), labels=labels, lengths=lengths)

    def place(self, token: int) -> str:
        sentence = np.searchsorted(self.bounds, token, "right") - 1
        return f"token {token - self.bounds[sentence]} of sentence {sentence}"

    def __len__(self) -> int:
        return len(self.lengths)

    @overload
    def __getitem__(self, index: int) -> list[tuple[Any, ...]]: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | NDArray) -> Self: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, Integral):
            span = slice(*self.bounds[range(len(self))[int(index)] :][:2])
            parts = self.columns if self.labels is None else (*self.columns, self.labels)
            return list(zip(*(part[span] for part in parts), strict=True))
        return self.part(np.arange(len(self))[index])

    def __iter__(self) -> Iterator[list[tuple[Any, ...]]]:
        return (self[at] for at in range(len(self)))

    def __repr__(self) -> str:
        return f"<{len(self):,} {'un' * (self.labels is None)}labelled sentences of {self.num_tokens:,} tokens>"

    def _require(self, column: int, kinds: Any, wanted: str) -> None:
        cells = self.columns[column]
        if not all(issubclass(kind, kinds) for kind in set(map(type, cells))):
            at = next(at for at, cell in enumerate(cells) if not isinstance(cell, kinds))
            raise InputError(f"{self.place(at)} has {reprlib.repr(cells[at])}, which is not {wanted}")

    def _split_rows(self) -> tuple[NDArray, ...]:
        if not self._begins_with(tuple | list | np.ndarray):
            return self.columns
        rows = self.columns[0]
        self._require(0, tuple | list | np.ndarray, "a row like the first token")
        widths = np.fromiter(map(len, rows), int)
        if len(wrong := np.flatnonzero((widths != widths[0]) | (widths == 0))):
            raise InputError(
                f"{self.place(wrong[0])} has {widths[wrong[0]]} columns, but the first token has {widths[0]}. "
                "Give tokens and labels that are apart as (X, y), and a list of attributes as dict.fromkeys(list, True)"
            )
        return tuple(objects([row[column] for row in rows]) for column in range(widths[0]))

    def _as_text(self) -> Self:
        for column in range(len(self.columns)):
            self._require(column, str | Integral, "text or a whole number")
        return replace(self, columns=tuple(objects(map(str, column)) for column in self.columns))

    def _label(self, label: Any, token: int) -> Any:
        if isinstance(label, Set) and label:
            options = frozenset(self._label(option, token) for option in label)
            return None if None in options else options if len(options) > 1 else min(options)
        if isinstance(label, str | Integral):
            return str(label) if isinstance(label, str) else int(label)
        if pd.isna(label) is True:
            return None
        raise InputError(
            f"the label of {self.place(token)} is {reprlib.repr(label)}; give text, a whole number, None where it is "
            "unknown, or a set of those it may be"
        )


def _listed(items: Any, name: str) -> list[Any]:
    if isinstance(items, str | bytes | Mapping | pd.DataFrame) or not isinstance(items, Iterable):
        hint = "; read_sentences reads a file" * (name == "sentences")
        raise InputError(f"give a list of {name}, not {reprlib.repr(items)}{hint}")
    return list(items)


def _flatten(nested: Any, name: str) -> tuple[list[Any], Int[NDArray, "S"]]:
    listed = _listed(nested, "sentences")
    for at, item in enumerate(listed):
        if not isinstance(item, list | tuple | np.ndarray | pd.Series):
            split = "split text into words, and " * (name == "sentence")
            raise InputError(
                f"{name} {at} is {reprlib.repr(item)}, not a list; {split}put a single one in a list of its own"
            )
    return list(chain.from_iterable(listed)), np.array(list(map(len, listed)), int)


def _places(word: str) -> str:
    return ALONE * len(word) if len(word) < 2 else FIRST + INSIDE * (len(word) - 2) + LAST


def _last_apart(rows: Sentences) -> Sentences:
    *columns, labels = rows._split_rows()
    if not columns:
        raise InputError("the sentences have no labels: give (token, label) pairs, or a tuple (sentences, labels)")
    tokens = columns[0].tolist() if len(columns) == 1 else list(zip(*columns, strict=True))
    return Sentences.of(rows.split(tokens), rows.split(labels))


def _is_pair(data: Any) -> bool:
    """Whether this is sentences and their labels, and not two sentences of rows."""
    if not (isinstance(data, tuple | list) and len(data) == 2 and all(isinstance(part, tuple | list) for part in data)):
        return isinstance(data, tuple) and len(data) == 2
    items = [*data[0], *data[1]]
    if not items or not all(isinstance(item, tuple | list) for item in items):
        return isinstance(data, tuple)
    if isinstance(data, tuple) != isinstance(items[-1], tuple):  # a tuple of lists, or a list of rows
        return isinstance(data, tuple)
    alike = list(map(len, data[0])) == list(map(len, data[1]))
    if alike and len(set(map(len, items))) == 1 < len(items[0]):
        raise InputError("this could be two sentences or (tokens, labels); give Sentences.of(tokens, labels)")
    return alike


def with_labels(data: Any, segmenting: bool = False) -> Sentences:
    """From `Sentences`, a tuple (sentences, labels), rows that end with their label, or if `segmenting`, words."""
    if isinstance(data, Sentences):
        sentences = data
    elif _is_pair(data):
        sentences = (data[0] if isinstance(data[0], Sentences) else Sentences.of(data[0])).labelled(data[1])
    else:
        sentences = Sentences._unchecked(data)
        if sentences.num_tokens:
            words = segmenting and sentences._begins_with(str)
            sentences = Sentences.of_words(sentences.words) if words else _last_apart(sentences)
    if not sentences.num_tokens:
        raise InputError("there are no sentences, or all are empty")
    sentences.known_labels()
    return sentences


def conform(data: Any, like: Sentences, fewest: int) -> Sentences:
    """New sentences in the form of the fitted ones, of whose columns they need the `fewest` first."""
    width = len(like.columns)
    if not isinstance(data, Sentences):
        listed = _listed(data, "sentences")
        if like.kind == CHARACTERS and listed and isinstance(listed[0], str):
            return Sentences.of_texts(listed)
        data = Sentences._unchecked(listed)
        data = _last_apart(data) if len(data._split_rows()) == width + 1 else Sentences.of(listed)
    if not data.num_tokens:
        return replace(like[:0], lengths=data.lengths)
    if (data.kind == DICTIONARIES) != (like.kind == DICTIONARIES):
        raise InputError(f"the model was fitted on tokens given as {like.kind}, but these are {data.kind}")
    if not fewest <= len(data.columns) <= width:
        hint = ", as their last was taken for the label; read_sentences has labelled=False" * (data.labels is not None)
        raise InputError(
            f"the model was fitted on tokens of {width} column{'s' * (width > 1)} besides the label, but these have "
            f"{len(data.columns)}{hint}"
        )
    return data  # type: ignore[no-any-return]
