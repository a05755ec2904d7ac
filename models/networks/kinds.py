"""Bayesian and Markov networks: their tables, and the NumPyro programs that learn them."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any, Self

import jax.numpy as jnp
import networkx as nx
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float, Int

from stickbreak.models.base import InputError, NDArray, padding_for, require_positive
from stickbreak.models.networks.base import Network
from stickbreak.models.networks.elimination import Scope
from stickbreak.models.networks.junction import UNSEEN
from stickbreak.models.networks.likelihood import JAX, Cases, log_likelihood, safe_logs
from stickbreak.models.networks.variables import Variables
from stickbreak.models.table import as_frame

_ROUNDING = 0.0101
"""By how much a row of probabilities may miss 1, as three of 0.33 do."""


def _one_positive(name: str, value: Any) -> float:
    require_positive(name, value)
    if value is None or np.ndim(value):
        raise InputError(f"{name} must be one positive number")
    return float(value)


class LearnableNetwork(Network):
    """`network(data)` is a NumPyro program for the tables. It takes only the graph from the network."""

    @abstractmethod
    def prior(self) -> Float[Array, "P"]:
        """The sites, and from them the logs of all entries."""

    @abstractmethod
    def _place(self, key: Any) -> int:
        """The number of the table that a user means."""

    def prepare(self, data: Any) -> Cases:
        """Check a table of cases. Columns that are not variables are left out."""
        if isinstance(data, Cases):
            return data
        frame, named = as_frame(data)
        others = self.variables.others(list(frame)) if named else []
        return Cases.of(self.variables.cases(frame.drop(columns=others) if named else data), tuple(others))

    def log_likelihood(self, data: Any, tables: Mapping[Any, Any]) -> Float[Array, "N"]:
        """The log probability of each row, differentiable in `tables`, which take the place of the network's own.

        They are keyed as when the network is built. Give the sum to `numpyro.factor`.
        """
        given, cases, sizes = (
            {self._place(key): table for key, table in tables.items()},
            self.prepare(data),
            self.factors.sizes,
        )
        own = self.factors.split(self.entries) if len(given) < len(self.factors.scopes) else []
        for at, table in given.items():
            if jnp.shape(jnp.asarray(table)) != (
                shape := tuple(sizes[variable] for variable in self.factors.scopes[at])
            ):
                raise InputError(
                    f"the table of {', '.join(self.named(self.factors.scopes[at]))} must have the shape {shape}"
                )
        parts = [
            jnp.asarray(given[at] if at in given else own[at], float).ravel() for at in range(len(self.factors.scopes))
        ]
        return log_likelihood(self, cases.distinct, safe_logs(jnp.concatenate(parts)))[cases.inverse]

    def __call__(self, data: Any) -> None:
        cases, logs = self.prepare(data), self.prior()
        if (cases.distinct == UNSEEN).any():
            more = (0, padding_for(cases.distinct.shape[1]))
            total = log_likelihood(self, np.pad(cases.distinct, ((0, 0), more), "edge"), logs) @ np.pad(
                cases.repeats, more
            )
        else:
            total = (
                logs @ self.factors.counts(cases.distinct, cases.repeats)
                - len(cases.inverse) * self.log_total(logs, JAX)[0]
            )
        numpyro.factor("likelihood", total)


class BayesianNetwork(LearnableNetwork):
    """Variables, each with a distribution given its parents.

    Args:
        states: each variable's states, or their number.
        parents: of each variable that has any.
        tables: for each variable, an array with an axis for each parent in turn and last its own. Left out, the
            network can only be asked about its graph, or be fitted.
        concentration: for fitting, each row of a table has a Dirichlet prior with this shape for every state.
    """

    def __init__(
        self,
        states: Mapping[Any, Any],
        parents: Mapping[Any, Any] | None = None,
        tables: Mapping[Any, Any] | None = None,
        *,
        concentration: float = 1.0,
    ) -> None:
        variables, self.concentration = Variables.of(states), _one_positive("concentration", concentration)
        if not all(part is None or isinstance(part, Mapping) for part in (parents, tables)):
            raise InputError("parents and tables must be dictionaries, by variable")
        above = {variables.number(name): variables.numbers(own) for name, own in (parents or {}).items()}
        scopes = [(*above.get(variable, ()), variable) for variable in range(len(variables.names))]
        try:
            self._order = list(TopologicalSorter({scope[-1]: scope[:-1] for scope in scopes}).static_order())
        except CycleError as error:
            raise InputError(
                "the parents make a cycle: " + " -> ".join(variables.names[at] for at in error.args[1])
            ) from None
        if twice := [scope[-1] for scope in scopes if len(set(scope)) < len(scope)]:
            raise InputError(f"{variables.names[twice[0]]!r} has one parent twice")
        given = {variables.number(name): table for name, table in (tables or {}).items()}
        if tables is not None and (absent := [name for at, name in enumerate(variables.names) if at not in given]):
            raise InputError(f"{absent[0]!r} has no table")
        super().__init__(variables, scopes, None if tables is None else [given[scope[-1]] for scope in scopes])

    def __repr__(self) -> str:
        arcs = sum(map(len, self.factors.scopes)) - len(self.factors.scopes)
        return (
            f"BayesianNetwork({len(self.factors.sizes)} variables, {arcs} arcs, concentration={self.concentration:g})"
        )

    def _checked(self, scope: Scope, table: Any) -> NDArray:
        values = super()._checked(scope, table)
        sums = values.sum(-1, keepdims=True)
        if (off := np.abs(sums - 1)).max() > _ROUNDING:
            row, (*parents, name) = np.unravel_index(off.argmax(), off.shape), self.named(scope)
            given = ", ".join(
                f"{parent}={self.variables.states[parent][code]}" for parent, code in zip(parents, row, strict=False)
            )
            raise InputError(
                f"the probabilities of {name!r}{f' given {given}' * bool(given)} sum to {sums[row]:g}, not 1"
            )
        return np.asarray(values / sums)

    @property
    def parents(self) -> dict[str, tuple[str, ...]]:
        return {names[-1]: names[:-1] for names in map(self.named, self.factors.scopes)}

    @property
    def tables(self) -> dict[str, NDArray]:
        return dict(zip(self.variables.names, self.factors.split(self.entries), strict=True))

    def _place(self, key: Any) -> int:
        return self.variables.number(key)

    def graph(self) -> nx.DiGraph:
        graph = nx.DiGraph()
        graph.add_nodes_from(self.variables.names)
        graph.add_edges_from((parent, name) for name, own in self.parents.items() for parent in own)
        return graph

    def with_entries(self, entries: Float[NDArray, "P"]) -> Self:
        tables = dict(zip(self.variables.names, self.factors.split(entries), strict=True))
        return type(self)(self.states, self.parents, tables, concentration=self.concentration)

    def log_total(self, logs: Any, xp: Any = np) -> Any:
        return xp.zeros(1)

    def _draw(self, size: int, case: Int[NDArray, "V 1"], rng: np.random.Generator) -> Int[NDArray, "V M"]:
        """Without evidence, parents first, which needs no tree."""
        if (case != UNSEEN).any():
            return super()._draw(size, case, rng)
        drawn, tables = np.zeros((len(case), size), int), self.factors.split(self.entries)
        for variable in self._order:
            rows = tables[variable][tuple(drawn[list(self.factors.scopes[variable][:-1])])]
            drawn[variable] = (rows[..., :-1].cumsum(-1) <= rng.random((size, 1))).sum(-1)
        return drawn

    @cached_property
    def rows(self) -> dict[str, Int[NDArray, "R K"]]:
        """The places of the tables' rows, by site. All rows of one length share a site, which shortens compiling."""
        tables = self.factors.split(np.arange(self.factors.starts[-1]))
        return {
            f"rows_of_{size}": np.concatenate([table.reshape(-1, size) for table in tables if table.shape[-1] == size])
            for size in sorted(set(self.factors.sizes) - {1})
        }

    def prior(self) -> Float[Array, "P"]:
        logs = jnp.zeros(self.factors.starts[-1])
        for name, places in self.rows.items():
            rows = dist.Dirichlet(jnp.full(places.shape, self.concentration), validate_args=False).to_event(1)
            logs = logs.at[places].set(safe_logs(numpyro.sample(name, rows)), unique_indices=True)
        return logs


