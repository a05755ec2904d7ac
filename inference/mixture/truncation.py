"""Choosing a truncation that does not bind. Each size is compiled anew, so sizes come from a short ladder."""

import numpy as np
from jaxtyping import Float
from scipy import optimize

from stickbreak.inference.diagnostics import MAX_LAST_STICK
from stickbreak.models.base import NDArray
from stickbreak.models.mixture import MAX_TRUNCATION, PreparedMixture
from stickbreak.models.sticks import expected_clusters

_LADDER = np.array([32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, MAX_TRUNCATION])


def cap(num_rows: int) -> int:
    return MAX_TRUNCATION if num_rows <= 1000 else 512


def at_least(sticks: float, num_rows: int) -> int:
    return int(min([cap(num_rows), *_LADDER[sticks <= _LADDER]]))


def sufficient(concentrations: Float[NDArray, "..."] | float, discount: float, num_rows: int) -> int:
    """The first size at which these concentrations would rarely put one of the rows on the last stick."""
    strength = np.quantile(concentrations, np.linspace(0.005, 0.995, 100))[:, None]
    strength = strength + discount * np.arange(1, MAX_TRUNCATION)
    tail = np.cumprod(strength / (strength + 1 - discount), 1)
    occupied = -np.expm1(-num_rows * tail).mean(0)
    return at_least(2 + int(np.count_nonzero(occupied > MAX_LAST_STICK / 10)), num_rows)


def likely_concentration(prepared: PreparedMixture, clusters: float) -> float:
    """The fixed concentration, or a moderate one under which this many clusters are expected."""
    program, num_rows = prepared.program, len(prepared.informative)
    if not program.learns_concentration:
        return float(program.concentration)
    best = optimize.minimize_scalar(
        lambda log_value: abs(expected_clusters(np.exp(log_value), num_rows, program.discount) - clusters),
        bounds=(-1, np.log(clusters) / 1.5),
    )
    support = program.concentration.support
    low, high = float(support.lower_bound), float(getattr(support, "upper_bound", np.inf))
    return float(np.clip(np.exp(best.x), low + min(0.1, (high - low) / 10), low + 0.9 * (high - low)))
