"""The figures on the models' pages of the manual, each from real data."""

from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

import stickbreak as sb
from stickbreak import models
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script
from stickbreak.plots.mixture import group_weights, partition
from stickbreak.plots.taggers import strongest

_SHORT = sb.Gibbs(2, 40, 40)


FIGURES: dict[str, Callable[[], Figure]] = {
    "mixture": lambda: partition(Figure(), sb.fit(models.DPMixture(), sb.example("faithful"))),
    "groups": lambda: group_weights(Figure(), sb.fit(models.HDPMixture(group="island"), sb.example("penguins"), "svi")),
    "topics": lambda: sb.fit(models.HDP(), datasets.abstracts()["Abstract"], _SHORT).plot(),
    "trees": lambda: sb.fit(models.HLDA(3), datasets.abstracts()["Abstract"], _SHORT).plot(),
    "sequences": lambda: sb.fit(models.InfiniteHMM(), datasets.well_log()[0], sb.Gibbs(2, 200)).plot(),
    "tagging": lambda: strongest(
        Figure(), sb.fit(models.LinearChainCRF(scale=1.0), datasets.tagged("english_ewt")[0]).weights(20)
    ),
    "language": lambda: sb.fit(models.PitmanYorLM(5, unit="characters"), datasets.alice(), _SHORT).plot(),
    "features": lambda: sb.fit(models.IndianBuffet(), datasets.animals(), _SHORT).plot(),
    "networks": lambda: sb.plot_network(datasets.network("asia"), {"smoke": "yes", "xray": "yes"}),
}


def experiment(folder: Path) -> None:
    """What does each model's fit look like?"""
    for page, draw in FIGURES.items():
        draw().savefig(folder / f"{page}.png", dpi=90)


if __name__ == "__main__":
    run_script(experiment, "gallery")
