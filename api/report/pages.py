"""What the reports of a fit and of a comparison say."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from stickbreak import wording
from stickbreak.comparison import Comparison
from stickbreak.inference import comparison as judging
from stickbreak.inference.posterior import SAMPLERS
from stickbreak.plots import posterior as plots
from stickbreak.report import features, language, mixture, networks, sequences, taggers, topics, tree
from stickbreak.report.blocks import Block, Section, picture, table, write_page
from stickbreak.results import FilePath, Fit


def write_fit_report(fit: Fit, path: FilePath, layout: str = "tsne", held_out: Any = None) -> Path:
    fits, problems = {fit.title: fit}, fit.diagnose().problems
    headline = "Do not rely on this fit yet.\n" + "\n".join(f"{one.check}: {one.message}" for one in problems)
    if modes := [one.message for one in problems if one.check == "modes"]:
        headline = (
            f"Rely on only part of this fit.\n{modes[0]}\nFailed checks: {', '.join(one.check for one in problems)}."
        )
    if not problems:
        caution = " They show that SVI converged, not that its intervals are wide enough: compare it with a sampler."
        headline = "All diagnostics pass." + caution * (fit.method == "svi")
        headline += " This is a point estimate: it leaves out the uncertainty of the weights." * (fit.method == "map")
    sections = [
        *mixture.findings(fits),
        *_findings(fits, layout, held_out),
        *([] if fit.method == "map" else [_summary(fit)]),
        *mixture.checks(fit),
        _diagnostics(fits),
    ]
    title = "Point estimate" if fit.method == "map" else f"Posterior by {fit.title}"
    return write_page(path, title=title, facts=_facts(fits), headline=headline, good=not problems, sections=sections)


def _findings(fits: Mapping[str, Fit], layout: str, held_out: Any) -> list[Section]:
    """Of every model but the mixture, whose sections go to several places."""
    plain = (section for kind in (sequences, tree, language, features, networks) for section in kind.findings(fits))
    return [*plain, *topics.findings(fits, layout), *taggers.findings(fits, held_out)]


def _summary(fit: Fit) -> Section:
    caption = "Posteriors of quantities that do not depend on how components are labelled."
    summary = fit.summary().reset_index(names="quantity").rename(columns={"lower": "5%", "upper": "95%"})
    return "Posterior", [picture(plots.marginals(Figure(), {fit.title: fit}), caption), table(summary)]


def _agreement(comparison: Comparison) -> Section:
    fits, reference = comparison.fits, next(iter(comparison.fits))
    if fits[reference].method == "map":
        return "Agreement", [comparison.verdict]
    shown = comparison.table.reset_index()[
        ["quantity", "fit", "reference_mean", "mean", "shift", "sd_ratio", "wasserstein", "status"]
    ]
    agreement: list[Block] = [
        picture(
            plots.agreement(Figure(), comparison.table, reference),
            "Green bands are the tolerances. Bars are two Monte Carlo standard errors.",
        ),
        f"A quantity agrees when its mean is within {judging.SHIFT_TOLERANCE} reference standard deviations, its "
        f"standard deviation within a factor of {judging.RATIO_TOLERANCE} and its Wasserstein distance below "
        f"{judging.DISTANCE_TOLERANCE}, all beyond Monte Carlo doubt, and both fits pass their diagnostics.",
        table(shown.round({"shift": 2, "sd_ratio": 2, "wasserstein": 2}).rename(columns=_plain)),
        picture(
            plots.marginals(Figure(), {name: fit for name, fit in fits.items() if fit.method != "map"}),
            "The posteriors of the leading quantities, overlaid.",
        ),
    ]
    return "Agreement", agreement


def write_comparison_report(comparison: Comparison, path: FilePath, layout: str = "tsne") -> Path:
    fits = comparison.fits
    reference, *others = fits
    source = "of the held-out rows" if comparison.held_out else "that WAIC expects of a new row"
    meaning = f"The score is the mean log density {source}; higher is better."
    meaning = meaning if comparison.scores["predictive_score"].notna().any() else "A score needs held-out data."
    scores: list[Block] = [
        f"{meaning} Times include compiling.",
        table(comparison.scores.reset_index().round({"seconds": 1}).rename(columns=_plain)),
    ]
    found = mixture.findings(fits)
    sections = [
        *found[:1],
        _agreement(comparison),
        ("Prediction and time", scores),
        *found[1:],
        *_findings(fits, layout, comparison.held_out_data),
    ]
    sections += [*mixture.checks(fits[reference]), _diagnostics(fits)]
    title = f"{' and '.join(others)} compared with {reference}"
    return write_page(
        path, title=title, facts=_facts(fits), headline=comparison.verdict, good=comparison.agrees, sections=sections
    )


def _plain(name: str) -> str:
    return name.replace("_", " ")


def _facts(fits: Mapping[str, Fit]) -> list[str]:
    first = next(iter(fits.values()))
    data = filter(None, [first.describe_data()])
    models = dict.fromkeys(fit.run.model_name for fit in fits.values())
    return [*data, *(f"Model: {name}" for name in models)]


def _diagnostics(fits: Mapping[str, Fit]) -> Section:
    blocks: list[Block] = []
    for name, fit in fits.items():
        rows = [(one.check, "ok" if one.ok else "fails", one.message) for one in fit.diagnose().findings]
        blocks += [f"{name}: {wording.effort(fit)}.", table(pd.DataFrame(rows, columns=["check", "status", "finding"]))]
        if fit.method in SAMPLERS:
            blocks.append(
                picture(
                    plots.traces(Figure(), fit),
                    f"The chains of {name}, one colour each. They should overlap and have no trend.",
                )
            )
    return "Diagnostics", blocks
