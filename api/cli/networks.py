"""What the commands do for a network that is fitted."""

import sys
from argparse import Namespace
from functools import partial
from typing import Any

import pandas as pd

from stickbreak import wording
from stickbreak.cli.jobs import Job, read_table, refuse_options
from stickbreak.inference.networks.run import check_method, default_method
from stickbreak.io.networks import read_network
from stickbreak.models.networks.base import Network
from stickbreak.models.networks.kinds import BayesianNetwork, MarkovNetwork
from stickbreak.network_fit import NetworkFit

TABLES = ("tables.csv",)


def read_cases(network: Network, options: Namespace) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cases, and the table as typed. A cell that is a state stays one, even if it reads like NA or a number."""
    options.header = options.header is not False
    parsed, typed = read_table(options)
    cases = parsed.copy()
    for name in filter(network.states.__contains__, parsed):
        cells = typed[name].astype(object)
        cases[name] = cells.where(cells.isin(network.states[name]), parsed[name].astype(object)).astype("category")
    return cases, typed


def by_state(marginals: pd.DataFrame, variables: list[str] | None = None) -> dict[str, Any]:
    chosen = [pair for pair in marginals if variables is None or pair[0] in variables]
    return {f"p({name}={state})": marginals[name, state].to_numpy() for name, state in chosen}


def note_left_out(names: Any) -> None:
    if names:
        print(f"Columns left out, as they are not variables: {', '.join(names)}", file=sys.stderr)


def job(options: Namespace) -> Job:
    network = read_network(options.structure, encoding=options.encoding)
    directed = isinstance(network, BayesianNetwork)
    refuse_options(options, ["scale" if directed else "concentration"], f"a {type(network).__name__}")
    if options.concentration is not None:
        network = BayesianNetwork(network.states, network.parents, concentration=options.concentration)
    if options.scale is not None:
        network = MarkovNetwork(network.states, network.tables, scale=options.scale)
    cases = network.prepare(read_cases(network, options)[0])
    return Job(network, cases, pd.DataFrame(), default_method(network), partial(check_method, network, cases))


def tables(fit: NetworkFit, rows: pd.DataFrame) -> list[pd.DataFrame]:
    return [fit.tables().reset_index()]


def predict(fit: NetworkFit, options: Namespace) -> tuple[pd.DataFrame, dict[str, Any]]:
    refuse_options(options, ("format", "column", "words"), "a network")
    table, rows = read_cases(fit.model, options)
    note_left_out((cases := fit.model.prepare(table)).left_out)
    return rows, by_state(fit.predict(cases)) | {"log_probability": fit.log_predictive(cases)}


def findings(fit: NetworkFit) -> list[str | pd.DataFrame]:
    return ["The least certain entries of the tables, with 90% intervals:", wording.widest_entries(fit, 10)]


def data_json(fit: NetworkFit) -> dict[str, Any]:
    return {"rows": len(fit.cases.inverse), "never_seen": fit.never_seen, "left_out": fit.cases.left_out}


def fit_json(fit: NetworkFit) -> dict[str, Any]:
    return {"tables": fit.tables().reset_index().to_dict("records")}
