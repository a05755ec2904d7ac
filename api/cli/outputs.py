"""The files that commands write."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from stickbreak.comparison import Comparison
from stickbreak.io.export import write_table
from stickbreak.mixture_fit import MixtureFit
from stickbreak.models.base import InputError, NDArray

_FOLDER_FILES = ("report.html", "labels.csv", "clusters.csv")


def _is_folder(path: Path) -> bool:
    return path.is_dir() or not path.suffix


def check_outputs(
    outputs: Sequence[Path], inputs: Sequence[Path], endings: Sequence[str], folders: bool = False
) -> None:
    """Refuse, before any long work, an output that cannot be written or would replace an input."""
    for path in outputs:
        folder = folders and _is_folder(path)
        if not folder and (path.is_dir() or path.suffix.lower() not in endings):
            raise InputError(
                f"cannot write {path}: name {'a folder or ' * folders}a file ending in {', '.join(endings)}"
            )
        for file in [path / name for name in _FOLDER_FILES] if folder else [path]:
            if file.exists() and any(source.exists() and file.samefile(source) for source in inputs):
                raise InputError(f"writing {file} would replace the input; choose another output")
            parent = next(above for above in file.absolute().parents if above.exists())
            if not parent.is_dir() or not os.access(parent, os.W_OK):
                raise InputError(f"cannot write {path}: {parent} is not a writable folder")


def note(path: Path) -> None:
    print(f"Wrote {path}", file=sys.stderr)


def with_results(table: pd.DataFrame, results: Mapping[str, NDArray]) -> pd.DataFrame:
    """The user's table with result columns added, under names that replace none of its own."""
    prefix = ""
    while any(prefix + name in table for name in results):
        prefix += "fit_"
    return table.assign(**{prefix + name: values for name, values in results.items()})


def write_outputs(
    outputs: Sequence[Path], table: pd.DataFrame, fits: Sequence[MixtureFit], comparison: Comparison | None
) -> None:
    """With several methods, the labels are those of the comparison's reference."""
    leading = min(fits, key=lambda fit: fit.method == "svi")
    for output in outputs:
        files = [output]
        if _is_folder(output):
            for fit in fits:
                note(fit.save(output / f"{fit.method}.nc"))
            report, labels, clusters = (output / name for name in _FOLDER_FILES)
            write_table(leading.clusters(), clusters)
            note(clusters)
            files = [labels, report]
        for file in files:
            if file.suffix.lower() == ".nc":
                leading.save(file)
            elif file.suffix.lower() == ".html":
                (comparison or leading).report(file)
            else:
                write_table(with_results(table, {"cluster": leading.labels, "uncertainty": leading.uncertainty}), file)
            note(file)
