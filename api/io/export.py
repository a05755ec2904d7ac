"""Writing tables in which users' text stays text."""

from pathlib import Path
from typing import IO, Any

import pandas as pd

from stickbreak.io.atomic import replacing
from stickbreak.models.base import InputError

TABLE_ENDINGS = (".csv", ".tsv", ".xlsx", ".parquet")
_EXCEL_ROWS = 1_048_575
_FORMULA = r"^(?![-+]?[\d.,]+(?:[eE][-+]?\d+)?$)(?=\s*[=+\-@]|[\t\r])"


def write_table(table: pd.DataFrame, path: Path) -> None:
    kind = path.suffix.lower()
    if kind not in TABLE_ENDINGS:
        raise InputError(f"cannot write a table to {path}: end the name with one of {', '.join(TABLE_ENDINGS)}")
    with replacing(path) as scratch:
        if kind == ".parquet":
            table.to_parquet(scratch, index=False)
        elif kind == ".xlsx":
            _write_workbook(table, scratch)
        else:
            write_text(table, scratch, "\t" if kind == ".tsv" else ",")


def write_text(table: pd.DataFrame, target: Path | IO[str], delimiter: str = ",") -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def guarded(cells: Any) -> Any:
        if cells.dtype.kind != "O":
            return cells
        return cells.astype("string[python]").str.replace(_FORMULA, "'", regex=True)

    safe = table.apply(guarded).set_axis(guarded(table.columns.astype(str)), axis=1)
    safe.to_csv(target, sep=delimiter, index=False)


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    if len(table) > _EXCEL_ROWS:
        raise InputError(f"a workbook holds at most {_EXCEL_ROWS} rows; write CSV or Parquet")
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        table.to_excel(writer, index=False)
        for row in writer.book.active.iter_rows():
            for cell in row:
                if cell.data_type in "fe":
                    cell.data_type = "s"
