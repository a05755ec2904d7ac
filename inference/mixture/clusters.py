"""One set of clusters for a whole posterior."""

from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from stickbreak.inference.components.summaries import ANCHOR_ROWS, mapping, overlap_of, partition_draws, renumbered
from stickbreak.inference.mixture.predictive import Predictor
from stickbreak.inference.partition import point_partition
from stickbreak.inference.posterior import Posterior
from stickbreak.models.base import NDArray
from stickbreak.models.mixture import PreparedMixture


class Clustering(NamedTuple):
    labels: Int[NDArray, "N"]
    uncertainty: Float[NDArray, "N"]
    overlap: Int[NDArray, "S T C"]
    """How many anchor rows of each cluster lie in each component, in S evenly spaced draws."""


def find_clusters(prepared: PreparedMixture, posterior: Posterior) -> Clustering:
    """Anchor rows are partitioned, and any others take their likeliest cluster."""
    rng = np.random.default_rng(0)
    draws = partition_draws(len(prepared.informative), posterior.info["truncation"])
    predictor, anchors = Predictor.of(prepared, posterior, draws), _anchors(prepared, posterior, rng)
    components = predictor.at(anchors).labels(prepared.values[anchors], rng)

    overlap_with = partial(overlap_of, components, size=posterior.info["truncation"])

    # The loss isolates a row that could belong anywhere. Such a cluster is the likeliest of no row, and is dropped.
    best = point_partition(components)
    likeliest = assign(predictor.at(anchors), overlap_with(best), prepared.values[anchors])[0]
    best = np.where(np.isin(best, likeliest), best, likeliest)
    overlap, given = overlap_with(best), np.full(len(prepared.values), -1)
    if len(prepared.informative) <= ANCHOR_ROWS:
        given[anchors] = best
    labels, chance = assign(predictor.at(...), overlap, prepared.values, given)
    labels, overlap = renumbered(labels, overlap)
    return Clustering(labels, 1 - chance, overlap)


def assign(
    predictor: Predictor,
    overlap: Int[NDArray, "S T C"],
    values: Float[NDArray, "N D"],
    given: Int[NDArray, "N"] | None = None,
) -> tuple[Int[NDArray, "N"], Float[NDArray, "N"]]:
    """Each row's likeliest cluster, or its `given` one where that is not -1, and that cluster's probability."""
    labels, chance = np.full(len(values), -1) if given is None else given.copy(), np.empty(len(values))
    start = 0
    for block in predictor.memberships(values, mapping(overlap)):
        span = slice(start, start := start + block.shape[1])
        labels[span] = np.where(labels[span] < 0, block.argmax(0), labels[span])
        chance[span] = block[labels[span], np.arange(block.shape[1])]
    return labels, np.minimum(chance, 1)


def _anchors(prepared: PreparedMixture, posterior: Posterior, rng: np.random.Generator) -> Int[NDArray, "M"]:
    """The more complete rows, or a sample of them, and a few rows of any cluster that this would miss.

    Rows whose telling cells are missing would otherwise make it cheaper to merge clusters that are well apart.
    """
    rows = rng.permutation(prepared.informative)
    missing = np.isnan(prepared.values).sum(1)[rows]
    chosen = rows[missing <= np.median(missing)][: ANCHOR_ROWS if len(rows) <= ANCHOR_ROWS else ANCHOR_ROWS - 512]
    if len(chosen) == len(rows):
        return prepared.informative
    labels, rows = (
        Predictor.of(prepared, posterior, 1).at(...).labels(prepared.values, rng)[0],
        rows[np.argsort(missing, kind="stable")],
    )
    return np.unique(np.concatenate([chosen, *(rows[labels[rows] == label][:8] for label in np.unique(labels))]))
