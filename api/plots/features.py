"""Figures of an Indian buffet process."""

import math
import re

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stickbreak.feature_fit import FeatureFit
from stickbreak.plots.style import literal, panels

_FEATURES, _IMAGES_ACROSS, _NAMED_COLUMNS = 24, 6, 90
_ROWS = 300


def weights(figure: Figure, fit: FeatureFit) -> Figure:
    """The commonest features, in units of each column's noise. Columns that differ only by a number and fill a square
    are taken for its pixels."""
    shown, side = (fit.features / fit.noise)[:_FEATURES], math.isqrt(len(fit.columns))
    if not len(shown):
        figure.text(0.5, 0.5, "No feature was found", ha="center")
        return figure
    style = {"cmap": "RdBu_r", "vmin": -np.abs(shown).max(), "vmax": np.abs(shown).max(), "interpolation": "nearest"}
    if side >= 4 and side**2 == len(fit.columns) and len({re.sub(r"\d+", "", name) for name in fit.columns}) == 1:
        axes = panels(figure, len(shown), _IMAGES_ACROSS, 1.9)
        for feature, panel in enumerate(axes):
            image = panel.imshow(shown[feature].reshape(side, side), **style)
            panel.set(title=f"feature {feature}", xticks=[], yticks=[])
            panel.spines[:].set_visible(True)
    else:
        axes = panels(figure, 1, 1, 1.8 + 0.18 * len(shown))
        image = axes[0].imshow(shown, aspect="auto", **style)
        axes[0].set(ylabel="feature", yticks=range(len(shown)))
        if len(fit.columns) <= _NAMED_COLUMNS:
            size = "small" if len(fit.columns) < 40 else 6
            axes[0].set_xticks(
                range(len(fit.columns)), [literal(name, 20) for name in fit.columns], rotation=90, fontsize=size
            )
    figure.colorbar(image, ax=axes, label="weight over noise", shrink=0.8)
    return figure


def assignments(figure: Figure, fit: FeatureFit) -> Figure:
    """The first rows, sorted by their features."""
    has = fit.assignments[:_ROWS, :_FEATURES]
    (panel,) = panels(figure, 1, 1, 1.0 + 0.18 * has.shape[1])
    panel.imshow(
        has[np.lexsort(has.T[::-1] < 0.5)].T, cmap="Greys", vmin=0, vmax=1, aspect="auto", interpolation="nearest"
    )
    panel.set(xlabel="rows", ylabel="feature", xticks=[])
    panel.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure
