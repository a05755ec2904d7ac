"""Reading CSV, TSV, Excel and Parquet files as people save them."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Collection
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from stickbreak.io.numbers import is_missing, is_number, parse_columns
from stickbreak.models.base import InputError

_TEXT = pd.StringDtype("pyarrow")
_DELIMITERS = "\t;|,"
_TOP_LINES = 200
_PLAIN_NUMBER = r"(?:-?(?:0|[1-9]\d*)(?:\.0|\.\d*[1-9])?(?:e[-+]?\d+)?)?"
_DAMAGED_NUMBER = re.compile(r"^\W*\d|\d\W\d|^#|^[-+]?inf(inity)?$", re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)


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
    return typed.dtype != _TEXT or (parsed.dtype.kind in "if" and typed.str.fullmatch(_PLAIN_NUMBER).all())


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
    try:
        kind = file.suffix.lower()
        if kind in (".parquet", ".pq"):
            frame = pd.read_parquet(file)
            frame = frame.reset_index(drop=frame.index.names == [None])
            frame = frame.set_axis(_row_numbers(len(frame))).rename(columns=str)
            return Table(frame, frame)
        if kind in (".xls", ".ods", ".numbers"):
            raise InputError(f"{kind} files are not read; save it as .xlsx or CSV")
        cells = _sheet_cells(file, sheet) if kind in (".xlsx", ".xlsm") else _text_cells(file, delimiter, encoding)
        typed = _with_header(cells, header)
        return Table(parse_columns(typed, decimal), typed)
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text; name its encoding with --encoding"
        ) from None
    except (ValueError, LookupError, OSError, csv.Error, zipfile.BadZipFile, pa.ArrowException) as error:
        raise InputError(f"{path}: {error}") from None


def _row_numbers(count: int) -> pd.Index:
    return pd.RangeIndex(1, count + 1, name="data row")


def _sheet_cells(file: Path, sheet: str | None) -> pd.DataFrame:
    options: dict[str, Any] = {
        "header": None,
        "dtype": object,
        "keep_default_na": False,
        "engine": "openpyxl",
    }
    sheets = pd.read_excel(file, sheet_name=[sheet] if sheet else None, **options)
    filled = {name: cells for name, cells in sheets.items() if len(cells) > 1} or sheets
    if len(filled) > 1:
        raise InputError(f"several sheets hold data ({', '.join(filled)}); choose one with --sheet")
    # With an exponent, so that a number stored as 1.234 cannot be taken for a thousand.
    cells = next(iter(filled.values())).fillna("")
    return cells.map(lambda cell: _unambiguous(cell) if isinstance(cell, float) else str(cell)).astype(_TEXT)


def _unambiguous(number: float) -> str:
    return re.sub(r"\.\d{3}$", r"\g<0>e0", repr(number))


def _text_cells(file: Path, delimiter: str | None, encoding: str) -> pd.DataFrame:
    with io.TextIOWrapper(pa.input_stream(str(file)), encoding) as stream:  # decompresses by the file's ending
        text = stream.read()
    if "\0" in text:
        raise UnicodeError
    text = re.sub(r"(?m)^ +$", "", text)  # in one column, such a line would be a missing cell
    top = [match[0] for match in islice(re.finditer(r".*\n?", text), _TOP_LINES)]
    delimiter, width = (delimiter, _usual_width(top, delimiter)[0]) if delimiter else _layout(top)
    records, skipped = csv.reader(top, delimiter=delimiter), 0
    for record in records:
        if len(record) == width:
            break
        if len(record) == width - 1 > 1 and not is_number(pd.Series(record, dtype=_TEXT)).any():
            top[skipped] = delimiter + top[skipped]  # R leaves the name of its row names out of the header
            text = "".join(top[: skipped + 1]) + text[len("".join(top[: skipped + 1])) - 1 :]
            break
        if (len(record) > 1 and is_number(pd.Series(record, dtype=_TEXT)).all()) or (
            len(record) > width > 1 and not skipped
        ):
            break  # a ragged row of the table rather than a title, so the reader below reports it
        skipped = records.line_num
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f"{delimiter} \t"):
            ragged.append(row)
        return "skip"

    names = [str(index) for index in range(width)]
    table = arrow_csv.read_csv(
        pa.BufferReader((text[len("".join(top[:skipped])) :] + "\n").encode()),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
        arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    if ragged:
        line = text.count("\n", 0, max(text.find("\n" + ragged[0].text + "\n"), -1) + 1) + 1
        raise InputError(
            f"line {line} has {ragged[0].actual_columns} cells where the others have {width}: {ragged[0].text[:60]!r}"
        )
    return table.to_pandas(types_mapper=lambda _: _TEXT)


def _usual_width(lines: list[str], delimiter: str) -> tuple[int, float]:
    """The commonest number of cells in a line, and the share of lines that have it."""
    widths = [len(record) for record in csv.reader(lines, delimiter=delimiter) if any(map(str.strip, record))]
    if not widths:
        raise InputError("the file is empty")
    width, count = Counter(reversed(widths)).most_common(1)[0]
    return width, count / len(widths)


def _layout(lines: list[str]) -> tuple[str, int]:
    """The delimiter that splits the most lines evenly. A comma loses ties, since it may be a decimal mark."""
    layouts = {delimiter: _usual_width(lines, delimiter) for delimiter in _DELIMITERS}
    split = [delimiter for delimiter, (width, share) in layouts.items() if width > 1 and share >= 0.5]
    best = split[0] if split and layouts[split[0]][1] >= 0.8 else max(split, key=lambda d: layouts[d][1], default="\t")
    filled = pd.Series([line.strip() for line in lines if line.strip()], dtype=_TEXT)
    if best == "," and layouts[best][0] == 2:
        numbers = is_number(filled) & ~filled.str.contains(".", regex=False)
        body = filled.iloc[int(numbers.argmax()) :]
        if numbers.any() and (numbers | is_missing(filled)).iloc[-len(body) :].all():
            heading = filled.iloc[: -len(body)]
            if heading.empty:
                raise InputError(
                    f"{body.iloc[0]!r} could be two columns, or one with a decimal comma; say which with --delimiter , "
                    "or --delimiter ';'"
                )
            if "," not in heading.iloc[-1]:
                return "\t", 1
    if best == "\t" and layouts[best][0] == 1 and layouts[","][0] == 1:
        quoted = filled.str.startswith('"').mean() > 0.5
        return "," if quoted else "\t", 1
    return best, layouts[best][0]


def _with_header(cells: pd.DataFrame, header: bool | None) -> pd.DataFrame:
    """Drop what surrounds the table, and name its columns."""
    cells = cells.apply(lambda column: column.str.strip())
    filled = (cells != "").to_numpy(bool)
    if not filled.any():
        raise InputError("the file is empty")
    rows = np.flatnonzero(filled.any(1))
    cells, filled = cells.iloc[rows[0] : rows[-1] + 1], filled[rows[0] : rows[-1] + 1]
    named_at, first = _find_header(cells.head(_TOP_LINES), header)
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
    return body.set_axis(names, axis=1).set_axis(_row_numbers(len(body)))


def _find_header(top: pd.DataFrame, header: bool | None) -> tuple[int | None, int]:
    """The positions of the header, if there is one, and of the first row of data."""
    filled = (top != "").to_numpy(bool)
    number, missing = top.apply(is_number).to_numpy(bool), top.apply(is_missing).to_numpy(bool)
    numeric = number.sum(0) * 2 >= np.maximum((~missing).sum(0) - 5, 1)
    width = filled[len(top) // 2 :].any(0).sum()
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
