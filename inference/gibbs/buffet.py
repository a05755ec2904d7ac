"""Gibbs for the Indian buffet process, on truncated sticks."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import special

from stickbreak.inference.gibbs.features import MISSING, REAL, Working, sweep_features, sweep_rows
from stickbreak.inference.gibbs.scalars import lattice_step, log_scale_prior
from stickbreak.models.base import NDArray
from stickbreak.models.buffet import MAX_SIGNAL, NOISE_RATE, NOISE_SHAPE, FeatureProgram, log_absent
from stickbreak.models.random import as_key, new_seed


class FeatureState(NamedTuple):
    """Features are in no order."""

    has: Int[Any, "N K"]
    log_chances: Float[Any, "K"]
    weights: Float[Any, "K+1 D"]
    noise: Float[Any, "D"]
    concentration: Float[Any, ""]
    signal: Float[Any, ""]

    def means(self, rows: Any = slice(None)) -> Float[NDArray, "n D"]:
        used = self.has.any(0)
        return np.asarray(self.has[rows][:, used] @ self.weights[:-1][used] + self.weights[-1])


def log_lacking(log_chances: Float[NDArray, "K"]) -> Float[NDArray, "K"]:
    """The log chance that a row lacks each feature, on the host."""
    return np.asarray(np.log(-np.expm1(np.minimum(log_chances, -1e-30))))


def cell_kinds(values: Float[NDArray, "N D"], binary: bool) -> Int[NDArray, "N D"]:
    return np.ascontiguousarray(np.where(np.isnan(values), MISSING, 2 * values - 1 if binary else REAL), np.int8)


@jax.jit
def redraw_settings(
    program: FeatureProgram, current: Float[Array, "2"], log_chances: Array, sums: Float[Array, "4"], seed: Array
) -> tuple[Float[Array, "2"], Float[Array, "K"]]:
    """The concentration and the signal, with the chances.

    `sums` has the rows, the least log chance in use, and the number and squares of the weights in use over their
    noise. The empty sticks below all those in use would hold the concentration in place, so they stretch with it.
    """
    rows, least, cells, squares = sums
    below = jnp.maximum(least - log_chances, 0) * current[0]

    def stretched(concentration: Array) -> Array:
        return jnp.where(below > 0, least - below / concentration[..., None], log_chances)

    def log_density(grid: Float[Array, "M 2"]) -> Float[Array, "M 2"]:
        concentration = jnp.exp(grid[:, 0])
        empty = rows * jnp.where(below > 0, log_absent(stretched(concentration)), 0).sum(1)
        allowed = grid[:, 1] <= jnp.maximum(np.log(MAX_SIGNAL), jnp.log(current[1])) + 1e-9
        each = {
            "concentration": (below == 0).sum() * grid[:, 0] + concentration * least + empty,
            "signal": jnp.where(allowed, -cells * grid[:, 1] - squares * jnp.exp(-2 * grid[:, 1]) / 2, -jnp.inf),
        }
        for at, name in enumerate(each):
            each[name] += log_scale_prior(getattr(program, name), grid[:, at]) if name in program.learned else 0
        return jnp.stack(list(each.values()), 1)

    finest = jnp.stack([0.1, 0.3 / jnp.sqrt(cells)])
    moved = jnp.exp(lattice_step(as_key(seed), jnp.log(current), log_density, finest))
    moved = jnp.where(np.isin(("concentration", "signal"), program.learned), moved, current)
    return moved, stretched(moved[0])


@jax.jit
def _signal_prior(program: FeatureProgram, logs: Float[Array, "2"]) -> Float[Array, "2"]:
    return log_scale_prior(program.signal, logs)


class FeatureChain:
    """Standardised values with a state. Steps replace the state."""

    def __init__(
        self, program: FeatureProgram, values: Float[NDArray, "N D"], state: FeatureState, rng: np.random.Generator
    ) -> None:
        self.program, self.values, self.state, self.rng = program, values, state, rng
        self._kinds = cell_kinds(values, program.binary)

    def hidden_cells(self) -> Float[NDArray, "N D"]:
        """Gaussian cells of unit noise: the real ones, and draws of those that are missing or known only by sign."""
        cells, hidden = np.array(self.values / self.state.noise, order="C"), self._kinds != REAL
        if hidden.any():
            means, signs = (self.state.means() / self.state.noise)[hidden], self._kinds[hidden]
            reach = np.where(signs == MISSING, 0, special.log_ndtr(signs * means))
            cells[hidden] = means - np.where(signs < 0, -1, 1) * special.ndtri_exp(
                reach - self.rng.standard_exponential(len(means))
            )
        return cells

    def _posterior(self, has: Int[NDArray, "N K+1"], cells: Float[NDArray, "N D"]) -> tuple[NDArray, NDArray, NDArray]:
        """The features in use, a factor F of their weights' covariance F^T F, and F Z^T X."""
        used = np.flatnonzero(has.any(0))
        design = has[:, used].astype(float)
        factor = np.linalg.inv(np.linalg.cholesky(design.T @ design + np.eye(len(used)) / self.state.signal**2))
        return used, factor, factor @ (design.T @ cells)

    def log_likelihood(self, other: FeatureState | None = None) -> float:
        """Of the standardised cells, given the whole state or this other one."""
        means, noise = (other or self.state).means(), (other or self.state).noise
        if self.program.binary:
            return float(np.nansum(special.log_ndtr((2 * self.values - 1) * means)))
        return -float(np.nansum(((self.values - means) / noise) ** 2 / 2 + np.log(np.sqrt(2 * np.pi) * noise)))

    def rescale(self) -> None:
        """Stretch the signal and the weights together. Given the cells' hidden values, each holds the other fast."""
        state, log_factor = self.state, self.rng.normal(0, 10 ** self.rng.uniform(-1.5, 0.3))
        moved = state._replace(signal=state.signal * np.exp(log_factor), weights=state.weights * np.exp(log_factor))
        before, after = np.asarray(_signal_prior(self.program, np.log([state.signal, moved.signal])))
        if moved.signal <= MAX_SIGNAL and after > -np.inf:
            proposed = self.log_likelihood(moved)
            if after + proposed - before - self.log_likelihood() > -self.rng.standard_exponential():
                self.state = moved

    def step(self, sweeps: int = 1) -> None:
        state, rng, (rows, width), size = self.state, self.rng, self.values.shape, len(self.state.weights)
        has, cells = np.ones((rows, size), np.uint8), self.hidden_cells()
        has[:, :-1] = state.has
        used, factor, whitened = self._posterior(has, cells)
        covariance, means = np.eye(size) * state.signal**2, np.zeros((size, width))
        covariance[np.ix_(used, used)], means[used] = factor.T @ factor, factor.T @ whitened
        logits = state.log_chances - log_lacking(state.log_chances)
        scratch = (
            np.zeros((3, size)),
            np.zeros((3, width)),
            np.zeros(rows, np.uint8),
            rng.integers(2**63, size=1, dtype=np.uint64),
        )
        own = Working(has, logits, cells, self._kinds, covariance, means, *scratch)
        for _ in range(sweeps):
            sweep_rows(own)
            sweep_features(own, has.sum(0, dtype=np.int64), float(state.concentration), float(state.signal))
        (used, factor, whitened), noise = self._posterior(has, cells), state.noise
        if self.program.noise is None:
            squares = np.maximum((cells**2).sum(0) - (whitened**2).sum(0), 0) * noise**2
            noise = np.sqrt((NOISE_RATE + squares / 2) / rng.standard_gamma(NOISE_SHAPE + rows / 2, width))
        drawn = factor.T @ (whitened * state.noise / noise + rng.standard_normal(whitened.shape))
        current, log_chances = np.array([state.concentration, state.signal]), special.log_expit(logits)
        if self.program.learned:
            sums = np.array([rows, log_chances[used[:-1]].min(initial=0), drawn.size, (drawn**2).sum()])
            current, log_chances = map(
                np.array, redraw_settings(self.program, current, log_chances, sums, new_seed(rng))
            )
        weights = current[1] * rng.standard_normal((size, width))
        weights[used] = drawn
        self.state = FeatureState(has[:, :-1], log_chances, weights * noise, noise, *current)
