"""One set of clusters for a whole posterior, and summaries of them that no label switching affects."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from stickbreak.inference.mixture.predictive import Predictor, default_draws
from stickbreak.inference.partition import by_size, point_partition
from stickbreak.inference.posterior import Posterior
from stickbreak.models.base import NDArray
from stickbreak.models.mixture import PreparedMixture

ANCHOR_ROWS = 4096
_DRAWS = 400
_OVERLAP_CELLS = 2**27


class Clustering(NamedTuple):
    labels: Int[NDArray, "N"]
    uncertainty: Float[NDArray, "N"]
    overlap: Int[NDArray, "S T C"]
    """How many anchor rows of each cluster lie in each component, in S evenly spaced draws."""


def mapping(overlap: Int[NDArray, "S T C"]) -> Float[NDArray, "S T C"]:
    """The chance that a component's row belongs to each cluster. An empty component belongs to none."""
    return np.asarray(overlap / np.maximum(overlap.sum(2, keepdims=True), 1))


def find_clusters(prepared: PreparedMixture, posterior: Posterior) -> Clustering:
    """Anchor rows are partitioned, and any others take their likeliest cluster."""
    rng = np.random.default_rng(0)
    draws = min(_DRAWS, default_draws(len(prepared.informative)), _OVERLAP_CELLS // posterior.info["truncation"] ** 2)
    predictor, anchors = Predictor.of(prepared, posterior, draws), _anchors(prepared, posterior, rng)
    components = predictor.at(anchors).labels(prepared.values[anchors], rng)

    def overlap_with(anchor_labels: Int[NDArray, "M"]) -> Int[NDArray, "S T C"]:
        overlap = np.zeros((len(predictor), posterior.info["truncation"], anchor_labels.max() + 1), np.int16)
        np.add.at(overlap, (np.arange(len(predictor))[:, None], components, anchor_labels), 1)
        return overlap

    # The loss isolates a row that could belong anywhere. Such a cluster is the likeliest of no row, and is dropped.
    best = point_partition(components)
    likeliest = assign(predictor.at(anchors), overlap_with(best), prepared.values[anchors])[0]
    best = np.where(np.isin(best, likeliest), best, likeliest)
    overlap, given = overlap_with(best), np.full(len(prepared.values), -1)
    if len(prepared.informative) <= ANCHOR_ROWS:
        given[anchors] = best
    labels, chance = assign(predictor.at(...), overlap, prepared.values, given)
    numbered = by_size(labels)
    old_number = np.zeros(numbered.max() + 1, int)
    old_number[numbered] = labels
    return Clustering(numbered, 1 - chance, overlap[..., old_number])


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


def summarise(predictor: Predictor, clustering: Clustering, prob: float = 0.9) -> pd.DataFrame:
    """In each draw, a cluster's parameter is the average over the components that hold its rows."""
    shares = clustering.overlap / clustering.overlap.sum(1, keepdims=True)
    described = {
        name: value.reshape(*value.shape[:2], -1) for name, value in predictor.describe().items() if value.ndim <= 3
    }

    def pooled(value: Float[NDArray, "S T W"]) -> Float[NDArray, "S C W"]:
        return np.asarray(shares.swapaxes(1, 2) @ value)

    weights = np.exp(predictor.states["log_weights"])[:, None] @ mapping(clustering.overlap)
    entries = [("weight", [""], weights.swapaxes(1, 2))]
    for name, value in described.items():
        draws, mean = pooled(value), described.get(name.removesuffix("sd") + "mean")
        if name.endswith("sd") and mean is not None:  # the spread between its components counts too
            by_cluster = zip(shares.transpose(2, 0, 1), pooled(mean).swapaxes(0, 1), strict=True)
            between = [np.einsum("st,stw->sw", share, (mean - centre[:, None]) ** 2) for share, centre in by_cluster]
            draws = np.sqrt(pooled(value**2) + np.stack(between, 1))
        entries.append((name.rpartition(".")[2], parameter_labels(predictor.prepared, name, value.shape[2]), draws))
    frames = []
    for name, columns, draws in entries:
        index = pd.MultiIndex.from_product(
            [range(draws.shape[1]), [name], columns], names=["cluster", "parameter", "column"]
        )
        lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        columns_of = {"mean": draws.mean(0), "sd": draws.std(0), "lower": lower, "upper": upper}
        frames.append(pd.DataFrame({key: value.ravel() for key, value in columns_of.items()}, index))
    return pd.concat(frames).reset_index().sort_values("cluster", kind="stable", ignore_index=True)


def parameter_labels(prepared: PreparedMixture, name: str, width: int) -> list[str]:
    schema = prepared.schema
    special = prepared.program.family.description_labels(schema.columns, schema.levels)
    labels = special.get(name, special.get("".join(name.rpartition(".")[:2]), schema.columns))
    return list(labels) if len(labels) == width else list(map(str, range(width)))
