"""Simulation-based calibration of every model under each of its methods."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd

import stickbreak as sb
from stickbreak import models
from stickbreak.experiments.script import show
from stickbreak.inference.calibration.ranks import LEVEL
from stickbreak.inference.gibbs import franchise
from stickbreak.inference.methods import Method
from stickbreak.io.export import write_table

BROKEN = "broken"


class Study(NamedTuple):
    model: Any
    like: Any
    methods: list[Method]


def studies() -> dict[str, Study]:
    """Default priors on small data, where the prior's whole range is met. Each sampler has one chain."""
    rng = np.random.default_rng(0)
    rows, counts = rng.normal(size=(40, 2)), rng.multinomial(15, np.ones(10) / 10, 12)
    gibbs, nuts, svi = sb.Gibbs(1, 95, 40), sb.NUTS(1, 95, 40), sb.SVI(draws=100, restarts=1)
    generic = sb.NUTS(1, 190, 150)
    every: list[Method] = [gibbs, nuts, svi]
    # On 180 tokens a topic model's concentrations take some 30 draws to forget, so ranked draws lie further apart.
    patient: list[Method] = [sb.Gibbs(1, 760, 200), sb.NUTS(1, 285, 100), svi]
    cases = pd.DataFrame(rng.integers(2, size=(40, 3)), columns=list("abc")).mask(rng.random((40, 3)) < 0.25)
    states = dict.fromkeys("abc", 2)
    sentences = [[(word, str(rng.choice(["A", "B"]))) for word in rng.choice(list("xyz"), 5)] for _ in range(8)]
    series = list(rows[:, 0].reshape(2, -1))
    return {
        "mixture": Study(models.DPMixture(truncation=12), rows, every),
        "hdp-mixture": Study(models.HDPMixture(truncation=8), np.split(rows[:, 0], 4), every),
        "hdp": Study(models.HDP(truncation=24), counts, patient),
        "lda": Study(models.LDA(3), counts, patient),
        "hlda": Study(models.HLDA(2, branches=8), counts, patient),
        "infinite-hmm": Study(models.InfiniteHMM(truncation=6), series, every),
        "hmm": Study(models.HMM(3), series, every),
        "crf": Study(models.LinearChainCRF("U:%x[0,0]\nB", pairs="all"), sentences, [generic, svi]),
        "lm": Study(models.PitmanYorLM(2), [" ".join(rng.choice(list("abcdef"), 7)) for _ in range(12)], [gibbs]),
        "ibp": Study(models.IndianBuffet(truncation=4), rng.normal(size=(20, 4)), every),
        "bayesian-network": Study(
            models.BayesianNetwork(states, {"b": ["a"], "c": ["a", "b"]}), cases, [sb.Gibbs(1, 190, 40), generic, svi]
        ),
        "markov-network": Study(
            models.MarkovNetwork(states, dict.fromkeys([("a", "b"), ("b", "c"), ("a", "c")])), cases, [generic, svi]
        ),
        BROKEN: Study(models.DPMixture(truncation=12), rows, [gibbs]),
    }


def _without_jacobian() -> AbstractContextManager[Any]:
    """A common slip: the concentration is moved on the log scale, under its density on the plain one."""
    right = franchise.log_scale_prior  # type: ignore[attr-defined]
    return mock.patch.object(franchise, "log_scale_prior", lambda prior, logs: right(prior, logs) - logs)


def _calibrated(folder: Path, replications: int, name: str) -> pd.DataFrame:
    with _without_jacobian() if name == BROKEN else nullcontext():
        found = sb.calibrate(*studies()[name], replications=replications, progress=False)
    found.plot().savefig(folder / f"{name}.png", dpi=110)
    write_table(found.quantities.reset_index(), folder / f"{name}.csv")
    print(f"{name}\n{found}\n", flush=True)
    return pd.concat({name: found.table}, names=["model"]).reset_index()


def experiment(folder: Path, replications: int = 200, names: list[str] | None = None) -> None:
    """Do NUTS and Gibbs draw from the posterior, and how far off is SVI?"""
    # A process for each model, so that the broken sampler's compiled code is its own.
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        table = pd.concat(pool.map(partial(_calibrated, folder, replications), names or studies()), ignore_index=True)
    tests = ((table["method"] != "SVI") & (table["model"] != BROKEN)).sum()
    show(table.assign(passes=table["p_value"] * max(tests, 1) >= LEVEL), folder / "calibration.csv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=experiment.__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("results/calibration"), help="default: %(default)s")
    parser.add_argument("--replications", type=int, default=200, metavar="N", help="default: %(default)s")
    parser.add_argument("--models", nargs="+", choices=studies(), metavar="NAME", help="of %(choices)s; default: all")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    experiment(options.output, options.replications, options.models)
