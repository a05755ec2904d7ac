"""From a data frame or array to numbers: which columns are used, and how their cells are coded."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from pandas.api import types
from scipy import sparse

from stickbreak.models.base import InputError, NDArray
from stickbreak.models.families.base import Family

MAX_SPARSE_CELLS = 100_000_000
_RESULT_NAME = re.compile(r"(fit_)*(cluster|state|uncertainty|log_density|change_probability|has_feature_\d+)")
_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[\s_.-])?(id|uid|key)|id[\s_.-].*|#|no\.?|nr\.?|index|idx|row[\s_.]?(names?|number|no)?|unnamed: \d+|)"
    r"|.*[a-z](Id|ID)"
)


def as_frame(data: Any) -> tuple[pd.DataFrame, bool]:
    """The data as a frame whose column names are text, and whether the user gave those names."""
    if isinstance(data, jax.core.Tracer):
        raise InputError("the data are traced by jax.jit; close over them instead of passing them")
    if isinstance(data, str | PathLike):
        raise InputError(f"the data must be a table, not a path; read it with stickbreak.read_table({str(data)!r})")
    if sparse.issparse(data):
        if np.prod(data.shape) > MAX_SPARSE_CELLS:
            raise InputError(f"a sparse table is made dense, and {data.shape} is over {MAX_SPARSE_CELLS:,} cells")
        data = data.toarray()
    if isinstance(data, dict) and not any(map(np.ndim, data.values())):
        data = {name: [value] for name, value in data.items()}
    named = isinstance(data, pd.DataFrame | dict) or (isinstance(data, pd.Series) and data.name is not None)
    try:
        if np.ma.isMaskedArray(data):
            data = np.ma.filled(data.astype(float), np.nan)
        elif hasattr(data, "columns") and hasattr(data, "to_pandas"):
            data, named = data.to_pandas(), True
        elif not isinstance(data, pd.DataFrame | pd.Series | dict) and np.ndim(data) not in (1, 2):
            raise ValueError(f"got {type(data).__name__} of shape {np.shape(data)}")
        frame = pd.DataFrame(np.asarray(data) if isinstance(data, jax.Array) else data, copy=False)
    except ValueError as error:
        raise InputError(f"the data must be a table of rows by columns, or one column: {error}") from None
    if frame.empty:
        raise InputError(f"the data are empty: {len(frame)} rows and {frame.shape[1]} columns")
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        raise InputError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
    return frame, named


@dataclass(frozen=True)
class Schema:
    """The columns that a model uses. It turns any later table into the same numbers."""

    columns: tuple[str, ...]
    levels: tuple[tuple[str, ...], ...]
    """The labels of each categorical column, and nothing for the others."""
    left_out: dict[str, str]
    """The reason for each unused column."""
    original: tuple[str, ...]
    named: bool

    @staticmethod
    def reasons_to_skip(data: Any, family: Family) -> dict[str, str | None]:
        """For each column, why it would not be modelled unless asked for, or None."""
        frame, named = as_frame(data)
        reasons = {name: _reason_to_skip(frame[name], family, named and frame.shape[1] > 1) for name in frame}
        if (
            {"cluster", "uncertainty"} <= set(frame)
            or {"change_probability", "uncertainty"} <= set(frame)
            or "has_feature_0" in frame
        ):
            reasons |= {name: "an earlier fit's result" for name in frame if _RESULT_NAME.fullmatch(name)}
        return reasons

    @classmethod
    def infer(
        cls, data: Any, family: Family, columns: Sequence[str] | None = None, skipped: dict[str, str] | None = None
    ) -> Self:
        """`skipped` has further columns to leave out unless asked for, with the reasons."""
        frame, named = as_frame(data)
        chosen = family.named_columns() or columns
        if chosen is None:
            left_out = (skipped or {}) | {
                name: reason for name, reason in cls.reasons_to_skip(data, family).items() if reason
            }
            chosen = [name for name in frame if name not in left_out]
            if not chosen:
                listed = ", ".join(f"{name!r} ({reason})" for name, reason in left_out.items())
                raise InputError(f"no column can be modelled by {type(family).__name__}: {listed}")
        else:
            require_columns(frame, chosen)
            left_out = {name: "not selected" for name in frame if name not in chosen}
        for name in chosen:
            if frame[name].isna().all():
                raise InputError(f"column {name!r} is empty")
        levels = tuple(
            tuple(sorted(as_labels(frame[name]).dropna().unique())) if family.for_column(index).categorical else ()
            for index, name in enumerate(chosen)
        )
        return cls(tuple(chosen), levels, left_out, tuple(frame.columns), named)

    def encode(self, data: Any, family: Family | None = None) -> Float[NDArray, "N D"]:
        """The used columns as numbers, with NaN for a missing cell. Frames are matched by column name."""
        one_row = isinstance(data, pd.Series) and self.named and set(self.columns) <= set(map(str, data.index[:10_000]))
        frame, named = as_frame(data.to_dict() if one_row else data)
        if not (named and (self.named or set(self.columns) <= set(frame.columns))):
            names = self.columns if frame.shape[1] == len(self.columns) != len(self.original) else self.original
            if frame.shape[1] != len(names):
                raise InputError(
                    f"the data have {frame.shape[1]} columns, but the model has {len(self.columns)}: "
                    + ", ".join(self.columns)
                )
            frame = frame.set_axis(list(names), axis=1)
        require_columns(frame, self.columns)
        values = np.empty((len(frame), len(self.columns)))
        for index, (name, levels) in enumerate(zip(self.columns, self.levels, strict=True)):
            column = frame[name]
            if levels:
                labels = as_labels(column)
                seen = ", ".join(levels[:8]) + ", ..." * (len(levels) > 8)
                codes = pd.Index(levels).get_indexer(labels)
                refuse_cells(column, labels.notna().to_numpy() & (codes < 0), f"a label that the fit has seen ({seen})")
                values[:, index] = np.where(codes < 0, np.nan, codes)
                continue
            values[:, index] = numbers = _as_numbers(column)
            refuse_cells(column, np.isnan(numbers) & ~_is_blank(column), "a number")
            refuse_cells(column, np.isinf(numbers), "finite")
            if family is not None:
                owner = family.for_column(index)
                refuse_cells(column, ~np.isnan(numbers) & ~owner.accepts(numbers), owner.expects)
        if family is not None and family.dim:
            for index, outside in enumerate(family.outside_support(values).T):
                expected = f"a value that {type(family.for_column(index)).__name__} can have"
                refuse_cells(frame[self.columns[index]], outside, expected)
        return values

    def describe(self) -> str:
        left_out = ", ".join(f"{name} ({reason})" for name, reason in self.left_out.items())
        used = (
            self.columns
            if len(self.columns) <= 30
            else (*self.columns[:5], f"{len(self.columns) - 6:,} more", self.columns[-1])
        )
        return f"Columns used: {', '.join(used)}." + f" Left out: {left_out}." * bool(left_out)

    def decode(self, values: Float[NDArray, "N D"]) -> pd.DataFrame:
        frame = pd.DataFrame(values, columns=list(self.columns))
        for name, levels in zip(self.columns, self.levels, strict=True):
            if levels:
                frame[name] = pd.Categorical.from_codes(frame[name].fillna(-1).astype(int), list(levels))
        return frame


def require_columns(frame: pd.DataFrame, names: Sequence[str]) -> None:
    if absent := [name for name in names if name not in frame]:
        raise InputError(
            f"the data have no column {', '.join(map(repr, absent))}; they have {', '.join(map(repr, frame))}"
        )


def refuse_cells(column: pd.Series, bad: NDArray, expected: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        place = f"{column.index.name or 'row'} {column.index[row]}"
        raise InputError(f"column {column.name!r}, {place}: {str(column.iloc[row])!r} is not {expected}")


def _is_blank(column: pd.Series) -> NDArray:
    blank = column.isna()
    return np.asarray(blank if types.is_numeric_dtype(column) else blank | (column.astype(str).str.strip() == ""))


def _as_numbers(column: pd.Series) -> Float[NDArray, "N"]:
    if column.dtype.kind in "mMc":
        return np.full(len(column), np.nan)
    if not types.is_numeric_dtype(column):
        column = pd.to_numeric(column.astype(object), errors="coerce")
    return np.asarray(column.to_numpy(float, na_value=np.nan))


def as_labels(column: pd.Series) -> pd.Series:
    """Cells as text, where 2 and 2.0 are one label: a missing cell turns a column of integers to floats."""
    codes, distinct = pd.factorize(column)
    texts = [
        str(int(v)) if isinstance(v, float | np.floating) and float(v).is_integer() else str(v).strip()
        for v in distinct
    ]
    return pd.Series(np.array([text or None for text in texts] + [None], object)[codes])


def _reason_to_skip(column: pd.Series, family: Family, may_identify: bool) -> str | None:
    column = column[~_is_blank(column)]
    if column.empty:
        return "empty"
    numbers = _as_numbers(column)
    whole = bool(np.all(numbers == np.floor(numbers)))
    numeric = np.mean(~np.isnan(numbers)) >= 0.5  # the rest are then typing errors, which `encode` reports
    if may_identify and (whole or not numeric) and _IDENTIFIER_NAME.fullmatch(str(column.name).strip()):
        return "an identifier"
    if may_identify and whole and len(numbers) >= 5:
        steps = np.diff(np.sort(numbers))
        if steps.min() > 0 and (steps.max() == 1 or (np.median(steps) == 1 and np.all(np.diff(numbers) > 0))):
            return "row numbers"
    if family.categorical:
        distinct = column.nunique()
        return "a different value in most rows" if may_identify and distinct > max(20, len(column) / 2) else None
    if family.continuous and types.infer_dtype(column) == "boolean":
        return "true or false"
    return None if numeric else "dates or times" if column.dtype.kind in "mM" else "text"
