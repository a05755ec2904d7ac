"""The fit of an Indian buffet process: its features, which rows have them, and predictions."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float, Int
from scipy import sparse, special

from stickbreak.inference import diagnostics
from stickbreak.inference.comparison import waic
from stickbreak.inference.features.engine import FeatureEngine
from stickbreak.inference.features.predictive import DEFAULT_PARTICLES, Inferred, infer, oriented, unpacked
from stickbreak.inference.posterior import Arrays, Posterior, spread
from stickbreak.inference.svi.restarts import origins
from stickbreak.inference.sweeping import run as inference
from stickbreak.inference.topics import alignment
from stickbreak.inference.topics.modes import explain_modes
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models.base import NDArray, require_count
from stickbreak.models.buffet import IndianBuffet, Matrix, Parameters
from stickbreak.results import ModelFit, Run, require_dense

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RAREST_ROWS = 1e-3
"""Predictions leave out a feature that fewer of the fitted rows would be expected to have."""
_PREDICTING_DRAWS, _SCORED_ROWS = 40, 500
_SMALL_POINTWISE_CELLS = 200_000


class FeatureFit(ModelFit[IndianBuffet]):
    """Features are numbered from 0, commonest first. They are those that last through most of some chain."""

    quantity_words: ClassVar[Mapping[str, str]] = {
        "reconstruction": "reconstruction",
        "num_features": "number of features",
        "features_per_row": "number of features in a row",
        "shared_features": "number of features that two rows share",
        "log_likelihood": "log-likelihood",
    }

    def __init__(self, run: Run, matrix: Matrix, model: IndianBuffet | None) -> None:
        super().__init__(run, model)
        self.matrix = matrix

    @property
    def columns(self) -> list[str]:
        return list(self.matrix.schema.columns)

    def describe_data(self) -> str:
        values, kind = self.matrix.values, "binary" if self.matrix.binary else "Gaussian"
        empty = int(np.isnan(values).sum())
        return f"{len(values):,} rows, {kind}. {self.matrix.schema.describe()}" + f" Empty cells: {empty:,}." * bool(
            empty
        )

    def _spaced(self, most: int) -> tuple[list[Parameters], Int[NDArray, "S N B"], Int[NDArray, "S"]]:
        """Draws, their packed features and their chains."""
        states, positions = self.run.posterior.spaced_states(most)
        draws = list(map(Parameters, *(states[name] for name in Parameters._fields), strict=True))
        if self.matrix.binary:
            for at, own in enumerate(draws):
                draws[at], states["has"][at] = oriented(own, states["has"][at])
        return draws, states["has"], origins(self.run.posterior, positions)

    @cached_property
    def _draws(self) -> tuple[list[Parameters], Int[NDArray, "S N B"], Int[NDArray, "S"]]:
        saved = vars(self).get("alignment")
        return self._spaced(len(saved.matches) if saved else int(np.clip(2e7 / self.matrix.values.size, 40, 400)))

    def _has(self) -> Iterator[Int[NDArray, "N T"]]:
        return map(unpacked, self._draws[1], self._draws[0], strict=True)

    @cached_property
    def alignment(self) -> alignment.Alignment:
        chains, rows = self._draws[2], np.ones(len(self.matrix.values), int)
        matches, stability = alignment.align([sparse.csr_array(has, dtype=float) for has in self._has()], chains, rows)
        lasting = np.any([(matches[chains == chain] >= 0).mean(0) >= 0.5 for chain in np.unique(chains)], 0)
        return alignment.Alignment(matches[:, lasting], stability[lasting])

    def _aligned(self, draws: Any, which: Any = slice(None)) -> Float[NDArray, "n K"]:
        """The mean of arrays with sticks on their last axis, each feature over the draws that have it."""
        matches = self.alignment.matches[which]
        total = sum(draw[:, own] * (own >= 0).astype(float) for draw, own in zip(draws, matches, strict=True))
        return np.asarray(total / np.maximum((matches >= 0).sum(0), 1))

    @cached_property
    def _diagnosis(self) -> diagnostics.Diagnosis:
        found = diagnostics.diagnose(self.run.posterior)
        return explain_modes(found, self.run.posterior, lambda: (None, self.stability), "features")

    @property
    def num_features(self) -> int:
        return len(self.alignment.stability)

    @property
    def stability(self) -> Float[NDArray, "K"]:
        """From 0 to 1, how closely each feature's rows recur in the other chains. Below 0.5, do not interpret it."""
        return self.alignment.stability.copy()

    @property
    def features(self) -> Float[NDArray, "K D"]:
        """What each feature adds to each column: in the data's units, or for binary data on the probit scale."""
        return np.asarray(self._aligned(own.weights[:-1].T for own in self._draws[0]).T * self.matrix.scale)

    @property
    def offset(self) -> Float[NDArray, "D"]:
        """The mean of a row that has no feature, on the scale of `features`."""
        mean = np.mean([own.weights[-1] for own in self._draws[0]], 0)
        return np.asarray(self.matrix.origin + self.matrix.scale * mean)

    @property
    def noise(self) -> Float[NDArray, "D"]:
        """Each column's standard deviation about a row's mean."""
        return np.asarray(self.matrix.scale * np.mean([own.noise for own in self._draws[0]], 0))

    @property
    def assignments(self) -> Float[NDArray, "N K"]:
        """The probability that each fitted row has each feature."""
        return self._aligned(self._has())

    def shared_features(self) -> Float[NDArray, "N N"]:
        """The mean of Z Z^T: how many features each pair of fitted rows shares, short-lived ones included."""
        require_dense(len(self.matrix.values), len(self.matrix.values), "use assignments")
        stacked = np.hstack([has[:, has.any(0)] for has in self._has()]).astype(np.float32)
        return np.asarray(stacked @ stacked.T / len(self._draws[0]))

    def feature_table(self, count: int = 5) -> pd.DataFrame:
        """Each feature's rows, its stability, and the `count` columns that it moves most against their noise."""
        require_count("count", count)
        features = self.features
        leading = np.argsort(-np.abs(features / self.noise), 1, kind="stable")[:, :count]
        named = [
            ", ".join(f"{self.columns[at]} {own[at]:+.3g}" for at in top)
            for own, top in zip(features, leading, strict=True)
        ]
        table = pd.DataFrame({"rows": self.assignments.sum(0), "stability": self.stability, "columns": named})
        return table.rename_axis("feature")

    def _infer(
        self, values: NDArray, draws: list[Parameters], particles: int = DEFAULT_PARTICLES, fill: bool = False
    ) -> Iterator[Inferred]:
        """A few draws at a time, which bounds the memory."""
        standardised, binary = self.matrix.standardised(values), self.matrix.binary
        for batch in (range(len(draws))[first : first + 8] for first in range(0, len(draws), 8)):
            yield from in_parallel(
                lambda at: infer(
                    standardised, binary, draws[at], particles, at, _RAREST_ROWS / len(self.matrix.values), fill
                ),
                batch,
                Progress(),
            )

    @property
    def _predicting(self) -> Int[NDArray, "S"]:
        return spread(_PREDICTING_DRAWS, len(self._draws[0]))

    def _infer_new(self, new: Any, **options: Any) -> Iterator[Inferred]:
        return self._infer(self.matrix.encode(new), [self._draws[0][at] for at in self._predicting], **options)

    def predict(self, new: Any) -> Float[NDArray, "M K"]:
        """The probability that each new row has each feature."""
        return self._aligned((found.has for found in self._infer_new(new)), self._predicting)

    def log_predictive(self, new: Any, particles: int = DEFAULT_PARTICLES) -> Float[NDArray, "M"]:
        """The log density of each new row. With many uncertain features and few `particles`, it comes out low."""
        require_count("particles", particles)
        each = [found.log_evidence for found in self._infer_new(new, particles=particles)]
        return np.asarray(
            special.logsumexp(each, 0) - np.log(len(each)) - self.matrix.log_units(self.matrix.encode(new))
        )

    def reconstruction(self, new: Any = None) -> Float[NDArray, "M D"]:
        """The mean of every cell of the fitted or `new` rows, empty ones included. For binary data, its chance."""
        if new is None:
            means = (
                has @ own.weights[:-1] + own.weights[-1] for has, own in zip(self._has(), self._draws[0], strict=True)
            )
            total = sum(special.ndtr(one) if self.matrix.binary else one.astype(float) for one in means) / len(
                self._draws[0]
            )
        else:
            total = sum(found.means for found in self._infer_new(new, fill=True)) / len(self._predicting)
        return np.asarray(self.matrix.origin + self.matrix.scale * total)

    def plot(self) -> Figure:
        """The features' weights, as images where the columns are the pixels of a square."""
        from matplotlib import pyplot

        from stickbreak.plots.features import weights

        return weights(pyplot.figure(), self)

    def _log_likelihood(self, values: Float[NDArray, "M D"], draws: int) -> Float[NDArray, "S M"]:
        each = [found.log_evidence for found in self._infer(values, self._spaced(draws)[0])]
        return np.asarray(np.array(each) - self.matrix.log_units(values))

    def row_scores(self, held_out: Any = None) -> Float[NDArray, "N"]:
        if held_out is not None:
            return self.log_predictive(held_out)
        return waic(self._log_likelihood(self.matrix.values[spread(_SCORED_ROWS, len(self.matrix.values))], 100))

    def _observed(self) -> Arrays:
        return {"obs": self.matrix.values}

    def _axes(self) -> tuple[dict[str, list[str]], dict[str, Any]]:
        dims = {"shared_features": ["probe"], "reconstruction": ["probe"], "obs": ["row", "column"]}
        return dims, {"probe": range(len(self.info["probe_cells"])), "column": self.columns}

    def _is_small(self) -> bool:
        return bool(self.run.posterior.num_states * self.matrix.values.size <= _SMALL_POINTWISE_CELLS)

    def _pointwise_tree(self) -> xr.DataTree:
        return self._with_pointwise(self._log_likelihood(self.matrix.values, self.run.posterior.num_states), "row")

    def _extended(self, draws: int, progress: Progress) -> Posterior:
        engine = FeatureEngine(self.model, self.matrix, self.info["truncation"], self.info["summed"])
        return inference.extend(engine, self.run.method, self.run.posterior, draws, progress)
