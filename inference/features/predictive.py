"""The buffet's predictions: a beam over each new row's features, which is exact while it holds every pattern."""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from stickbreak.inference.gibbs.buffet import cell_kinds, log_lacking
from stickbreak.inference.gibbs.features import next_uniform, row_score
from stickbreak.inference.native import kernel
from stickbreak.models.base import NDArray
from stickbreak.models.buffet import Parameters

DEFAULT_PARTICLES = 32
_BLOCK_CELLS = 4_000_000


class Inferred(NamedTuple):
    log_evidence: Float[NDArray, "M"]
    has: Float[NDArray, "M K"]
    means: Float[NDArray, "M D"]
    """For binary cells, their probabilities."""


@kernel
def _beam(
    cells: NDArray, kinds: NDArray, stages: Any, scratch: Any, seed: Any, has: NDArray, log_weights: NDArray
) -> None:
    """Decide the features in turn, with the later ones standing in as Gaussian noise.

    Patterns survive by priority sampling (Duffield, Lund and Thorup, 2007), which keeps their total unbiased.
    """
    (log_odds, weights, first, sharpness), (means, patterns, scores, stream), room = stages, scratch, has.shape[1]
    priors, targets, priorities = scores
    for row in range(len(cells)):
        stream[0], count, priors[0] = seed, 1, 0.0
        for d in range(len(first)):
            means[0, d] = first[d]
        for k in range(len(log_odds)):
            for own in range(count):
                other = own + count
                for j in range(k):
                    patterns[other, j] = patterns[own, j]
                patterns[own, k], patterns[other, k], priors[other] = 0, 1, priors[own] + log_odds[k]
                for d in range(len(first)):
                    means[own, d] -= weights[1, k, d]
                    means[other, d] = means[own, d] + weights[0, k, d]
            count *= 2
            if count <= room:
                continue
            for own in range(count):
                targets[own] = priors[own] + row_score(cells[row], kinds[row], means[own], sharpness[k], 1.0)
                priorities[own] = targets[own] - math.log(next_uniform(stream))
            threshold, kept = -math.inf, 0
            for own in range(count):
                if priorities[own] > threshold:
                    higher = 0
                    for other in range(count):
                        higher += priorities[other] > priorities[own]
                    threshold = priorities[own] if higher >= room else threshold
            for own in range(count):
                if priorities[own] > threshold and kept < room:
                    priors[kept] = priors[own] + max(0.0, threshold - targets[own])
                    for j in range(k + 1):
                        patterns[kept, j] = patterns[own, j]
                    for d in range(len(first)):
                        means[kept, d] = means[own, d]
                    kept += 1
            count = kept
        for own in range(count):
            log_weights[row, own] = priors[own] + row_score(cells[row], kinds[row], means[own], sharpness[-1], 1.0)
            for j in range(len(log_odds)):
                has[row, own, j] = patterns[own, j]


def infer(
    values: Float[NDArray, "M D"],
    binary: bool,
    own: Parameters,
    particles: int,
    seed: int,
    rarest: float,
    fill: bool = False,
) -> Inferred:
    """Standardised rows, each on its own, under one draw.

    A feature whose chance is below `rarest` counts as absent. The means are worked out only to `fill` cells.
    """
    chances, (rows, width) = np.exp(own.log_chances), values.shape
    spreads = (chances * (1 - chances))[:, None] * own.weights[:-1] ** 2
    order = np.flatnonzero(own.log_chances >= min(np.log(rarest), own.log_chances.max()))
    order = order[np.argsort(-(spreads[order] / own.noise**2).sum(1), kind="stable")]
    weights, log_absent = own.weights[order].astype(float), log_lacking(own.log_chances[order])
    expected, later = chances[order, None] * weights, np.r_[spreads[order][:0:-1].cumsum(0)[::-1], np.zeros((1, width))]
    stages = (
        own.log_chances[order] - log_absent,
        np.stack([weights, expected]),
        own.weights[-1] + expected.sum(0),
        (own.noise**2 + later) ** -0.5,
    )
    base = log_absent.sum() - (not binary) * (~np.isnan(values) @ np.log(np.sqrt(2 * np.pi) * own.noise))
    found = Inferred(base, np.zeros((rows, len(chances))), np.zeros((rows, width * fill)))
    scratch = (
        np.zeros((2 * particles, width)),
        np.zeros((2 * particles, len(order)), np.uint8),
        np.zeros((3, 2 * particles)),
        np.zeros(1, np.uint64),
    )
    block = max(1, _BLOCK_CELLS // particles // max(len(order), width))
    for span in (slice(start, start + block) for start in range(0, rows, block)):
        cells = np.ascontiguousarray(values[span])
        has, log_weights = (
            np.zeros((len(cells), particles, len(order)), np.uint8),
            np.full((len(cells), particles), -np.inf),
        )
        _beam(cells, cell_kinds(cells, binary), stages, scratch, np.uint64(seed), has, log_weights)
        shares = special.softmax(log_weights, 1)[:, None]
        found.log_evidence[span] += special.logsumexp(log_weights, 1)
        found.has[span, order] = (shares @ has)[:, 0]
        if fill:
            means = has @ weights + own.weights[-1]
            found.means[span] = (shares @ (special.ndtr(means) if binary else means))[:, 0]
    return found


def unpacked(has: Int[NDArray, "N B"], own: Parameters) -> Int[NDArray, "N K"]:
    """A kept state holds eight features to a byte."""
    return np.unpackbits(has, 1, len(own.log_chances))


def oriented(own: Parameters, packed: Int[NDArray, "N B"]) -> tuple[Parameters, Int[NDArray, "N B"]]:
    """The same draw, with a feature swapped for its absence where that is rarer or turns more cells on.

    Binary cells cannot tell the two apart, and predictions stay as they were.
    """
    has, weights = unpacked(packed, own), own.weights[:-1]
    holders = has.sum(0, dtype=int)
    leaning = np.log((len(has) - holders + 0.5) / (holders + 0.5)) + weights.sum(1) / np.linalg.norm(weights, axis=1)
    swap = (leaning < 0) & (holders > 0)
    log_chances = np.where(swap, log_lacking(own.log_chances), own.log_chances)
    weights = np.vstack([np.where(swap[:, None], -weights, weights), own.weights[-1] + weights[swap].sum(0)])
    return Parameters(log_chances, weights, own.noise), np.packbits(has ^ swap, axis=1)
