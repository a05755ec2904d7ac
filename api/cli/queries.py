"""`stickbreak network`: questions to a network's file, or to a saved fit of one."""

import sys
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from stickbreak.cli import networks, printing
from stickbreak.cli.jobs import refuse_options, with_results
from stickbreak.cli.outputs import check_outputs, note
from stickbreak.io.atomic import replacing
from stickbreak.io.export import TABLE_ENDINGS, write_table, write_text
from stickbreak.io.fits import load
from stickbreak.io.networks import read_evidence, read_network
from stickbreak.models.base import InputError
from stickbreak.models.networks.base import Network
from stickbreak.models.networks.graphs import show_trail
from stickbreak.network_fit import NetworkFit
from stickbreak.network_plot import as_table

_PICTURES = (".svg", ".png", ".pdf")
_APPROXIMATE = "These marginals are approximate, by loopy belief propagation."


class _Answer(NamedTuple):
    text: str | None
    """Without it, the table is printed as CSV."""
    table: pd.DataFrame
    json: dict[str, Any]


def run(options: Namespace) -> None:
    inputs = [path for path in (options.network, options.evidence_file, options.file) if path]
    check_outputs(options.output, inputs, (*_PICTURES, *TABLE_ENDINGS))
    fit = load(options.network) if options.network.suffix.lower() == ".nc" else None
    if not (fit is None or isinstance(fit, NetworkFit)):
        raise InputError(f"{options.network} is not a fit of a network")
    network = fit.model if fit else read_network(options.network, encoding=options.encoding)
    evidence = _evidence(network, options)
    if options.loopy and (fit or options.joint or options.most_probable or options.sample is not None):
        raise InputError("--loopy gives only the marginals of a network's file")
    if not options.independent:
        refuse_options(options, ["given"], "any question but --independent; see --evidence")
    answer = _answer(network, fit, evidence, options)
    for path in options.output:
        if path.suffix.lower() in _PICTURES:
            _draw(path, network, fit, evidence, options.loopy)
        else:
            write_table(answer.table, path)
        note(path)
    if options.json:
        printing.show_json(answer.json)
    elif answer.text is not None:
        print(answer.text)
    elif not any(path.suffix.lower() in TABLE_ENDINGS for path in options.output):
        write_text(answer.table, sys.stdout)


def _names(given: list[str] | None, known: Collection[str]) -> list[str]:
    return [
        name.strip() for text in given or [] for name in ([text] if text in known else text.split(",")) if name.strip()
    ]


def _evidence(network: Network, options: Namespace) -> dict[str, str]:
    evidence = read_evidence(options.evidence_file, network, encoding=options.encoding) if options.evidence_file else {}
    whole = {f"{name}={state}" for name, own in network.states.items() for state in own}
    for pair in _names(options.evidence, whole):
        name, equals, state = map(str.strip, pair.partition("="))
        if not equals or evidence.setdefault(name, state) != state:
            raise InputError(f"give each variable one state, as in --evidence smoke=yes,xray=no, unlike {pair!r}")
    network.variables.case(evidence)
    return evidence


def _marginals(network: Network, fit: NetworkFit | None, evidence: dict[str, str], loopy: bool) -> pd.DataFrame:
    return (
        fit.marginals(evidence)
        if fit
        else as_table(network, network.marginals(evidence, "loopy" if loopy else "exact"))
    )


def _draw(path: Path, network: Network, fit: NetworkFit | None, evidence: dict[str, str], loopy: bool) -> None:
    from matplotlib.figure import Figure  # slow to import

    from stickbreak.plots.networks import graph

    marginals = _marginals(network, fit, evidence, loopy) if fit or network.has_tables else None
    with replacing(path) as scratch:
        graph(Figure(), network, marginals, evidence, loopy).savefig(scratch, dpi=130)


