"""The figure of hierarchical LDA."""

import numpy as np
from matplotlib.figure import Figure

from stickbreak.inference.topics.alignment import SAME_TOPIC
from stickbreak.plots.style import DATA_COLOUR, colour, literal, panels
from stickbreak.tree_fit import TreeFit

_INDENT = 0.035
_FAINT = "#7A8088"


def tree(figure: Figure, fit: TreeFit) -> Figure:
    """A line for each topic of the outline, under its parent. A dot's area follows its documents."""
    shown, table = fit.outline(), fit.topic_table(8)
    (panel,) = panels(figure, 1, 1, 0.4 + 0.25 * len(shown))
    rows, branch = {topic: row for row, topic in enumerate(shown)}, -1
    hidden = np.bincount(np.delete(table["parent"].to_numpy(), shown), minlength=len(table))
    for topic, node in zip(shown, table.iloc[shown].itertuples(), strict=True):
        left, row, stable = _INDENT * node.level, rows[topic], node.stability >= SAME_TOPIC
        branch += node.level == 1
        if node.level:
            panel.plot(
                [left - _INDENT, left - _INDENT, left], [rows[node.parent], row, row], color=DATA_COLOUR, zorder=1
            )
        edge = colour(branch) if node.level else "black"
        area = 12 + 150 * node.documents / table["documents"][0]
        panel.scatter(left, row, area, edgecolors=edge, facecolors=edge if stable else "white", zorder=2)
        text = literal(f"{topic}: {node.words or '(no words)'}", 88 - 4 * node.level)
        panel.text(left + 0.02, row, text, va="center", fontsize="small", color="black" if stable else _FAINT)
        size = f"{node.documents:,} documents" + f", {hidden[topic]:,} more children" * bool(hidden[topic])
        panel.text(1, row, size, ha="right", va="center", fontsize="x-small", color=_FAINT)
    panel.set(xlim=(-0.02, 1), ylim=(len(shown) - 0.4, -0.7))
    panel.set_axis_off()
    return figure
