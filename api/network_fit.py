"""The fit of a network: its tables, and queries with credible intervals."""

from collections.abc import Mapping
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float
from scipy.special import logsumexp

from stickbreak.inference.comparison import waic
from stickbreak.inference.networks import run as inference
from stickbreak.inference.networks.engine import TableEngine
from stickbreak.inference.networks.invariants import log_likelihood
from stickbreak.inference.posterior import Arrays, Posterior, spread
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models.base import NDArray
from stickbreak.models.networks.junction import UNSEEN
from stickbreak.models.networks.kinds import BayesianNetwork, LearnableNetwork
from stickbreak.models.networks.likelihood import Cases
from stickbreak.results import Fit, Run, require_dense, require_probability

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_QUERY_DRAWS, _PREDICTING_DRAWS, _SCORED_ROWS = 1000, 50, 500
_SMALL_POINTWISE_CELLS = 2_000_000


def _described(draws: Float[NDArray, "S n"], index: pd.Index, prob: float) -> pd.DataFrame:
    require_probability(prob)
    lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], 0)
    return pd.DataFrame({"mean": draws.mean(0), "sd": draws.std(0), "lower": lower, "upper": upper}, index)


class NetworkFit(Fit):
    """Evidence in a query is a new case: it is conditioned on under each draw, and does not change the draws."""

    quantity_words: ClassVar[Mapping[str, str]] = {
        "table_entry": "probability in the tables",
        "log_probability": "probability of rows",
        "mean_log_likelihood": "log-likelihood",
    }

    def __init__(self, run: Run, model: LearnableNetwork, cases: Cases) -> None:
        super().__init__(run)
        self.model, self.cases = model, cases

    @property
    def never_seen(self) -> list[str]:
        return list(self.model.named(tuple(np.flatnonzero((self.cases.distinct == UNSEEN).all(1)))))

    def describe_data(self) -> str:
        empty = (self.cases.distinct == UNSEEN).mean(0) @ self.cases.repeats / len(self.cases.inverse)
        notes = {"Never seen": self.never_seen, "Columns left out, as they are not variables": self.cases.left_out}
        listed = "".join(f" {title}: {', '.join(names)}." for title, names in notes.items() if names)
        return f"{len(self.cases.inverse):,} rows, with {empty:.1%} of the cells empty.{listed}"

    def _logs(self, most: int) -> Float[NDArray, "S P"]:
        return self.run.posterior.spaced_states(most)[0]["logs"]

    @cached_property
    def network(self) -> Any:
        """With the tables' posterior means, or for a Markov network their geometric means."""
        logs = self._logs(_QUERY_DRAWS)
        if not isinstance(self.model, BayesianNetwork):
            return self.model.with_entries(np.exp(logs.mean(0)))
        engine = TableEngine(self.model, self.cases)
        exact = self.info.get("closed_form")
        return self.model.with_entries(
            np.exp(engine.normalised(np.log(engine.shapes))) if exact else np.exp(logs).mean(0)
        )

    def tables(self, prob: float = 0.9) -> pd.DataFrame:
        """Every entry of every table, with its mean and central interval."""
        states, rows = self.model.states, []
        for names in map(self.model.named, self.model.factors.scopes):
            for own in product(*(states[name] for name in names)):
                parts = [f"{name}={state}" for name, state in zip(names, own, strict=True)]
                directed = isinstance(self.model, BayesianNetwork)
                rows.append(
                    (names[-1], own[-1], ", ".join(parts[:-1])) if directed else (", ".join(names), ", ".join(own), "")
                )
        index = pd.MultiIndex.from_tuples(rows, names=["variable", "state", "given"])
        return _described(np.exp(self._logs(_QUERY_DRAWS)), index, prob)

    def marginal_draws(self, evidence: Mapping[Any, Any] | None = None) -> pd.DataFrame:
        """Each draw's marginals given the evidence, as `result[variable][state]`."""
        logs, case = self._logs(_QUERY_DRAWS), self.model.variables.case(evidence)
        chances = self.model.chances(case.repeat(len(logs), 1), logs.T)
        return pd.DataFrame(chances, columns=self.model.variables.index).rename_axis("draw")

    def marginals(self, evidence: Mapping[Any, Any] | None = None, prob: float = 0.9) -> pd.DataFrame:
        """The probability of every state given the evidence, with its mean and central credible interval."""
        draws = self.marginal_draws(evidence)
        return _described(draws.to_numpy(), draws.columns, prob)

    def query(self, variable: Any, evidence: Mapping[Any, Any] | None = None, prob: float = 0.9) -> pd.DataFrame:
        """`marginals` for one variable, by state."""
        name = self.model.variables.names[self.model.variables.number(variable)]
        return self.marginals(evidence, prob).xs(name)

    def predict(self, new: Any) -> pd.DataFrame:
        """Each new row's marginals given its cells, averaged over draws, as `result[variable][state]`."""
        cases, logs = self.model.prepare(new), self._logs(_PREDICTING_DRAWS)

        def total(draws: NDArray) -> NDArray:
            return np.asarray(sum(self.model.chances(cases.distinct, own) for own in draws))

        mean = sum(in_parallel(total, np.array_split(logs, min(4, len(logs))), Progress())) / len(logs)
        index = new.index if isinstance(new, pd.DataFrame) else None
        return pd.DataFrame(np.asarray(mean)[cases.inverse], index, self.model.variables.index)

    def _log_likelihood(self, cases: Cases, draws: int) -> Float[NDArray, "S N"]:
        parts = np.array_split(logs := self._logs(draws), min(4, len(logs)))
        each = in_parallel(lambda own: log_likelihood(self.model, cases.distinct, own), parts, Progress())
        return np.asarray(np.concatenate(each)[:, cases.inverse])

    def log_predictive(self, new: Any) -> Float[NDArray, "M"]:
        """The log probability of each new row's cells."""
        each = self._log_likelihood(self.model.prepare(new), 4 * _PREDICTING_DRAWS)
        return np.asarray(logsumexp(each, 0) - np.log(len(each)))

    def plot(self, evidence: Mapping[Any, Any] | None = None) -> Figure:
        """The graph, with the marginals' means and 90% intervals."""
        from matplotlib import pyplot

        from stickbreak.plots.networks import graph

        return graph(pyplot.figure(), self.model, self.marginals(evidence), evidence or ())

    def row_scores(self, held_out: Any = None) -> Float[NDArray, "N"]:
        if held_out is not None:
            return self.log_predictive(held_out)
        rows = self.cases.inverse[spread(_SCORED_ROWS, len(self.cases.inverse))]
        return waic(self._log_likelihood(Cases.of(self.cases.distinct[:, rows]), 4 * _PREDICTING_DRAWS))

    def _observed(self) -> Arrays:
        return {"obs": self.cases.rows.T.astype(np.min_scalar_type(-max(self.model.factors.sizes)))}

    def _axes(self) -> tuple[dict[str, list[str]], dict[str, Any]]:
        dims = {"log_probability": ["probe"], "table_entry": ["entry"], "obs": ["row", "variable"]}
        return dims, {"variable": self.model.variables.names}

    def _is_small(self) -> bool:
        cells = len(self.cases.distinct) * len(self.cases.inverse)
        return self.run.posterior.num_states * cells <= _SMALL_POINTWISE_CELLS

    def _pointwise_tree(self) -> xr.DataTree:
        require_dense(self.run.posterior.num_states, len(self.cases.inverse), "use log_predictive()")
        return self._with_pointwise(self._log_likelihood(self.cases, self.run.posterior.num_states), "row")

    def _extended(self, draws: int, progress: Progress) -> Posterior:
        return inference.extend(self.model, self.cases, self.run.method, self.run.posterior, draws, progress)
