"""Segmenting motion capture into exercises, against the labels of Fox, Hughes, Sudderth and Jordan (2014)."""

from pathlib import Path

import pandas as pd
from scipy.optimize import linear_sum_assignment

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.benchmarks.sequence_peers import fit_hmmlearn
from stickbreak.experiments.script import run_script, show
from stickbreak.models import Autoregressive, InfiniteHMM
from stickbreak.models.base import NDArray


def hamming_error(labels: NDArray, truth: NDArray) -> float:
    """The share of steps that differ, after the best one-to-one matching of states."""
    table = pd.crosstab(labels, truth).to_numpy()
    return float(1 - table[linear_sum_assignment(table, maximize=True)].sum() / len(truth))


def experiment(folder: Path) -> None:
    """How near do autoregressive states come to the twelve exercises, beside hmmlearn told that there are twelve?"""
    (frames, actions), rows = datasets.mocap(), []
    for seed in range(5):
        fit = sb.fit(InfiniteHMM(Autoregressive(), sequence="seq_id", time="tstep_id"), frames, seed=seed)
        if not seed:
            fit.report(folder / "mocap.html")
        theirs = fit_hmmlearn(fit.values, fit.layout.lengths, 12, seed).predict(fit.values, fit.layout.lengths)
        errors = {"error": hamming_error(fit.labels, actions), "hmmlearn_error": hamming_error(theirs, actions)}
        found = {"states": fit.labels.max() + 1, "largest_r_hat": fit.summary()["r_hat"].max(), "seconds": fit.seconds}
        rows.append({"seed": str(seed), **errors, **found})
    table = pd.DataFrame(rows)
    show(pd.DataFrame([*rows, {"seed": "median", **table.median(numeric_only=True)}]), folder / "hamming.csv")


if __name__ == "__main__":
    run_script(experiment, "mocap")
