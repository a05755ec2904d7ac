"""The plain result of any method: arrays and JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from stickbreak.models.base import NDArray

type Arrays = dict[str, NDArray]
STATE_BYTES = 2**27
SAMPLERS = ("nuts", "gibbs")


class Draw(NamedTuple):
    quantities: dict[str, Any]
    """What does not depend on how components are labelled."""
    stats: dict[str, Any]
    """What the sampler says of itself."""
    state: dict[str, Any]
    """The parameters, which may be large."""


@dataclass(frozen=True)
class Posterior:
    """Draws with leading axes (chain, draw). `states` holds only every `stride`-th draw."""

    method: str
    quantities: Arrays
    stats: Arrays
    states: Arrays
    stride: int
    info: dict[str, Any]
    """Settings used and facts about the run, as JSON."""
    resume: list[NDArray] = field(default_factory=list)
    """What the method needs to go on drawing."""

    @property
    def shape(self) -> tuple[int, int]:
        chains, draws = next(iter(self.quantities.values())).shape[:2]
        return chains, draws

    @property
    def invariants(self) -> Arrays:
        """The quantities that diagnostics and comparisons judge."""
        return {name: self.quantities[name] for name in self.info.get("invariants", self.quantities)}

    @property
    def num_states(self) -> int:
        return self.shape[0] * int(next(iter(self.states.values())).shape[1])

    def spaced_states(self, most: int) -> tuple[Arrays, NDArray]:
        """Up to `most` states spread evenly over the chains, and their positions among all flattened draws."""
        chains, kept = next(iter(self.states.values())).shape[:2]
        picks = np.unique(np.linspace(0, chains * kept - 1, min(most, chains * kept)).round().astype(int))
        chain, draw = np.divmod(picks, kept)
        states = {name: value[chain, draw] for name, value in self.states.items()}
        return states, chain * self.shape[1] + draw * self.stride


def spread(count: int, among: int) -> NDArray:
    """Up to `count` positions, evenly spaced below `among`."""
    return np.unique(((np.arange(count) + 0.5) * among / count).astype(int))


def stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def concatenate(parts: Sequence[Draw], axis: int = 0) -> Draw:
    joined: Draw = jax.tree.map(lambda *leaves: np.concatenate(leaves, axis), *parts)
    return joined


def kept(chunk: Draw, first: int, count: int, stride: int) -> Draw:
    """The first `count` of a chunk that starts at draw `first`, with the states thinned."""
    every, thinned = slice(count), slice(-first % stride, count, stride)
    groups = zip(chunk, (every, every, thinned), strict=True)
    return Draw(*({name: value[span].copy() for name, value in group.items()} for group, span in groups))


def state_stride(state: Any, copies: float, most: int = STATE_BYTES) -> int:
    """The power of two by which to thin this many copies of a state to fit in `most` bytes."""
    size = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(state))
    return 1 << max(0, int(np.ceil(np.log2(max(size * copies, 1) / most))))


def scalars(quantities: Arrays) -> Arrays:
    """One (chain, draw) array for each entry of each quantity, named as ArviZ names it."""
    return {
        name + (f"[{', '.join(map(str, index))}]" if index else ""): value[:, :, *index]
        for name, value in quantities.items()
        for index in np.ndindex(value.shape[2:])
    }
