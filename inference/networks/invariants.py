"""What a network's posterior is judged on. None of it depends on how a never-seen variable labels its states."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from stickbreak.inference.posterior import Draw, spread
from stickbreak.models.base import NDArray
from stickbreak.models.networks.base import Network
from stickbreak.models.networks.junction import UNSEEN
from stickbreak.models.networks.kinds import BayesianNetwork
from stickbreak.models.networks.likelihood import Cases

_PROBES, _SCORED_ROWS = 6, 50
_TILED_ENTRIES = 4_000_000


def log_likelihood(network: Network, cases: Int[NDArray, "V N"], logs: Float[NDArray, "S P"]) -> Float[NDArray, "S N"]:
    """Of each case under each draw. A few cases go under many draws at once."""
    count, found = cases.shape[1], []
    step = max(1, _TILED_ENTRIES // (count * logs.shape[1]))
    for part in (logs[start : start + step].T for start in range(0, len(logs), step)):
        tiled = part[:, 0] if part.shape[1] == 1 else part.repeat(count, 1)
        totals = network.log_totals(np.tile(cases, part.shape[1]), tiled).reshape(-1, count)
        found.append(totals - network.log_total(part)[:, None])
    return np.concatenate(found)


@dataclass(frozen=True)
class Probes:
    network: Network
    cases: Cases

    @cached_property
    def _rows(self) -> Int[NDArray, "n"]:
        filled = np.flatnonzero((self.cases.distinct != UNSEEN).any(0)[self.cases.inverse])
        return np.asarray(filled[spread(_SCORED_ROWS, len(filled))])

    @cached_property
    def _entries(self) -> Int[NDArray, "E"]:
        """A Markov network's entries are not identified, nor are those that involve a never-seen variable."""
        factors, seen = self.network.factors, (self.cases.distinct != UNSEEN).any(1)
        usable = [
            seen[list(scope)].all() and factors.sizes[scope[-1]] > 1
            for scope in factors.scopes
            if isinstance(self.network, BayesianNetwork)
        ]
        places = np.flatnonzero(np.repeat(usable, np.diff(factors.starts)) if usable else [])
        return np.asarray(places[spread(min(_PROBES, len(places)), len(places))]) if len(places) else places

    def info(self) -> dict[str, Any]:
        return {
            "probe_rows": self._rows[spread(_PROBES, len(self._rows))].tolist(),
            "probe_entries": self._entries.tolist(),
        }

    def of(self, logs: Float[NDArray, "S P"]) -> dict[str, NDArray]:
        each = log_likelihood(self.network, self.cases.distinct[:, self.cases.inverse[self._rows]], logs)
        entries = {"table_entry": np.exp(logs[:, self._entries])} if len(self._entries) else {}
        return {
            "mean_log_likelihood": each.mean(1),
            "log_probability": each[:, spread(_PROBES, len(self._rows))],
        } | entries

    def added(self, draws: Draw) -> Draw:
        draws = jax.device_get(draws)
        return draws._replace(quantities=self.of(draws.state["logs"]))
