"""Which weights a tagger has, and which of them each token meets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int
from scipy import sparse

from stickbreak.models.base import InputError, NDArray, require_memory
from stickbreak.models.tagging import attributes
from stickbreak.models.tagging.attributes import Attributes, Rule, factorise
from stickbreak.models.tagging.sentences import DICTIONARIES, Label, Sentences, conform, runs

MOST_LABELS = 1000
_BYTES_A_WEIGHT = 250


class Design(NamedTuple):
    """The value of each attribute at each token, and at the step into each token."""

    states: sparse.csr_array
    transitions: sparse.csr_array
    """One row, where all steps have the same."""
    allowed: Bool[NDArray, "N K"] | None = None
    """The labels that each token may have."""


@dataclass(frozen=True, eq=False)
class WeightIndex:
    """Attribute a has the weights numbered `bounds[a]` up to `bounds[a + 1]`. Those of states come first."""

    labels: tuple[Label, ...]
    rules: tuple[Rule, ...]
    state_keys: list[str]
    transition_keys: list[str]
    bounds: Int[NDArray, "A+1"]
    cells: Int[NDArray, "D"]
    """Each weight's label, or for a transition, its earlier label x K + its later one. They ascend in an attribute."""

    @property
    def size(self) -> int:
        return len(self.cells)

    @property
    def varies(self) -> bool:
        """Whether transition scores differ from step to step."""
        return _varies(self.rules)

    @property
    def columns_used(self) -> int:
        return max((macro.column + 1 for rule in self.rules for macro in rule.macros), default=1)

    @cached_property
    def owners(self) -> Int[NDArray, "D"]:
        """Each weight's attribute."""
        return np.repeat(np.arange(len(self.bounds) - 1, dtype=np.int32), np.diff(self.bounds))

    def of_attributes(self, attributes: Int[NDArray, "C"]) -> tuple[Int[NDArray, "M"], Int[NDArray, "C"]]:
        """The weights of these attributes, and how many each has."""
        counts = self.bounds[attributes + 1] - self.bounds[attributes]
        return runs(self.bounds[attributes], counts), counts

    @cached_property
    def _numbers(self) -> tuple[dict[str, int], dict[str, int]]:
        states = dict(zip(self.state_keys, range(len(self.state_keys)), strict=True))
        return states, {key: number for number, key in enumerate(self.transition_keys, len(states))}

    def prepare(self, sentences: Sentences, labelled: bool = True) -> Prepared:
        """Attributes that were not seen in training are left out."""
        states, transitions = (
            _matrix(found, np.fromiter(map(numbers.get, found.keys, repeat(-1)), np.int32), len(self.bounds) - 1)
            for found, numbers in zip(_attributes(self.rules, sentences), self._numbers, strict=True)
        )
        allowed = allowed_labels(sentences.labels, self.labels) if labelled and sentences.labels is not None else None
        return Prepared(sentences, self, Design(states, transitions, allowed))

    def check(self, *weights: NDArray) -> None:
        """Compiled sweeps trust these arrays, so those from a file are checked."""
        size, states = len(self.labels), len(self.state_keys)
        whole = len(self.bounds) == states + len(self.transition_keys) + 1 and np.all(np.diff(self.bounds) >= 0)
        whole = whole and (self.bounds[0], self.bounds[-1]) == (0, self.size) and self.cells.min() >= 0
        whole = whole and self.cells[: self.bounds[states]].max(initial=0) < size and self.cells.max() < size**2
        if not whole or any(one.shape != (self.size,) for one in weights):
            raise ValueError("the weights do not match their index")

    def describe(self, weights: Int[NDArray, "C"]) -> pd.DataFrame:
        keys, size, states = [*self.state_keys, *self.transition_keys], len(self.labels), len(self.state_keys)
        rows = [
            (keys[owner], self.labels[cell // size] if owner >= states else None, self.labels[cell % size])
            for owner, cell in zip(self.owners[weights].tolist(), self.cells[weights].tolist(), strict=True)
        ]
        return pd.DataFrame(rows, columns=["attribute", "previous", "label"], dtype=object)


@dataclass(frozen=True, eq=False)
class Prepared:
    """Sentences, with the weights that a tagger has for them."""

    sentences: Sentences
    index: WeightIndex
    design: Design

    def other(self, data: Any, labelled: bool = True) -> Prepared:
        """Other sentences under the same weights. Without labels, the NumPyro program draws them."""
        return self.index.prepare(conform(data, self.sentences, self.index.columns_used), labelled)


def _varies(rules: Sequence[Rule]) -> bool:
    return any(rule.macros for rule in rules if rule.on_transitions)


_ONE_TOKEN = Sentences.of([[""]])


def _attributes(rules: Sequence[Rule], sentences: Sentences) -> tuple[Attributes, Attributes]:
    of_states, of_steps = ([rule for rule in rules if rule.on_transitions == kind] for kind in (False, True))
    given = sentences.kind == DICTIONARIES
    states = attributes.of_dictionaries(sentences) if given else attributes.of_rules(of_states, sentences)
    steps = attributes.of_rules(of_steps, sentences if _varies(rules) else _ONE_TOKEN)
    if _varies(rules):  # no step leads into a sentence's first token
        steps.values.reshape(-1, len(of_steps))[sentences.bounds[:-1][sentences.lengths > 0]] = 0
    return states, steps


def _matrix(found: Attributes, numbers: Int[NDArray, "keys"], width: int) -> sparse.csr_array:
    """Tokens by attributes, without the keys that are numbered -1."""
    ids, bounds = numbers.take(found.ids), found.bounds.astype(np.int32)
    values = found.values * (ids >= 0)
    matrix = sparse.csr_array((values, np.maximum(ids, 0, out=ids), bounds), (len(bounds) - 1, max(width, 1)))
    matrix.eliminate_zeros()
    return matrix


def label_set(sentences: Sentences) -> tuple[Label, ...]:
    distinct = set(sentences.known_labels()) - {None}
    labels = {label for given in distinct for label in (given if isinstance(given, frozenset) else [given])}
    if not labels:
        raise InputError("no token has a label")
    if len(labels) > MOST_LABELS:
        raise InputError(
            f"there are {len(labels):,} labels, above the limit of {MOST_LABELS:,}; is the label in the last column?"
        )
    return tuple(sorted(labels, key=lambda label: (isinstance(label, str), label)))


def allowed_labels(given: NDArray, labels: Sequence[Label]) -> Bool[NDArray, "N K"]:
    """A token whose label is not among `labels` is allowed none."""
    codes, distinct = factorise(given)
    options = [labels if one is None else one if isinstance(one, frozenset) else [one] for one in distinct]
    return np.array([[label in some for label in labels] for some in options], bool).reshape(-1, len(labels))[codes]


def learn_weights(sentences: Sentences, rules: Sequence[Rule], min_count: int, pairs: str) -> Prepared:
    """Attributes that occur `min_count` times get a weight for the labels that they were seen with, or for all."""
    labels = label_set(sentences)
    allowed, size = allowed_labels(sentences.known_labels(), labels), len(labels)
    keys: list[list[str]] = []
    numbered = []
    for found in (both := _attributes(rules, sentences)):
        merged, distinct = factorise(found.keys)
        counts = np.bincount(merged, np.bincount(found.ids, found.values != 0, len(merged)))
        kept = counts >= (min_count if len(found.bounds) > sentences.num_tokens else 1)
        numbered.append(np.where(kept, np.cumsum(kept) - 1 + sum(map(len, keys)), -1).astype(np.int32)[merged])
        keys.append(list(compress(distinct, kept)))
    counts, count = np.array(list(map(len, keys))), sum(map(len, keys))
    states, transitions = (_matrix(*pair, count) for pair in zip(both, numbered, strict=True))
    design, widths, cells = Design(states, transitions, allowed), np.zeros(0, int), np.zeros(0, np.int32)
    if pairs != "all":
        if sentences.kind == DICTIONARIES:  # as in CRFsuite, a value of 0 shows a pair too
            states = _matrix(both[0]._replace(values=np.ones_like(both[0].values)), numbered[0], count)
        seen = _seen(design._replace(states=states), sentences)[: count if pairs == "seen" else counts[0]]
        widths, cells = np.diff(seen.indptr), seen.indices.astype(np.int32)
    full = np.where([pairs == "all", pairs != "seen"], counts, 0)
    _require_weights(
        len(cells) + int(full @ [size, size**2]), "use the pairs seen in training (pairs='seen'), " * (pairs != "seen")
    )
    bounds = np.cumsum(np.concatenate([[0], widths, np.repeat([size, size**2], full)]))
    cells = np.concatenate([cells, *(np.tile(np.arange(size**n, dtype=np.int32), full[n - 1]) for n in (1, 2))])
    if not len(cells):
        raise InputError(f"there are no weights to fit: no attribute of a labelled token occurs {min_count} times")
    return Prepared(sentences, WeightIndex(labels, tuple(rules), keys[0], keys[1], bounds, cells), design)


def _require_weights(count: int, advice: str) -> None:
    others = "leave out rare attributes (min_count, -f), or use fewer rules, above all B lines with macros"
    require_memory(count * _BYTES_A_WEIGHT, f"{count:,} weights", advice + others)


def _seen(design: Design, sentences: Sentences) -> sparse.csr_array:
    """Attributes by cells. A token of unknown label shows no pair, and one with a set of labels shows each of them."""
    allowed: Any = design.allowed
    size = allowed.shape[1]
    shown = sparse.csr_array(allowed & np.not_equal(sentences.labels, None)[:, None], dtype=np.float32)  # type: ignore[call-overload]
    steps = np.setdiff1d(np.arange(len(allowed)), sentences.bounds, assume_unique=True)
    spread, ones = sparse.eye_array(size, dtype=np.float32), np.ones((1, size), np.float32)
    pairs = (shown[steps - 1] @ sparse.kron(spread, ones)).multiply(shown[steps] @ sparse.kron(ones, spread))
    into = design.transitions[steps if design.transitions.shape[0] == len(allowed) else 0 * steps]
    on_states = design.states.T @ shown
    on_states.resize((on_states.shape[0], size**2))
    return sparse.csr_array(on_states + into.T @ pairs).sorted_indices()
