"""Figures of a hidden Markov model."""

from itertools import product

import numpy as np
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from stickbreak.plots.style import COLOURS, DATA_COLOUR, literal, panels
from stickbreak.sequence_fit import SequenceFit

MOST_COLUMNS = 4
MOST_STEPS = 5000
_MOST_NAMED = 12
_MOST_MARKED = 50
_PALETTE = to_rgba_array([*COLOURS, "#9BC53D", "#7FD8BE", "#F4A6A0", "#B39DDB", "#F0E442", "#8B0000", "#5F6B73"])


def series(figure: Figure, fit: SequenceFit) -> Figure:
    """The first steps of the first columns, with sequences end to end."""
    estimate, shown = fit.point_estimate, slice(MOST_STEPS)
    labels, columns = estimate.labels[shown], fit.columns[:MOST_COLUMNS]
    steps, colours = np.arange(len(labels)), _PALETTE[labels % len(_PALETTE)]
    ratios = [3] * len(columns) + [0.5, 1.2, 1.2]
    *axes, strip, doubt, change = panels(figure, len(ratios), 1, 1, sharex=True, height_ratios=ratios)
    figure.set_figheight(0.9 + 0.5 * sum(ratios) + (len(columns) == 1))
    for panel, name, levels, values in zip(axes, columns, fit.schema.levels, fit.values[shown].T, strict=False):
        if not levels:
            panel.plot(steps, values, color=DATA_COLOUR, linewidth=0.6, zorder=0, rasterized=True)
        panel.scatter(steps, values, s=10 if len(steps) < 600 else 3, c=colours, linewidths=0, rasterized=True)
        panel.set_ylabel(literal(name, 18))
        if 0 < len(levels) <= _MOST_NAMED:
            panel.set_yticks(range(len(levels)), [literal(level, 12) for level in levels])
    colours[:, 3] = 1 - estimate.uncertainty[shown]
    strip.imshow(colours[None], aspect="auto", interpolation="nearest")
    strip.set(yticks=[0], yticklabels=["state"])
    for panel, name, chances in ((doubt, "uncertainty", estimate.uncertainty), (change, "change", estimate.changes)):
        panel.stairs(
            chances[shown], np.arange(len(steps) + 1) - 0.5, color="#4A5058", fill=True, lw=0.4, edgecolor="#4A5058"
        )
        panel.set(ylabel=name, ylim=(0, 1), yticks=[0, 1])
    starts = np.flatnonzero(fit.layout.starts[shown])[1:]
    if len(starts) <= _MOST_MARKED:
        for panel, start in product(axes, starts):
            panel.axvline(start - 0.5, color="#7A8088", linewidth=0.6, linestyle=":")
    change.set(xlabel="step", xlim=(-0.5, len(steps) - 0.5))
    keys = [Patch(color=_PALETTE[state], label=str(state)) for state in range(min(labels.max() + 1, len(_PALETTE)))]
    style = {"frameon": False, "handlelength": 0.8, "handletextpad": 0.3, "columnspacing": 0.8}
    figure.legend(handles=keys, loc="outside upper right", ncols=len(keys), **style)
    return figure


def transitions(figure: Figure, fit: SequenceFit) -> Figure:
    """Where a state leads when it is left, beside how long it lasts."""
    matrix, dwell = fit.transitions().to_numpy(copy=True), fit.dwell_times()
    leaving, states = 1 - np.diagonal(matrix), np.arange(len(matrix))
    np.fill_diagonal(matrix, np.nan)
    grid, times = panels(figure, 2, 2, float(np.clip(1.6 + 0.3 * len(matrix), 2.6, 4.4)), sharey=True)
    image = grid.imshow(matrix / np.maximum(leaving, 1e-12)[:, None], cmap="Blues", vmin=0, vmax=1, aspect="auto")
    figure.colorbar(image, ax=grid, label="probability, given a change")
    ticks = states[:: -(-len(states) // 20)]
    grid.set(xlabel="to state", ylabel="from state", xticks=ticks, yticks=ticks)
    colours, finite = _PALETTE[states % len(_PALETTE)], dwell.clip(upper=100 * len(fit.values))
    times.hlines(states, finite["lower"], finite["upper"], colors=colours)
    times.scatter(finite["median"], states, c=colours, s=20)
    times.set(xlabel="mean steps in a visit", xscale="log")
    times.set_xlim(0.8, max(12, 1.3 * finite["upper"].max()))
    times.xaxis.set_major_formatter("{x:g}")
    times.xaxis.set_minor_formatter("")
    return figure
