"""Phrases and small tables that the command line and the report share."""

import numpy as np
import pandas as pd

from stickbreak.mixture_fit import MixtureFit
from stickbreak.results import Fit


def number(value: float, spread: float = np.inf) -> str:
    """Four significant digits, or as many as it takes to show differences of `spread`."""
    if not np.isfinite(value):
        return "" if np.isnan(value) else str(value)
    digits = 4
    if value and 0 < spread < np.inf:
        digits = int(np.clip(np.ceil(np.log10(abs(value) / spread)) + 1, 3, 15))
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"


def effort(fit: Fit) -> str:
    chains, draws = fit.run.posterior.shape
    info = fit.info
    if fit.method == "svi":
        return f"{info['guide']} guide, best of {len(info['bounds'])} restarts, {draws} draws, seed {fit.run.seed}"
    moves = (
        f"; exact moves between trajectories: {', '.join(info['moves'])}"
        if fit.method == "nuts" and info["moves"]
        else ""
    )
    return f"{chains} chains of {draws} draws after {info['warmup']} of warm-up, seed {fit.run.seed}{moves}"


def cluster_count(fit: MixtureFit) -> str:
    def posterior(name: str) -> str:
        low, middle, high = np.quantile(fit.run.posterior.quantities[name], [0.05, 0.5, 0.95], method="nearest")
        return f"{middle} (90% interval {low} to {high})"

    found = fit.labels.max() + 1
    return (
        f"The point estimate has {found} cluster{'s' * int(found != 1)}. "
        f"The posterior has {posterior('num_large_clusters')} "
        f"with at least {fit.large_size} row{'s' * (fit.large_size != 1)}, and {posterior('num_clusters')} in all. "
        "A Dirichlet process keeps tiny extra clusters, so the total overstates the number of real groups."
    )


def cluster_overview(fit: MixtureFit, intervals: bool) -> pd.DataFrame:
    """A row for each cluster: its size, its weight and the first parameter of up to eight columns."""
    long = fit.clusters()
    leading = long[long["cluster"] == 0].drop_duplicates("column").head(9)
    overview = pd.DataFrame({"cluster": range(fit.labels.max() + 1), "rows": np.bincount(fit.labels)})
    for parameter, column in zip(leading["parameter"], leading["column"], strict=True):
        rows = long[(long["parameter"] == parameter) & (long["column"] == column)]
        overview[f"{parameter} {column}".strip()] = [
            number(row.mean, row.sd) + f" ({number(row.lower, row.sd)} to {number(row.upper, row.sd)})" * intervals
            for row in rows.itertuples()
        ]
    return overview
