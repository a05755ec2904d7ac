"""Predictions for sequences, averaged over posterior draws, one draw at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int

from stickbreak.inference.components.states import default_draws, parameters
from stickbreak.inference.posterior import Arrays, Posterior
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models.base import InputError, NDArray, Sites, float64
from stickbreak.models.families.base import Family
from stickbreak.models.hmm import require_room
from stickbreak.models.markov import MarkovProgram, PreparedMarkov, Series
from stickbreak.models.random import as_key, new_seed
from stickbreak.models.sequences import Layout
from stickbreak.models.steps import Hidden, Steps

_MOST_DRAWS = 1000
_CELLS_AT_ONCE = 2**22
_FORECAST_PATHS, _FEWEST_PATHS, _FORECAST_CELLS = 4000, 200, 2e7


@dataclass(frozen=True)
class Predictor:
    """S posterior draws of a hidden Markov model. Steps come and go in order of time and in the data's units."""

    prepared: PreparedMarkov
    states: Arrays

    @classmethod
    def of(cls, prepared: PreparedMarkov, posterior: Posterior, draws: int | None = None) -> Self:
        return cls(prepared, posterior.spaced_states(draws or min(default_draws(len(prepared.values)), _MOST_DRAWS))[0])

    def __len__(self) -> int:
        return len(self.states["counts"])

    def _by_draw(self, work: Callable[..., Any], shared: Any, length: int, *by_draw: NDArray) -> Iterator[Any]:
        """`work(program, state, shared, ...)` for each draw, a few at a time."""
        size = self.states["counts"].shape[1]
        require_room(length, size)
        with float64():
            program, shared = jax.device_put((replace(self.prepared.program, truncation=size), shared))

        def run(index: int) -> Any:
            state = {name: value[index] for name, value in self.states.items()}
            return jax.device_get(work(program, state, shared, *(values[index] for values in by_draw)))

        at_once = max(2, _CELLS_AT_ONCE // (length * size))
        for start in range(0, len(self), at_once):
            with float64():
                done = in_parallel(run, range(start, min(start + at_once, len(self))), Progress())
            while done:
                yield done.pop(0)

    def _along(self, work: Callable[..., Any], series: Series, *by_draw: NDArray) -> Iterator[Any]:
        """The same for results by step."""
        results = self._by_draw(work, self._packed(series), length := len(series.values), *by_draw)
        return map(partial(jax.tree.map, lambda by_step: by_step[:length]), results)  # it holds on to no result

    def _packed(self, series: Series) -> Steps:
        """Lengths are rounded up, so that similar ones share compiled code."""
        length = len(series.values)
        grain = max(128, 1 << max(length.bit_length() - 4, 0))
        at = np.r_[np.arange(length), np.full(-length % grain, -1)]
        return self.prepared.pack(series, at)

    def log_densities(self, series: Series) -> Iterator[Float[NDArray, "N"]]:
        """Under each draw, each step's log density given the steps before it."""
        jacobians = self.prepared.step_jacobians(series)
        return (log_density + jacobians for log_density in self._along(_log_densities, series))

    def log_predictive(self, series: Series) -> Float[NDArray, "N"]:
        """Each step's log density given the fitted data and the steps before it, which also weigh the draws."""
        layout = series.layout
        # Weights are kept relative to the heaviest so far, or one wild value would swamp the steps after it.
        heaviest, weighted, weights = np.full((3, len(series.values)), -np.inf)
        for log_density in self.log_densities(series):
            running = pd.Series(np.maximum(log_density, -1e290)).groupby(layout.sequences).cumsum()
            weight = np.where(layout.starts, 0, np.roll(running, 1))
            shift = heaviest - (heaviest := np.maximum(heaviest, weight))
            weighted = np.logaddexp(weighted + shift, weight - heaviest + log_density)
            weights = np.logaddexp(weights + shift, weight - heaviest)
        return np.where(series.scored, weighted - weights, 0)

    def paths(self, series: Series, rng: np.random.Generator) -> Iterator[Int[NDArray, "N"]]:
        return self._along(_path, series, new_seed(rng, len(self)))

    def smoothed(self, series: Series, mapping: Float[NDArray, "S T C"]) -> tuple[Float[NDArray, "N C"], NDArray]:
        """The probabilities of the states to which `mapping` relates the sticks, and those of a change of stick."""
        chances, stays = np.zeros((len(series.values), mapping.shape[2])), np.zeros(len(series.values))
        for own_chances, own_stays in self._along(_smoothed, series, mapping / len(self)):
            chances += own_chances
            stays += own_stays / len(self)
            del own_chances  # before the next draws are made
        return chances, np.where(series.layout.starts, 0, np.clip(1 - stays, 0, 1))

    def filtered(self, series: Series, mapping: Float[NDArray, "S T C"]) -> Float[NDArray, "N C"]:
        return np.asarray(sum(self._along(_filtered, series, mapping / len(self))))

    def simulate(
        self, starts: Bool[NDArray, "N"], like: Float[NDArray, "N W"], rng: np.random.Generator
    ) -> Float[NDArray, "S N D"]:
        """Sequences from each draw. `like` has what the family conditions on, in standard units."""
        centre, spread = self.prepared.program.family.units()
        drawn = self._by_draw(_simulated, (starts, like), len(starts), new_seed(rng, len(self)))
        return np.asarray(centre + spread * np.stack(list(drawn)))

    def forecast(self, history: Float[NDArray, "L D"], steps: int, rng: np.random.Generator) -> Float[NDArray, "P h D"]:
        """Simulated continuations of one sequence."""
        lags, dim = self.prepared.series.lags, history.shape[1]
        longer = _one_sequence(np.vstack([history, np.full((steps, dim), np.nan)]), lags)
        # Paths begin at the last step with all its lags. From there they take what was seen, and draw the rest.
        ready = np.flatnonzero(~np.isnan(longer.lagged[: len(history) + 1, :-dim]).any(1))
        if not len(ready):
            raise InputError(f"a forecast needs {lags} complete step(s) in a row to go on from")
        known, like = (
            _one_sequence(longer.values[: ready[-1] + 1], lags),
            self.prepared.standard_rows(longer, slice(ready[-1], None)),
        )
        seen, horizon = history[~np.isnan(history).any(1)], len(like)
        like[:, -dim:] = self.prepared.filled(seen[-1] if len(seen) else history[-1])

        tables = self.states["transition_table"].copy()
        with np.errstate(divide="ignore"):
            tables[:, 0] = np.log(
                list(self._by_draw(_last, (self._packed(known), len(known.values) - 1), len(known.values)))
            )
        paths = -(-int(np.clip(_FORECAST_CELLS / (horizon * dim), _FEWEST_PATHS, _FORECAST_PATHS)) // len(self))
        starts = np.arange(paths * horizon) % horizon == 0
        onward = replace(self, states=self.states | {"transition_table": tables})
        return onward.simulate(starts, np.tile(like, (paths, 1)), rng).reshape(-1, horizon, dim)[:, -steps:]


def _one_sequence(values: Float[NDArray, "L D"], lags: int) -> Series:
    return Series(values, Layout(np.array([len(values)]), ("0",), np.arange(len(values))), lags)


def _hidden(family: Family, state: Sites, steps: Steps) -> Hidden:
    return Hidden(family, family.coefficients(parameters(state)), state["transition_table"], steps)


@jax.jit
def _log_densities(program: MarkovProgram, state: Sites, steps: Steps) -> Array:
    return _hidden(program.family.for_prediction(), state, steps).filtered()[1]


@jax.jit
def _filtered(program: MarkovProgram, state: Sites, steps: Steps, mapping: Array) -> Array:
    return _hidden(program.family, state, steps).filtered(lambda sticks: sticks @ mapping)[0]


@jax.jit
def _last(program: MarkovProgram, state: Sites, shared: tuple[Steps, int]) -> Array:
    return _hidden(program.family, state, shared[0]).filtered()[0][shared[1]]


@jax.jit
def _smoothed(program: MarkovProgram, state: Sites, steps: Steps, mapping: Array) -> tuple[Array, Array]:
    return _hidden(program.family, state, steps).smoothed(lambda sticks: sticks @ mapping)


@jax.jit
def _path(program: MarkovProgram, state: Sites, steps: Steps, seed: Array) -> Array:
    return _hidden(program.family, state, steps).sample_path(as_key(seed)).astype(jnp.int16)


@jax.jit
def _simulated(program: MarkovProgram, state: Sites, shared: tuple[Array, Array], seed: Array) -> Array:
    return program.simulate(as_key(seed), state["transition_table"], parameters(state), *shared)[1]
