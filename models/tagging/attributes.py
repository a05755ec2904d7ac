"""The attributes of each token: from rules that look at its neighbours, or from its dictionary."""

import math
import reprlib
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import cache
from itertools import chain, count, groupby
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from stickbreak.models.base import InputError, NDArray
from stickbreak.models.tagging.sentences import Sentences, objects, runs

_LARGEST_VALUE = 1e12


def _character_class(character: str) -> str:
    """Unicode's category, and for a letter or a mark the first word of its name, which is its script."""
    category = unicodedata.category(character)
    return category + unicodedata.name(character, "?").split()[0] * (category[0] in "LM")


def _shape(word: str) -> str:
    """Such as Xx for "Paris" and d.d for "3.14"."""
    kinds = {"Lu": "X", "Ll": "x", "Nd": "d", "Lt": "X", "Lo": "a", "Lm": "a", "Mn": "a", "Mc": "a"}
    return "".join(kind for kind, _ in groupby(kinds.get(unicodedata.category(c), c) for c in word))


def _slicer(span: slice) -> Callable[[str], str]:
    return lambda word: word.lower()[span]


VIEWS: dict[str, Callable[[str], str]] = {
    "": str,
    "nothing": lambda _: "",
    "lower": str.lower,
    "shape": _shape,
    "class": lambda text: "".join(map(_character_class, text[:1])),
    **{f"prefix{size}": _slicer(slice(size)) for size in range(1, 4)},
    **{f"suffix{size}": _slicer(slice(-size, None)) for size in range(1, 5)},
}
"""What a macro may see of a cell. Saved fits name these, so their meanings must not change."""


class Macro(NamedTuple):
    row: int
    column: int
    view: str = ""


class Rule(NamedTuple):
    """A token's attribute is `pattern`, with each {} replaced by what the next macro sees."""

    pattern: str
    macros: tuple[Macro, ...] = ()
    on_transitions: bool = False


class Attributes(NamedTuple):
    """Token n has the keys numbered `ids[bounds[n]:bounds[n + 1]]`. A key may be listed under several numbers."""

    keys: list[str]
    bounds: Int[NDArray, "N+1"]
    ids: Int[NDArray, "M"]
    values: Float[NDArray, "M"]


def of_rules(rules: Sequence[Rule], sentences: Sentences) -> Attributes:
    """Text is built once for each distinct combination of cells, and all else is done on their numbers."""
    tokens = np.arange(sentences.num_tokens)
    before = tokens - np.repeat(sentences.bounds[:-1], sentences.lengths)
    after = np.repeat(sentences.bounds[1:], sentences.lengths) - tokens - 1

    @cache
    def viewed(column: int, view: str) -> tuple[NDArray, NDArray]:
        if not view:
            codes, texts = factorise(sentences.columns[column])
            return codes, objects(unicodedata.normalize("NFC", text) for text in texts)
        codes, texts = viewed(column, "")
        merged, seen = factorise(objects(map(VIEWS[view], texts)))
        return merged[codes], seen

    @cache
    def seen_by(macro: Macro) -> tuple[NDArray, NDArray]:
        (codes, texts), sign = viewed(*macro[1:]), "+" if macro.row > 0 else "-"
        beyond = abs(macro.row) - (after if macro.row > 0 else before)
        padding = objects(f"_B{sign}{distance + 1}" for distance in range(abs(macro.row)))
        shifted = np.where(beyond > 0, len(texts) + beyond - 1, codes.take(tokens + macro.row, mode="clip"))
        return shifted, np.concatenate([texts, padding])

    keys: list[str] = []
    ids = np.empty((len(rules), len(tokens)), np.int32)
    for row, rule in zip(ids, rules, strict=True):
        parts = list(map(seen_by, rule.macros))
        if len(parts) == 1:  # its cells are distinct already
            row[:] = parts[0][0] + len(keys)
            keys += map(rule.pattern.format, parts[0][1])
            continue
        combined, kinds = parts[0][0] if parts else np.zeros(len(tokens), int), 1
        for codes, texts in parts[1:]:
            combined, distinct = pd.factorize(combined * len(texts) + codes)
            kinds = len(distinct)
        example = np.zeros(kinds, int)
        example[combined] = tokens
        row[:] = combined + len(keys)
        cells = [texts[codes[example]] for codes, texts in parts]
        keys += map(rule.pattern.format, *cells, strict=True) if cells else [rule.pattern.format()]
    return Attributes(keys, np.arange(len(tokens) + 1) * len(rules), ids.T.ravel(), np.ones(ids.size, np.float32))


def factorise(items: Iterable[Any]) -> tuple[Int[NDArray, "N"], NDArray]:
    """Numbers in order of first appearance, and the distinct items. pandas would end a text at a null character."""
    numbers: defaultdict[Any, int] = defaultdict(count().__next__)
    return np.fromiter(map(numbers.__getitem__, items), int), objects(numbers)


def flattened(token: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """As python-crfsuite reads a dictionary: text makes the attribute "name:text", and a number is a value."""
    for name, value in token.items():
        if isinstance(value, str):
            yield f"{prefix}{name}:{value}", 1.0
        elif isinstance(value, int | float | Real | np.bool_):
            if not math.fabs(value) <= _LARGEST_VALUE:
                raise InputError(f"{name!r} is {value}, but numbers must be finite and within {_LARGEST_VALUE:g}")
            yield f"{prefix}{name}", float(value)
        elif isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}:")
        elif isinstance(value, list | tuple | Set) and all(isinstance(item, str) for item in value):
            yield from ((f"{prefix}{name}:{item}", 1.0) for item in sorted(value))
        elif isinstance(value, list | tuple | np.ndarray):
            yield from flattened(dict(enumerate(value)), f"{prefix}{name}:")
        elif value is not None:
            raise InputError(f"{name!r} is {reprlib.repr(value)}, which is not text, a number, a list or a dictionary")


def of_dictionaries(sentences: Sentences) -> Attributes:
    """Each distinct entry is read once, unless some hold lists or dictionaries, which cannot be hashed."""
    tokens = sentences.columns[0]
    try:
        codes, distinct = factorise(chain.from_iterable(token.items() for token in tokens))
    except TypeError:
        distinct = objects(chain.from_iterable(token.items() for token in tokens))
        codes = np.arange(len(distinct))
    bounds, read = np.cumsum([0, *map(len, tokens)]), []
    try:
        for name, value in distinct:
            read.append(list(flattened({name: value})))
    except InputError as error:
        token = np.searchsorted(bounds, np.argmax(codes == len(read)), "right") - 1
        raise InputError(f"in {sentences.place(int(token))}, {error}") from None
    sizes, pairs = np.array(list(map(len, read)), int), list(chain.from_iterable(read))
    numbers, keys = factorise(unicodedata.normalize("NFC", key) for key, _ in pairs)
    values, chosen = (
        np.array([value for _, value in pairs], np.float32),
        runs((np.cumsum(sizes) - sizes)[codes], sizes[codes]),
    )
    return Attributes(keys.tolist(), np.append(0, np.cumsum(sizes[codes]))[bounds], numbers[chosen], values[chosen])
