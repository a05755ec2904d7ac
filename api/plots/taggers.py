"""Figures of a tagger."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from stickbreak.inference.tagging.evaluation import Evaluation
from stickbreak.plots.style import DATA_COLOUR, colour, literal, panels

MOST_LABELS = 24


def errors(figure: Figure, results: Mapping[str, Evaluation]) -> Figure:
    """The first fit's confusions among the commonest labels, beside each fit's reliability."""
    grid, curve = panels(figure, 2, 2, 4.6, width_ratios=[1.35, 1])
    confusion = next(iter(results.values())).confusion
    totals = confusion.sum(axis=1)
    shown = confusion.index[totals.rank(method="first", ascending=False).le(MOST_LABELS) & (totals > 0)]
    shares = confusion.reindex(index=shown, columns=shown, fill_value=0).div(totals[shown], axis=0).to_numpy(copy=True)
    np.fill_diagonal(shares, np.nan)
    image = grid.imshow(shares, cmap="Oranges", vmin=0, vmax=np.nanmax(shares, initial=0.01), aspect="auto")
    figure.colorbar(image, ax=grid, label="share of the true label's tokens")
    names = [literal(str(name), 14) for name in shown]
    grid.set_xticks(range(len(names)), names, rotation=90, fontsize=8)
    grid.set_yticks(range(len(names)), names, fontsize=8)
    grid.set(xlabel="predicted", ylabel="true")
    curve.plot([0, 1], [0, 1], color=DATA_COLOUR, zorder=0)
    for index, (name, result) in enumerate(results.items()):
        bins = result.reliability
        error = np.sqrt(bins["confidence"] * (1 - bins["confidence"]).clip(0) / bins["tokens"])
        curve.errorbar(
            bins["confidence"], bins["accuracy"], 2 * error, marker="o", ms=4, color=colour(index), label=name
        )
    curve.set(xlabel="probability of the likeliest label", ylabel="share right", xlim=(0, 1.02), ylim=(0, 1.02))
    curve.legend(frameon=False, loc="upper left")
    return figure


def strongest(figure: Figure, weights: pd.DataFrame) -> Figure:
    (panel,) = panels(figure, 1, 1, 0.8 + 0.22 * len(weights))
    rows = np.arange(len(weights))
    if "lower" in weights:
        panel.hlines(rows, weights["lower"], weights["upper"], color=colour(0))
    panel.scatter(weights["mean"], rows, s=18, color=colour(0))
    panel.axvline(0, color=DATA_COLOUR, zorder=0)
    labels = [
        str(row.label) if row.previous is None else f"{row.previous} then {row.label}" for row in weights.itertuples()
    ]
    names = [
        f"{literal(key)}  \N{RIGHTWARDS ARROW}  {literal(label)}"
        for key, label in zip(weights["attribute"], labels, strict=True)
    ]
    panel.set_yticks(rows, names, fontsize=9)
    panel.set(xlabel="weight", ylim=(len(rows) - 0.5, -0.5))
    return figure
