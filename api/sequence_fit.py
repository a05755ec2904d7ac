"""The fit of a hidden Markov model: states, changes, transitions, scores and forecasts."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from stickbreak.component_fit import ComponentFit
from stickbreak.inference.comparison import waic
from stickbreak.inference.components import summaries
from stickbreak.inference.components.states import large_size
from stickbreak.inference.markov import segmentation
from stickbreak.inference.markov.predictive import Predictor
from stickbreak.inference.posterior import Arrays
from stickbreak.models.base import InputError, NDArray, require_count
from stickbreak.models.hmm import MarkovModel
from stickbreak.models.markov import PreparedMarkov, Series
from stickbreak.models.sequences import Layout
from stickbreak.models.table import as_labels
from stickbreak.results import require_probability

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_FORECAST_STEPS = 100_000
_SCORED_STEPS = 2000
_SCORED_DRAWS = 500


class SequenceFit(ComponentFit[MarkovModel, PreparedMarkov]):
    """States are numbered from 0, most visited first.

    Results by step come as the data did: one array in the order of a table's rows, or a list or a dictionary with
    an array for each sequence. `values` is in order of sequence and time.
    """

    quantity_words: ClassVar[Mapping[str, str]] = {
        "log_density": "density of a next step",
        "num_large_states": "number of large states",
        "num_states": "number of states",
        "switch_rate": "rate of switching",
        "stickiness": "stickiness",
        "concentration": "concentration",
        "transition_concentration": "transition concentration",
        "mean_log_likelihood": "mean log-likelihood",
    }

    def __init__(self, *parts: Any, layout: Layout) -> None:
        super().__init__(*parts)
        self.layout = layout

    def attach(self, model: MarkovModel) -> None:
        self._model, self._prepared = model, model.prepare_values(self.values, self.schema, self.layout)

    def describe_data(self) -> str:
        count, missing = len(self.layout.lengths), np.isnan(self.values).all(1)
        steps = f"{missing.size:,} step{'s' * (missing.size > 1)}"
        notes = f", {missing.sum():,} of them missing" * bool(missing.any())
        if self.has_model and (unscored := np.count_nonzero(~self.prepared.series.scored & ~missing)):
            notes += f"; {unscored:,} lack a complete lag, and only serve as one"
        notes += "; the rows were not in order of time, and have been sorted" * self.layout.reordered
        if namesakes := self.layout.near_namesakes():
            notes += "; {!r} and {!r} are different sequences".format(*namesakes)
        return f"{count:,} sequence{'s' * (count > 1)}, {steps}{notes}. {self.schema.describe()}"

    @property
    def large_size(self) -> int:
        """The number of steps from which a state counts in `num_large_states`."""
        return large_size(len(self.values))

    def num_states(self, min_size: int = 1) -> pd.Series:
        """The posterior probability of each number of states with at least `min_size` steps."""
        return self._number_in_use("states", min_size)

    @cached_property
    def point_estimate(self) -> segmentation.Segmentation:
        return segmentation.segment(self.prepared, self.run.posterior)

    @property
    def labels(self) -> Any:
        """Each step's likeliest state."""
        return self.layout.as_given(self.point_estimate.labels)

    @property
    def uncertainty(self) -> Any:
        """The probability that each step is in another state than its label."""
        return self.layout.as_given(self.point_estimate.uncertainty)

    @property
    def change_probabilities(self) -> Any:
        """The probability that each step's state differs from the one before it; 0 where a sequence begins."""
        return self.layout.as_given(self.point_estimate.changes)

    def segmentation(self) -> pd.DataFrame:
        """All three in one table, with a row for each row of the data, and each row's place in its sequence."""
        estimate, layout = self.point_estimate, self.layout
        by_step = {"step": layout.positions, "state": estimate.labels, "uncertainty": estimate.uncertainty}
        by_step["change_probability"] = estimate.changes
        names = pd.Categorical.from_codes(layout.by_row(layout.sequences), list(layout.names))
        return pd.DataFrame({"sequence": names} | {name: layout.by_row(values) for name, values in by_step.items()})

    def segments(self) -> pd.DataFrame:
        """Each run of one label: its first step, that step's row in the data, its length and its mean uncertainty."""
        labels, layout = self.point_estimate.labels, self.layout
        first = np.flatnonzero(layout.starts | (labels != np.roll(labels, 1)))
        lengths = np.diff(first, append=len(labels))
        place = {"sequence": np.array(layout.names, object)[layout.sequences[first]], "start": layout.positions[first]}
        doubt = np.add.reduceat(self.point_estimate.uncertainty, first) / lengths
        return pd.DataFrame(
            place | {"row": layout.rows[first], "steps": lengths, "state": labels[first], "uncertainty": doubt}
        )

    @cached_property
    def state_table(self) -> pd.DataFrame:
        states = self._state_predictor().states
        visits = states["counts"] / states["counts"].sum(1, keepdims=True)
        table = summaries.summarise(self.prepared, states, visits, self.point_estimate.overlap)
        return table.rename(columns={"cluster": "state"})

    def states(self) -> pd.DataFrame:
        """Each state's share of the steps ("weight") and its parameters, with 90% intervals."""
        return self.state_table.copy()

    def transitions(self, quantile: float | None = None) -> pd.DataFrame:
        """The mean, or a quantile, of the chance of going from a row's state to a column's in one step."""
        draws = segmentation.transition_draws(self.run.posterior, self.point_estimate.overlap)
        if quantile is not None and not 0 <= quantile <= 1:
            raise InputError(f"quantile must lie between 0 and 1, not {quantile}")
        matrix = draws.mean(0) if quantile is None else np.quantile(draws, quantile, axis=0)
        return pd.DataFrame(matrix).rename_axis(index="from", columns="to")

    def dwell_times(self, prob: float = 0.9) -> pd.DataFrame:
        """How many steps a visit to each state lasts on average: the posterior median and an interval."""
        require_probability(prob)
        shares = {"median": 0.5, "lower": (1 - prob) / 2, "upper": (1 + prob) / 2}
        leaving = {name: np.maximum(1 - np.diagonal(self.transitions(share)), 0) for name, share in shares.items()}
        return 1 / pd.DataFrame(leaving).rename_axis("state")

    def components(self, draws: int = 1000) -> xr.Dataset:
        """Evenly spaced draws of every stick's transitions and parameters. Their order changes between draws."""
        states = self._predictor(draws).states
        table = np.exp(states["transition_table"])
        chances = {
            "initial": (("sample", "stick"), table[:, 0]),
            "transitions": (("sample", "stick", "to"), table[:, 1:]),
        }
        return self._components(states, chances)

    def predict(self, new: Any) -> Any:
        """The likeliest state of each step of new sequences."""
        series = self.encode(new)
        return series.layout.as_given(self.smoothed(series)[0].argmax(1))

    def predict_proba(self, new: Any) -> Any:
        """Each step's probability of each state, given its whole sequence. What is short of 1 is a new state's."""
        series = self.encode(new)
        return series.layout.as_given(self.smoothed(series)[0])

    def filter(self, new: Any) -> Any:
        """The same given only the steps so far, as if the sequence were still coming in."""
        series = self.encode(new)
        return series.layout.as_given(self._state_predictor().filtered(series, self._mapping))

    def log_predictive(self, new: Any, draws: int | None = None, *, by_step: bool = False) -> Any:
        """Each new sequence's log density, averaged over the posterior; or each step's, given those before it."""
        series = self.encode(new)
        scores = self.step_scores(series, draws)
        return series.layout.as_given(scores) if by_step else np.bincount(series.layout.sequences, scores)

    def forecast(
        self, steps: int = 1, data: Any = None, *, sequence: Any = None, prob: float = 0.9, seed: int = 0
    ) -> pd.DataFrame:
        """The steps after the end of a sequence: by default the last one that was fitted, or the last in `data`.

        A numeric column gets a mean, a median and a central interval. A column of labels gets its likeliest label
        and that label's probability.
        """
        require_count("steps", steps)
        require_probability(prob)
        if steps > MAX_FORECAST_STEPS:
            raise InputError(f"a forecast is limited to {MAX_FORECAST_STEPS:,} steps")
        series = self.prepared.series if data is None else self.encode(data)
        names = series.layout.names
        if (name := names[-1] if sequence is None else as_labels(pd.Series([sequence]))[0]) not in names:
            raise InputError(f"there is no sequence {name!r}; the first are {', '.join(map(repr, names[:8]))}")
        history = series.values[series.layout.sequences == names.index(name)]
        paths = self._predictor().forecast(history, steps, np.random.default_rng(seed))
        tables = [
            pd.DataFrame(
                {"sequence": name, "step": 1 + np.arange(steps), "column": column} | _outlook(drawn, levels, prob)
            )
            for column, levels, drawn in zip(self.columns, self.schema.levels, paths.transpose(2, 0, 1), strict=True)
        ]
        return pd.concat(tables).sort_values("step", kind="stable", ignore_index=True)

    def simulate(self, length: int, seed: int = 0) -> pd.DataFrame:
        """A new sequence from one posterior draw. With lags, it goes on from the start of a fitted sequence."""
        require_count("length", length)
        rng, series = np.random.default_rng(seed), self.prepared.series
        states = self._predictor().states
        pick = rng.integers(len(states["counts"]))
        predictor = Predictor(self.prepared, {name: value[pick : pick + 1] for name, value in states.items()})
        scored = np.flatnonzero(series.scored)
        openings = scored[np.unique(self.layout.sequences[scored], return_index=True)[1]]
        like = self.prepared.filled_rows(series, np.r_[rng.choice(openings), rng.choice(scored, length - 1)])
        starts = np.arange(length) == 0
        return self.schema.decode(predictor.simulate(starts, self.prepared.template(like, starts), rng)[0])

    def plot(self) -> Figure:
        """The series coloured by state, with each step's uncertainty and probability of a change."""
        from matplotlib import pyplot

        from stickbreak.plots.sequences import series

        return series(pyplot.figure(), self)

    def row_scores(self, held_out: Any = None) -> Float[NDArray, "N"] | None:
        if held_out is not None:
            series = self.encode(held_out)
            return np.asarray(self.step_scores(series)[series.scored])
        if not self.has_model:
            return None
        steps = np.random.default_rng(0).permutation(np.flatnonzero(self.prepared.series.scored))[:_SCORED_STEPS]
        predictor = self._predictor(min(_SCORED_DRAWS, len(self._predictor())))
        return waic(np.array([drawn[steps] for drawn in predictor.log_densities(self.prepared.series)]))

    def encode(self, new: Any) -> Series:
        return self.model.encode(new, self.prepared)

    def step_scores(self, series: Series, draws: int | None = None) -> Float[NDArray, "N"]:
        return self._predictor(draws).log_predictive(series)

    def smoothed(self, series: Series) -> tuple[Float[NDArray, "N C"], Float[NDArray, "N"]]:
        """In order of time, each step's probability of each state, and of a change."""
        return self._state_predictor().smoothed(series, self._mapping)

    @property
    def _mapping(self) -> Float[NDArray, "S T C"]:
        return summaries.mapping(self.point_estimate.overlap)

    def _predictor(self, draws: int | None = None) -> Predictor:
        require_count("draws", draws)
        return Predictor.of(self.prepared, self.run.posterior, draws)

    def _state_predictor(self) -> Predictor:
        return self._predictor(len(self.point_estimate.overlap))

    def _observed(self) -> Arrays:
        return {"obs": self.layout.by_row(self.values)}

    def _pointwise_tree(self) -> xr.DataTree:
        series, predictor = self.prepared.series, self._predictor(self.run.posterior.num_states)
        drawn = [one[series.scored] for one in predictor.log_densities(series)]
        return self._with_pointwise(np.array(drawn), "row", self.layout.rows[series.scored])


def _outlook(drawn: Float[NDArray, "P h"], levels: tuple[str, ...], prob: float) -> dict[str, NDArray]:
    if levels:
        modes = [np.bincount(codes).argmax() for codes in drawn.T.astype(int)]
        return {"likeliest": np.array(levels, object)[modes], "probability": (drawn == modes).mean(0)}
    median, lower, upper = np.quantile(drawn, [0.5, (1 - prob) / 2, (1 + prob) / 2], axis=0, method="nearest")
    return {"mean": drawn.mean(0), "median": median, "lower": lower, "upper": upper}
