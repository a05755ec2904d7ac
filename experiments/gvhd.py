"""Flow cytometry in graft-versus-host disease."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script, show
from stickbreak.models import DPMixture
from stickbreak.plots.mixture import partition


def experiment(folder: Path) -> None:
    """Which cell populations does the patient have that the control lacks?"""
    patient, control = datasets.table("gvhd"), datasets.table("gvhd_control")
    held_out = np.arange(len(patient)) % 5 == 0
    svi, gibbs = (sb.fit(DPMixture(), patient[~held_out], method) for method in ("svi", "gibbs"))
    comparison = sb.compare(gibbs, svi, held_out=patient[held_out])
    comparison.report(folder / "report.html")
    print(comparison.verdict, gibbs.diagnose(), sep="\n")
    show(comparison.scores.reset_index(), folder / "scores.csv")
    means = svi.clusters().query("parameter == 'mean'").pivot(index="cluster", columns="column", values="mean")
    shares = {"patient_share": svi.predict_proba(patient).mean(0), "control_share": svi.predict_proba(control).mean(0)}
    show(means.join(pd.DataFrame(shares)).reset_index(), folder / "populations.csv")
    partition(Figure(), svi).savefig(folder / "clusters.png", dpi=130)


if __name__ == "__main__":
    run_script(experiment, "gvhd")
