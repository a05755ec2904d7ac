"""The sections of a report that only a network has."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from stickbreak import wording
from stickbreak.models.base import InputError
from stickbreak.network_fit import NetworkFit
from stickbreak.plots.networks import graph
from stickbreak.report.blocks import Block, Section, picture, table
from stickbreak.results import Fit


def findings(fits: Mapping[str, Fit]) -> list[Section]:
    """The graph and the tables of the first fit."""
    name, fit = next(iter(fits.items()))
    if not isinstance(fit, NetworkFit):
        return []
    try:
        drawn: Block = picture(
            graph(Figure(), fit.model, fit.marginals(), ()), "Marginals without evidence, and their 90% intervals."
        )
    except InputError as error:
        drawn = f"The graph is not drawn: {error}."
    blocks = [drawn, "The least certain entries of the tables:", table(wording.widest_entries(fit, 25))]
    return [(f"The network under {name}" if len(fits) > 1 else "The network", blocks)]
