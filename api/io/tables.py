"""Reading CSV, TSV, Excel and Parquet files as people save them."""

import re
from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from stickbreak.io.delimited import text_cells
from stickbreak.io.headers import with_header
from stickbreak.io.lines import reading
from stickbreak.io.numbers import TEXT, parse_columns
from stickbreak.models.base import InputError

_PLAIN_NUMBER = r"(?:-?(?:0|[1-9]\d*)(?:\.0|\.\d*[1-9])?(?:e[-+]?\d+)?)?"


class Table(NamedTuple):
    parsed: pd.DataFrame
    typed: pd.DataFrame
    """The cells as they stand in the file."""

    def for_export(self, modelled: Collection[str]) -> pd.DataFrame:
        """Columns that were not modelled stay as typed, unless they hold plain numbers that lose nothing."""
        lossy = [
            name
            for name in self.parsed
            if name not in modelled and not _reads_back(self.parsed[name], self.typed[name])
        ]
        return self.parsed.assign(**{name: self.typed[name] for name in lossy})


def _reads_back(parsed: pd.Series, typed: pd.Series) -> bool:
    return typed.dtype != TEXT or (parsed.dtype.kind in "if" and typed.str.fullmatch(_PLAIN_NUMBER).all())


def read_table(
    path: str | PathLike[str],
    *,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """Read a table, finding its delimiter, decimal mark and header unless they are given.

    Title rows and blank lines are skipped. Without a header the columns are named column1, column2, ...
    The index counts data rows from 1.
    """
    return read(path, delimiter, decimal, header, sheet, encoding).parsed


def read(
    path: str | PathLike[str],
    delimiter: str | None,
    decimal: str | None,
    header: bool | None,
    sheet: str | None,
    encoding: str,
) -> Table:
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"{path}: no such file")
    if decimal not in (None, ".", ",") or (delimiter is not None and len(delimiter) != 1):
        raise InputError("the decimal mark must be . or , and the delimiter one character")
    with reading(path, encoding):
        kind = file.suffix.lower()
        if kind in (".parquet", ".pq"):
            frame = pd.read_parquet(file)
            frame = frame.reset_index(drop=frame.index.names == [None])
            frame = _numbered(frame).rename(columns=str)
            return Table(frame, frame)
        if kind in (".xls", ".ods", ".numbers"):
            raise InputError(f"{kind} files are not read; save it as .xlsx or CSV")
        cells = _sheet_cells(file, sheet) if kind in (".xlsx", ".xlsm") else text_cells(file, delimiter, encoding)
        typed = _numbered(with_header(cells, header))
        return Table(parse_columns(typed, decimal), typed)


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="data row"))


def _sheet_cells(file: Path, sheet: str | None) -> pd.DataFrame:
    options: dict[str, Any] = {"header": None, "dtype": object, "keep_default_na": False, "engine": "openpyxl"}
    sheets = pd.read_excel(file, sheet_name=[sheet] if sheet else None, **options)
    filled = {name: cells for name, cells in sheets.items() if len(cells) > 1} or sheets
    if len(filled) > 1:
        raise InputError(f"several sheets hold data ({', '.join(filled)}); choose one with --sheet")
    # With an exponent, so that a number stored as 1.234 cannot be taken for a thousand.
    cells = next(iter(filled.values())).fillna("")
    return cells.map(lambda cell: _unambiguous(cell) if isinstance(cell, float) else str(cell)).astype(TEXT)


def _unambiguous(number: float) -> str:
    return re.sub(r"\.\d{3}$", r"\g<0>e0", repr(number))
