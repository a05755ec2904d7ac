"""First features for a chain, by a greedy search.

From a random start, several features share the work of one and no single move undoes that. So features are added one
at a time from what the others leave unexplained, and any that the rest can do without are taken out. Features
that overlap come out mixed that way, so they are also found afresh from the noise that the search has learned.
"""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import betaln

from stickbreak.inference.gibbs.buffet import FeatureChain, FeatureState
from stickbreak.inference.workers import Progress
from stickbreak.models import concentration
from stickbreak.models.base import NDArray
from stickbreak.models.buffet import FeatureProgram

_ABOVE_NOISE = 1.1
"""Times the largest singular value that noise alone would give."""
_CANDIDATES, _ROUNDS = 32, 16
_FAILURES, _CLEAR_GAIN = 3, 5.0
_SETTLING_STEPS, _TURNS = 4, 4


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
    # A row points along all features at once, which is a trap. The difference of two leaves out those they agree on.
    first, second = residuals[rng.integers(len(residuals), size=(2, _CANDIDATES))]
    sides = residuals @ (first - second).T > 0
    for _ in range(_ROUNDS):
        sums, sizes = residuals.T @ sides, np.clip(sides.sum(0), 0.5, len(sides) - 0.5)
        between = (sums**2).sum(0) * (1 / sizes + 1 / (len(sides) - sizes))
        sides = residuals @ sums > (sums**2).sum(0) * (1 / sizes - 1 / (len(sides) - sizes)) / 2
    best = sides[:, between.argmax()]
    return np.asarray(best ^ (best.mean() > 0.5))


def _unmixed(cells: Float[NDArray, "N D"], most: int, rng: np.random.Generator) -> Bool[NDArray, "N K"]:
    """A feature for each direction in which cells of unit noise vary by more than that.

    Once those directions are made equally wide, independent features are the cleanest splits however they overlap.
    """
    scores, spreads, _ = np.linalg.svd(cells - cells.mean(0), full_matrices=False)
    scores = scores[:, spreads > _ABOVE_NOISE * np.sqrt(cells.shape).sum()][:, :most]
    has = np.zeros(scores.shape, bool)
    for column in has.T:
        column[:] = _best_split(scores, rng)
        direction = scores.T @ column
        scores = scores - np.outer(scores @ direction, direction) / max(direction @ direction, 1e-30)
    return has


def _scaled(values: Float[NDArray, "N D"]) -> Float[NDArray, "N D"]:
    """Columns of unit spread about 0, which is also what empty cells get."""
    centred = np.nan_to_num(values - np.nanmean(values, 0))
    return np.asarray(centred / np.maximum(centred.std(0), 1e-30))


class _Search:
    """A chain that keeps only the changes that raise its score."""

    def __init__(self, chain: FeatureChain, progress: Progress) -> None:
        self.chain, self.progress, self.score = chain, progress, -np.inf

    def offer(self, features: Any, columns: Any, steps: int = _SETTLING_STEPS) -> bool:
        """Whether these columns, in the place of those features, are a clear gain once the rest has settled."""
        chain, before = self.chain, self.chain.state
        has, log_chances = before.has.copy(), before.log_chances.copy()
        has[:, features] = columns
        log_chances[features] = np.log((has[:, features].sum(0) + 0.01) / (len(has) + 1))
        chain.state = before._replace(has=has, log_chances=log_chances)
        for _ in range(steps):
            chain.step()
            self.progress.advance(0)
        if (gain := (score := _score(chain)) - self.score) > 0:
            self.score = score
        else:
            chain.state = before
        return bool(gain > _CLEAR_GAIN)

    def grow_and_prune(self) -> None:
        chain, failures = self.chain, 0
        while failures < _FAILURES and not (used := chain.state.has.any(0)).all():
            residuals = chain.hidden_cells() - chain.state.means() / chain.state.noise
            free = np.flatnonzero(~used)[chain.state.log_chances[~used].argmax()]
            failures += not self.offer(free, _best_split(residuals, chain.rng))
        for feature in np.argsort(((chain.state.weights[:-1] / chain.state.noise) ** 2).sum(1)):
            if chain.state.has[:, feature].any():
                self.offer(feature, False)

    def unmix(self, cells: Float[NDArray, "N D"]) -> bool:
        chain, size = self.chain, self.chain.program.truncation
        has = _unmixed(cells, min(size, 2 * int(chain.state.has.any(0).sum())), chain.rng)
        return self.offer(slice(None), np.pad(has, ((0, 0), (0, size - has.shape[1]))), 4 * _SETTLING_STEPS)


def start(
    program: FeatureProgram, values: Float[NDArray, "N D"], rng: np.random.Generator, progress: Progress
) -> FeatureState:
    search = _Search(FeatureChain(program, values, first_state(program, values), rng), progress)
    search.offer(0, False)
    for turn in range(_TURNS):
        search.grow_and_prune()
        gains = [search.unmix(search.chain.hidden_cells()) for _ in range(2)]
        if program.binary:  # hidden values follow the features found so far, and these do not
            gains.append(search.unmix(_scaled(values)))
        if not any(gains) and turn:
            break
    return search.chain.state
