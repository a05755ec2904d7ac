"""A network's graph, with each variable's marginal in its box."""

from collections.abc import Collection, Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle

from stickbreak.models.base import InputError
from stickbreak.models.networks.base import Network
from stickbreak.plots.style import colour, literal

MAX_DRAWN = 500
_STATES = 6
_WIDTH, _LINE, _GAP = 1.5, 0.15, 0.3
"""Inches."""


def _rows(graph: nx.Graph) -> list[list[str]]:
    """Parents come above their children, and each variable lies near its neighbours in the rows above."""
    if graph.is_directed():
        levels = {name: depth for depth, names in enumerate(nx.topological_generations(graph)) for name in names}
        for name in reversed(list(levels)):  # a cause drops down to just above its first effect
            levels[name] = min((levels[child] - 1 for child in graph[name]), default=levels[name])
    else:
        levels = {}
        for name in sorted(graph, key=graph.degree):
            levels |= {} if name in levels else nx.single_source_shortest_path_length(graph, name)
    rows = [[name for name in graph if levels[name] == depth] for depth in sorted(set(levels.values()))]
    places = {name: at - len(row) / 2 for row in rows for at, name in enumerate(row)}
    for row in [*rows, *rows[::-1]] * 3:
        row.sort(key=lambda name: np.mean([places[other] for other in nx.all_neighbors(graph, name)] or [places[name]]))
        places |= {name: at - len(row) / 2 for at, name in enumerate(row)}
    across = max(8, round(2 * np.sqrt(len(graph))))
    return [row[start :: -(-len(row) // across)] for row in rows for start in range(-(-len(row) // across))]


def graph(
    figure: Figure, network: Network, marginals: pd.DataFrame | None, seen: Collection[Any], approximate: bool = False
) -> Figure:
    """`marginals` has a "mean" for every state, and perhaps "lower" and "upper". A box shows the likeliest six."""
    if len(network.states) > MAX_DRAWN:
        raise InputError(f"a drawing is limited to {MAX_DRAWN} variables, and the network has {len(network.states):,}")
    edges, panel, boxes, top, given = network.graph(), figure.add_axes((0, 0, 1, 1)), {}, 0.0, set(map(str, seen))
    centres = {}
    bars, whiskers, rows = [], [], _rows(edges)
    for row in rows:
        tallest = 0.0
        for at, name in enumerate(row):
            own = pd.DataFrame() if marginals is None else marginals.xs(name)
            own = own if len(own) <= _STATES else own.nlargest(_STATES, "mean")
            left, height = (at - len(row) / 2) * (_WIDTH + _GAP), _LINE * (len(own) + 1.5)
            centres[name] = left + _WIDTH / 2, top + height / 2
            fill, tallest = "#FBE3D0" if name in given else "white", max(tallest, height)
            boxes[name] = panel.add_patch(
                Rectangle((left, top), _WIDTH, height, fc=fill, ec="#525A63", lw=0.7, zorder=2)
            )
            panel.text(
                left + _WIDTH / 2,
                top + 0.7 * _LINE,
                literal(name, 22),
                ha="center",
                va="center",
                size=7.5,
                weight="bold",
            )
            for line, state in enumerate(own.itertuples()):
                start, middle, reach = left + 0.65, top + _LINE * (line + 1.8), _WIDTH - 1.0
                panel.text(start - 0.04, middle, literal(state.Index, 11), ha="right", va="center", size=6.5)
                panel.text(left + _WIDTH - 0.04, middle, f"{state.mean:.2f}", ha="right", va="center", size=6.5)
                bars.append(
                    [(start + reach * state.mean * x, middle + 0.05 * y) for x, y in ((0, -1), (1, -1), (1, 1), (0, 1))]
                )
                whiskers += (
                    [[(start + reach * end, middle) for end in (state.lower, state.upper)]] if "lower" in own else []
                )
        top += tallest + 1.5 * _GAP
    panel.add_collection(PolyCollection(bars, facecolors=colour(5), linewidths=0, zorder=2.5))
    panel.add_collection(LineCollection(whiskers, colors="black", linewidths=0.8, zorder=2.6))
    style: Mapping[str, Any] = {
        "arrowstyle": "-|>" if edges.is_directed() else "-",
        "mutation_scale": 9,
        "color": "#7A8088",
        "lw": 0.8,
    }
    for one, other in edges.edges:
        # The bend keeps an edge from hiding behind the boxes between its ends.
        ends = centres[one], centres[other]
        panel.add_artist(
            FancyArrowPatch(*ends, patchA=boxes[one], patchB=boxes[other], connectionstyle="arc3,rad=0.12", **style)
        )
    half = max(max(map(len, rows)), 3) * (_WIDTH + _GAP) / 2
    panel.set(xlim=(-half - _GAP, half), ylim=(top - _GAP, -_GAP / 2))
    figure.text(0.005, 0.005, "Approximate marginals, by loopy belief propagation" * approximate, size=7.5, va="bottom")
    panel.set_axis_off()
    figure.set_size_inches(2 * half + _GAP, top - _GAP / 2)
    return figure
