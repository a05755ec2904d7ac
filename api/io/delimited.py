"""Cutting delimited text into cells, whichever delimiter it uses."""

import csv
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from stickbreak.io.lines import open_text
from stickbreak.io.numbers import TEXT, is_missing, is_number
from stickbreak.models.base import InputError

_DELIMITERS = "\t;|,"
_TOP_LINES = 200


def text_cells(file: Path, delimiter: str | None, encoding: str) -> pd.DataFrame:
    with open_text(file, encoding) as stream:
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
        if len(record) == width - 1 > 1 and not is_number(pd.Series(record, dtype=TEXT)).any():
            top[skipped] = delimiter + top[skipped]  # R leaves the name of its row names out of the header
            text = "".join(top[: skipped + 1]) + text[len("".join(top[: skipped + 1])) - 1 :]
            break
        if (len(record) > 1 and is_number(pd.Series(record, dtype=TEXT)).all()) or (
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
    return table.to_pandas(types_mapper=lambda _: TEXT)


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
    filled = pd.Series([line.strip() for line in lines if line.strip()], dtype=TEXT)
    # Texts with a semicolon in each, under a header that only the comma splits.
    if (
        layouts[","][0] > 1
        and layouts[","][1] == 1
        and best not in filled.iloc[0]
        and re.search(r"[^\W\d] [^\W\d]", filled.iloc[-1])
    ):
        best = ","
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
