"""Random starting partitions, fine enough that inference mostly has to merge."""

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.distance import cdist

from stickbreak.models.base import NDArray
from stickbreak.models.families.base import Family
from stickbreak.models.prepared import Prepared

SAMPLE_ROWS = 4096
_EXTREME_ROWS = 64
_MOST_SEEDS = 300
_CANDIDATES = 6
_SLACK = 0.25  # nats a row: spheres gain about this much by cutting up elongated clusters


def shuffled(prepared: Prepared, rng: np.random.Generator) -> Int[NDArray, "N"]:
    """The informative rows in random order, but with the most extreme first, so a sample holds any outlier."""
    order = rng.permutation(prepared.informative)
    if len(order) <= SAMPLE_ROWS:
        return order
    distance = np.zeros(len(prepared.values))
    for column, middle, *units in zip(prepared.values.T, prepared.fill, *prepared.program.family.units(), strict=True):
        distance = np.fmax(distance, np.abs((column - units[0]) / units[1] - middle))
    ordinary = np.ones(len(order), bool)
    ordinary[np.argpartition(-distance[order], _EXTREME_ROWS)[:_EXTREME_ROWS]] = False
    return np.asarray(order[np.argsort(ordinary, kind="stable")])


def seed_labels(
    prepared: Prepared, rows: Int[NDArray, "N"], fewest: int, most: int, rng: np.random.Generator
) -> Int[NDArray, "N"]:
    """Label `rows` by the nearest of at least `fewest` seeds, or more if the first rows show more clumps.

    With lags, a state is a way of moving rather than a place, so the seeds are stretches of time.
    """
    family: Family = prepared.program.family
    if family.lags:
        return np.asarray((rows.argsort().argsort() + rng.integers(len(rows))) % len(rows) * fewest // len(rows))

    def points(start: int) -> Float[NDArray, "n E"]:
        return family.coordinates(prepared.filled(prepared.values[rows[start : start + SAMPLE_ROWS]]))

    sample = points(0)
    seeds = sample[_choose_seeds(sample, fewest, min(most, _MOST_SEEDS), rng)]
    starts = range(0, len(rows), SAMPLE_ROWS)
    return np.concatenate([cdist(points(start), seeds, "sqeuclidean").argmin(1) for start in starts])


def _choose_seeds(points: Float[NDArray, "n E"], fewest: int, most: int, rng: np.random.Generator) -> list[int]:
    """Greedy k-means++, cut where a mixture of equal spheres on the seeds comes near its best BIC."""
    size, dim = points.shape
    seeds = [int(rng.integers(size))]
    distance = cdist(points[seeds], points, "sqeuclidean")[0]
    labels = np.zeros(size, int)
    scores = []
    while distance.sum() > 0:
        counts = np.bincount(labels)
        free = size - len(seeds)
        fit = counts @ np.log(counts) - size * dim / 2 * np.log(distance.sum() / free)
        scores.append(fit - len(seeds) * (dim + 1) / 2 * np.log(size))
        if len(seeds) >= min(most, max(fewest, size // 4)):
            best = int(np.argmax(np.array(scores) >= max(scores) - _SLACK * size)) + 1
            return seeds[: max(fewest, best + best // 8)]
        candidates = rng.choice(size, _CANDIDATES, p=distance / distance.sum())
        trials = np.minimum(cdist(points[candidates], points, "sqeuclidean"), distance)
        winner = trials.sum(1).argmin()
        labels[trials[winner] < distance] = len(seeds)
        seeds.append(int(candidates[winner]))
        distance = trials[winner]
    return seeds
