"""The most probable weights of a conditional random field, and the choice of their scale by cross-validation."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import psutil
from jaxtyping import Int
from threadpoolctl import threadpool_limits

from stickbreak.inference import lbfgs
from stickbreak.inference.lbfgs import Optimum, Vector
from stickbreak.inference.methods import MAP
from stickbreak.inference.tagging import sweeps
from stickbreak.inference.tagging.blocks import Block, Tally, in_blocks
from stickbreak.inference.workers import Progress
from stickbreak.models.base import InputError, NDArray, float64
from stickbreak.models.tagging.crf import SCALES, LinearChainCRF
from stickbreak.models.tagging.weights import Prepared

BUDGET = 5000
FOLDS = 5
ENOUGH_HELD_OUT = 20_000
_FIRST_PASSES = 3
_RATE = 0.5
_SEARCH_TOLERANCE = 1e-2


class Penalty(NamedTuple):
    """Minus the log prior of a weight w is l1 |w| + l2 w^2 / 2, up to a constant."""

    l1: float
    l2: float

    @classmethod
    def of(cls, prior: str, scale: float) -> "Penalty":
        return cls(1 / scale, 0.0) if prior == "laplace" else cls(0.0, scale**-2.0)


class ScalePrior:
    """The log density of the log scale, from a table."""

    def __init__(self, prior: Any) -> None:
        low = max(float(prior.support.lower_bound), SCALES[0])
        high = min(float(getattr(prior.support, "upper_bound", np.inf)), SCALES[1])
        if not low < high:
            raise InputError(f"the prior of scale must allow values between {SCALES[0]:g} and {SCALES[1]:g}")
        self.logs = np.linspace(np.log(low), np.log(high), 6001)[1::2]
        with float64():
            self.table = np.asarray(prior.log_prob(np.exp(self.logs))) + self.logs

    def __call__(self, log_scale: float) -> float:
        return float(np.interp(log_scale, self.logs, self.table))

    def slope(self, log_scale: float) -> float:
        return float(np.interp(log_scale, self.logs, np.gradient(self.table, self.logs)))

    def clip(self, log_scale: float) -> float:
        return float(np.clip(log_scale, self.logs[0], self.logs[-1]))

    @property
    def start(self) -> float:
        """As near a scale of 1 as is plausible. Far from there the likelihood is flat, and a search would stall."""
        plausible = self.logs[self.table > self.table.max() - 12]
        return float(np.clip(0, plausible[0], plausible[-1]))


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


class Solver:
    """A few stochastic passes come close quickly, and L-BFGS then finishes."""

    def __init__(self, training: Training, penalty: Penalty, progress: Progress, free: Any = 1.0) -> None:
        self.training, self.progress, self.free = training, progress, free
        self.weights, descent = np.zeros(training.prepared.index.size), Descent(training, free)
        penalties = descent.shared(penalty)
        for block in training.blocks * _FIRST_PASSES:
            block.loss(self.weights, descent.gradient)
            descent.step(block, penalties, self.weights)
            progress.advance(0)
        self.curvature = training.curvature(self.weights)

    def solve(self, penalty: Penalty, method: MAP) -> Optimum:
        """Starts from the last solution."""
        budget = method.steps or BUDGET
        optimum = self._descend(penalty, method, budget)
        while optimum.converged and self._loosened(penalty):
            further = self._descend(penalty, method, budget - optimum.steps)
            optimum = further._replace(steps=optimum.steps + further.steps)
        return optimum

    def _loosened(self, penalty: Penalty) -> bool:
        """One outlying value makes its weight look stiff until that token is fitted, so the search may have stalled."""
        large = self.training.magnitudes > 1
        if not large.any():
            return False
        curvature = self.training.curvature(self.weights)
        looser = large & (self.curvature > 16 * (curvature + penalty.l2 + penalty.l1**2))
        self.curvature[looser] = curvature[looser]
        return bool(looser.any())

    def _descend(self, penalty: Penalty, method: MAP, budget: int) -> Optimum:
        blocks, size = self.training.blocks, len(self.weights)
        room = int(psutil.virtual_memory().total / (64 * size))
        buffers = np.empty((max(1, min(method.threads or os.cpu_count() or 1, len(blocks), room)), size))

        def smooth(weights: Vector) -> tuple[float, Vector]:
            def part(at: int) -> float:
                buffers[at] = 0 if at else penalty.l2 * weights
                return float(sum(block.loss(weights, buffers[at]).sum() for block in blocks[at :: len(buffers)]))

            loss = sum(pool.map(part, range(len(buffers))))
            return loss + penalty.l2 * float(weights @ weights) / 2, buffers.sum(0)

        units = np.asarray(self.free / np.sqrt(penalty.l2 + penalty.l1**2 + self.curvature), np.float32)
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(len(buffers)) as pool:
            optimum = lbfgs.minimise(smooth, penalty.l1, self.weights, units, budget, method.tolerance, self.progress)
        self.weights = optimum.point
        return optimum


def cross_validate(
    model: LinearChainCRF, prepared: Prepared, order: Int[NDArray, "S"], threads: int | None, progress: Progress
) -> tuple[float, dict[float, float]]:
    """The scale with the best held-out log-likelihood plus log prior, and that likelihood at each scale tried."""
    prior, folds, held_out = ScalePrior(model.scale_setting), [], 0
    for fold in range(min(FOLDS, len(order)) if len(order) > 1 else 0):
        if held_out < ENOUGH_HELD_OUT:
            training = Training(prepared, in_blocks(prepared, np.delete(order, slice(fold, None, FOLDS))))
            free = (
                1.0 if model.pairs == "all" else training.seen(model.pairs == "seen")
            )  # or the held-out labels would choose the pairs
            solver = Solver(training, Penalty.of(model.prior, np.exp(prior.start)), progress, free)
            folds.append((solver, in_blocks(prepared, order[fold::FOLDS])))
            held_out += prepared.sentences.lengths[order[fold::FOLDS]].sum()
    tried: dict[float, float] = {}

    @cache
    def score(doublings: int) -> float:
        log_scale = prior.clip(prior.start + doublings * np.log(2))
        penalty, search = Penalty.of(model.prior, np.exp(log_scale)), MAP(tolerance=_SEARCH_TOLERANCE, threads=threads)
        points = [(solver.solve(penalty, search).point, blocks) for solver, blocks in folds]
        total = -float(sum(block.loss(point).sum() for point, blocks in points for block in blocks))
        tried[float(np.exp(log_scale))] = total
        return total + prior(log_scale)

    best = 0
    for direction in (1, -1):
        while score(best) < score(best + direction):
            best += direction
    below, middle, above = (score(best + offset) for offset in (-1, 0, 1))
    bend = 2 * middle - below - above
    vertex = (above - below) / (2 * bend) if 0 < bend < np.inf else 0
    return float(np.exp(prior.clip(prior.start + (best + vertex) * np.log(2)))), dict(sorted(tried.items()))
