"""Figures of any posterior's invariant quantities."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from stickbreak.inference.comparison import ERRORS, NO_WIDTH, RATIO_TOLERANCE, SHIFT_TOLERANCE
from stickbreak.inference.posterior import scalars
from stickbreak.plots.style import colour, literal, panels
from stickbreak.results import Fit

_MOST_PANELS = 6
_MOST_ROWS = 40


def _leading(fit: Fit) -> list[str]:
    """Single quantities first, then entries of arrays from the middle outwards."""
    invariants = fit.run.posterior.invariants
    names = list(scalars(invariants))
    entries = list(scalars({name: draws for name, draws in invariants.items() if draws[0, 0].size > 1}))
    middle_out = sorted(entries, key=lambda name: abs(entries.index(name) - len(entries) // 2))
    return [name for name in names if name not in entries] + middle_out


def marginals(figure: Figure, fits: Mapping[str, Fit]) -> Figure:
    drawn = {label: scalars(fit.run.posterior.invariants) for label, fit in fits.items()}
    names = [name for name in _leading(next(iter(fits.values()))) if all(name in one for one in drawn.values())]
    axes = panels(figure, min(len(names), _MOST_PANELS), 3, 2.3)
    for panel, name in zip(axes, names, strict=False):
        pooled = np.concatenate([one[name].ravel() for one in drawn.values()])
        whole = pooled.dtype.kind in "iub"
        if whole:
            edges = np.arange(int(pooled.min()) - 1.5, int(pooled.max()) + 2)
        else:
            edges = np.histogram_bin_edges(pooled, 36, tuple(np.nanquantile(pooled, [0.002, 0.998])))
        for index, (label, one) in enumerate(drawn.items()):
            heights = np.histogram(one[name] + 0.0, edges)[0] / one[name].size / np.diff(edges)
            panel.stairs(heights, edges, fill=True, color=colour(index), alpha=0.25)
            panel.stairs(heights, edges, color=colour(index), label=label, linewidth=1.3)
        panel.set(xlabel=literal(name), ylabel="probability" if whole else "density")
        panel.xaxis.set_major_locator(MaxNLocator(4 if whole else 3, integer=whole, min_n_ticks=1))
    if len(fits) > 1:
        axes[0].legend(frameon=False)
    return figure


def traces(figure: Figure, fit: Fit) -> Figure:
    drawn, names = scalars(fit.run.posterior.invariants), _leading(fit)[:4]
    for panel, name in zip(panels(figure, len(names), 2, 1.8, sharex=True), names, strict=True):
        steps = np.arange(0, drawn[name].shape[1], -(-drawn[name].shape[1] // 300))
        for chain, draws in enumerate(drawn[name]):
            panel.plot(steps, draws[steps], color=colour(chain), linewidth=0.6, alpha=0.7)
        panel.set_title(literal(name), fontsize="medium", loc="left")
    figure.supxlabel("draw", fontsize="medium")
    return figure


def agreement(figure: Figure, table: pd.DataFrame, reference: str) -> Figure:
    """`table` is that of a comparison. Of many quantities, those that differ most are shown."""
    worst = set(table["wasserstein"].groupby(level=0).max().nlargest(_MOST_ROWS).index)
    names = [name for name in table.index.unique() if name in worst]
    shift, ratio = panels(figure, 2, 2, 1.1 + 0.26 * len(names), sharey=True)
    groups = table[table.index.isin(names)].groupby("fit", sort=False)
    for index, (label, rows) in enumerate(groups):
        height = np.array([names.index(name) for name in rows.index]) + 0.25 * (index - (len(groups) - 1) / 2)
        style = {"fmt": "o", "markersize": 4.5, "color": colour(index + 1), "label": label}
        shift.errorbar(rows["shift"], height, xerr=ERRORS * rows["shift_error"], **style)
        reach = np.exp(ERRORS * rows["log_ratio_error"].to_numpy())
        widths = rows["sd_ratio"].where(rows["sd_ratio"] >= NO_WIDTH).to_numpy()
        ratio.errorbar(widths, height, xerr=widths * [1 - 1 / reach, reach - 1], **style)
    for panel, limits, centre in (
        (shift, (-SHIFT_TOLERANCE, SHIFT_TOLERANCE), 0),
        (ratio, (1 / RATIO_TOLERANCE, RATIO_TOLERANCE), 1),
    ):
        panel.axvspan(*limits, color="#E3EFE6", zorder=0)
        panel.axvline(centre, color="#7A8088", linewidth=0.8, zorder=1)
    shift.set(xlabel=f"shift of the mean, in {reference} standard deviations", ylim=(len(names) - 0.4, -0.6))
    shift.set_yticks(range(len(names)), [literal(name) for name in names])
    ratio.set_xscale("log", base=2)
    ratio.set(xlabel=f"standard deviation, relative to {reference}")
    ratio.set_xlim(min(ratio.get_xlim()[0], 0.45), max(ratio.get_xlim()[1], 2.2))
    ratio.xaxis.set_major_formatter("{x:g}")
    ratio.xaxis.set_minor_formatter(NullFormatter())
    figure.legend(*ratio.get_legend_handles_labels(), loc="outside upper right", ncols=4, frameon=False)
    return figure
