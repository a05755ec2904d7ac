"""Groups of rows, perhaps nested, and the prior of their weights.

Weights form a table with a row for the root, which holds the sticks, and then for each group, level by level.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from stickbreak.models import concentration as settings
from stickbreak.models.base import InputError, Module, NDArray
from stickbreak.models.dirichlet import log_dirichlet
from stickbreak.models.table import as_frame, as_labels, require_columns

MAX_GROUPS = 100_000


@dataclass(frozen=True, eq=False)
class Hierarchy(Module):
    """A group's weights are Dirichlet(concentration x its parent's weights)."""

    parents: tuple[tuple[int, ...], ...]
    """For each level, the table row of each group's parent."""
    concentration: Any
    per_group: bool

    @property
    def spans(self) -> list[slice]:
        """The table rows of each level."""
        ends = np.cumsum([1, *map(len, self.parents)]).tolist()
        return list(map(slice, ends, ends[1:], strict=False))

    @property
    def owners(self) -> Int[NDArray, "G"]:
        """Which concentration each group uses: its own, or its level's."""
        levels = np.repeat(np.arange(len(self.parents)), list(map(len, self.parents)))
        return np.arange(len(levels)) if self.per_group else levels

    def by_level(self, concentrations: Float[Any, "*b C"]) -> Float[Any, "*b L"]:
        """Each level's concentration, or the mean over its groups."""
        sizes = np.array(list(map(len, self.parents)))
        return concentrations @ np.repeat(np.diag(1 / sizes), sizes, 0) if self.per_group else concentrations

    def log_shapes(self, level: int, concentrations: Float[Any, "C"], table: Float[Any, "1+G T"]) -> Array:
        span = self.spans[level]
        own = jnp.log(concentrations)[self.owners[span.start - 1 : span.stop - 1], None]
        return jnp.asarray(own + table[np.array(self.parents[level])])

    def descend(
        self, concentrations: Float[Any, "C"], log_weights: Float[Any, "T"], child: Callable[[int, Array], Array]
    ) -> Float[Array, "1+G T"]:
        """The table of log weights, where `child(level, log_shapes)` gives those of one level."""
        table = jnp.asarray(log_weights)[None]
        for level in range(len(self.parents)):
            table = jnp.concatenate([table, child(level, self.log_shapes(level, concentrations, table))])
        return table

    def prior(self, log_weights: Float[Array, "T"]) -> Float[Array, "1+G T"]:
        concentrations = settings.sample("group_concentration", self.concentration, (int(self.owners[-1]) + 1,))
        return self.descend(concentrations, log_weights, lambda level, shapes: log_dirichlet(site(level), shapes))


def site(level: int) -> str:
    return f"group_variates_{level}"


@dataclass(frozen=True)
class Grouping:
    """The names of the groups."""

    columns: tuple[str, ...]
    """Outermost first."""
    paths: tuple[tuple[str, ...], ...]
    """For each row of the table of weights, its labels in those columns. The root has none."""

    @classmethod
    def of(cls, labels: pd.DataFrame) -> Self:
        leaves = list(labels.drop_duplicates().itertuples(index=False, name=None))
        paths = dict.fromkeys(leaf[:depth] for depth in range(labels.shape[1] + 1) for leaf in leaves)
        if len(paths) > MAX_GROUPS + 1:
            raise InputError(f"there are {len(paths) - 1:,} groups, and the limit is {MAX_GROUPS:,}")
        return cls(tuple(labels.columns), tuple(paths))

    def parents(self) -> tuple[tuple[int, ...], ...]:
        rows = {path: row for row, path in enumerate(self.paths)}
        depths = range(1, len(self.columns) + 1)
        return tuple(tuple(rows[path[:-1]] for path in self.paths if len(path) == depth) for depth in depths)

    def locate(self, labels: pd.DataFrame) -> tuple[Int[NDArray, "N"], list[tuple[str, ...]], Int[NDArray, "L"]]:
        """Each row's place among the distinct groups; those groups; and the table row of each or of its nearest
        fitted ancestor."""
        rows = {path: row for row, path in enumerate(self.paths)}
        places, distinct = pd.MultiIndex.from_frame(labels).factorize()
        known = [next(rows[leaf[:at]] for at in range(len(leaf), -1, -1) if leaf[:at] in rows) for leaf in distinct]
        return places, list(distinct), np.array(known)


def is_list_of_groups(data: Any) -> bool:
    return isinstance(data, list | tuple) and len(data) > 0 and all(np.ndim(group) for group in data)


def is_dict_of_groups(data: Any, columns: Sequence[str]) -> bool:
    """As opposed to a dictionary of columns, whose values have one axis."""
    return isinstance(data, dict) and columns[-1] not in data and any(np.ndim(group) > 1 for group in data.values())


def ungroup(data: Any, columns: Sequence[str], noun: str = "group") -> tuple[Any, pd.DataFrame]:
    """One table of all rows, and their group labels as text. The groups of a list are named by position."""
    if not (is_list_of_groups(data) or is_dict_of_groups(data, columns)):
        frame = as_frame(data)[0]
        require_columns(frame, columns)
        labels = pd.DataFrame({name: as_labels(frame[name]) for name in columns})
        for name in columns:
            if (blank := labels[name].isna()).any():
                raise InputError(
                    f"column {name!r}, {frame.index.name or 'row'} {frame.index[blank.argmax()]}: no {noun}"
                )
        return frame.drop(columns=list(columns)), labels
    if len(columns) > 1:
        raise InputError("nested groups need a data frame with a column for each level")
    frames: list[pd.DataFrame] = []
    groups = data if isinstance(data, dict) else dict(enumerate(data))
    for key, group in groups.items():
        try:
            frame, named = as_frame(group)
            if frames and set(frame.columns) != set(frames[0].columns):
                raise InputError(
                    f"its columns are {', '.join(frame.columns)}, unlike those of {noun} {next(iter(groups))!r}"
                )
        except InputError as error:
            raise InputError(f"{noun} {key!r}: {error}") from None
        frames.append(frame)
    table = pd.concat(frames, ignore_index=True)
    names = np.repeat(as_labels(pd.Series(list(groups))).to_numpy(), list(map(len, frames)))
    return table if named else table.to_numpy(), pd.DataFrame({columns[0]: names.astype(object)})
