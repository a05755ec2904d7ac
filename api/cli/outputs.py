"""The files that commands write."""

import os
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import pandas as pd

from stickbreak.cli.kinds import kind_of
from stickbreak.comparison import Comparison
from stickbreak.io.export import write_table
from stickbreak.models.base import InputError
from stickbreak.results import Fit, approximation

_REPORT = "report.html"


def _is_folder(path: Path) -> bool:
    return path.is_dir() or not path.suffix


def check_outputs(
    outputs: Sequence[Path], inputs: Sequence[Path], endings: Sequence[str] | None, tables: Sequence[str] = ()
) -> None:
    """Refuse, before any long work, an output that cannot be written or would replace an input.

    A folder is allowed where `tables` names the files that go into it. Without `endings`, any will do.
    """
    for path in outputs:
        folder = tables and _is_folder(path)
        if endings is None and path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if endings and not folder and (path.is_dir() or path.suffix.lower() not in endings):
            raise InputError(
                f"cannot write {path}: name {'a folder or ' * bool(tables)}a file ending in {', '.join(endings)}"
            )
        for file in [path / name for name in (_REPORT, *tables)] if folder else [path]:
            if file.exists() and any(source.exists() and file.samefile(source) for source in inputs):
                raise InputError(f"writing {file} would replace the input; choose another output")
            if any(source.is_dir() and file.resolve().is_relative_to(source.resolve()) for source in inputs):
                raise InputError(f"{path} is inside the folder of documents; choose another output")
            parent = next(above for above in file.absolute().parents if above.exists())
            if not parent.is_dir() or not os.access(parent, os.W_OK):
                raise InputError(f"cannot write {path}: {parent} is not a writable folder")


def note(path: Path) -> None:
    print(f"Wrote {path}", file=sys.stderr)


def write_report(subject: Fit | Comparison, path: Path, layout: str) -> Path:
    from stickbreak.report import pages  # Matplotlib is slow to import

    if isinstance(subject, Comparison):
        return pages.write_comparison_report(subject, path, layout)
    return pages.write_fit_report(subject, path, layout)


def write_outputs(
    outputs: Sequence[Path], rows: pd.DataFrame, fits: Sequence[Fit], comparison: Comparison | None, layout: str
) -> None:
    """With several methods, the tables are those of the comparison's reference."""
    leading = min(fits, key=approximation)
    kind = kind_of(leading)
    tables = cache(lambda: kind.tables(leading, rows))
    for output in outputs:
        if _is_folder(output):
            for fit in fits:
                note(fit.save(output / f"{fit.method}.nc"))
            for name, table in zip(kind.TABLES, tables(), strict=False):
                write_table(table, output / name)
                note(output / name)
            note(write_report(comparison or leading, output / _REPORT, layout))
        elif output.suffix.lower() == ".nc":
            note(leading.save(output))
        elif output.suffix.lower() == ".html":
            note(write_report(comparison or leading, output, layout))
        else:
            write_table(tables()[0], output)
            note(output)
