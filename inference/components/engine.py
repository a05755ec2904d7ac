"""The parts that a model with components supplies, so that one driver fits it by every method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from stickbreak.inference.methods import SVI
from stickbreak.inference.nuts.trajectory import Options, Tuning
from stickbreak.inference.posterior import Draw
from stickbreak.inference.svi.restarts import Restart, Sample
from stickbreak.inference.workers import Progress
from stickbreak.models.base import NDArray, Sites

type Program = Any
type Data = Any
"""The model's kind of `Prepared`."""
type Packed = Any
"""Its kind of `Rows`."""
type State = Any
"""A named tuple with at least `seed`, `concentration`, `log_weights`, `hyper`, `params` and `counts`."""


@dataclass(frozen=True, eq=False)
class Engine:
    # Chains.
    blank_state: Callable[[Program, float], State]
    sweep: Callable[[Program, Packed, Int[Array, "blocks B"], State], State]
    """A chain starts with its labels pinned. They are -1 once free."""
    trajectory: Callable[[Program, Packed, State, Tuning, Options], tuple[State, Tuning]]
    with_counts: Callable[[Program, Packed, State], State]
    moves: Callable[[Program], list[str]]
    most_seeds: Callable[[bool], int]
    """The clusters of a start that no optimisation refines, given whether the family is conjugate."""
    work: Callable[[Program, int, int], float]
    """Roughly the arithmetic of a sweep, given the rows and the parameters of a component."""

    # What is kept of a draw.
    monitor: Callable[[Data], Any]
    record: Callable[[Program, Any, State], Draw]
    probe_rows: Callable[[Data], Int[NDArray, "P"]]

    # The truncation.
    cap: Callable[[int], int]
    customers: Callable[[int, float], int]
    """How many draws the sticks see, given the rows and the components in use."""
    sticks_for: Callable[[Program, int, int], int]
    """A first truncation, given the same."""
    padded: Callable[[State, int], State]
    """The state's tables of weights on more sticks."""

    # The conjugate guide.
    partitions: Callable[[Data, int | None, int, np.random.Generator, Progress], list[Int[NDArray, "N"]]]
    restarts: Callable[[Data, int | None, SVI, np.random.Generator, Progress], list[Restart]]
    guide_sampler: Callable[[Data, list[NDArray]], Sample]

    # Autoguides.
    latent_sites: Callable[[Program, State], Sites]
    with_sites: Callable[[Program, State, Sites], State]
    minibatch: Callable[[Data, int | None], Callable[[PRNGKeyArray, Any], tuple[Any, ...]]]
    """Draws the program's arguments for one step."""
