"""What the commands do for an Indian buffet process."""

from argparse import Namespace
from functools import partial
from typing import Any

import pandas as pd

from stickbreak import models, wording
from stickbreak.cli.families import named_columns
from stickbreak.cli.jobs import Job, read_table, refuse_options, with_results
from stickbreak.feature_fit import FeatureFit
from stickbreak.inference.features.engine import FeatureEngine
from stickbreak.inference.methods import Gibbs
from stickbreak.inference.sweeping.run import check_method
from stickbreak.models.base import InputError, NDArray
from stickbreak.models.table import Schema

TABLES = ("assignments.csv", "features.csv", "reconstruction.csv")
_PRINTED_FEATURES = 20


def job(options: Namespace) -> Job:
    table, columns = read_table(options), None
    if options.columns or options.exclude:
        suited = (
            name for name, reason in Schema.reasons_to_skip(table.parsed, models.Bernoulli()).items() if not reason
        )
        excluded = named_columns(table.parsed, options.exclude)
        if not (
            columns := [name for name in named_columns(table.parsed, options.columns) or suited if name not in excluded]
        ):
            raise InputError("no column is left to model")
    settings = {name: getattr(options, name) for name in ("concentration", "signal", "noise", "truncation")}
    model = models.IndianBuffet(options.likelihood, columns=columns, **settings)
    matrix = model.prepare(table.parsed)
    return Job(
        model,
        matrix,
        table.for_export(matrix.schema.columns),
        Gibbs(),
        partial(check_method, FeatureEngine(model, matrix)),
    )


def _by_feature(chances: NDArray) -> dict[str, NDArray]:
    return {f"has_feature_{feature}": column for feature, column in enumerate(chances.T)}


def tables(fit: FeatureFit, rows: pd.DataFrame) -> list[pd.DataFrame]:
    weights = pd.DataFrame([fit.offset, *fit.features], columns=fit.columns)
    facts = {
        "feature": ["offset", *map(str, range(fit.num_features))],
        "rows": [len(rows), *fit.assignments.sum(0)],
        "stability": [1, *fit.stability],
    }
    described = with_results(weights, facts)
    return [
        with_results(rows, _by_feature(fit.assignments)),
        described[[*described.columns[-len(facts) :], *fit.columns]],
        rows.assign(**dict(zip(fit.columns, fit.reconstruction().T, strict=True))),
    ]


def predict(fit: FeatureFit, options: Namespace) -> tuple[pd.DataFrame, dict[str, Any]]:
    refuse_options(options, ("format", "column", "words"), "an Indian buffet process")
    table = read_table(options)
    results = _by_feature(fit.predict(table.parsed)) | {"log_density": fit.log_predictive(table.parsed)}
    return table.for_export(fit.columns), results


def findings(fit: FeatureFit) -> list[str | pd.DataFrame]:
    shown = fit.feature_table(4).head(_PRINTED_FEATURES).round({"rows": 1, "stability": 2}).reset_index()
    return [wording.feature_count(fit), *[shown] * bool(len(shown))]


def data_json(fit: FeatureFit) -> dict[str, Any]:
    return {"rows": len(fit.matrix.values), "columns": fit.columns, "left_out": fit.matrix.schema.left_out}


def fit_json(fit: FeatureFit) -> dict[str, Any]:
    return {
        name: getattr(fit, name) for name in ("num_features", "features", "offset", "noise", "stability", "assignments")
    }
