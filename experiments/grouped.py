"""Grouped mixtures: cytometry of a patient and a control, and penguins by island."""

from pathlib import Path

import numpy as np
import pandas as pd

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script, show
from stickbreak.models import DPMixture, HDPMixture


def experiment(folder: Path) -> None:
    """Which clusters do groups share, and does knowing the group help to predict a row?"""
    samples = {"patient": datasets.table("gvhd"), "control": datasets.table("gvhd_control")}
    tables = {
        "penguins": datasets.measurements("penguins").assign(group=datasets.table("penguins")["island"]),
        "gvhd": pd.concat([cells.assign(group=name) for name, cells in samples.items()], ignore_index=True),
    }
    scores = []
    for name, table in tables.items():
        test = np.arange(len(table)) % 5 == 0
        grouped, pooled = sb.fit(HDPMixture(), table[~test]), sb.fit(DPMixture(), table[~test])
        grouped.report(folder / f"{name}.html")
        print(grouped)
        means = grouped.clusters().query("parameter == 'mean'").pivot(index="cluster", columns="column", values="mean")
        show(grouped.group_weights().T.join(means).reset_index(), folder / f"{name}.csv")
        densities = {
            side: fit.log_predictive(table[test]).mean() for side, fit in (("grouped", grouped), ("pooled", pooled))
        }
        scores.append({"data": name, "method": grouped.method, **densities, "seconds": grouped.seconds})
    show(pd.DataFrame(scores), folder / "held_out.csv")


if __name__ == "__main__":
    run_script(experiment, "grouped")
