"""What the commands share between kinds of model."""

from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from stickbreak.inference.methods import Method
from stickbreak.io import tables
from stickbreak.models.base import InputError


class Job(NamedTuple):
    model: Any
    data: Any
    rows: pd.DataFrame
    """The user's table, to which results are added."""
    default_method: Method
    check_method: Callable[[Method], None]


def read_table(options: Namespace) -> tables.Table:
    layout = options.delimiter, options.decimal, options.header, options.sheet
    return tables.read(options.file, *layout, options.encoding)


def refuse_options(options: Namespace, names: Sequence[str], subject: str) -> None:
    if given := [name for name in names if getattr(options, name, None) is not None]:
        raise InputError(f"--{given[0]} does not apply to {subject}")


def with_results(table: pd.DataFrame, results: Mapping[str, Any]) -> pd.DataFrame:
    """The user's table with result columns added, under names that replace none of its own."""
    prefix = ""
    while any(prefix + name in table for name in results):
        prefix += "fit_"
    return table.assign(**{prefix + name: values for name, values in results.items()})
