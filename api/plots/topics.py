"""Figures of a topic model."""

from importlib import import_module

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter
from sklearn.decomposition import TruncatedSVD
from sklearn.manifold import TSNE

from stickbreak.inference.topics.alignment import SAME_TOPIC
from stickbreak.models.base import InputError, NDArray
from stickbreak.plots.style import COLOURS, DATA_COLOUR, colour, literal, panels
from stickbreak.topic_fit import TopicFit

_BARS = 20
_DIMENSIONS = 50


def heaviest(figure: Figure, fit: TopicFit) -> Figure:
    """The heaviest topics with their words, beside every topic's weight and stability."""
    count, weights, stability = min(_BARS, fit.num_topics), fit.weights, fit.stability
    bars, scatter = panels(figure, 2, 2, max(2.6, 0.9 + 0.22 * count), width_ratios=(1, 1.15))
    colours = np.where(stability >= SAME_TOPIC, colour(0), DATA_COLOUR)
    bars.barh(range(count), weights[:count], color=colours[:count])
    names = [literal(f"{topic}: {' '.join(words)}", 46) for topic, words in enumerate(fit.top_words(5)[:count])]
    bars.set_yticks(range(count), names, fontsize="small")
    bars.set(xlabel="share of the tokens", ylim=(count - 0.4, -0.6))
    bars.xaxis.set_major_formatter(PercentFormatter(1))
    bars.locator_params(axis="x", nbins=3)
    scatter.scatter(
        weights, stability, s=24 if len(weights) < 100 else 6, c=colours, linewidths=0, rasterized=len(weights) > 500
    )
    scatter.axhline(SAME_TOPIC, color="#7A8088", linewidth=0.8)
    scatter.set(xscale="log", xlabel="share of the tokens", ylabel="stability", ylim=(-0.02, 1.03))
    return figure


def require_layout(layout: str) -> None:
    if layout not in ("tsne", "umap"):
        raise InputError(f"layout must be 'tsne' or 'umap', not {layout!r}")
    if layout == "umap":
        try:
            import_module("umap")
        except ImportError:
            raise InputError("the UMAP layout needs the package umap-learn") from None


def _plane(shares: Float[NDArray, "n K"], layout: str) -> Float[NDArray, "n 2"]:
    points = np.sqrt(shares)  # so that distances are Hellinger's
    if min(points.shape) > _DIMENSIONS:
        points = TruncatedSVD(_DIMENSIONS, random_state=0).fit_transform(points)
    points = points + np.random.default_rng(0).normal(0, 1e-4, points.shape)  # equal documents would have no scale
    neighbours = min(30, (len(points) - 1) // 3)
    if layout == "umap":
        return np.asarray(import_module("umap").UMAP(neighbours, random_state=0, n_jobs=1).fit_transform(points))
    return np.asarray(TSNE(perplexity=neighbours, max_iter=500, random_state=0).fit_transform(points))


def document_map(figure: Figure, fit: TopicFit, shares: Float[NDArray, "n K"], layout: str) -> Figure:
    """Documents with similar topics lie together. The topics that lead the most documents are coloured."""
    (panel,) = panels(figure, 1, 1, 5.6)
    points, leading, words = _plane(shares, layout), shares.argmax(1), fit.top_words(4)
    sizes, size = np.bincount(leading), 26 if len(points) < 300 else 9
    shown = np.argsort(-sizes, kind="stable")[: min(len(COLOURS), np.count_nonzero(sizes))]
    panel.scatter(*points.T, s=size, color=DATA_COLOUR, linewidths=0, rasterized=True)
    keys = []
    for index, topic in enumerate(shown):
        panel.scatter(*points[leading == topic].T, s=size, color=colour(index), linewidths=0, rasterized=True)
        label = literal(f"{topic}: {' '.join(words[topic])}")
        keys.append(Line2D([], [], marker="o", linestyle="", color=colour(index), label=label))
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False, fontsize="small", handletextpad=0)
    panel.set_axis_off()
    return figure
