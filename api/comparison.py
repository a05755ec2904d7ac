"""`compare`: whether fits of the same data tell the same story."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stickbreak.inference import comparison
from stickbreak.models.base import InputError
from stickbreak.results import FilePath, Fit, approximation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    fits: dict[str, Fit]
    """By name, the reference first."""
    table: pd.DataFrame
    """A row for each invariant quantity of each other fit."""
    scores: pd.DataFrame
    """Each fit's mean log predictive density a row, its paired difference from the reference, and its time."""
    verdict: str
    held_out_data: Any

    @property
    def held_out(self) -> bool:
        """Whether the scores come from held-out rows, rather than from WAIC."""
        return self.held_out_data is not None

    @property
    def status(self) -> str:
        """One of "agrees", "differs" and "inconclusive"."""
        return comparison.overall(self.table["status"])

    @property
    def agrees(self) -> bool:
        return self.status == comparison.AGREES

    def __repr__(self) -> str:
        shown = self.table[["fit", "reference_mean", "mean", "shift", "sd_ratio", "wasserstein", "status"]]
        tables = (table.to_string(float_format="{:.3f}".format, index_names=False) for table in (shown, self.scores))
        return "\n\n".join([f"Reference: {next(iter(self.fits))}", *tables, self.verdict])

    def plot(self) -> Figure:
        """Each quantity's shift and width against the tolerances."""
        from matplotlib import pyplot

        from stickbreak.plots.posterior import agreement

        return agreement(pyplot.figure(), self.table, next(iter(self.fits)))

    def report(self, path: FilePath) -> Path:
        """Write a self-contained HTML report."""
        from stickbreak.report.pages import write_comparison_report

        return write_comparison_report(self, path)


def compare(*fits: Fit, held_out: Any = None) -> Comparison:
    """Compare fits of the same data with a reference: the first sampler among them, or else the first SVI fit.

    The predictive score uses `held_out` rows where given, and otherwise WAIC.
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise InputError("compare takes two or more results of fit() or load()")
    if len({fit.run.data_fingerprint for fit in fits}) > 1:
        raise InputError("these are fits of different data (rows, columns or their order), so they cannot be compared")
    ordered = sorted(fits, key=approximation)
    names = distinct_names([fit.title for fit in ordered])
    named, reference = dict(zip(names, ordered, strict=True)), ordered[0]
    tables, verdicts = [], []
    for name in names[1:]:
        table = comparison.compare(reference.run.posterior, named[name].run.posterior)
        failing = [one for one in (names[0], name) if not named[one].diagnose().ok]
        verdicts.append(comparison.verdict(table, (names[0], name), failing, reference.quantity_words))
        tables.append(table.assign(fit=name))
    scores, verdict = _scores(named, held_out), "\n".join(dict.fromkeys(verdicts))
    return Comparison(named, pd.concat(tables), scores, verdict, held_out)


def distinct_names(titles: list[str]) -> list[str]:
    return [title + f" {titles[: at + 1].count(title)}" * (titles.count(title) > 1) for at, title in enumerate(titles)]


def _scores(fits: dict[str, Fit], held_out: Any) -> pd.DataFrame:
    by_row = [fit.row_scores(held_out) for fit in fits.values()]
    rows, further = {}, next(iter(fits.values())).further_scores(list(fits.values()), held_out)
    for (name, fit), scores, more in zip(fits.items(), by_row, further, strict=True):
        paired = np.array([np.nan]) if scores is None or by_row[0] is None else scores - by_row[0]
        rows[name] = {
            "predictive_score": np.nan if scores is None else scores.mean(),
            "difference": paired.mean(),
            "difference_error": paired.std() / np.sqrt(len(paired)),
            **more,
            "seconds": fit.seconds,
            "diagnostics_ok": fit.diagnose().ok,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("fit")
