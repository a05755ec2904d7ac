"""The two teaching samplers beside their exact marginals."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from stickbreak.experiments.script import run_script, show
from stickbreak.plots.style import DATA_COLOUR, colour, panels
from stickbreak.processes import beta_binomial_gibbs, dirichlet_multinomial_gibbs

_TRIALS = 16
_PRIORS = ((2, 4), (0.5, 0.5), (20, 5), (1, 1, 1), (0.3, 0.3, 0.3), (6, 2, 1))


def experiment(folder: Path, draws: int = 500) -> None:
    """Do the histograms of Gibbs draws match the beta-binomial and Dirichlet-multinomial marginals?"""
    figure, rows, counts = Figure(), [], np.arange(_TRIALS + 1)
    for panel, shapes in zip(panels(figure, len(_PRIORS), 3, 2.5), _PRIORS, strict=True):
        if len(shapes) == 2:
            name, drawn = f"Beta{shapes}", beta_binomial_gibbs(_TRIALS, shapes[0], shapes[1], draws).counts
        else:
            name, drawn = f"Dirichlet{shapes}", dirichlet_multinomial_gibbs(_TRIALS, shapes, draws).counts[:, 0]
        exact = stats.betabinom(_TRIALS, shapes[0], sum(shapes[1:])).pmf(counts)
        seen = np.bincount(drawn, minlength=len(counts)) / draws
        panel.bar(counts, seen, color=DATA_COLOUR, label=f"{draws} draws")
        panel.plot(counts, exact, "o", markersize=4, color=colour(0), label="exact")
        panel.set(title=name, xlabel=f"first count of {_TRIALS}")
        perfect = np.abs(np.random.default_rng(0).multinomial(draws, exact, 2000) / draws - exact).sum(1) / 2
        distance = np.abs(seen - exact).sum() / 2
        rows.append({"prior": name, "total_variation": distance, "p_value": (perfect >= distance).mean()})
    figure.axes[0].legend(frameon=False)
    figure.savefig(folder / "conjugate_gibbs.png", dpi=110)
    show(pd.DataFrame(rows), folder / "conjugate_gibbs.csv")


if __name__ == "__main__":
    run_script(experiment, "conjugate_gibbs")
