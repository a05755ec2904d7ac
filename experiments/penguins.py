"""Palmer penguins."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import BayesianGaussianMixture

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script, show
from stickbreak.models import DPMixture
from stickbreak.plots.mixture import partition


def experiment(folder: Path) -> None:
    """Do four body measurements give back the three species, whatever the seed?"""
    data = datasets.measurements("penguins").dropna()
    species = datasets.table("penguins")["species"][data.index]
    rows = []
    for seed in range(5):
        fits = {method: sb.fit(DPMixture(), data, method, seed=seed) for method in ("gibbs", "nuts", "svi")}
        labels = {method: fit.labels for method, fit in fits.items()}
        labels["scikit-learn"] = BayesianGaussianMixture(n_components=20, max_iter=2000, random_state=seed).fit_predict(
            data
        )
        rows += [
            (method, seed, len(set(found)), adjusted_rand_score(species, found)) for method, found in labels.items()
        ]
    show(
        pd.DataFrame(rows, columns=["method", "seed", "clusters", "adjusted_rand"]).sort_values(["method", "seed"]),
        folder / "agreement.csv",
    )
    show(pd.crosstab(species, labels["gibbs"]).reset_index(), folder / "species.csv")
    partition(Figure(), fits["gibbs"]).savefig(folder / "clusters.png", dpi=130)
    sb.compare(*fits.values()).report(folder / "report.html")


if __name__ == "__main__":
    run_script(experiment, "penguins")
