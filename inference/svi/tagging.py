"""Mean-field SVI for a conditional random field. A step costs only as much as its minibatch, however many weights.

Each weight is Normal(mean, sd) under the guide. The means follow the gradient at drawn weights. At the optimum,
1 / sd^2 is the expected curvature of minus the log joint (Opper and Archambeau, 2009). The likelihood's curvature is
the variance of a weight's count over paths, so the squared deviation of one drawn path estimates it without bias.
A learned scale is the one that maximises the bound, with a width from the curvature there.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import erf, ndtr, ndtri

from stickbreak.inference.checkpoints import Loop
from stickbreak.inference.lbfgs import Vector
from stickbreak.inference.methods import SVI
from stickbreak.inference.posterior import Draw, concatenate
from stickbreak.inference.svi.restarts import Restart, Sample
from stickbreak.inference.tagging.blocks import Block, Tally, in_blocks
from stickbreak.inference.tagging.invariants import Probes
from stickbreak.inference.tagging.scale import ScalePrior
from stickbreak.inference.tagging.training import Descent, Penalty, Training
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models import concentration
from stickbreak.models.base import NDArray
from stickbreak.models.chain import kernel
from stickbreak.models.tagging.crf import LinearChainCRF
from stickbreak.models.tagging.weights import Prepared

WINDOW_BUDGET = 100
_WINDOW_STEPS, _WINDOW_PASSES = 250, 4
_LEVELS = 3
_LEAST_GAIN = 2e-3
"""A share of the bound, for each window."""


class _Guide:
    def __init__(self, model: LinearChainCRF, training: Training, rng: np.random.Generator) -> None:
        self.prior, self.training, self.rng = model.prior, training, rng
        setting, size = model.scale_setting, training.prepared.index.size
        self.scale_prior = ScalePrior(setting) if concentration.is_learned(setting) else None
        self.log_scale = self.scale_prior.start if self.scale_prior else float(np.log(setting))
        self.descent = Descent(training, min(1, 2 / (self.penalty.l1 or 1)))  # steps must not leap over a narrow prior
        self.mean, self.drawn, self.deviation = np.zeros((3, size))
        self.curvature = training.visits * training.magnitudes**2
        self.sd = 1 / np.sqrt(self.curvature + np.exp(-2 * self.log_scale))

    @property
    def penalty(self) -> Penalty:
        return Penalty.of(self.prior, float(np.exp(self.log_scale)))

    def snapshot(self) -> tuple[Any, ...]:
        return self.mean, self.sd, self.curvature, self.log_scale, self.descent.squares, self.descent.rates, self.rng

    def restore(self, saved: tuple[Any, ...]) -> None:
        self.mean, self.sd, self.curvature, self.log_scale, self.descent.squares, self.descent.rates, _ = saved

    def _squared_deviation(self, block: Block, chain: kernel.Chain, expected: Tally) -> Vector:
        block.add_difference(block.along(chain, block.draw_path(chain, self.rng)), expected, self.deviation)
        squares: Vector = self.deviation.take(block.touched) ** 2
        self.deviation[block.touched] = 0
        return squares

    def one_pass(self, blocks: Sequence[Block], memory: float) -> float:
        """Returns the bound, estimated along the way. The curvature keeps a share `memory` of what it was."""
        l1, curvature, loss = self.penalty.l1, np.zeros_like(self.mean), 0.0
        penalties = self.descent.shared(self.penalty._replace(l1=0.0))
        for block in blocks:
            touched = block.touched.astype(int)
            mean, sd = self.mean[touched], self.sd[touched]
            self.drawn[touched] = mean + sd * self.rng.standard_normal(len(touched), np.float32)
            chain = block.chain(self.drawn)
            free, given = block.free(chain), block.given(chain)
            block.add_difference(free, given, self.descent.gradient)
            if l1:
                self.descent.gradient[touched] += l1 * erf(mean / (sd * np.sqrt(2))) / self.training.visits[touched]
            self.descent.step(block, penalties, self.mean)
            curvature[touched] += self._squared_deviation(block, chain, free)
            if not block.is_labelled:
                curvature[touched] -= self._squared_deviation(block, block.constrained(chain), given)
            loss += (free.log_totals - given.log_totals).sum()
        if len(blocks) == len(self.training.blocks):
            self.curvature = memory * self.curvature + (1 - memory) * curvature
        return self._settle(1 - memory) - loss * len(self.training.blocks) / len(blocks)

    def _scale_precision(self) -> float:
        """Of the log scale. It counts only the weights that the data determine, since the others' widths follow it."""
        return float(1 + (1 if self.penalty.l1 else 2) * self.curvature.clip(0) @ self.sd**2)

    def _settle(self, rate: float) -> float:
        """Update the widths and the scale. Returns the bound without its likelihood, up to a constant."""
        (l1, l2), size = self.penalty, len(self.mean)
        ratio = self.mean / (self.sd * np.sqrt(2))
        bell = np.sqrt(2 / np.pi) * np.exp(-(ratio**2)) if l1 else 0.0
        if l1:
            cost = l1 * (self.sd * bell + self.mean * erf(ratio)).sum()
        else:
            cost = l2 * (self.mean @ self.mean + self.sd @ self.sd) / 2
        bound = np.log(self.sd).sum() + size * (0.5 - self.log_scale) - cost
        curvature = self.curvature.clip(0)
        if self.scale_prior:
            bound += self.scale_prior(self.log_scale)
            slope = (1 if l1 else 2) * cost - size + self.scale_prior.slope(self.log_scale)
            step = rate * np.clip(slope / self._scale_precision(), -0.5, 0.5)
            self.log_scale = self.scale_prior.clip(self.log_scale + step)
        l1, l2 = self.penalty
        # With an L1 penalty this solves 1 / sd^2 = curvature + l1 bell / sd.
        half = l1 * bell / 2
        solved = 1 / (half + np.sqrt(half**2 + curvature + l2 + 1e-4 * l1**2))
        self.sd = np.sqrt(solved * self.sd) if l1 else solved
        return float(bound)

    def leaves(self, mean: Vector) -> list[NDArray]:
        """The last has the centre, width and bounds of a learned log scale, and is empty for a fixed one."""
        prior = self.scale_prior
        scale = [self.log_scale, self._scale_precision() ** -0.5, prior.logs[0], prior.logs[-1]] if prior else []
        return [mean.astype(np.float32), self.sd.astype(np.float32), np.array(scale)]


