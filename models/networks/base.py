"""What every network answers, from its graph and from its tables."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from stickbreak.models.base import InputError, NDArray, require_count, require_memory
from stickbreak.models.networks import graphs, loopy
from stickbreak.models.networks.elimination import Scope, cells
from stickbreak.models.networks.junction import NEVER, UNSEEN, Factors, Tree, logs_of
from stickbreak.models.networks.variables import Variables

_tree = lru_cache(16)(Tree.of)


class Marginals(dict[str, dict[str, float]]):
    """`marginals[variable][state]`."""

    approximate = False

    def __repr__(self) -> str:
        lines = [
            f"{name}: " + ", ".join(f"{state} {chance:.4g}" for state, chance in own.items())
            for name, own in self.items()
        ]
        return "\n".join(["Approximate, by loopy belief propagation:"] * self.approximate + lines)


class Explanation(NamedTuple):
    states: dict[str, str]
    log_probability: float
    """Given the evidence."""


class Network(ABC):
    """Evidence is a dictionary from variables to states. `marginals` and `log_evidence` also take a data frame."""

    def __init__(self, variables: Variables, scopes: Sequence[Scope], tables: Sequence[Any] | None) -> None:
        self.variables = variables
        self.factors = Factors(tuple(map(len, variables.states.values())), tuple(scopes))
        largest = max(scopes, key=lambda scope: cells(scope, self.factors.sizes), default=())
        size = 32 * sum(cells(scope, self.factors.sizes) for scope in scopes)
        require_memory(size, f"the tables, of which one has {len(largest)} variables,", "give that one fewer")
        checked = (
            None if tables is None else [self._checked(*pair).ravel() for pair in zip(scopes, tables, strict=True)]
        )
        self._entries = None if checked is None else np.concatenate([np.zeros(0), *checked])

    @property
    def states(self) -> dict[str, tuple[str, ...]]:
        return dict(self.variables.states)

    @property
    def has_tables(self) -> bool:
        return self._entries is not None

    @property
    def entries(self) -> Float[NDArray, "P"]:
        """All tables, flattened and joined."""
        if self._entries is None:
            raise InputError("the network has no tables: give them, or learn them with stickbreak.fit")
        return self._entries.copy()

    @cached_property
    def logs(self) -> Float[NDArray, "P"]:
        return logs_of(self.entries)

    def named(self, scope: Scope) -> tuple[str, ...]:
        return tuple(self.variables.names[variable] for variable in scope)

    def _checked(self, scope: Scope, table: Any) -> NDArray:
        shape, place = (
            tuple(self.factors.sizes[variable] for variable in scope),
            f"the table of {', '.join(self.named(scope))}",
        )
        try:
            values = np.array(table, float)
        except TypeError, ValueError:
            raise InputError(f"{place} must be an array of numbers, of shape {shape}") from None
        if values.shape != shape:
            raise InputError(f"{place} must have the shape {shape}, with an axis for each in turn, not {values.shape}")
        if not (values.min() >= 0 and values.max() < np.inf):
            raise InputError(f"{place} has an entry that is negative or not finite")
        return values

    @abstractmethod
    def graph(self) -> nx.Graph:
        """For NetworkX."""

    @abstractmethod
    def with_entries(self, entries: Float[NDArray, "P"]) -> Network:
        """The same graph with other tables."""

    @abstractmethod
    def log_total(self, logs: Any, xp: Any = np) -> Any:
        """The log partition function under these log entries."""

    def moral_graph(self) -> nx.Graph:
        """Undirected, with an edge between any two variables that share a table."""
        graph = nx.Graph()
        graph.add_nodes_from(self.variables.names)
        graph.add_edges_from(pair for scope in self.factors.scopes for pair in combinations(self.named(scope), 2))
        return graph

    def markov_blanket(self, variable: Any) -> list[str]:
        """The variables given which it is independent of all others."""
        own = self.variables.number(variable)
        return list(
            self.named(
                tuple(sorted({other for scope in self.factors.scopes if own in scope for other in scope} - {own}))
            )
        )

    def active_trail(self, first: Any, second: Any, given: Any = ()) -> list[str] | None:
        """A shortest trail between two variables, or collections of them, that `given` does not block."""
        sets = [dict.fromkeys(self.named(self.variables.numbers(names))) for names in (first, second, given)]
        if shared := [name for one, other in combinations(sets, 2) for name in one if name in other]:
            raise InputError(f"{shared[0]!r} is named twice: the two sides and the given variables must not overlap")
        return graphs.active_trail(self.graph(), *sets)

    def independent(self, first: Any, second: Any, given: Any = ()) -> bool:
        """Whether the graph makes them so, whatever the tables: d-separation, or separation if it is undirected."""
        return self.active_trail(first, second, given) is None

    def tree(self, cases: Int[NDArray, "V N"], together: Scope = ()) -> Tree:
        return _tree(self.factors, tuple((cases != UNSEEN).all(1).tolist()), together)

    def passes(
        self, cases: Int[NDArray, "V N"], logs: NDArray, together: Scope = (), best: bool = False, strict: bool = True
    ) -> Iterator[tuple[Tree, NDArray, NDArray, list[NDArray]]]:
        """The tree, and each block of cases with its log totals and conditionals. `logs` may differ by case."""
        tree = self.tree(cases, together)
        for block in tree.blocks(cases.shape[1]):
            totals, conditionals = tree.upward(logs if logs.ndim == 1 else logs[:, block], cases[:, block], best=best)
            if strict and (never := totals < NEVER / 2).any():
                row = block.start + int(never.argmax())
                raise self._impossible(cases[:, row], f" in row {row}" * (cases.shape[1] > 1 and logs.ndim == 1))
            yield tree, cases[:, block], np.where(totals < NEVER / 2, -np.inf, totals), conditionals

    def _impossible(self, case: Int[NDArray, "V"], place: str = "") -> InputError:
        shown = self.variables.show(case)
        return InputError(
            f"the evidence{place} has probability zero: {shown}" if shown else "the tables allow no assignment at all"
        )

    def chances(self, cases: Int[NDArray, "V N"], logs: NDArray) -> Float[NDArray, "N S"]:
        """The marginals of each case, along `variables.index`."""
        return np.hstack([np.vstack(tree.marginals(own, part)) for tree, part, _, own in self.passes(cases, logs)]).T

    def log_totals(self, cases: Int[NDArray, "V N"], logs: NDArray) -> Float[NDArray, "N"]:
        return np.concatenate([totals for _, _, totals, _ in self.passes(cases, logs, strict=False)])

    def marginals(self, evidence: Any = None, method: str = "exact") -> Any:
        """Every variable's distribution given the evidence, as `result[variable][state]`.

        For a data frame of cases, that is a column. The method "loopy" is approximate, and needs little memory.
        """
        if method not in ("exact", "loopy"):
            raise InputError(f"method must be 'exact' or 'loopy', not {method!r}")
        many = isinstance(evidence, pd.DataFrame)
        cases = self.variables.cases(evidence) if many else self.variables.case(evidence)
        chances = self.chances(cases, self.logs) if method == "exact" else np.array(list(map(self._loopy, cases.T)))
        if many:
            table = pd.DataFrame(chances, evidence.index, self.variables.index)
            table.attrs["approximate"] = method == "loopy"
            return table
        each = iter(chances[0].tolist())
        found = Marginals({name: dict(zip(own, each, strict=False)) for name, own in self.variables.states.items()})
        found.approximate = method == "loopy"
        return found

    def _loopy(self, case: Int[NDArray, "V"]) -> Float[NDArray, "S"]:
        marginals, settled, possible = loopy.propagate(self.factors, self.logs, case)
        if not possible:
            raise self._impossible(case)
        if not settled:
            warnings.warn(
                f"loopy belief propagation did not settle in {loopy.MAX_SWEEPS} sweeps, so do not rely on it",
                stacklevel=2,
            )
        return np.concatenate(marginals)

    def joint(self, variables: Any, evidence: Mapping[Any, Any] | None = None) -> pd.Series:
        """The distribution of these variables together, given the evidence."""
        scope = self.variables.numbers(variables)
        if not scope or len(set(scope)) < len(scope):
            raise InputError("name one or more variables, each once")
        ((tree, _, _, conditionals),) = self.passes(self.variables.case(evidence), self.logs, scope)
        clique, belief = next(pair for pair in tree.beliefs(conditionals) if set(pair[0]) == set(scope))
        index = pd.MultiIndex.from_product(
            [self.variables.states[name] for name in self.named(scope)], names=self.named(scope)
        )
        chances = belief[..., 0].transpose([clique.index(variable) for variable in scope]).ravel()
        return pd.Series(chances, index if len(scope) > 1 else index.get_level_values(0), name="probability")

    def log_partition(self, evidence: Any = None) -> Any:
        """The log of the sum, over the assignments that agree with the evidence, of the product of the tables."""
        if isinstance(evidence, pd.DataFrame):
            return pd.Series(self.log_totals(self.variables.cases(evidence), self.logs), evidence.index)
        return float(self.log_totals(self.variables.case(evidence), self.logs)[0])

    def log_evidence(self, evidence: Any) -> Any:
        """The log probability of the evidence, which is -inf if it is impossible."""
        if (total := float(self.log_total(self.logs)[0])) < NEVER / 2:
            raise self._impossible(self.variables.case(None)[:, 0])
        return self.log_partition(evidence) - total

    def most_probable(self, evidence: Mapping[Any, Any] | None = None) -> Explanation:
        """The likeliest assignment of all variables together."""
        ((tree, case, top, conditionals),) = self.passes(self.variables.case(evidence), self.logs, best=True)
        codes = tree.complete(conditionals, case, None, np.zeros(1, int))[:, 0]
        states = {name: own[code] for (name, own), code in zip(self.variables.states.items(), codes, strict=True)}
        return Explanation(states, float(top[0]) - self.log_partition(evidence))

    def sample(self, size: int = 1, evidence: Mapping[Any, Any] | None = None, seed: int = 0) -> pd.DataFrame:
        """Exact and independent draws of all variables, given the evidence."""
        require_count("size", size)
        require_count("seed", seed, 0)
        require_memory(24 * size * len(self.factors.sizes), f"{size:,} samples", "ask for fewer")
        return self.variables.frame(self._draw(size, self.variables.case(evidence), np.random.default_rng(seed)))

    def _draw(self, size: int, case: Int[NDArray, "V 1"], rng: np.random.Generator) -> Int[NDArray, "V M"]:
        ((tree, _, _, conditionals),) = self.passes(case, self.logs)
        return tree.complete(conditionals, case.repeat(size, 1), rng, np.zeros(size, int))
