"""What the rows and a starting partition suggest about the sticks."""

from typing import Any

import numpy as np
from scipy import optimize

from stickbreak.models import concentration
from stickbreak.models.sticks import expected_clusters


def likely_concentration(program: Any, customers: int, clusters: float) -> float:
    """The fixed concentration, or a moderate one under which this many clusters are expected."""
    if not program.learns_concentration:
        return float(program.concentration or 1)
    best = optimize.minimize_scalar(
        lambda log_value: abs(expected_clusters(np.exp(log_value), customers, program.discount) - clusters),
        bounds=(-1, np.log(clusters) / 1.5),
    )
    return concentration.start(program.concentration, float(np.exp(best.x)))
