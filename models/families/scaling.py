"""What the default Gaussian prior takes from the data. All of it follows a change of units."""

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

from stickbreak.models.base import NDArray

_NEIGHBOUR_ROWS = 2000
_NORMAL_80_PERCENT_RANGE = 2.563


def column_scales(column: Float[NDArray, "N"]) -> tuple[float, float, float]:
    """A robust centre and spread, and the step to which values were rounded (0 when none repeat)."""
    ordered = np.sort(column[~np.isnan(column)])
    centre = float(ordered[len(ordered) // 2])
    gaps = np.diff(ordered)
    steps = np.sort(gaps[gaps > 0])
    if not len(steps):
        return centre, 1.0, 1.0
    # Not the smallest step: a few unrounded values, such as imputed means, would hide the rounding.
    step = float(steps[(len(steps) - 1) // 2])
    trim = max(len(ordered) // 10, int(len(ordered) > 4))
    spread = float(ordered[-1 - trim] - ordered[trim]) / _NORMAL_80_PERCENT_RANGE
    return centre, spread or step, step if len(steps) < len(gaps) else 0.0


def neighbour_gaps(values: Float[NDArray, "N D"]) -> Float[NDArray, "D"]:
    """How far apart neighbouring rows typically lie along each column.

    The learned prior scale stays above this, so that one very tight cluster cannot drag it down for all.
    """
    sample = np.unique(np.nan_to_num(values[:: -(-len(values) // _NEIGHBOUR_ROWS)]), axis=0)
    rank = min(3, len(sample) // 4)
    neighbour = np.argpartition(cdist(sample, sample, "sqeuclidean"), rank, axis=1)[:, rank]
    return np.asarray(np.quantile(np.abs(sample - sample[neighbour]), 0.75, axis=0, method="lower") / 2)
