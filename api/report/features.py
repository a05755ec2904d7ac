"""The sections of a report that only the Indian buffet process has."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from stickbreak import wording
from stickbreak.feature_fit import FeatureFit
from stickbreak.plots import features as plots
from stickbreak.report.blocks import Block, Section, picture, table
from stickbreak.results import Fit


def findings(fits: Mapping[str, Fit]) -> list[Section]:
    sections: list[Section] = []
    for name, fit in fits.items():
        if isinstance(fit, FeatureFit):
            blocks: list[Block] = [wording.feature_count(fit)]
            if fit.num_features:
                blocks += [
                    picture(plots.weights(Figure(), fit), "What the commonest features add to each column."),
                    table(fit.feature_table().round({"rows": 1, "stability": 2}).reset_index()),
                    picture(
                        plots.assignments(Figure(), fit), "Which rows have them: black is certain, white is not at all."
                    ),
                ]
            sections.append((f"Features under {name}" if len(fits) > 1 else "Features", blocks))
    return sections
