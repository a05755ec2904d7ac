"""The sections of a report that only the language model has."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from stickbreak.language_fit import LanguageFit
from stickbreak.plots.language import levels
from stickbreak.report.blocks import Section, picture, table
from stickbreak.results import Fit


def findings(fits: Mapping[str, Fit]) -> list[Section]:
    """The levels and some sentences of the first fit."""
    fit = next(iter(fits.values()))
    if not isinstance(fit, LanguageFit):
        return []
    caption = "Medians and 90% intervals. A larger discount or strength leans more on the next shorter context."
    sentences = pd.DataFrame({"drawn from the model": fit.generate(8, max_tokens=100)})
    return [
        ("Levels", [picture(levels(Figure(), fit), caption), table(fit.level_table().reset_index())]),
        ("Sentences", [table(sentences)]),
    ]
