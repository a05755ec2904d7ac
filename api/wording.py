"""Phrases and small tables that the command line and the report share."""

import numpy as np
import pandas as pd

from stickbreak.feature_fit import FeatureFit
from stickbreak.grouped_fit import GroupedFit
from stickbreak.inference.topics.alignment import SAME_TOPIC
from stickbreak.mixture_fit import MixtureFit
from stickbreak.models.base import NDArray
from stickbreak.network_fit import NetworkFit
from stickbreak.results import Fit
from stickbreak.sequence_fit import SequenceFit
from stickbreak.tagger_fit import TaggerFit
from stickbreak.topic_fit import TopicFit
from stickbreak.tree_fit import TreeFit

_CLUSTERS_ACROSS, _PARAMETERS_ACROSS, _PARAMETERS_DOWN = 7, 5, 40
_STATES_ACROSS = 12


def number(value: float) -> str:
    """Four significant digits, with no exponent for everyday sizes."""
    return "" if np.isnan(value) else f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def effort(fit: Fit) -> str:
    chains, draws = fit.run.posterior.shape
    info = fit.info
    if fit.method == "map":
        reached = "objective" in info and f"objective {info['objective']:,.1f} after {info['steps']} steps of L-BFGS"
        return f"a point estimate: {reached or 'the posterior mean, by counting'}"
    if info.get("closed_form"):
        return f"{chains * draws} independent draws from the closed form, seed {fit.run.seed}"
    if fit.method == "svi":
        restarts = f"best {info['pooled']} of {len(info['bounds'])} restarts"
        return f"{info['guide']} guide, {restarts}, {draws} draws, seed {fit.run.seed}"
    moves = (
        f"; exact moves between trajectories: {', '.join(info['moves'])}"
        if fit.method == "nuts" and info["moves"]
        else ""
    )
    return f"{chains} chains of {draws} draws after {info['warmup']} of warm-up, seed {fit.run.seed}{moves}"


def _count(fit: Fit, name: str) -> str:
    low, middle, high = np.quantile(fit.run.posterior.quantities[name], [0.05, 0.5, 0.95], method="nearest")
    return f"{middle:,.0f} (90% interval {low:,.0f} to {high:,.0f})"


def prior_scale(fit: TaggerFit) -> str:
    info, drawn = fit.info, fit.run.posterior.quantities.get("scale")
    sentences = [f"{info['nonzero']:,} of {fit.index.size:,} weights are not zero."] if "nonzero" in info else []
    if "scales_tried" in info:
        sentences.append(f"Cross-validation chose a prior scale of {info['scale']:.3g}.")
    if drawn is not None:
        low, middle, high = np.quantile(drawn, [0.05, 0.5, 0.95])
        sentences.append(f"The prior's scale is {middle:.3g} (90% interval {low:.3g} to {high:.3g}).")
    return " ".join(sentences) or f"There are {fit.index.size:,} weights."


def topic_count(fit: TopicFit) -> str:
    stable = fit.stability >= SAME_TOPIC
    return (
        f"Topics in use: {fit.num_topics:,} in a typical draw, and {_count(fit, 'num_topics')} over all draws. Counted "
        f"by weight, the effective number is {_count(fit, 'effective_topics')}. Stable topics: {stable.sum():,}, with "
        f"{fit.weights[stable].sum():.0%} of the tokens. They recur from other starts."
        + " Do not interpret the rest."
        * (not stable.all())
    )


def tree_size(fit: TreeFit) -> str:
    nodes, stable = np.bincount(fit.alignment.depths), fit.stability >= SAME_TOPIC
    steady = np.bincount(fit.alignment.depths, stable)
    inferred = f" Levels in use: {_count(fit, 'num_levels')}." if "num_levels" in fit.run.posterior.quantities else ""
    return (
        f"From the root down, a typical tree has {' + '.join(f'{count:,}' for count in nodes)} topics, of which "
        f"{' + '.join(f'{count:,.0f}' for count in steady)} are stable: other starts give them the same documents."
        f"{' Do not interpret the rest.' * (not stable.all())}{inferred}"
    )


def feature_count(fit: FeatureFit) -> str:
    stable = fit.stability >= SAME_TOPIC
    return (
        f"Lasting features: {fit.num_features:,}, of which {stable.sum():,} are stable: the same rows have them from "
        f"other starts.{' Do not interpret the rest.' * (not stable.all())} With those that come and go, the posterior "
        f"has {_count(fit, 'num_features')}."
    )


