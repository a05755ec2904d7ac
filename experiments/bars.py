"""Planted topics: the rows and columns of a 5 x 5 grid of words, after Griffiths and Steyvers (2004)."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script, show
from stickbreak.inference.topics.alignment import SAME_TOPIC
from stickbreak.models import HDP
from stickbreak.plots.style import panels

SHOWN = 14


def experiment(folder: Path) -> None:
    """Does the HDP find ten planted topics, and does their stability tell them from the rest?"""
    counts, planted = datasets.bars()
    rows, figure, methods = [], Figure(), ("gibbs", "svi")
    axes = np.reshape(panels(figure, len(methods) * SHOWN, SHOWN, 1.1), (len(methods), SHOWN))
    for method, line in zip(methods, axes, strict=True):
        fit = sb.fit(HDP(), counts, method)
        distances = cdist(planted, fit.topics, "cityblock") / 2
        rows.append(
            {
                "method": method,
                "in_use": fit.num_topics,
                "stable": np.count_nonzero(fit.stability >= SAME_TOPIC),
                "bars_found": np.count_nonzero(distances.min(1) < 0.1),
                "worst_distance": distances.min(1).max(),
                "weight_of_bars": fit.weights[distances.min(0) < 0.1].sum(),
            }
        )
        for panel, topic, weight, stability in zip(line, fit.topics, fit.weights, fit.stability, strict=False):
            panel.imshow(topic.reshape(5, 5), cmap="Blues", vmin=0, vmax=0.25)
            panel.set_title(f"{weight:.1%}\n{stability:.2f}", fontsize="x-small")
        for panel in line:
            panel.set_axis_off()
    figure.suptitle("Topics by Gibbs (above) and SVI, each with its weight and stability", fontsize="medium")
    figure.savefig(folder / "bars.png", dpi=130)
    show(pd.DataFrame(rows), folder / "bars.csv")


if __name__ == "__main__":
    run_script(experiment, "bars")
