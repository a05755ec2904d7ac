"""Turning columns of text into numbers, whichever decimal mark the file uses."""

import pandas as pd

from stickbreak.models.base import InputError

TEXT = pd.StringDtype("pyarrow")
MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "<na>", "?", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}"]
_SPACES = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}]"
_SAMPLE = 2000


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+|[1-9]\d{{0,2}}(?:{_SPACES}\d{{3}})+)"
    return rf"[-+{chr(0x2212)}]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def is_missing(cells: pd.Series) -> pd.Series:
    return cells.isna() | cells.str.lower().isin(MISSING)


def is_number(cells: pd.Series) -> pd.Series:
    return cells.str.fullmatch(f"(?:{_PATTERNS['.']})|(?:{_PATTERNS[',']})", na=False)


def parse_columns(cells: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    """Blank the missing cells, and convert each column of numbers. Other columns stay text."""
    columns = {name: column.mask(is_missing(column)) for name, column in cells.items()}
    numeric = [name for name, column in columns.items() if _mostly_numbers(column)]
    proofs = {name: _proven_marks(columns[name]) for name in numeric}
    in_file = set().union(*proofs.values())
    for name in numeric:
        column = columns[name]
        marks = {decimal} if decimal else proofs[name] or in_file
        with_comma = column.str.contains(",", regex=False, na=False)
        if len(marks) != 1 and with_comma.any():
            row = with_comma.idxmax()
            raise InputError(
                f"column {name!r}, data row {row}: the comma in {column[row]!r} could mark decimals or thousands; "
                "say which with --decimal , or --decimal ."
            )
        columns[name] = _converted(column, next(iter(marks)) if len(marks) == 1 else ".")
    return pd.DataFrame(columns)


def _mostly_numbers(column: pd.Series) -> bool:
    sample = column.dropna().head(_SAMPLE)
    return bool(0 < len(sample) <= 2 * is_number(sample).sum())


def _proven_marks(column: pd.Series) -> set[str]:
    """The decimal marks that some cell can only be read with."""
    if not column.str.contains(",", regex=False, na=False).any():
        column = column.dropna().head(_SAMPLE)
    point, comma = (column.str.fullmatch(_PATTERNS[mark], na=False) for mark in ".,")
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def _converted(column: pd.Series, decimal: str) -> pd.Series:
    if column.str.fullmatch(r"0\d+|\d{16,}", na=False).any():
        return column  # codes such as 007, which a number would not keep
    valid = column.str.fullmatch(_PATTERNS[decimal], na=False)
    plain = column
    if column.str.contains(r"[^-+0-9.eE]" if decimal == "." else r"[^-+0-9]", na=False).any():
        plain = column.str.replace(f"{_SPACES}|[{'.,'.replace(decimal, '')}]", "", regex=True)
        plain = plain.str.replace(decimal, ".", regex=False).str.replace(chr(0x2212), "-", regex=False)
    if not (valid | column.isna()).all():
        return plain.where(valid, column)  # stays text, so the bad cell is named only if the column is used
    numbers = plain.astype("float64[pyarrow]").astype(float)
    return numbers.astype(int) if (numbers % 1 == 0).all() and numbers.abs().max() < 2**53 else numbers
