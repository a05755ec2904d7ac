"""Gibbs for a Bayesian network: all of a row's unseen cells together, then the tables.

With no unseen cell, these are independent draws from the closed form.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.special import log_softmax

from stickbreak.inference.chains import Plan
from stickbreak.inference.methods import Method
from stickbreak.inference.networks.invariants import Probes
from stickbreak.inference.posterior import Draw
from stickbreak.inference.sweeping.engine import Engine
from stickbreak.inference.workers import Progress
from stickbreak.models.base import NDArray
from stickbreak.models.networks.elimination import cells
from stickbreak.models.networks.junction import UNSEEN
from stickbreak.models.networks.kinds import BayesianNetwork
from stickbreak.models.networks.likelihood import Cases
from stickbreak.models.random import log_gammas


@dataclass
class _Chain:
    state: Float[NDArray, "P"]
    """The logs of the tables."""
    rng: np.random.Generator


@dataclass(frozen=True)
class TableEngine(Engine):
    network: BayesianNetwork
    cases: Cases

    @cached_property
    def _incomplete(self) -> Int[NDArray, "V M"]:
        """A row with nothing in it says nothing, and would only hold the tables in place."""
        unseen = self.cases.distinct == UNSEEN
        return self.cases.distinct.repeat(self.cases.repeats * (unseen.any(0) & ~unseen.all(0)), 1)

    @property
    def closed_form(self) -> bool:
        return not self._incomplete.size

    @cached_property
    def shapes(self) -> Float[NDArray, "P"]:
        """Of the posterior given the complete rows."""
        complete = (self.cases.distinct != UNSEEN).all(0)
        counts = self.network.factors.counts(self.cases.distinct[:, complete], self.cases.repeats[complete])
        return self.network.concentration + counts

    def normalised(self, logs: Float[NDArray, "P"]) -> Float[NDArray, "P"]:
        rows = np.zeros(len(logs))
        for places in self.network.rows.values():
            rows[places] = log_softmax(logs[places], 1)
        return rows

    @cached_property
    def work(self) -> float:
        cliques = [] if self.closed_form else self.network.tree(self._incomplete).cliques
        each = sum(cells(clique, self.network.factors.sizes) + 10 for clique in cliques)
        return 10.0 * each * int(self._incomplete.shape[1]) + 1e5 * len(self.network.factors.sizes)

    def plan(self) -> Plan:
        return Plan(0, 500, 500) if self.closed_form else Plan(100, 250, int(np.clip(3e10 // self.work, 500, 8000)))

    def info(self) -> dict[str, Any]:
        return {"closed_form": self.closed_form, "moves": []} | self._probes.info()

    def check(self, method: Method) -> None:
        self.network.tree(self._incomplete if self._incomplete.size else self.cases.distinct[:, :0])

    def compile_jobs(self) -> list[Callable[[], object]]:
        return [lambda: self.shapes]

    def like(self) -> Float[NDArray, "P"]:
        return self.shapes

    def start(self, rng: np.random.Generator, progress: Progress) -> Float[NDArray, "P"]:
        return self.normalised(log_gammas(self.shapes + 1, rng))

    def chain(self, state: Float[NDArray, "P"], rng: np.random.Generator) -> _Chain:
        return _Chain(state, rng)

    def advance(self, chain: _Chain) -> None:
        shapes = self.shapes.copy()
        for tree, block, _, conditionals in (
            () if self.closed_form else self.network.passes(self._incomplete, chain.state)
        ):
            shapes += self.network.factors.counts(
                tree.complete(conditionals, block, chain.rng, np.arange(block.shape[1]))
            )
        chain.state = self.normalised(log_gammas(shapes, chain.rng))

    @cached_property
    def _probes(self) -> Probes:
        return Probes(self.network, self.cases)

    def record(self, chain: _Chain) -> Draw:
        return Draw({}, {}, {"logs": chain.state})

    def finish(self, draws: Draw) -> Draw:
        return self._probes.added(draws)
