"""A learned prior scale: its own prior, and its choice by cross-validation."""

from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Int

from stickbreak.inference.methods import MAP
from stickbreak.inference.tagging.blocks import in_blocks
from stickbreak.inference.tagging.point import Solver
from stickbreak.inference.tagging.training import Penalty, Training
from stickbreak.inference.workers import Progress
from stickbreak.models.base import InputError, NDArray, float64
from stickbreak.models.tagging.crf import SCALES, LinearChainCRF
from stickbreak.models.tagging.weights import Prepared

FOLDS = 5
ENOUGH_HELD_OUT = 20_000
_SEARCH_TOLERANCE = 1e-2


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


def cross_validate(
    model: LinearChainCRF, prepared: Prepared, order: Int[NDArray, "S"], threads: int | None, progress: Progress
) -> tuple[float, dict[float, float]]:
    """The scale with the best held-out log-likelihood plus log prior, and that likelihood at each scale tried."""
    prior, folds, held_out = ScalePrior(model.scale_setting), [], 0
    for fold in range(min(FOLDS, len(order)) if len(order) > 1 else 0):
        if held_out < ENOUGH_HELD_OUT:
            training = Training(prepared, in_blocks(prepared, np.delete(order, slice(fold, None, FOLDS))))
            # The held-out labels must not choose the pairs.
            free = 1.0 if model.pairs == "all" else training.seen(model.pairs == "seen")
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
