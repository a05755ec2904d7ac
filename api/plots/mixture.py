"""Figures of a mixture."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from stickbreak.grouped_fit import GroupedFit
from stickbreak.mixture_fit import MixtureFit
from stickbreak.models.base import NDArray
from stickbreak.plots.style import COLOURS, DATA_COLOUR, colour, literal, panels

MOST_COLUMNS = 9
_BINS = 36
_MOST_BARS = 30
_MOST_POINTS = 3000
_MATRIX_ROWS = 300


def densities(figure: Figure, fits: Mapping[str, MixtureFit]) -> Figure:
    first = next(iter(fits.values()))
    columns = first.columns[:MOST_COLUMNS]
    # A margin costs the cube of the number of columns that are summed out.
    draws = int(np.clip(1e5 / len(first.columns) ** 3, 10, 1000))
    axes = panels(figure, len(columns), 3 if len(columns) > 4 else 2, 3.6 if len(columns) == 1 else 2.6)
    for index, (panel, name) in enumerate(zip(axes, columns, strict=True)):
        values = first.values[:, index]
        values = values[~np.isnan(values)]
        continuous, levels = (first.prepared.program.family.for_column(index).continuous, first.schema.levels[index])
        for number, (label, fit) in enumerate(fits.items()):
            band = fit.density(index, draws=draws)
            grid = band.index.codes if levels else band.index.to_numpy()
            bars = not continuous and len(grid) <= _MOST_BARS
            if bars:
                shifted = grid + 0.2 * (number - (len(fits) - 1) / 2)
                panel.vlines(shifted, band["lower"], band["upper"], color=colour(number))
                panel.plot(shifted, band["density"], "o", color=colour(number), label=label, markersize=4)
            else:
                panel.fill_between(grid, band["lower"], band["upper"], color=colour(number), alpha=0.22, linewidth=0)
                panel.plot(grid, band["density"], color=colour(number), label=label, linewidth=1.6)
        if bars:
            panel.bar(grid, [np.mean(values == point) for point in grid], color=DATA_COLOUR, zorder=0, label="data")
        else:
            edges = _edges(values, grid[0], grid[-1])
            heights = np.histogram(values, edges)[0] / len(values) / np.diff(edges)
            panel.stairs(heights, edges, fill=True, color=DATA_COLOUR, zorder=0, label="data")
        panel.set(xlabel=literal(name), ylabel="density" if continuous else "probability")
        panel.locator_params(axis="x", nbins=8 if len(columns) == 1 else 5, integer=not continuous)
        if 0 < len(levels) <= 12:
            panel.set_xticks(range(len(levels)), [literal(level, 12) for level in levels])
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=4, frameon=False)
    return figure


def _edges(values: NDArray, low: float, high: float) -> NDArray:
    """Histogram edges that, for rounded values, put as many possible values in every bin."""
    width = (high - low) / _BINS or 1.0
    distinct = np.unique(values)
    step = np.median(np.diff(distinct)) if 1 < len(distinct) < len(values) / 2 else 0
    width = max(1, round(width / step)) * step if step else width
    start = distinct[np.searchsorted(distinct, low).clip(max=len(distinct) - 1)] - step / 2
    return np.arange(start, high + width, width)


def _sample(fit: MixtureFit, most: int) -> NDArray:
    return np.random.default_rng(0).permutation(len(fit.values))[:most]


def partition(figure: Figure, fit: MixtureFit) -> Figure:
    """The rows coloured by cluster, beside the co-clustering matrix."""
    scatter, matrix = panels(figure, 2, 2, 4.0, width_ratios=(1.1, 1))
    rows, labels, uncertainty = _sample(fit, _MOST_POINTS), fit.labels, fit.uncertainty
    points, names = _plane(fit, rows)
    edges = np.array([colour(label) for label in labels[rows]])
    faces = np.where(uncertainty[rows] > 0.25, "white", edges)
    size = 18 if len(rows) < 500 else 5
    scatter.scatter(*points.T, s=size, c=faces, edgecolors=edges, linewidths=0.7, rasterized=len(rows) > 500)
    scatter.set(xlabel=literal(names[0]), ylabel=literal(names[1]))
    shown = range(min(labels.max() + 1, len(COLOURS)))
    keys = [Line2D([], [], marker="o", linestyle="", color=colour(label), label=str(label)) for label in shown]
    figure.legend(
        handles=keys, loc="outside upper left", ncols=len(keys), frameon=False, handletextpad=0, columnspacing=0.6
    )

    rows = _sample(fit, _MATRIX_ROWS)
    rows = rows[np.lexsort((fit.values[rows, 0] if len(fit.columns) == 1 else uncertainty[rows], labels[rows]))]
    image = matrix.imshow(fit.coclustering(rows), cmap="Blues", vmin=0, vmax=1, interpolation="none")
    matrix.set(xlabel="rows, ordered by cluster", xticks=[], yticks=[])
    matrix.spines[:].set_visible(True)
    figure.colorbar(image, ax=matrix, shrink=0.75, label="probability of sharing a cluster")
    return figure


def group_weights(figure: Figure, fit: GroupedFit) -> Figure:
    weights = fit.group_weights().head(_MOST_BARS)
    (panel,) = panels(figure, 1, 1, 1.2 + 0.26 * len(weights))
    starts, rows = weights.cumsum(axis=1) - weights, range(len(weights))
    for cluster in weights:
        label = str(cluster) if cluster < len(COLOURS) else None
        panel.barh(rows, weights[cluster], left=starts[cluster], color=colour(cluster), edgecolor="white", label=label)
    panel.set_yticks(rows, [literal(" / ".join(filter(None, np.atleast_1d(name)))) for name in weights.index])
    panel.set(xlabel="weight", xlim=(0, 1), ylim=(len(weights) - 0.4, -0.6))
    figure.legend(loc="outside upper right", ncols=len(COLOURS), frameon=False)
    return figure


def _plane(fit: MixtureFit, rows: NDArray) -> tuple[NDArray, list[str]]:
    family = fit.prepared.program.family
    if len(fit.columns) == 1:
        return np.c_[fit.values[rows, 0], fit.uncertainty[rows]], [fit.columns[0], "uncertainty of the label"]
    if len(fit.columns) == 2 and not any(fit.schema.levels):
        return fit.values[rows], fit.columns
    points = family.coordinates(fit.prepared.filled(fit.values[rows]))
    points = np.pad(points - points.mean(0), ((0, 1), (0, 1)))  # so that two axes exist whatever the shape
    left, scales, _ = np.linalg.svd(points, full_matrices=False)
    return (left[:-1, :2] * scales[:2]), ["first principal component", "second principal component"]