def _answer(network: Network, fit: NetworkFit | None, evidence: dict[str, str], options: Namespace) -> _Answer:
    if options.independent:
        first, second = (_names([side], network.states) for side in options.independent)
        trail = network.active_trail(first, second, [*_names(options.given, network.states), *evidence])
        text = f"Not independent in the graph: {show_trail(network.graph(), trail)}" if trail else "Independent."
        return _Answer(
            text, pd.DataFrame({"active_trail": trail or []}), {"independent": not trail, "active_trail": trail}
        )
    if options.blanket:
        blanket = network.markov_blanket(options.blanket)
        return _Answer(", ".join(blanket), pd.DataFrame({"markov_blanket": blanket}), {"markov_blanket": blanket})
    if (
        not (fit or network.has_tables)
        and options.output
        and all(path.suffix.lower() in _PICTURES for path in options.output)
    ):
        return _Answer(repr(network), pd.DataFrame(), {})
    wanted = list(network.named(network.variables.numbers(_names(options.query, network.states)))) or None
    if options.file:
        return _cases(network, fit, evidence, wanted, options)
    if options.joint or options.most_probable or options.sample is not None:
        if fit:
            print("Using the mean of the fitted tables", file=sys.stderr)
        return _together(fit.network if fit else network, evidence, options)
    table = _marginals(network, fit, evidence, options.loopy).reset_index()
    table = table[table["variable"].isin(wanted or set(network.states) - set(evidence))]
    table = table if fit else table.rename(columns={"mean": "probability"})
    values = table[["mean", "lower", "upper"]].to_dict("records") if fit else table["probability"]
    found: dict[str, Any] = {"marginals": {}, "approximate": options.loopy}
    for name, state, value in zip(table["variable"], table["state"], values, strict=True):
        found["marginals"].setdefault(name, {})[state] = value
    if not (fit or options.loopy):
        found |= {"log_partition": network.log_partition(evidence), "log_evidence": network.log_evidence(evidence)}
    totals = [
        f"{name.replace('_', ' ').capitalize()}: {found[name]:.6g}"
        for name in ("log_evidence", "log_partition")
        if name in found
    ]
    lines = [_shown(table), *totals[: 1 if network.graph().is_directed() else 2], *[_APPROXIMATE] * options.loopy]
    return _Answer("\n".join(lines), table.assign(approximate=True) if options.loopy else table, found)


def _shown(table: pd.DataFrame) -> str:
    return str(table.to_string(index=False, float_format="{:.6g}".format)) if len(table) else "Every variable is given."


def _cases(
    network: Network, fit: NetworkFit | None, evidence: dict[str, str], wanted: list[str] | None, options: Namespace
) -> _Answer:
    table, rows = networks.read_cases(network, options)
    if both := [name for name in evidence if name in table]:
        raise InputError(f"{both[0]!r} is in both the evidence and the cases")
    networks.note_left_out(others := network.variables.others(list(table)))
    table = table.drop(columns=others).assign(**evidence)
    marginals = fit.predict(table) if fit else network.marginals(table, "loopy" if options.loopy else "exact")
    results = networks.by_state(marginals, wanted) | ({"approximate": [True] * len(rows)} if options.loopy else {})
    return _Answer(None, with_results(rows, results), results)


def _together(network: Network, evidence: dict[str, str], options: Namespace) -> _Answer:
    if options.joint:
        joint = network.joint(_names(options.joint, network.states), evidence)
        table = with_results(joint.index.to_frame(index=False), {"probability": joint.to_numpy()})
        return _Answer(_shown(table), table, {"joint": table.to_dict("records")})
    if options.most_probable:
        best = network.most_probable(evidence)
        table = pd.DataFrame(list(best.states.items()), columns=["variable", "state"])
        return _Answer(
            f"{_shown(table)}\nLog probability given the evidence: {best.log_probability:.6g}", table, best._asdict()
        )
    table = network.sample(options.sample, evidence, options.seed).astype(str)
    return _Answer(None, table, table.to_dict("list"))
