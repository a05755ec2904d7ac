"""The networks' benchmarks, against pgmpy, pyAgrum and the answers of the UAI 2014 competition."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.benchmarks.isolation import Row, fresh, timed
from stickbreak.models.base import NDArray

_BIF = ("asia", "child", "insurance", "alarm", "hepar2", "win95pts", "andes", "pigs", "munin1")
_UAI = ("Grids_12", "Promedus_24", "Segmentation_11")


def _leaves(network: Any, count: int) -> pd.DataFrame:
    """Simulated cases, with up to ten of the variables that have no children seen in each."""
    leaves = [name for name, children in network.graph().out_degree if not children]
    return network.sample(count)[leaves[:: -(-len(leaves) // 10)]].astype(str)


def _agrum(network: Any) -> Any:
    """Built from our tables, since its BIF reader fails on some state names and keeps only 32 bits."""
    import pyagrum

    theirs = pyagrum.BayesNet()
    for name, states in network.states.items():
        theirs.add(pyagrum.LabelizedVariable(name, "", list(states)))
    for (name, parents), table in zip(network.parents.items(), network.tables.values(), strict=True):
        for parent in reversed(parents):
            theirs.addArc(parent, name)
        theirs.cpt(name).fillWith(table.ravel().tolist())
    return theirs


def _agrum_marginals(theirs: Any, names: list[str], cases: list[dict[str, str]]) -> NDArray:
    import pyagrum

    engine, rows = pyagrum.LazyPropagation(theirs), []
    for evidence in cases:
        engine.setEvidence(evidence)
        engine.makeInference()
        rows.append([chance for name in names for chance in engine.posterior(name).tolist()])
    return np.array(rows)


def network_answers() -> Iterator[Row]:
    """The largest error of any marginal, and of the base-10 log of the partition function."""
    import pyagrum

    for name in _BIF:
        network, reader = datasets.network(name), "its own"
        try:
            theirs = pyagrum.loadBN(str(datasets.locate(f"bnlearn/{name}.bif")))
        except pyagrum.GumException:
            theirs, reader = _agrum(network), "ours"
        cases: list[dict[str, str]] = [{}, *_leaves(network, 2).to_dict("records")]
        ours = [[chance for own in network.marginals(case).values() for chance in own.values()] for case in cases]
        errors = np.abs(ours - _agrum_marginals(theirs, list(network.states), cases)).max(1)
        yield {
            "network": name,
            "peer_reader": reader,
            "without_evidence": f"{errors[0]:.0e}",
            "with_evidence": f"{errors[1:].max():.0e}",
        }
    for name in _UAI:
        path, seen, marginals, total = (
            datasets.locate(f"uai2014/{name}.uai{end}") for end in ("", ".evid", ".MAR", ".PR")
        )
        evidence = sb.read_evidence(seen, network := sb.read_network(path))
        listed = [number for own in network.marginals(evidence).values() for number in (len(own), *own.values())]
        error = np.abs(np.array(marginals.read_text().split()[2:], float) - listed).max()
        gap = abs(network.log_partition(evidence) / np.log(10) - float(total.read_text().split()[1]))
        yield {"network": name, "with_evidence": f"{error:.0e}", "log10_partition": f"{gap:.0e}"}


def _one_case(side: str, name: str, evidence: dict[str, str]) -> float:
    """Each library first answers on another network, which leaves its imports out of the time."""

    def prepared(name: str, evidence: dict[str, str]) -> Callable[[], Any]:
        network = datasets.network(name)
        if side == "stickbreak":
            return lambda: network.marginals(evidence)
        if side == "pyagrum":
            theirs = _agrum(network)
            return lambda: _agrum_marginals(theirs, list(network.states), [evidence])
        from pgmpy.inference import VariableElimination
        from pgmpy.readwrite import BIFReader

        logging.disable(logging.WARNING)
        model = BIFReader(str(datasets.locate(f"bnlearn/{name}.bif"))).get_model()

        def every() -> Any:
            engine, unseen = VariableElimination(model), (own for own in model if own not in evidence)
            return [engine.query([own], evidence, show_progress=False) for own in unseen]

        return every

    prepared("asia", {"xray": "yes"})()
    return timed(prepared(name, evidence))[1]


def network_query() -> Iterator[Row]:
    """Milliseconds for all marginals of one case, from a freshly read network. Reading is not timed."""
    for name in ("alarm", "hepar2", "andes", "pigs"):
        for evidence in (dict[str, str](), *_leaves(datasets.network(name), 1).to_dict("records")):
            times = {side: 1e3 * fresh(_one_case, side, name, evidence) for side in ("stickbreak", "pgmpy", "pyagrum")}
            yield {
                "network": name,
                "seen": len(evidence),
                **times,
                "ratio_to_pgmpy": times["pgmpy"] / times["stickbreak"],
            }


def network_cases() -> Iterator[Row]:
    """Seconds for all marginals of 10,000 cases: with the same leaves seen, and with a random 30% of the cells."""
    for name in ("alarm", "hepar2"):
        network = datasets.network(name)
        every, theirs = network.sample(10_000, seed=1).astype(str), _agrum(network)
        scattered = every.where(np.random.default_rng(0).random(every.shape) < 0.3)
        for seen, cases in (("leaves", _leaves(network, 10_000)), ("30%", scattered)):
            listed = [
                {own: state for own, state in row.items() if isinstance(state, str)} for row in cases.to_dict("records")
            ]
            ours, seconds = timed(lambda: network.marginals(cases))  # noqa: B023
            reference, peer = timed(lambda: _agrum_marginals(theirs, list(network.states), listed))  # noqa: B023
            np.testing.assert_allclose(ours, reference, atol=1e-9)
            yield {"network": name, "seen": seen, "stickbreak": seconds, "pyagrum": peer, "ratio": peer / seconds}


BENCHMARKS = (network_answers, network_query, network_cases)
