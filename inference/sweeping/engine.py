"""What such a model supplies. A state is a tuple of arrays, and a chain is a state in working form."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np
from jaxtyping import PRNGKeyArray

from stickbreak.inference.chains import Plan
from stickbreak.inference.methods import Method
from stickbreak.inference.posterior import Draw, Posterior
from stickbreak.inference.workers import Progress
from stickbreak.models.base import Sites


class Engine(ABC):
    """A model with its data."""

    @property
    @abstractmethod
    def work(self) -> float:
        """Roughly the nanoseconds of a draw, from sizes alone."""

    @abstractmethod
    def plan(self) -> Plan: ...

    @abstractmethod
    def info(self) -> dict[str, Any]: ...

    @abstractmethod
    def check(self, method: Method) -> None:
        """Refuse a method that the model does not have, or for which the data are too large."""

    @abstractmethod
    def compile_jobs(self) -> list[Callable[[], object]]:
        """Calls that compile the chain's parts, and can run side by side."""

    @abstractmethod
    def start(self, rng: np.random.Generator, progress: Progress) -> Any: ...

    @abstractmethod
    def like(self) -> Any:
        """Any state, for its structure."""

    @abstractmethod
    def chain(self, state: Any, rng: np.random.Generator) -> Any:
        """Its `state` is the state that it has reached."""

    @abstractmethod
    def advance(self, chain: Any) -> None:
        """The sweeps from one draw to the next."""

    @abstractmethod
    def record(self, chain: Any) -> Draw: ...

    def finish(self, draws: Draw) -> Draw:
        """Add what is quicker to work out for many Gibbs draws at once."""
        return draws

    def enlarged(self, posterior: Posterior, states: list[Any]) -> tuple[Self, list[Any]] | None:
        """With a larger truncation, when this one binds and may grow."""
        return None


class Target(Protocol):
    """A NumPyro program together with its data, as a pytree."""

    def __call__(self) -> None: ...

    def prior(self) -> Any:
        """The latent sites alone."""

    def lower(self, sites: Sites, key: PRNGKeyArray) -> tuple[Any, Any]:
        """A state drawn given constrained sites, and whether it uses a stick that stands for all later ones."""


class ProgramEngine(Engine):
    """One whose discrete variables can be summed out, for NUTS and the autoguides."""

    @property
    @abstractmethod
    def target(self) -> Target: ...

    @property
    @abstractmethod
    def own_program(self) -> tuple[Self, Callable[..., Any], tuple[Any, ...]]:
        """The engine, model and arguments of the program that a user's guide is written for."""

    @abstractmethod
    def sized(self, pilot: Posterior, states: list[Any], method: Method) -> tuple[Self, list[Any]]:
        """With a truncation that suits these Gibbs draws."""

    @abstractmethod
    def lift(self, state: Any, rng: np.random.Generator) -> tuple[Sites, bool]:
        """Unconstrained sites drawn given a state, and whether the state had to be cut to fit the truncation."""

    def guide_start(self, state: Any, rng: np.random.Generator) -> Sites:
        return self.lift(state, rng)[0]

    @abstractmethod
    def variances(self, state: Any) -> Sites:
        """A metric for NUTS, from a typical state."""