class MarkovNetwork(LearnableNetwork):
    """Variables whose joint probability is in proportion to a product of tables.

    Args:
        states: each variable's states, or their number.
        factors: a dictionary from tuples of variables to arrays with an axis for each, or a list of such pairs. With
            None for every array, the network can only be asked about its graph, or be fitted.
        scale: for fitting, the log of each entry has a normal prior with this standard deviation.
    """

    def __init__(
        self, states: Mapping[Any, Any], factors: Mapping[Any, Any] | Sequence[tuple[Any, Any]], *, scale: float = 1.0
    ) -> None:
        variables, self.scale = Variables.of(states), _one_positive("scale", scale)
        try:
            pairs = [(names, table) for names, table in (factors.items() if isinstance(factors, Mapping) else factors)]
        except TypeError, ValueError:
            raise InputError(
                "factors must be a dictionary from tuples of variables to tables, or a list of such pairs"
            ) from None
        scopes, tables = [variables.numbers(names) for names, _ in pairs], [table for _, table in pairs]
        if twice := [names for (names, _), scope in zip(pairs, scopes, strict=True) if len(set(scope)) < len(scope)]:
            raise InputError(f"the factor of {twice[0]} names a variable twice")
        super().__init__(variables, scopes, None if tables and all(table is None for table in tables) else tables)

    def __repr__(self) -> str:
        return "MarkovNetwork({} variables, {} factors, scale={:g})".format(*map(len, self.factors), self.scale)

    @property
    def tables(self) -> list[tuple[tuple[str, ...], NDArray]]:
        return list(zip(map(self.named, self.factors.scopes), self.factors.split(self.entries), strict=False))

    def _place(self, key: Any) -> int:
        if self.factors.scopes.count(scope := self.variables.numbers(key)) != 1:
            raise InputError(f"the network must have exactly one factor of {key}, with the variables in that order")
        return self.factors.scopes.index(scope)

    def graph(self) -> nx.Graph:
        return self.moral_graph()

    def with_entries(self, entries: Float[NDArray, "P"]) -> Self:
        pairs = zip(map(self.named, self.factors.scopes), self.factors.split(entries), strict=True)
        return type(self)(self.states, list(pairs), scale=self.scale)

    def log_total(self, logs: Any, xp: Any = np) -> Any:
        unseen = np.full((len(self.factors.sizes), logs.shape[1] if logs.ndim > 1 else 1), UNSEEN)
        return self.log_totals(unseen, logs) if xp is np else self.tree(unseen).upward(logs, unseen, xp)[0]

    def prior(self) -> Float[Array, "P"]:
        entries = dist.Normal(0, self.scale).expand([int(self.factors.starts[-1])]).to_event()
        return jnp.asarray(numpyro.sample("log_entries", entries))
