"""Summaries of one set of clusters or states, whichever sticks hold them in each draw.

An overlap counts, for S draws, the anchor rows of each of C clusters that lie on each of T sticks.
"""

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from stickbreak.inference.components.states import default_draws, parameters
from stickbreak.inference.partition import by_size
from stickbreak.inference.posterior import Arrays
from stickbreak.models.base import NDArray, Sites, float64
from stickbreak.models.families.base import Family
from stickbreak.models.prepared import Prepared

ANCHOR_ROWS = 4096
_DRAWS = 400
_OVERLAP_CELLS = 2**27


def partition_draws(num_rows: int, sticks: int) -> int:
    return min(_DRAWS, default_draws(num_rows), _OVERLAP_CELLS // sticks**2)


def overlap_of(sticks: Int[NDArray, "S M"], labels: Int[NDArray, "M"], size: int) -> Int[NDArray, "S T C"]:
    overlap = np.zeros((len(sticks), size, labels.max() + 1), np.int16)
    np.add.at(overlap, (np.arange(len(sticks))[:, None], sticks, labels), 1)
    return overlap


def mapping(overlap: Int[NDArray, "S T C"]) -> Float[NDArray, "S T C"]:
    """The chance that a component's row belongs to each cluster. An empty component belongs to none."""
    return np.asarray(overlap / np.maximum(overlap.sum(2, keepdims=True), 1))


def shares_of(overlap: Int[NDArray, "S T C"]) -> Float[NDArray, "S T C"]:
    """The share of each cluster's rows that each component holds."""
    return np.asarray(overlap / overlap.sum(1, keepdims=True))


def renumbered(labels: Int[NDArray, "N"], overlap: Int[NDArray, "S T C"]) -> tuple[NDArray, NDArray]:
    """Both, with the clusters that have rows numbered by size."""
    numbered = by_size(labels)
    old_number = np.zeros(numbered.max() + 1, int)
    old_number[numbered] = labels
    return numbered, overlap[..., old_number]


@jax.jit
def _describe(family: Family, states: Arrays) -> Sites:
    described: Sites = jax.lax.map(family.describe, parameters(states))
    return described


def describe(prepared: Prepared, states: Arrays) -> Arrays:
    """The components' parameters in the data's units, with leading axes (S, T)."""
    with float64():
        described: Arrays = jax.device_get(_describe(prepared.program.family, states))
    return described


def summarise(
    prepared: Prepared,
    states: Arrays,
    stick_weights: Float[NDArray, "S T"],
    overlap: Int[NDArray, "S T C"],
    prob: float = 0.9,
) -> pd.DataFrame:
    """In each draw, a cluster's parameter is the average over the components that hold its rows."""
    shares = shares_of(overlap)
    given = describe(prepared, states)
    described = {name: value.reshape(*value.shape[:2], -1) for name, value in given.items() if value.ndim <= 3}

    def pooled(value: Float[NDArray, "S T W"]) -> Float[NDArray, "S C W"]:
        return np.asarray(shares.swapaxes(1, 2) @ value)

    weights = stick_weights[:, None] @ mapping(overlap)
    entries = [("weight", [""], weights.swapaxes(1, 2))]
    for name, value in described.items():
        draws, mean = pooled(value), described.get(name.removesuffix("sd") + "mean")
        if name.endswith("sd") and mean is not None:  # the spread between its components counts too
            by_cluster = zip(shares.transpose(2, 0, 1), pooled(mean).swapaxes(0, 1), strict=True)
            between = [np.einsum("st,stw->sw", share, (mean - centre[:, None]) ** 2) for share, centre in by_cluster]
            draws = np.sqrt(pooled(value**2) + np.stack(between, 1))
        labels = [""] if given[name].ndim == 2 else parameter_labels(prepared, name, value.shape[2])
        entries.append((name.rpartition(".")[2], labels, draws))
    frames = []
    for name, columns, draws in entries:
        index = pd.MultiIndex.from_product(
            [range(draws.shape[1]), [name], columns], names=["cluster", "parameter", "column"]
        )
        lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        columns_of = {"mean": draws.mean(0), "sd": draws.std(0), "lower": lower, "upper": upper}
        frames.append(pd.DataFrame({key: value.ravel() for key, value in columns_of.items()}, index))
    return pd.concat(frames).reset_index().sort_values("cluster", kind="stable", ignore_index=True)


def parameter_labels(prepared: Prepared, name: str, width: int) -> list[str]:
    schema = prepared.schema
    special = prepared.program.family.description_labels(schema.columns, schema.levels)
    labels = special.get(name, special.get("".join(name.rpartition(".")[:2]), schema.columns))
    return list(labels) if len(labels) == width else list(map(str, range(width)))
