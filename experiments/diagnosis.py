"""Learning a diagnostic network from incomplete cases."""

from pathlib import Path

import numpy as np
import pandas as pd

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script, show

_SIGNS = ["LVHreport", "LowerBodyO2", "RUQO2", "CO2Report", "XrayReport", "GruntingReport", "Age"]


def experiment(folder: Path) -> None:
    """Learn the child network from 500 simulated cases with 30% of the cells empty. Do NUTS, SVI and Gibbs give the
    same probabilities of the six diseases for 30 new patients, and do their 90% intervals hold the true ones?"""
    truth = datasets.network("child")
    cases, new = truth.sample(500, seed=1), truth.sample(1000, seed=2)
    cases = cases.mask(np.random.default_rng(0).random(cases.shape) < 0.3)
    fits = {method: sb.fit(truth, cases, method) for method in ("nuts", "svi", "gibbs")}
    comparison = sb.compare(*fits.values(), held_out=new)
    comparison.report(folder / "report.html")
    print(comparison.verdict)
    patients = new[_SIGNS][:30]
    true, rows = truth.marginals(patients)["Disease"].to_numpy().ravel(), []
    answers = {
        name: pd.concat(fit.query("Disease", signs) for signs in patients.to_dict("records"))
        for name, fit in fits.items()
    }
    for name, own in answers.items():
        reference = answers["nuts"]
        rows.append(
            {
                "method": name,
                "mean_error": np.abs(own["mean"] - true).mean(),
                "coverage": np.mean((own["lower"] <= true) & (true <= own["upper"])),
                "mean_shift_in_nuts_sd": np.mean(np.abs(own["mean"] - reference["mean"]) / reference["sd"]),
                "sd_over_nuts": np.median(own["sd"] / reference["sd"]),
            }
        )
    show(pd.DataFrame(rows), folder / "queries.csv")
    show(comparison.scores.reset_index(), folder / "scores.csv")


if __name__ == "__main__":
    run_script(experiment, "diagnosis")