def widest_entries(fit: NetworkFit, count: int) -> pd.DataFrame:
    """Those that the data leave most open. They are also where the prior matters most."""
    entries = fit.tables().nlargest(count, "sd").round(3).reset_index()
    return entries if entries["given"].any() else entries.drop(columns="given")


def group_overview(fit: GroupedFit, shortened: bool = False) -> pd.DataFrame:
    weights = fit.group_weights().add_prefix("cluster ").rename_axis(columns=None)
    return (weights.iloc[:_PARAMETERS_DOWN, :_CLUSTERS_ACROSS].round(3) if shortened else weights).reset_index()


def cluster_count(fit: MixtureFit) -> str:
    found = fit.labels.max() + 1
    return (
        f"The point estimate has {found} cluster{'s' * int(found != 1)}. "
        f"The posterior has {_count(fit, 'num_large_clusters')} "
        f"with at least {fit.large_size} row{'s' * (fit.large_size != 1)}, and {_count(fit, 'num_clusters')} in all. "
        "A Dirichlet process keeps tiny extra clusters, so the total overstates the number of real clusters."
    )


def state_count(fit: SequenceFit) -> str:
    found, changes = len(fit.transitions()), len(fit.segments()) - len(fit.layout.lengths)
    return (
        f"The point estimate has {found} state{'s' * (found != 1)} and {changes:,} change{'s' * (changes != 1)}. "
        f"The posterior has {_count(fit, 'num_large_states')} states with at least {fit.large_size:,} "
        f"step{'s' * (fit.large_size != 1)}, and {_count(fit, 'num_states')} in all."
    )


def transition_overview(fit: SequenceFit, shortened: bool = False) -> pd.DataFrame:
    matrix, dwell = fit.transitions().add_prefix("to ").rename_axis(columns=None), fit.dwell_times()
    if shortened:
        matrix, dwell = matrix.iloc[:_STATES_ACROSS, :_STATES_ACROSS].round(3), dwell[["median"]].round(1)
    return matrix.join(dwell.add_prefix("dwell ")).reset_index()


def cluster_overview(fit: MixtureFit, intervals: bool) -> tuple[pd.DataFrame, str]:
    return _overview(fit.clusters(), fit.labels, "cluster", "rows", intervals)


def state_overview(fit: SequenceFit, intervals: bool) -> tuple[pd.DataFrame, str]:
    return _overview(fit.states(), fit.point_estimate.labels, "state", "steps", intervals)


def _overview(
    long: pd.DataFrame, labels: NDArray, noun: str, members: str, intervals: bool
) -> tuple[pd.DataFrame, str]:
    """Each cluster's size, weight and first parameter of each column, and a note on any that do not fit.

    Clusters run across the page when they are few and the parameters many.
    """
    sizes = np.bincount(labels)
    leading = long[(long[noun] == 0) & ((long["column"] == "") | ~long.duplicated([noun, "column"]))]
    across = len(sizes) <= _CLUSTERS_ACROSS and len(leading) > _PARAMETERS_ACROSS
    shown = leading.head(_PARAMETERS_DOWN if across else _PARAMETERS_ACROSS)
    overview = pd.DataFrame({members: sizes.astype(str)}).rename_axis(noun)
    for parameter, column in zip(shown["parameter"], shown["column"], strict=True):
        rows = long[(long["parameter"] == parameter) & (long["column"] == column)]
        finest = 1e-4 if parameter == "weight" else 1e-15  # a share of the steps can be known exactly
        places = int(np.clip(1 - np.floor(np.log10(max(rows["sd"].median(), finest))), 0, 15))
        layout = "{0:.{3}f}" + " ({1:.{3}f} to {2:.{3}f})" * intervals
        name = f"{parameter}[{column}]" if column else parameter
        overview[name] = [layout.format(row.mean, row.lower, row.upper, places) for row in rows.itertuples()]
    left = len(leading) - len(shown)
    note = f"{left} more parameters are in fit.{noun}s(), and in {noun}s.csv of an output folder." * (left > 0)
    return (overview.T.add_prefix(f"{noun} ").reset_index(names="") if across else overview.reset_index()), note
