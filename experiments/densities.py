"""Galaxies, acidity and enzyme."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script, show
from stickbreak.models import DPMixture
from stickbreak.plots.mixture import densities


def experiment(folder: Path) -> None:
    """Do NUTS, Gibbs and SVI find the same density in three classic data sets?"""
    scores = []
    for name in ("galaxies", "acidity", "enzyme"):
        fits = [sb.fit(DPMixture(), datasets.table(name), method) for method in ("nuts", "gibbs", "svi")]
        comparison = sb.compare(*fits)
        comparison.report(folder / f"{name}.html")
        densities(Figure(), {fit.title: fit for fit in fits}).savefig(folder / f"{name}.png", dpi=130)
        print(f"{name}: {comparison.verdict}")
        show(comparison.table.reset_index(), folder / f"{name}.csv")
        clusters = [fit.summary().loc["num_clusters", "mean"] for fit in fits]
        scores.append(comparison.scores.assign(data=name, num_clusters=clusters).reset_index())
    show(pd.concat(scores), folder / "scores.csv")


if __name__ == "__main__":
    run_script(experiment, "densities")
