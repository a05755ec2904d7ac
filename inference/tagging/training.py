"""What the point estimate and SVI share: the training blocks, the penalty and the stochastic step."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stickbreak.inference.lbfgs import Vector
from stickbreak.inference.tagging import sweeps
from stickbreak.inference.tagging.blocks import Block, Tally
from stickbreak.models.tagging.weights import Prepared

_RATE = 0.5


class Penalty(NamedTuple):
    """Minus the log prior of a weight w is l1 |w| + l2 w^2 / 2, up to a constant."""

    l1: float
    l2: float

    @classmethod
    def of(cls, prior: str, scale: float) -> Penalty:
        return cls(1 / scale, 0.0) if prior == "laplace" else cls(0.0, scale**-2.0)


@dataclass(frozen=True, eq=False)
class Training:
    """Blocks of training sentences, with what the optimisers need to know of each weight."""

    prepared: Prepared
    blocks: list[Block]

    @cached_property
    def visits(self) -> Vector:
        """How many blocks depend on it, and so share its prior."""
        visits = np.zeros(self.prepared.index.size)
        for block in self.blocks:
            visits[block.touched] += 1
        return np.maximum(visits, 1)

    @cached_property
    def magnitudes(self) -> Vector:
        """The root mean square of its attribute's values, or 1 if that is more."""
        states, index = self.prepared.design.states, self.prepared.index
        if np.abs(states.data).max(initial=0) <= 1:
            return np.broadcast_to(1.0, index.size)
        counts = np.bincount(states.indices, minlength=states.shape[1]).clip(1)
        squares = np.bincount(states.indices, states.data.astype(float) ** 2, states.shape[1])
        return np.sqrt(squares / counts).clip(1)[index.owners]  # type: ignore[no-any-return]

    def curvature(self, weights: Vector) -> Vector:
        """Roughly the Hessian's diagonal, damped because attributes overlap, so that all of it would overcorrect."""
        diagonal, squares = np.zeros_like(weights), self.magnitudes**2
        for block in self.blocks:
            _, states, moves = block.free(block.chain(weights))
            sweeps.scatter(*block.states._replace(values=block.states.values**2), states * (1 - states), diagonal)
            sweeps.scatter(*block.transitions, moves.reshape(-1, block.num_labels**2) / 10, diagonal)
        return np.asarray(squares * np.expm1(0.35 * np.log1p(diagonal.clip(0) / squares)), np.float32)

    def seen(self, transitions_too: bool) -> Vector:
        """0 where its attribute does not occur with its label in these blocks, and 1 elsewhere."""
        index = self.prepared.index
        counts, flat = np.zeros((2, index.size))
        counts[index.bounds[len(index.state_keys)] :] = not transitions_too
        for block in self.blocks:
            given = block.given(block.chain(flat))
            block.add_difference(given, Tally(*(0 * part for part in given)), counts)
        return np.not_equal(counts, 0).astype(float)


class Descent:
    """AdaGrad, one block at a time, on only the weights that the block touches."""

    def __init__(self, training: Training, free: Any = 1.0) -> None:
        self.training, self.gradient = training, np.zeros(training.prepared.index.size)
        self.squares, self.rates = training.magnitudes**2, _RATE * free / training.magnitudes

    def shared(self, penalty: Penalty) -> tuple[Vector, Vector]:
        return penalty.l1 / self.training.visits, penalty.l2 / self.training.visits

    def step(self, block: Block, penalties: tuple[Vector, Vector], weights: Vector) -> None:
        sweeps.adagrad(block.touched, self.gradient, self.squares, self.rates, *penalties, weights)
