"""Finding the table and its header among the cells of a file."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from stickbreak.io.numbers import is_missing, is_number
from stickbreak.models.base import InputError

_TOP_ROWS = 200
_MOST_HEADINGS = 5
_DAMAGED_NUMBER = re.compile(r"^\W*\d|\d\W\d|^#|^[-+]?inf(inity)?$", re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)


def with_header(cells: pd.DataFrame, header: bool | None) -> pd.DataFrame:
    """Drop what surrounds the table, and name its columns."""
    cells = cells.apply(lambda column: column.str.strip())
    filled = (cells != "").to_numpy(bool)
    if not filled.any():
        raise InputError("the file is empty")
    rows = np.flatnonzero(filled.any(1))
    cells, filled = cells.iloc[rows[0] : rows[-1] + 1], filled[rows[0] : rows[-1] + 1]
    named_at, first = _find_header(cells.head(_TOP_ROWS), header)
    used = filled[first if named_at is None else named_at :].any(0)
    if first >= len(cells):
        raise InputError("there is a header but no rows")
    body = cells.iloc[first:, used]
    if named_at is None:
        names = [f"column{index + 1}" for index in range(body.shape[1])]
    else:
        names = [name or f"Unnamed: {index}" for index, name in enumerate(cells.iloc[named_at, used])]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"two columns are named {repeated[0]!r}")
    for name, cell in zip(names, body.iloc[-1], strict=True):
        if _TOTAL.fullmatch(cell) and (body.iloc[:, names.index(name)] == cell).sum() == 1:
            raise InputError(f"the last row ({cell!r}) looks like a summary rather than data; remove it")
    return body.set_axis(names, axis=1)


def _find_header(top: pd.DataFrame, header: bool | None) -> tuple[int | None, int]:
    """The positions of the header, if there is one, and of the first row of data."""
    filled = (top != "").to_numpy(bool)
    number, missing = top.apply(is_number).to_numpy(bool), top.apply(is_missing).to_numpy(bool)
    numeric = number.sum(0) * 2 >= np.maximum((~missing).sum(0) - _MOST_HEADINGS, 1)
    width = filled[len(top) // 2 :].any(0).sum()
    # A title fills few cells, and a heading has words where the numeric columns have numbers.
    title = (filled.sum(1) * 2 < width) | ((filled.sum(1) == 1) & filled[:, 0] & (width > 1))
    text = (~number & ~missing)[:, numeric].sum(1) > number[:, numeric].sum(1) if numeric.any() else ~title
    start = int((filled.any(1) & ~(title & (text | ~numeric.any() | ~number.any(1)))).argmax())

    def after(row: int) -> int:
        return row + 1 + int(filled[row + 1 :].any(1).argmax()) if filled[row + 1 :].any() else len(top)

    if header is False:
        return None, start
    if header or not numeric.any():
        return start, after(start)
    words = (~number & ~missing)[:, numeric]
    headings = [row for row in range(start, int((~text & filled.any(1)).argmax())) if filled[row].any()]
    while width == 1 and len(headings) > 1 and _DAMAGED_NUMBER.search("".join(top.iloc[headings[-1]])):
        headings.pop()  # in one column, only its look tells a bad first value from a header under a title
    if (
        len(headings) > 1
        and width > 1
        and not title[headings[-2]]
        and filled[headings[-2]].sum() >= filled[headings[-1]].sum()
    ):
        raise InputError(
            f"the rows {', '.join(top.iloc[headings[-2]])[:40]!r} and {', '.join(top.iloc[headings[-1]])[:40]!r} "
            "both look like headers; keep one"
        )
    if headings or words[start].any():
        named_at = headings[-1] if headings else start
        return named_at, after(named_at)
    steps = [_counts_up(top.iloc[row, numeric]) for row in range(start, min(start + 4, len(top)))]
    if steps[0] and not any(steps[1:]) and len(steps) > 1:
        raise InputError(
            f"the first row ({', '.join(top.iloc[start])[:40]}) could be a header or data; "
            "say which with --header or --no-header"
        )
    return None, start


def _counts_up(cells: pd.Series) -> bool:
    """Whether these are headings such as 0, 1, 2 or 2019, 2020."""
    whole = [int(cell) for cell in cells if cell.isdecimal()]
    if len(whole) < max(2, len(cells) - 1):
        return False
    return (whole[0] in (0, 1) or 1900 <= whole[0] <= 2100) and whole == list(range(whole[0], whole[0] + len(whole)))
