"""What the commands do for a mixture, grouped or not."""

import sys
from argparse import Namespace
from functools import partial
from typing import Any

import pandas as pd

from stickbreak import models, wording
from stickbreak.cli.families import family_and_columns, named_columns
from stickbreak.cli.jobs import Job, read_table, refuse_options, with_results
from stickbreak.grouped_fit import GroupedFit
from stickbreak.inference.components.run import check_method, default_method
from stickbreak.io.tables import Table
from stickbreak.mixture_fit import MixtureFit

TABLES = ("labels.csv", "clusters.csv", "groups.csv")


def job(options: Namespace) -> Job:
    table = read_table(options)
    return job_of(_model(options, table.parsed), table)


def job_of(model: models.DPMixture, table: Table) -> Job:
    prepared = model.prepare(table.parsed)
    rows = table.for_export(prepared.schema.columns)
    return Job(model, table.parsed, rows, default_method(prepared), partial(check_method, prepared))


def _model(options: Namespace, table: pd.DataFrame) -> models.DPMixture:
    groups = named_columns(table, getattr(options, "group", []))
    family, columns = family_and_columns(options, table, groups)
    shared = {"truncation": options.truncation, "columns": columns}
    if not groups:
        prior = {"discount": options.discount, "expected_clusters": options.expected_clusters}
        return models.DPMixture(family, options.concentration, **prior, **shared)
    prior = {"group_concentration": options.group_concentration, "per_group": options.per_group}
    return models.HDPMixture(family, options.concentration, group=groups, **prior, **shared)


def tables(fit: MixtureFit, rows: pd.DataFrame) -> list[pd.DataFrame]:
    labelled = with_results(rows, {"cluster": fit.labels, "uncertainty": fit.uncertainty})
    return [labelled, fit.clusters(), *([wording.group_overview(fit)] if isinstance(fit, GroupedFit) else [])]


def predict(fit: MixtureFit, options: Namespace) -> tuple[pd.DataFrame, dict[str, Any]]:
    refuse_options(options, ("format", "column", "words"), "a mixture")
    table = read_table(options)
    chances = fit.predict_proba(table.parsed)
    if isinstance(fit, GroupedFit) and (new := fit.new_groups(table.parsed)):
        listed = ", ".join(map(repr, new[:5])) + ", ..." * (len(new) > 5)
        print(f"Groups that the fit has not seen get weights from their own rows: {listed}", file=sys.stderr)
    results = {
        "cluster": chances.argmax(1),
        "uncertainty": (1 - chances.max(1)).clip(0),
        "log_density": fit.log_predictive(table.parsed),
    }
    return table.for_export(fit.columns), results


def findings(fit: MixtureFit) -> list[str | pd.DataFrame]:
    overview, omitted = wording.cluster_overview(fit, intervals=False)
    groups = ["Weights by group:", wording.group_overview(fit, shortened=True)] if isinstance(fit, GroupedFit) else []
    return [wording.cluster_count(fit), overview, *filter(None, [omitted]), *groups]


def data_json(fit: MixtureFit) -> dict[str, Any]:
    return {"rows": len(fit.values), "columns": fit.columns, "left_out": fit.left_out}


def fit_json(fit: MixtureFit) -> dict[str, Any]:
    return {
        "num_clusters": fit.labels.max() + 1,
        "clusters": fit.clusters().to_dict("records"),
        "labels": fit.labels,
        "uncertainty": fit.uncertainty,
        **({"groups": wording.group_overview(fit).to_dict("records")} if isinstance(fit, GroupedFit) else {}),
    }
