"""Drawing a network that has not been fitted."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from stickbreak.models.networks.base import Marginals, Network

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def as_table(network: Network, marginals: Marginals) -> pd.DataFrame:
    return pd.DataFrame(
        {"mean": [chance for own in marginals.values() for chance in own.values()]}, network.variables.index
    )


def plot_network(network: Network, evidence: Mapping[Any, Any] | None = None, method: str = "exact") -> Figure:
    """The graph, with the marginals given the evidence where the network has tables."""
    from matplotlib import pyplot

    from stickbreak.plots.networks import graph

    table = as_table(network, network.marginals(evidence, method)) if network.has_tables or evidence else None
    return graph(pyplot.figure(), network, table, evidence or (), approximate=method == "loopy")
