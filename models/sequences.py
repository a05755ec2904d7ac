"""From whatever holds sequences to one table in order of time, and back."""

import os.path
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from stickbreak.models.base import InputError, NDArray
from stickbreak.models.chain.distributions import starts_of
from stickbreak.models.hierarchy import is_dict_of_groups, is_list_of_groups, ungroup
from stickbreak.models.table import as_frame, require_columns
from stickbreak.models.times import in_time

CHARACTER = "character"
_WHITE_SPACE = {" ": "space", "\t": "tab", "\n": "newline"}


@dataclass(frozen=True, eq=False)
class Layout:
    """Where each step came from. Steps are in order of sequence, then of time."""

    lengths: Int[NDArray, "S"]
    names: tuple[str, ...]
    rows: Int[NDArray, "N"]
    """Each step's position among the rows as they were given."""
    form: Literal["table", "list", "dict"] = "table"

    @cached_property
    def starts(self) -> Bool[NDArray, "N"]:
        return starts_of(self.lengths)

    @cached_property
    def sequences(self) -> Int[NDArray, "N"]:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def positions(self) -> Int[NDArray, "N"]:
        """Each step's place in its sequence, from 0."""
        return np.asarray(np.arange(len(self.rows)) - np.flatnonzero(self.starts)[self.sequences])

    @property
    def reordered(self) -> bool:
        return bool((np.diff(self.rows) < 0)[~self.starts[1:]].any())

    def near_namesakes(self) -> tuple[str, str] | None:
        """Two sequences whose names differ only as typing does: in case, encoding or a final stop."""
        seen: dict[str, str] = {}
        for name in self.names:
            if (earlier := seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)) != name:
                return earlier, name
        return None

    def by_row(self, by_step: NDArray) -> NDArray:
        return np.asarray(by_step[np.argsort(self.rows)])

    def as_given(self, by_step: NDArray) -> Any:
        """In the order of a table's rows, or as a list or dictionary with an entry for each sequence."""
        if self.form == "table":
            return self.by_row(by_step)
        parts = np.split(self.by_row(by_step), np.cumsum(self.lengths)[:-1])
        return parts if self.form == "list" else dict(zip(self.names, parts, strict=True))


def is_text(data: Any) -> bool:
    parts = list(data.values()) if isinstance(data, dict) else data if isinstance(data, list | tuple) else [data]
    return len(parts) > 0 and all(isinstance(part, str) for part in parts)


def character_names(characters: Iterable[str]) -> list[str]:
    """White space is spelled out, since a blank cell is a missing one."""
    return [_WHITE_SPACE.get(one, f"U+{ord(one):04X}") if one.isspace() else one for one in characters]


def arrange(data: Any, sequence: str | None, time: str | None) -> tuple[Any, Layout]:
    """One table of all steps as they were given, without the `sequence` and `time` columns, and its layout."""
    if is_text(data):
        return _characters(data)
    if not isinstance(data, pd.DataFrame | dict | list | tuple) and np.ndim(data) == 3:
        data = list(data)
    form: Any = "list" if is_list_of_groups(data) else "dict" if is_dict_of_sequences(data) else "table"
    if form == "dict":
        data = {name: part if np.ndim(part) > 1 else _as_column(part) for name, part in data.items()}
    if form != "table" or sequence is not None:
        table, labels = ungroup(data, [sequence or ""], "sequence")
        sequences, names = pd.factorize(labels.iloc[:, 0])
    else:
        frame, named = as_frame(data)
        table, sequences, names = frame if named else frame.to_numpy(), np.zeros(len(frame), int), ["0"]
    rows = np.argsort(sequences, kind="stable")
    if time is not None:
        frame = as_frame(table)[0]
        require_columns(frame, [time])
        table, rows = frame.drop(columns=time), in_time(frame[time], sequences)
    return table, Layout(np.bincount(sequences), tuple(names), rows, form)


def is_dict_of_sequences(data: Any) -> bool:
    """As opposed to a dictionary of columns, whose values have one axis and one length."""
    unequal = isinstance(data, dict) and len({np.shape(part)[:1] for part in data.values()}) > 1
    return unequal or is_dict_of_groups(data, [""])


def _as_column(part: Any) -> Any:
    return part.to_frame() if isinstance(part, pd.Series) else np.reshape(part, (-1, 1))


def _characters(data: Any) -> tuple[pd.DataFrame, Layout]:
    if isinstance(data, str) and len(data) < 4096 and os.path.isfile(data):  # noqa: PTH113 (it never raises)
        raise InputError(f"the data must be text or a table, not a path; read {data!r} first")
    if not isinstance(data, dict) and all(len(part) == 1 for part in data):
        data = "".join(data)
    texts = data if isinstance(data, dict) else dict(enumerate([data] if isinstance(data, str) else data))
    if empty := [name for name, text in texts.items() if not text]:
        raise InputError(f"text {empty[0]!r} is empty")
    codes, distinct = pd.factorize(np.array(list("".join(texts.values())), object))
    table = pd.DataFrame({CHARACTER: np.array(character_names(distinct), object)[codes]}).rename_axis("position")
    form: Any = "table" if isinstance(data, str) else "dict" if isinstance(data, dict) else "list"
    return table, Layout(np.array(list(map(len, texts.values()))), tuple(map(str, texts)), np.arange(len(table)), form)


def with_lags(values: Float[NDArray, "N D"], layout: Layout, lags: int) -> Float[NDArray, "N (p+1)*D"]:
    """Rows of (lag 1, ..., lag p, present), with NaN from before a sequence's start."""
    earlier = [
        np.where(layout.positions[:, None] >= lag, np.roll(values, lag, 0), np.nan) for lag in range(1, lags + 1)
    ]
    return np.hstack([*earlier, values]) if lags else values


def clocks(table: Any, layout: Layout) -> dict[str, str]:
    """Columns that rise or fall by the same amount at every step, beside others that do not."""
    frame, follows = as_frame(table)[0], ~layout.starts[1:]

    def is_clock(column: pd.Series) -> bool:
        moves = np.diff(column.to_numpy(float, na_value=np.nan)[layout.rows])[follows]
        return len(moves) >= 5 and bool(np.ptp(moves) < 0.05 * abs(moves.mean()))

    numeric = frame.select_dtypes("number", exclude=["timedelta", "complex"])
    clocks = {name: "a clock" for name in numeric if is_clock(numeric[name])}
    return clocks if len(clocks) < numeric.shape[1] or numeric.shape[1] < frame.shape[1] else {}
