"""Putting rows in order by a column of numbers, dates or times of day."""

import numpy as np
import pandas as pd
from jaxtyping import Int
from pandas.tseries.api import guess_datetime_format

from stickbreak.models.base import InputError, NDArray
from stickbreak.models.table import as_labels, refuse_cells

# Besides those that pandas guesses.
_DAYS = ("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_LAYOUTS = ("ISO8601", "%m/%Y", "%b-%y", "%b %Y", "%B %Y", *_DAYS, *(f"{day} %H:%M" for day in _DAYS), *_CLOCKS)
_QUARTER_OR_WEEK = r"^(\d{4})[- ]?[QW](\d\d?)$"


def in_time(column: pd.Series, sequences: Int[NDArray, "N"]) -> Int[NDArray, "N"]:
    readings = _readings(column)
    rows, *others = (np.lexsort((times, sequences)) for times in readings)
    if any((other != rows).any() for other in others):
        raise InputError(
            f"column {column.name!r}: the order depends on whether the day or the month comes first; "
            "write dates as year-month-day"
        )
    times = readings[0][rows]
    if (tied := (times[1:] == times[:-1]) & (np.diff(sequences[rows]) == 0)).any():
        first, second = rows[tied.argmax() :][:2]
        raise InputError(
            f"column {column.name!r} has {str(column.iloc[first])!r} in both {column.index.name or 'row'} "
            f"{column.index[first]} and {column.index[second]}; if these belong to different sequences, name the "
            "column that says which"
        )
    return np.asarray(rows)


def _readings(column: pd.Series) -> list[NDArray]:
    """Every way to read the whole column as something that sorts."""
    sorts = column.dtype.kind in "iufmM" or (isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered)
    cells = column if sorts else as_labels(column)
    refuse_cells(column, cells.isna().to_numpy(), "a time; even a missing step needs one")
    if sorts:
        return [_ranks(cells)]
    first = cells.iloc[0]
    guesses = (guess_datetime_format(first, dayfirst=day_first) for day_first in (False, not first[:4].isdigit()))
    layouts = [
        layout for layout in dict.fromkeys([*guesses, *_LAYOUTS]) if layout and _dates(cells[:1], layout).count()
    ]
    readings = [pd.to_numeric(cells, errors="coerce"), *(_dates(cells, layout) for layout in layouts)]
    readings.append(cells.str.extract(_QUARTER_OR_WEEK).astype(float) @ np.array([100, 1]))
    whole = [reading for reading in readings if reading.notna().all()]
    if not whole:
        unread = max(readings, key=pd.Series.count).isna().to_numpy()
        refuse_cells(column, unread, "a time that can be read; write all as numbers, or as in 2024-01-31 13:00")
    return list(map(_ranks, whole))


def _dates(cells: pd.Series, layout: str) -> pd.Series:
    return pd.to_datetime(cells, format=layout, errors="coerce", utc=True)


def _ranks(times: pd.Series) -> NDArray:
    if times.dtype.kind == "f":  # 11.2023 is a month, although it reads as a number
        months, years = np.divmod(np.round(times.to_numpy(float) * 1e4, 6), 1e4)
        if np.isin(months, range(1, 13)).all() and np.isin(years, range(1800, 2200)).all() and np.ptp(months):
            return np.asarray(12 * years + months)
    return np.asarray(pd.factorize(times, sort=True)[0])
