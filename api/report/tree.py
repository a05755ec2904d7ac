"""The sections of a report that only hierarchical LDA has."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from stickbreak import wording
from stickbreak.inference.topics.alignment import SAME_TOPIC
from stickbreak.plots.tree import tree
from stickbreak.report.blocks import Block, Section, picture, table
from stickbreak.results import Fit
from stickbreak.tree_fit import TreeFit


def findings(fits: Mapping[str, Fit]) -> list[Section]:
    """Each fit's tree, and the table of the first."""
    sections: list[Section] = []
    caption = f"The largest and steadiest topics. A hollow dot has a stability below {SAME_TOPIC}: do not interpret it."
    for name, fit in fits.items():
        if isinstance(fit, TreeFit):
            shown = fit.topic_table().round({"weight": 4, "stability": 2, "coherence": 2}).iloc[fit.outline()]
            blocks: list[Block] = [wording.tree_size(fit), picture(tree(Figure(), fit), caption)]
            listed = [] if sections else [table(shown.reset_index())]
            sections.append((f"The tree under {name}" if len(fits) > 1 else "The tree", [*blocks, *listed]))
    return sections