def _draw_scale(rng: np.random.Generator, centre: float, width: float, low: float, high: float) -> NDArray:
    share = rng.uniform(ndtr((low - centre) / width), ndtr((high - centre) / width), 1)
    return np.asarray(np.exp(centre + width * ndtri(share)))


def sampler(probes: Probes, leaves: Sequence[NDArray]) -> Sample:
    """Draws only the weights that the probes need."""
    (mean, sd, log_scale), touched = leaves, probes.block.touched

    def one(weights: Vector, seed: NDArray) -> Draw:
        rng = np.random.default_rng(seed)
        weights[touched] = rng.normal(mean[touched], sd[touched])
        scale = {"scale": _draw_scale(rng, *log_scale)} if len(log_scale) else {}
        return Draw(scale | probes.of(weights[None]), {}, {})

    return lambda seeds: concatenate(list(map(partial(one, np.zeros(len(mean))), np.asarray(seeds))))


def restarts(
    model: LinearChainCRF, prepared: Prepared, probes: Probes, method: SVI, rng: np.random.Generator, progress: Progress
) -> list[Restart]:
    """Each time the bound levels off the steps are halved. The means are averaged over the last window."""
    training = Training(prepared, in_blocks(prepared, rng.permutation(len(prepared.sentences)), method.batch_size))
    blocks = training.blocks
    passes = max(_WINDOW_PASSES, -(-_WINDOW_STEPS // len(blocks)))
    budget = method.steps or WINDOW_BUDGET * passes * len(blocks)

    def optimise(rng: np.random.Generator) -> Restart:
        guide, steps, level, earlier = _Guide(model, training, rng), 0, 0, -np.inf
        mean = guide.mean
        loop = Loop(progress.checkpoints, lambda: (guide.snapshot(), mean, steps, level, earlier))

        def unfinished() -> bool:
            return bool(steps < budget and (method.steps or level < _LEVELS))

        while unfinished():
            start, window = steps, passes * len(blocks)
            end = steps + window if steps + 2 * window <= budget else budget  # no short last window
            bound, mean = 0.0, np.zeros_like(guide.mean)
            while steps < end:
                chosen = [blocks[at] for at in rng.permutation(len(blocks))[: end - steps]]
                memory = 1 - 1 / min(2 + steps / len(blocks) / 4, passes * (1 + min(level, _LEVELS)) / 2)
                share = len(chosen) / (end - start)
                bound += share * guide.one_pass(chosen, memory)
                mean, steps = mean + share * guide.mean, steps + len(chosen)
                progress.advance(len(chosen))
            if bound - earlier < _LEAST_GAIN * abs(bound):
                level += 1
                guide.descent.rates /= 2 if level < _LEVELS else 1
            earlier = bound
            if saved := loop.turn(not unfinished()):
                progress.advance(saved[2] - steps)
                guide.restore(saved[0])
                mean, steps, level, earlier = saved[1:]
        leaves = guide.leaves(mean)
        return Restart(sampler(probes, leaves), earlier, steps, level >= _LEVELS, {"guide": "mean-field"}, leaves)

    count = method.restarts or 2
    progress.begin("optimising", method.steps and method.steps * count)
    return in_parallel(optimise, rng.spawn(count), progress)
