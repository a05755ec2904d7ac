"""First features for a chain, by a greedy search.

From a random start, several features share the work of one and no single move undoes that. So features are added one
at a time from what the others leave unexplained, and any that the rest can do without are taken out.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import betaln

from stickbreak.inference.gibbs.buffet import FeatureChain, FeatureState
from stickbreak.inference.workers import Progress
from stickbreak.models import concentration
from stickbreak.models.base import NDArray
from stickbreak.models.buffet import FeatureProgram

_CANDIDATES, _ROUNDS = 16, 8
_FAILURES, _CLEAR_GAIN = 3, 5.0
_SETTLING_STEPS = 4


def first_state(program: FeatureProgram, values: Float[NDArray, "N D"]) -> FeatureState:
    """No row has any feature."""
    (rows, width), size = values.shape, program.truncation
    return FeatureState(
        np.zeros((rows, size), np.uint8),
        -np.log(rows) - np.arange(1, size + 1) / 2,
        np.zeros((size + 1, width)),
        np.ones(width) if program.noise is None else np.asarray(program.noise),
        np.float64(concentration.start(program.concentration, 1.0)),
        np.float64(concentration.start(program.signal, 1.0)),
    )


def _score(chain: FeatureChain) -> float:
    """Roughly the log probability of the cells and of which rows have which features."""
    state, (rows, width) = chain.state, chain.values.shape
    holders = state.has.sum(0, dtype=int)[state.has.any(0)]
    cost = width * np.log1p(state.signal**2 * holders * (1 - holders / (rows + 1))) / 2
    return float(chain.log_likelihood() + (betaln(holders, rows - holders + 1) - cost).sum())


def _best_split(residuals: Float[NDArray, "N D"], rng: np.random.Generator) -> Bool[NDArray, "N"]:
    """The smaller side of the best of several runs of two-means."""
    residuals = residuals - residuals.mean(0)
    sides = residuals @ residuals[rng.integers(len(residuals), size=_CANDIDATES)].T > 0
    for _ in range(_ROUNDS):
        sums, sizes = residuals.T @ sides, np.clip(sides.sum(0), 0.5, len(sides) - 0.5)
        between = (sums**2).sum(0) * (1 / sizes + 1 / (len(sides) - sizes))
        sides = residuals @ sums > (sums**2).sum(0) * (1 / sizes - 1 / (len(sides) - sizes)) / 2
    best = sides[:, between.argmax()]
    return np.asarray(best ^ (best.mean() > 0.5))


def start(
    program: FeatureProgram, values: Float[NDArray, "N D"], rng: np.random.Generator, progress: Progress
) -> FeatureState:
    chain, best = FeatureChain(program, values, first_state(program, values), rng), -np.inf

    def improves(feature: int, column: Bool[NDArray, "N"]) -> bool:
        nonlocal best
        before, has, log_chances = chain.state, chain.state.has.copy(), chain.state.log_chances.copy()
        has[:, feature], log_chances[feature] = column, np.log((column.sum() + 0.1) / (len(column) + 1))
        chain.state = before._replace(has=has, log_chances=log_chances)
        for _ in range(_SETTLING_STEPS):
            chain.step()
            progress.advance(0)
        gain = _score(chain) - best
        chain.state, best = (chain.state, _score(chain)) if gain > 0 else (before, best)
        return bool(gain > _CLEAR_GAIN)

    nobody = np.zeros(len(values), bool)
    improves(0, nobody)
    for _ in range(2):
        failures = 0
        while failures < _FAILURES and not (used := chain.state.has.any(0)).all():
            residuals = chain.hidden_cells() - chain.state.means() / chain.state.noise
            free = np.flatnonzero(~used)[chain.state.log_chances[~used].argmax()]
            failures += not improves(free, _best_split(residuals, rng))
        for feature in np.argsort(((chain.state.weights[:-1] / chain.state.noise) ** 2).sum(1)):
            if chain.state.has[:, feature].any():
                improves(feature, nobody)
    return chain.state
