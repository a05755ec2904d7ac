"""What the rows and a starting partition suggest about a mixture's sticks."""

import numpy as np
from scipy import optimize

from stickbreak.models import concentration
from stickbreak.models.mixture import MAX_TRUNCATION, PreparedMixture
from stickbreak.models.sticks import expected_clusters


def cap(num_rows: int) -> int:
    return MAX_TRUNCATION if num_rows <= 1000 else 512


def likely_concentration(prepared: PreparedMixture, clusters: float) -> float:
    """The fixed concentration, or a moderate one under which this many clusters are expected."""
    program, num_rows = prepared.program, len(prepared.informative)
    if not program.learns_concentration:
        return float(program.concentration)
    best = optimize.minimize_scalar(
        lambda log_value: abs(expected_clusters(np.exp(log_value), num_rows, program.discount) - clusters),
        bounds=(-1, np.log(clusters) / 1.5),
    )
    return concentration.start(program.concentration, float(np.exp(best.x)))
