"""Where a true value falls among posterior draws, and whether those places are uniform."""

import numpy as np
from jaxtyping import Float, Int
from scipy import stats

from stickbreak.inference.posterior import Arrays, Posterior, scalars, spread
from stickbreak.models.base import InputError, NDArray

THINNED = 19
"""The draws that a rank counts. They are few, and far apart, so that they are nearly independent."""
INTERVAL = 0.9
LEVEL = 0.01
"""The chance that correct samplers fail, over all the tests of one calibration."""


def _place(draws: Float[NDArray, "S"], truth: float, rng: np.random.Generator) -> float:
    """Uniform from 0 to S + 1 if the truth is one more draw. Ties are broken at random."""
    return float(np.count_nonzero(draws < truth) + rng.random() * (np.count_nonzero(draws == truth) + 1))


def measure(posterior: Posterior, truth: Arrays, rng: np.random.Generator) -> list[dict[str, object]]:
    """For each invariant quantity: the truth's rank, whether the central interval holds it, and that one's width."""
    if (count := int(np.prod(posterior.shape))) < THINNED:
        raise InputError(f"calibration needs at least {THINNED} draws of each fit, not {count}")
    true = scalars({name: np.asarray(value)[None, None] for name, value in truth.items()})
    rows: list[dict[str, object]] = []
    for name, by_chain in scalars(posterior.invariants).items():
        if name in true:
            draws, value = by_chain.ravel() + 0.0, true[name].item()
            lower, upper = np.quantile(draws, [(1 - INTERVAL) / 2, (1 + INTERVAL) / 2], method="nearest")
            rank = int(_place(draws[spread(THINNED, count)], value, rng))
            covered = abs(_place(draws, value, rng) / (count + 1) - 0.5) <= INTERVAL / 2
            rows.append({"quantity": name, "rank": rank, "covered": covered, "width": upper - lower})
    return rows


def p_value(ranks: Int[NDArray, "R"]) -> float:
    """Of uniformity: exact binomial tests along the ranks' distribution function, with Bonferroni's bound."""
    below = np.bincount(ranks, minlength=THINNED + 1).cumsum()[:-1]
    expected = stats.binom(len(ranks), np.arange(1, THINNED + 1) / (THINNED + 1))
    return float(min(1, 2 * THINNED * np.minimum(expected.cdf(below), expected.sf(below - 1)).min()))
