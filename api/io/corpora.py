"""Reading documents: lines, a folder or a table's column of text, or counts in the usual formats."""

import re
from collections.abc import Iterator
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from stickbreak.io import bags, tables
from stickbreak.io.lines import lines, reading
from stickbreak.models.base import InputError
from stickbreak.models.corpus import Corpus, gather
from stickbreak.models.table import require_columns
from stickbreak.models.vocabulary import Stream

FORMATS = ("lines", "table", "ldac", "uci", "mm")
_TABLE_NAME = re.compile(r"(?i).*\.(csv|tsv|xls[xm]?|ods|parquet|pq)(\.gz|\.bz2)?")
_SNIFFED_LINES = 20
_PROSE_WORDS = 4


def read_corpus(
    path: str | PathLike[str],
    *,
    format: str | None = None,
    column: str | None = None,
    words: str | PathLike[str] | None = None,
    stream: bool = False,
    encoding: str = "utf-8-sig",
) -> Any:
    """Read documents for a topic model. Files may be gzipped.

    Text comes back as a Series of texts, and counts as a `Corpus`.

    Args:
        path: a file, or a folder with a document in each file.
        format: "lines" (a document a line), "table", "ldac", "uci" or "mm" (Matrix Market). Left out, it is found.
        column: the column of a table that holds the text.
        words: for counts, a file with the word of each number, one a line.
        stream: return a `Stream`, which SVI fits without holding the documents in memory.
    """
    source = Path(path).expanduser()
    kind = find_format(source, format, column, encoding)
    if kind in bags.READERS:
        names = None if words is None else [line.strip() for line in lines(Path(words).expanduser(), encoding)]
        if stream:
            return Stream(lambda: bags.READERS[kind](source, encoding, names, True), names)
        with reading(source):
            return Corpus(gather(bags.READERS[kind](source, encoding, names, False), on_disk=False), names)
    if words is not None:
        raise InputError(f"{path} holds text, so it needs no list of words")
    if kind == "table":
        texts = text_column(tables.read(source, None, None, True, None, encoding), column)
        return Stream(texts) if stream else texts
    files = folder_files(source) if kind == "folder" else {}

    def documents() -> Iterator[str]:
        return (_whole(file, encoding) for file in files.values()) if files else lines(source, encoding)

    if stream:
        return Stream(documents)
    return pd.Series(list(documents()), list(files) or None, object).str.strip()


def names_table(source: Path) -> bool:
    return bool(_TABLE_NAME.fullmatch(source.name))


def find_format(source: Path, given: str | None, column: str | None, encoding: str) -> str:
    if given not in (None, *FORMATS):
        raise InputError(f"format must be one of {', '.join(FORMATS)}, not {given!r}")
    if source.is_dir():
        return "folder"
    if not source.is_file():
        raise InputError(f"{source}: no such file or folder")
    if given or column or names_table(source):
        return given or "table"
    top = list(islice(filter(str.strip, lines(source, encoding)), _SNIFFED_LINES))
    if not top:
        raise InputError(f"{source} is empty")
    if top[0].lstrip().lower().startswith("%%matrixmarket"):
        return "mm"
    if 2 * sum(bool(re.fullmatch(r"\s*\d+(\s+\d+:\S+)+\s*|\s*0\s*", line)) for line in top) > len(top):
        return "ldac"
    if 2 * sum(bool(re.fullmatch(r"[\s\d.,;:+\-eE]+", line)) for line in top) > len(top):
        return "uci"
    if len(top) > 1 and len({line.count("\t") for line in top}) == 1 and all("\t" in line.strip() for line in top):
        raise InputError(f"{source} looks like a table: choose its text with --column, or give --format lines")
    return "lines"


def text_column(table: tables.Table, column: str | None) -> pd.Series:
    """Without a name, the only column, or the only one that reads like prose."""
    cells = table.typed
    if column is None:
        prose = [name for name in cells if cells[name].head(1000).astype(str).str.count(r"\S+").mean() >= _PROSE_WORDS]
        if len(candidates := prose or list(cells)) != 1:
            raise InputError(f"choose the column that holds the text with --column: {', '.join(map(repr, candidates))}")
        column = candidates[0]
    require_columns(cells, [column])
    return cells[column].astype(object).where(table.parsed[column].notna()).reset_index(drop=True)


def _whole(file: Path, encoding: str) -> str:
    try:
        return "".join(lines(file, encoding))
    except InputError as error:
        raise InputError(f"{error}, or if it is no text, move it out of the folder") from None


def folder_files(folder: Path) -> dict[str, Path]:
    """By their names within the folder."""
    found = (
        file for file in folder.rglob("*") if file.is_file() and file.name.lower() not in ("thumbs.db", "desktop.ini")
    )
    files = sorted(file for file in found if not any(part.startswith(".") for part in file.relative_to(folder).parts))
    if not files:
        raise InputError(f"{folder} holds no files")
    return {file.relative_to(folder).as_posix(): file for file in files}
