"""What the experiment scripts share: an output folder, and writing to it."""

import argparse
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from stickbreak.io.export import write_table
from stickbreak.models.base import InputError


def run_script(experiment: Callable[[Path], None], name: str) -> None:
    parser = argparse.ArgumentParser(description=experiment.__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("results") / name, help="default: %(default)s")
    folder = parser.parse_args().output
    folder.mkdir(parents=True, exist_ok=True)
    try:
        experiment(folder)
    except InputError as error:
        parser.exit(1, f"error: {error}\n")
    print(f"Tables and figures are in {folder}")


def show(table: pd.DataFrame, path: Path) -> None:
    write_table(table, path)
    print(table.to_string(index=False, float_format="{:.3f}".format), end="\n\n", flush=True)
