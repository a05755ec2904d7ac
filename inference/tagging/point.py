"""The most probable weights of a conditional random field."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from stickbreak.inference import lbfgs
from stickbreak.inference.lbfgs import Optimum, Vector
from stickbreak.inference.methods import MAP
from stickbreak.inference.tagging.training import Descent, Penalty, Training
from stickbreak.inference.workers import Progress

BUDGET = 5000
_FIRST_PASSES = 3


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
