"""The fit of a mixture: clusters, densities, predictions and checks."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float, Int

from stickbreak.component_fit import ComponentFit
from stickbreak.inference.comparison import waic
from stickbreak.inference.components import run as inference
from stickbreak.inference.components import summaries
from stickbreak.inference.components.states import large_size
from stickbreak.inference.mixture import checks, clusters
from stickbreak.inference.mixture.predictive import Predictor
from stickbreak.inference.posterior import Arrays
from stickbreak.inference.workers import Progress
from stickbreak.models.base import InputError, NDArray, require_count
from stickbreak.models.mixture import DPMixture, PreparedMixture
from stickbreak.results import POINTWISE_CELLS, require_probability

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_COCLUSTERING_ROWS = 10_000
_SCORED_ROWS = 2000
_BAND_DRAWS = 1000


class MixtureFit(ComponentFit[DPMixture, PreparedMixture]):
    """Clusters are numbered from 0, largest first. Rows and densities are in the data's own units."""

    quantity_words: ClassVar[Mapping[str, str]] = {
        "log_density": "density",
        "num_large_clusters": "number of large clusters",
        "num_clusters": "number of clusters",
        "concentration": "concentration",
        "mean_log_likelihood": "mean log-likelihood",
    }

    def attach(self, model: DPMixture) -> None:
        self._model, self._prepared = model, model.prepare_values(self.values, self.schema)

    def describe_data(self) -> str:
        return f"{len(self.values):,} rows. {self.schema.describe()}"

    @property
    def large_size(self) -> int:
        """The number of rows from which a cluster counts in `num_large_clusters`."""
        return large_size(int((~np.isnan(self.values)).any(1).sum()))

    def num_clusters(self, min_size: int = 1) -> pd.Series:
        """The posterior probability of each number of clusters with at least `min_size` rows."""
        return self._number_in_use("clusters", min_size)

    @cached_property
    def clustering(self) -> clusters.Clustering:
        return clusters.find_clusters(self.prepared, self.run.posterior)

    @property
    def labels(self) -> Int[NDArray, "N"]:
        """Each row's cluster, in the partition that minimises the expected variation of information."""
        return self.clustering.labels.copy()

    @property
    def uncertainty(self) -> Float[NDArray, "N"]:
        """The probability that each row belongs somewhere other than its label."""
        return self.clustering.uncertainty.copy()

    @cached_property
    def cluster_table(self) -> pd.DataFrame:
        states = self._cluster_predictor().states
        return summaries.summarise(self.prepared, states, np.exp(states["log_weights"]), self.clustering.overlap)

    def clusters(self) -> pd.DataFrame:
        """Each cluster's weight and parameters, with 90% intervals."""
        return self.cluster_table.copy()

    def components(self, draws: int = 1000) -> xr.Dataset:
        """Evenly spaced draws of every stick's weight and parameters. Their order changes between draws."""
        states = self._predictor(draws).states
        return self._components(states, {"weight": (("sample", "stick"), np.exp(states["log_weights"]))})

    def coclustering(self, rows: Sequence[int] | NDArray | None = None) -> Float[NDArray, "n n"]:
        """The probability that two rows share a cluster, for all rows or for those at the given positions."""
        chosen = slice(None) if rows is None else np.asarray(rows)
        values = self.values[chosen]
        if len(values) > MAX_COCLUSTERING_ROWS:
            raise InputError(f"co-clustering is limited to {MAX_COCLUSTERING_ROWS} rows; choose some with rows=")
        return self._predictor().at(chosen).coclustering(values)

    def predict(self, new: Any) -> Int[NDArray, "M"]:
        """The likeliest cluster of each new row."""
        predictor, values = self._cluster_predictor_for(new)
        return clusters.assign(predictor, self.clustering.overlap, values)[0]

    def predict_proba(self, new: Any) -> Float[NDArray, "M C"]:
        """Each new row's probability of each cluster. What is short of 1 is the chance of a new cluster."""
        predictor, values = self._cluster_predictor_for(new)
        return np.hstack(list(predictor.memberships(values, summaries.mapping(self.clustering.overlap)))).T

    def log_predictive(self, new: Any, draws: int | None = None) -> Float[NDArray, "M"]:
        """Each new row's log density, averaged over the posterior, with missing cells summed out."""
        predictor, values = self._located(self._predictor(draws), new, adapt=False)
        return predictor.log_predictive(values)

    def density(
        self, column: str | int = 0, grid: Any = None, prob: float = 0.9, draws: int = _BAND_DRAWS
    ) -> pd.DataFrame:
        """One column's predictive density along a grid, with a pointwise credible band."""
        require_probability(prob)
        if column not in self.columns and column not in range(len(self.columns)):
            raise InputError(f"the fit has no column {column!r}; it has {', '.join(self.columns)}")
        index = self.columns.index(column) if isinstance(column, str) else column
        if not self.prepared.program.family.for_column(index).has_margins:
            raise InputError(
                f"column {self.columns[index]!r} has no density of its own: it is modelled given its row's total"
            )
        points = self._grid(index) if grid is None else np.asarray(grid, float).ravel()
        values = np.full((len(points), len(self.columns)), np.nan)
        values[:, index] = points
        densities = np.exp(self._predictor(draws).log_densities(values))
        lower, upper = np.quantile(densities, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        labels = self.schema.decode(values).iloc[:, index]
        return pd.DataFrame({"density": densities.mean(0), "lower": lower, "upper": upper}, pd.Index(labels))

    def simulate(self, size: int, seed: int = 0) -> pd.DataFrame:
        """New rows from the posterior predictive distribution."""
        require_count("size", size)
        rng, predictor = np.random.default_rng(seed), self._predictor(_BAND_DRAWS)
        like = self.values[rng.choice(self.prepared.informative, (len(predictor), -(-size // len(predictor))))]
        rows = predictor.simulate(self.prepared.filled(like), rng).reshape(-1, len(self.columns))
        return self.schema.decode(rng.permutation(rows)[:size])

    def predictive_checks(self) -> pd.DataFrame:
        """Statistics of the data beside their 90% range in simulated data. A p-value near 0 or 1 is a misfit."""
        return checks.predictive_checks(self.prepared, self.run.posterior)

    def prior_sensitivity(self) -> pd.DataFrame:
        """The mean numbers of clusters under nearby priors: by reweighting a sampler, or by running SVI again."""
        if self.method != "svi":
            return checks.reweighted_sensitivity(self.prepared, self.run.posterior)
        return checks.refitted_sensitivity(
            self.prepared,
            self.run.posterior,
            lambda prepared: inference.fit(self.model, prepared, self.run.method, self.run.seed, Progress()),
        )

    def plot(self) -> Figure:
        """The data with the predictive density and its band, column by column."""
        from matplotlib import pyplot

        from stickbreak.plots.mixture import densities

        return densities(pyplot.figure(), {self.title: self})

    def row_scores(self, held_out: Any = None) -> Float[NDArray, "N"] | None:
        if held_out is not None:
            return self.log_predictive(held_out)
        if not self.has_model:
            return None
        rows = np.random.default_rng(0).permutation(self.prepared.informative)[:_SCORED_ROWS]
        return waic(self._predictor(_BAND_DRAWS).at(rows).log_densities(self.values[rows]))

    def _encode(self, new: Any) -> Float[NDArray, "M D"]:
        return self.schema.encode(new, self.prepared.program.family)

    def _predictor(self, draws: int | None = None) -> Predictor:
        require_count("draws", draws)
        return Predictor.of(self.prepared, self.run.posterior, draws)

    def _cluster_predictor(self) -> Predictor:
        return self._predictor(len(self.clustering.overlap))

    def _cluster_predictor_for(self, new: Any) -> tuple[Predictor, Float[NDArray, "M D"]]:
        return self._located(self._cluster_predictor(), new, adapt=True)

    def _located(self, predictor: Predictor, new: Any, adapt: bool) -> tuple[Predictor, Float[NDArray, "M D"]]:
        """New rows, and a predictor that knows their groups. With `adapt`, a new group's rows set its weights."""
        return predictor, self._encode(new)

    def _grid(self, index: int) -> Float[NDArray, "G"]:
        column = self.values[:, index]
        low, high = np.nanquantile(column, [0.002, 0.998])
        if not self.prepared.program.family.for_column(index).continuous:
            return np.unique(np.linspace(np.nanmin(column), np.ceil(high), 128).round())
        margin = (high - low) / 10 or 1.0
        return np.linspace(low - margin, high + margin, 256)

    def _observed(self) -> Arrays:
        return {"obs": self.values}

    def _pointwise_tree(self) -> xr.DataTree:
        posterior, rows = self.run.posterior, self.prepared.informative
        log_densities = self._predictor(posterior.num_states).at(rows).log_densities(self.values[rows])
        tree = self._with_pointwise(log_densities, "row", rows)
        if self.values.size * checks.REPLICATES <= POINTWISE_CELLS:
            copies = checks.replicate(self.prepared, posterior, len(self.values))[1][None]
            axes = {
                "chain": [0],
                "draw": range(copies.shape[1]),
                "row": range(len(self.values)),
                "column": self.columns,
            }
            tree["posterior_predictive"] = xr.Dataset({"obs": (tuple(axes), copies)}, axes)
        return tree
