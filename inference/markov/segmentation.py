"""One set of states for a whole posterior, and summaries of them that no label switching affects."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from stickbreak.inference.components.summaries import (
    ANCHOR_ROWS,
    mapping,
    overlap_of,
    partition_draws,
    renumbered,
    shares_of,
)
from stickbreak.inference.markov.predictive import Predictor
from stickbreak.inference.partition import point_partition
from stickbreak.inference.posterior import Posterior
from stickbreak.models.base import NDArray
from stickbreak.models.markov import PreparedMarkov


class Segmentation(NamedTuple):
    labels: Int[NDArray, "N"]
    uncertainty: Float[NDArray, "N"]
    changes: Float[NDArray, "N"]
    overlap: Int[NDArray, "S T C"]
    """How many anchor steps of each state lie on each stick, in S evenly spaced draws."""


def segment(prepared: PreparedMarkov, posterior: Posterior) -> Segmentation:
    """Anchor steps are partitioned, which names the states. Then every step takes its likeliest."""
    rng, series = np.random.default_rng(0), prepared.series
    predictor = Predictor.of(prepared, posterior, partition_draws(len(prepared.values), posterior.info["truncation"]))
    anchors, paths = rng.permutation(np.flatnonzero(series.scored)), predictor.paths(series, rng)
    first = next(paths)
    if len(anchors) > ANCHOR_ROWS:  # a sample, and a few steps of any state that it would miss
        rare = (anchors[first[anchors] == stick][:8] for stick in np.unique(first))
        anchors = np.concatenate([anchors[: ANCHOR_ROWS - 512], *rare])
    anchors = np.unique(anchors)
    sticks = np.array([first[anchors], *(path[anchors] for path in paths)])
    overlap = overlap_of(sticks, point_partition(sticks), posterior.info["truncation"])
    # The partition isolates a step that could be in any state. A state that is the likeliest of no step is dropped:
    # first as the anchors' draws suggest, which is cheap.
    by_draw = (chances[path] for chances, path in zip(mapping(overlap), sticks, strict=True))
    overlap = overlap[..., np.unique(np.argmax(sum(by_draw), axis=1))]
    chances, changes = predictor.smoothed(series, mapping(overlap))
    while len(kept := np.unique(chances.argmax(1))) < overlap.shape[2]:
        overlap = overlap[..., kept]
        chances = predictor.smoothed(series, mapping(overlap))[0]
    labels, overlap = renumbered(chances.argmax(1), overlap)
    return Segmentation(labels, np.clip(1 - chances.max(1), 0, 1), changes, overlap)


def transition_draws(posterior: Posterior, overlap: Int[NDArray, "S T C"]) -> Float[NDArray, "S C C"]:
    """In each draw, where the sticks that hold a state's steps lead. What a row lacks of 1 leads to a new one."""
    chances = np.exp(posterior.spaced_states(len(overlap))[0]["transition_table"][:, 1:])
    stays, shares = np.diagonal(chances, axis1=1, axis2=2), shares_of(overlap).swapaxes(1, 2)
    # A stick may hold steps of several states, but staying on it is never a change.
    moves = shares @ (chances - stays[..., None] * np.eye(stays.shape[1])) @ mapping(overlap)
    return np.asarray(moves + (shares @ stays[..., None]) * np.eye(overlap.shape[2]))
