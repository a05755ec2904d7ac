"""A network's variables and states by name, and evidence as numbers."""

import difflib
import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Int

from stickbreak.models.base import InputError, NDArray
from stickbreak.models.networks.junction import UNSEEN
from stickbreak.models.table import as_frame, as_labels, refuse_cells

MAX_STATES = 1_000_000
_LISTED = 8
_READ_AS_MISSING = {"None", "NA", "N/A", "n/a", "NULL", "null", "NaN", "nan"}


def _listed(names: Collection[str]) -> str:
    return ", ".join(list(names)[:_LISTED]) + ", ..." * (len(names) > _LISTED)


def several(names: Any) -> list[Any]:
    """One name, or a collection of them."""
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


@dataclass(frozen=True, eq=False)
class Variables:
    states: dict[str, tuple[str, ...]]

    @classmethod
    def of(cls, states: Mapping[Any, Any]) -> Self:
        if not isinstance(states, Mapping) or not states:
            raise InputError("states must give each variable a list of states, or their number")
        named = {}
        for name, own in states.items():
            if isinstance(own, Integral) and int(own) > MAX_STATES:
                raise InputError(f"variable {str(name)!r} is over the limit of {MAX_STATES:,} states")
            labels = tuple(map(str, range(int(own)) if isinstance(own, Integral) else several(own)))
            if not labels or len(set(labels)) < len(labels) or str(name) in named:
                raise InputError(f"variable {str(name)!r} must be given once, with states that all differ")
            named[str(name)] = labels
        return cls(named)

    @cached_property
    def names(self) -> list[str]:
        return list(self.states)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.states)}

    def number(self, name: Any) -> int:
        if str(name) not in self._numbers:
            close = _resembling(str(name), self.names)
            hint = f"did you mean {close!r}?" if close else f"it has {_listed(self.names)}"
            raise InputError(f"the network has no variable {str(name)!r}; {hint}")
        return self._numbers[str(name)]

    def numbers(self, names: Any) -> tuple[int, ...]:
        return tuple(map(self.number, several(names)))

    def _code(self, name: str, label: str) -> int:
        """Letter case counts only where it tells two states apart: pandas and Excel turn TRUE into True."""
        own = self.states[name]
        alike = [code for code, state in enumerate(own) if state.lower() == label.lower()]
        return own.index(label) if label in own else alike[0] if len(alike) == 1 else UNSEEN

    def case(self, evidence: Mapping[Any, Any] | pd.Series | None) -> Int[NDArray, "V 1"]:
        if not (evidence is None or isinstance(evidence, Mapping | pd.Series)):
            raise InputError(
                f"evidence must give variables their states, as in a dictionary, not {type(evidence).__name__}"
            )
        case = np.full((len(self.states), 1), UNSEEN)
        for name, state in () if evidence is None else evidence.items():
            number = self.number(name)
            if np.ndim(state) or not pd.isna(state):
                label = str(int(state)) if isinstance(state, float) and state.is_integer() else str(state)
                case[number] = code = self._code(str(name), label)
                if code == UNSEEN:
                    raise InputError(
                        f"variable {str(name)!r} has no state {label!r}; it has {_listed(self.states[str(name)])}"
                    )
        return case

    def others(self, columns: Collection[str]) -> list[str]:
        """The columns that are not variables. One that looks like a slip for an absent variable is refused."""
        others, absent = (
            [name for name in columns if name not in self.states],
            [name for name in self.states if name not in columns],
        )
        for name in others:
            if len(others) == len(columns) or _resembling(name, absent):
                self.number(name)
        return others

    def cases(self, data: Any) -> Int[NDArray, "V N"]:
        """From a table with a column for any of the variables, and nothing in the cells that were not seen."""
        frame, named = as_frame(data)
        if not named and frame.shape[1] != len(self.states):
            raise InputError(f"a table without names must have a column for each of the {len(self.states)} variables")
        cases = np.full((len(self.states), len(frame)), UNSEEN)
        for name, column in (frame if named else frame.set_axis(self.names, axis=1)).items():
            number, (places, labels) = self.number(name), pd.factorize(as_labels(column))
            cases[number] = np.array([*(self._code(name, label) for label in labels), UNSEEN])[places]
            refuse_cells(
                column, (cases[number] == UNSEEN) & (places >= 0), f"one of its states ({_listed(self.states[name])})"
            )
            if (
                (lost := _READ_AS_MISSING & set(self.states[name]) - set(labels))
                and (places < 0).any()
                and column.dtype != "category"
            ):
                warnings.warn(
                    f"{name!r} has empty cells but never its state {lost.pop()!r}, which pandas reads as "
                    "empty unless keep_default_na=False",
                    stacklevel=2,
                )
        return cases

    def frame(self, cases: Int[NDArray, "V N"]) -> pd.DataFrame:
        pairs = zip(self.states.items(), cases, strict=True)
        return pd.DataFrame({name: pd.Categorical.from_codes(codes, list(own)) for (name, own), codes in pairs})

    @cached_property
    def index(self) -> pd.MultiIndex:
        """Every state of every variable."""
        pairs = [(name, state) for name, own in self.states.items() for state in own]
        names, states = map(pd.Index, zip(*pairs, strict=True))
        (first, variables), (second, labels) = names.factorize(), states.factorize()
        return pd.MultiIndex([variables, labels], [first, second], names=["variable", "state"])

    def show(self, case: Int[NDArray, "V"]) -> str:
        return _listed(
            [
                f"{name}={own[code]}"
                for (name, own), code in zip(self.states.items(), case, strict=True)
                if code != UNSEEN
            ]
        )


def _resembling(name: str, among: Collection[str]) -> str | None:
    lowered = {other.lower(): other for other in among}
    return next((lowered[close] for close in difflib.get_close_matches(name.strip().lower(), lowered, 1, 0.8)), None)
