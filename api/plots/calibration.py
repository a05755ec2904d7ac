"""Rank plots."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from stickbreak.inference.calibration.ranks import LEVEL, THINNED
from stickbreak.plots.style import DATA_COLOUR, colour, literal, panels

_MOST_PANELS = 24


def rank_plots(figure: Figure, ranks: pd.DataFrame) -> Figure:
    """The ranks' distribution function less the uniform one. A hump is a bias, and a wave a wrong width."""
    names, count = ranks["quantity"].unique()[:_MOST_PANELS], ranks["replication"].nunique()
    shares = np.linspace(0, 1, THINNED + 2)
    band = np.array(stats.binom(count, shares).interval(1 - LEVEL / THINNED)) / count - shares
    for panel, name in zip(axes := panels(figure, len(names), 4, 1.7, sharex=True, sharey=True), names, strict=True):
        panel.fill_between(shares, *band, color=DATA_COLOUR, linewidth=0)
        for index, (method, own) in enumerate(ranks[ranks["quantity"] == name].groupby("method", sort=False)):
            below = np.bincount(own["rank"] + 1, minlength=len(shares)).cumsum() / len(own)
            panel.plot(shares, below - shares, color=colour(index), label=method)
        panel.set_title(literal(name, 28), fontsize="medium")
    figure.set_figheight(max(figure.get_figheight(), 3.4))  # the length of the label
    figure.supxlabel("rank of the truth, as a share of the draws", fontsize="medium")
    figure.supylabel("share of data sets below, less the expected", fontsize="medium")
    figure.legend(handles=axes[0].get_lines(), loc="outside upper center", ncols=4, frameon=False)
    return figure
