"""From the options about a table's columns to a family."""

from argparse import Namespace
from collections.abc import Collection
from functools import partial
from typing import Any

import pandas as pd

from stickbreak import models
from stickbreak.models.base import InputError
from stickbreak.models.table import Schema, require_columns

_FAMILIES: dict[str, Any] = {
    "gaussian": models.Gaussian,
    "diagonal": partial(models.Gaussian, "diagonal"),
    "student-t": models.StudentT,
    "poisson": models.Poisson,
    "negative-binomial": models.NegativeBinomial,
    "bernoulli": models.Bernoulli,
    "categorical": models.Categorical,
    "multinomial": models.Multinomial,
}


def named_columns(table: pd.DataFrame, given: list[str]) -> list[str]:
    listed = [name.strip() for text in given for name in ([text] if text in table else text.split(","))]
    require_columns(table, listed)
    return list(dict.fromkeys(listed))


def family_and_columns(
    options: Namespace, table: pd.DataFrame, skipped: Collection[str]
) -> tuple[models.Family, tuple[str, ...] | None]:
    """The columns are None where the model can choose them. `skipped` are modelled only if asked for."""
    names = partial(named_columns, table)
    if options.family == "autoregressive":
        family: models.Family = models.Autoregressive(1 if options.order is None else options.order)
    else:
        family = _FAMILIES[options.family or "gaussian"]()
    extra = {tuple(names(options.categorical)): models.Categorical(), tuple(names(options.counts)): models.Poisson()}
    claimed = [*names(options.exclude), *(name for group in extra for name in group)]
    suited = (
        name for name, reason in Schema.reasons_to_skip(table, family).items() if not reason and name not in skipped
    )
    columns = tuple(name for name in names(options.columns) or suited if name not in claimed)
    cells = table[list(columns)]
    if not options.family and columns and (cells.isin([0, 1]) | cells.isna()).all(axis=None):
        family = models.Bernoulli()
    if any(extra):
        family = models.Product({group: part for group, part in ({columns: family} | extra).items() if group})
    elif claimed and not columns:
        raise InputError("no column is left to model")
    return family, columns if (claimed or options.columns) and not any(extra) else None
