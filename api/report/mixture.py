"""The sections of a report that only a mixture has."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from stickbreak import wording
from stickbreak.grouped_fit import GroupedFit
from stickbreak.mixture_fit import MixtureFit
from stickbreak.plots import mixture as plots
from stickbreak.report.blocks import Block, Section, picture, table
from stickbreak.results import Fit

_MISFIT = 0.01
_WIDEST_FOR_MARGINS = 30
_REFIT_ROWS = 20_000


def findings(fits: Mapping[str, Fit]) -> list[Section]:
    """The density under every fit, and the clusters of the first."""
    name, first = next(iter(fits.items()))
    if not isinstance(first, MixtureFit):
        return []
    usable = {label: fit for label, fit in fits.items() if isinstance(fit, MixtureFit) and fit.has_model}
    density: list[Block] = []
    if usable and all(map(_has_margins, usable.values())):
        which = "each column" if len(first.columns) <= plots.MOST_COLUMNS else f"the first {plots.MOST_COLUMNS} columns"
        caption = f"The posterior predictive density of {which}, with its pointwise 90% band, over the data."
        density.append(picture(plots.densities(Figure(), usable), caption))
    clusters: list[Block] = [wording.cluster_count(first)]
    if first.has_model:
        caption = (
            "Left: the partition that minimises the expected variation of information. An open circle is a row with "
            "over a 25% chance of belonging elsewhere. Right: how often two rows share a cluster."
        )
        clusters.append(picture(plots.partition(Figure(), first), caption))
    overview, omitted = wording.cluster_overview(first, intervals=True)
    clusters += [f"Posterior means, with 90% intervals. {omitted}", table(overview)]
    groups: list[Block] = []
    if isinstance(first, GroupedFit):
        caption = "Each group's posterior mean weights. The gap up to 1 is the chance of a new cluster."
        groups = [picture(plots.group_weights(Figure(), first), caption), table(wording.group_overview(first, True))]
    return [
        ("Density", density),
        (f"Clusters under {name}" if len(fits) > 1 else "Clusters", clusters),
        ("Groups", groups),
    ]


def _has_margins(fit: MixtureFit) -> bool:
    family = fit.prepared.program.family
    return family.dim <= _WIDEST_FOR_MARGINS and all(family.for_column(at).has_margins for at in range(family.dim))


def checks(fit: Fit) -> list[Section]:
    if not isinstance(fit, MixtureFit) or not fit.has_model:
        return []
    checked = fit.predictive_checks()
    extremity = np.minimum(checked["p_value"], 1 - checked["p_value"])
    checked["status"] = np.where(extremity < _MISFIT, "misfit", "ok")
    shown = checked.iloc[np.argsort(np.asarray(extremity), kind="stable")[:10]]
    predictive: list[Block] = [
        f"Of {len(checked)} statistics of the data, {(extremity < _MISFIT).sum()} fall in the outer {_MISFIT:.0%} "
        "tails of data simulated from the fit. These are the least typical, with their simulated 90% range.",
        table(shown.rename(columns={"lower": "5%", "upper": "95%", "p_value": "share of simulations above"})),
    ]
    sensitivity: list[Block] = ["SVI must be run again for each prior: call fit.prior_sensitivity()."]
    if fit.method != "svi" or (len(fit.values) <= _REFIT_ROWS and fit.info["guide"] == "conjugate"):
        sensitivity = [
            "The posterior mean number of clusters under nearby priors. A number that moves with the prior is not "
            "settled by the data. A row that is not reliable rests on too few draws: fit with that prior instead.",
            table(fit.prior_sensitivity().round(2).reset_index()),
        ]
    return [("Does the model fit?", predictive), ("Does the prior matter?", sensitivity)]
