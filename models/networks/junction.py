"""Sum-product on a junction tree, for many cases at once: they are the last axis of every array.

The way up is in logs, so nothing underflows. It leaves each clique's first variable given its others, and the way down
multiplies only those probabilities. The way up also runs on JAX, where its gradient is the expected counts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from stickbreak.models.base import NDArray, machine_memory, require_memory
from stickbreak.models.networks.elimination import Scope, cells, cliques

UNSEEN = -1
NEVER = -1e30
"""Stands for the log of 0, which would make NaN of differences and gradients."""
_BLOCK_CELLS = 4_000_000


def logs_of(values: Float[NDArray, "*b"]) -> Float[NDArray, "*b"]:
    return np.log(values, out=np.full(values.shape, NEVER), where=values > 0)


class Factors(NamedTuple):
    """All tables lie in one vector, each in the order of its scope."""

    sizes: tuple[int, ...]
    scopes: tuple[Scope, ...]

    @property
    def starts(self) -> Int[NDArray, "F+1"]:
        return np.cumsum([0, *(cells(scope, self.sizes) for scope in self.scopes)])

    def split(self, flat: Float[NDArray, "P"]) -> list[NDArray]:
        parts = zip(np.split(flat, self.starts[1:-1]), self.scopes, strict=True)
        return [part.reshape([self.sizes[variable] for variable in scope]) for part, scope in parts]

    def counts(self, cases: Int[NDArray, "V B"], repeats: Any = None) -> Float[NDArray, "P"]:
        """How often complete cases meet each entry."""
        shapes = [[self.sizes[variable] for variable in scope] for scope in self.scopes]
        places = (
            np.ravel_multi_index(tuple(cases[list(scope)]), shape)
            for scope, shape in zip(self.scopes, shapes, strict=True)
        )
        return np.concatenate(
            [np.bincount(own, repeats, np.prod(shape)) for own, shape in zip(places, shapes, strict=True)]
        )


class _Lookup(NamedTuple):
    """Where a table's entries are, laid along a clique's axes, and what its given variables add to that."""

    places: Int[NDArray, "..."]
    given: list[tuple[int, int]]


@dataclass(frozen=True, eq=False)
class Tree:
    """Clique i sums out its first variable, and hangs from the clique that sums out its second."""

    sizes: tuple[int, ...]
    cliques: list[Scope]
    parents: list[int]
    lookups: list[list[_Lookup]]
    """By clique, and last those with no free variable."""
    block: int
    """How many cases to take at a time."""

    @classmethod
    def of(cls, factors: Factors, given: Sequence[bool], together: Scope = ()) -> Self:
        """Variables that are `given` in every case are cut out of the tables, which makes the tree smaller."""
        sizes = factors.sizes
        free = {
            variable
            for variable, size in enumerate(sizes)
            if (size > 1 and not given[variable]) or variable in together
        }
        found = cliques(factors.scopes, free, sizes, together, machine_memory() / 8)
        each = [cells(clique, sizes) for clique in found]
        what = f"exact inference, with a clique of {max(map(len, found), default=0)} variables,"
        require_memory(
            8 * (sum(each) + 3 * max(each, default=0)),
            what,
            "give more evidence, or use method='loopy' (--loopy) for approximate marginals",
        )
        home = {clique[0]: at for at, clique in enumerate(found)}
        lookups: list[list[_Lookup]] = [[] for _ in range(len(found) + 1)]
        for scope, start in zip(factors.scopes, factors.starts.tolist(), strict=False):
            at = min((home[variable] for variable in scope if variable in free), default=len(found))
            axes, lookup, stride = (found[at] if at < len(found) else ()), _Lookup(np.array([start]), []), 1
            for variable in reversed(scope):
                if variable in free:
                    steps = np.arange(0, stride * sizes[variable], stride).reshape(
                        -1, *[1] * (len(axes) - axes.index(variable))
                    )
                    lookup = _Lookup(lookup.places + steps, lookup.given)
                elif sizes[variable] > 1:
                    lookup.given.append((variable, stride))
                stride *= sizes[variable]
            lookups[at].append(lookup)
        parents = [home[clique[1]] if len(clique) > 1 else len(found) for clique in found]
        return cls(sizes, found, parents, lookups, max(1, _BLOCK_CELLS // (sum(each) + len(factors.scopes))))

    def blocks(self, count: int) -> Iterator[slice]:
        return (slice(start, start + self.block) for start in range(0, count, self.block))

    def upward(
        self, logs: Float[Any, "P *B"], cases: Int[Any, "V B"], xp: Any = np, best: bool = False
    ) -> tuple[Any, list[Any]]:
        """Each case's log total, or with `best` its largest term, and each clique's first variable given its others.

        `logs` may have one set of tables for each case.
        """

        def entries(lookup: _Lookup) -> Any:
            places = lookup.places + sum(cases[variable] * stride for variable, stride in lookup.given)
            return logs[places] if logs.ndim == 1 else logs[places, np.arange(logs.shape[1])]

        inboxes, conditionals = [list(map(entries, lookups)) for lookups in self.lookups], []
        for at, (clique, parent) in enumerate(zip(self.cliques, self.parents, strict=True)):
            own, size = cases[clique[0]], self.sizes[clique[0]]
            allowed = xp.where((own == UNSEEN) | (own == np.arange(size)[:, None]), 0.0, NEVER)
            terms = sorted(
                [allowed.reshape(size, *[1] * (len(clique) - 1), -1), *inboxes[at]], key=lambda term: term.size
            )
            inboxes[at], total = [], sum(terms[1:], terms[0])
            peak = total.max(0) if xp is np else xp.stop_gradient(total.max(0))
            shares = xp.exp(total - peak)
            mass = 1.0 if best else shares.sum(0)
            conditionals.append(shares * (1 / mass))
            above = self.cliques[parent] if parent < len(self.cliques) else ()
            lengths = dict(zip(clique[1:], peak.shape, strict=False))
            inboxes[parent].append((peak + xp.log(mass)).reshape(*(lengths.get(variable, 1) for variable in above), -1))
        return sum(inboxes[-1], xp.zeros(cases.shape[1])), conditionals

    def beliefs(self, conditionals: list[NDArray]) -> Iterator[tuple[Scope, NDArray]]:
        """Each clique's joint probabilities, from the roots down. It uses `conditionals` up."""
        children: list[list[int]] = [[] for _ in self.lookups]
        for at, parent in enumerate(self.parents):
            children[parent].append(at)
        separators: dict[int, Any] = dict.fromkeys(children[-1], 1.0)
        for at, clique in reversed(list(enumerate(self.cliques))):
            belief = conditionals.pop() * separators.pop(at)
            for child in children[at]:
                separators[child] = _summed(belief, [variable in self.cliques[child] for variable in clique])
            yield clique, belief

    def marginals(self, conditionals: list[NDArray], cases: Int[NDArray, "V B"]) -> list[Float[NDArray, "K B"]]:
        found = {
            clique[0]: _summed(belief, [True] + [False] * (len(clique) - 1))
            for clique, belief in self.beliefs(conditionals)
        }
        return [
            found[variable] if variable in found else 1.0 * (np.arange(size)[:, None] == np.maximum(cases[variable], 0))
            for variable, size in enumerate(self.sizes)
        ]

    def complete(
        self, conditionals: list[NDArray], cases: Int[NDArray, "V M"], rng: np.random.Generator | None, columns: NDArray
    ) -> Int[NDArray, "V M"]:
        """The unseen variables drawn, or without `rng` at their best. `columns` places each case in `conditionals`."""
        cases = np.maximum(cases, 0)
        for clique, conditional in zip(self.cliques[::-1], conditionals[::-1], strict=True):
            chances = conditional[:, *cases[list(clique[1:])], columns]
            cases[clique[0]] = (
                chances.argmax(0) if rng is None else (chances[:-1].cumsum(0) <= rng.random(len(columns))).sum(0)
            )
        return cases


def _summed(belief: NDArray, kept: list[bool]) -> NDArray:
    """Over the axes that are not kept, with runs of them merged, since NumPy is slow on many short axes."""
    shape, runs = [], list[list[int]]()
    for size, keep in zip(belief.shape, [*kept, True], strict=True):
        shape += [size] * keep
        if runs and runs[-1][1] == keep:
            runs[-1][0] *= size
        else:
            runs.append([size, keep])
    belief = belief.reshape([size for size, _ in runs])
    staying = [axis for axis, (_, keep) in enumerate(runs) if keep]
    return np.asarray(np.einsum(belief, range(len(runs)), staying)).reshape(shape)
