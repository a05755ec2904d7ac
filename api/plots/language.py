"""The figure of a language model."""

import numpy as np
from matplotlib.figure import Figure

from stickbreak.language_fit import LanguageFit
from stickbreak.plots.style import colour, panels


def levels(figure: Figure, fit: LanguageFit) -> Figure:
    """Medians and 90% intervals."""
    lengths = range(fit.ngrams.order)
    for panel, name in zip(panels(figure, 2, 2, 2.6), ("discount", "strength"), strict=True):
        low, middle, high = np.quantile(fit.run.posterior.states[name], [0.05, 0.5, 0.95], (0, 1))
        panel.errorbar(lengths, middle, (middle - low, high - middle), fmt="o", color=colour(0), clip_on=False)
        panel.set(xlabel="tokens of context", ylabel=name, xticks=lengths)
        panel.set(**{"ylim": (0, 1)} if name == "discount" else {"yscale": "log"})
    return figure
