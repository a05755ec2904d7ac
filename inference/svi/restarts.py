"""Turning several variational runs into one posterior: the best, checked against the others."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from stickbreak.inference.diagnostics import restart_shift
from stickbreak.inference.posterior import Draw, Posterior, concatenate, kept, stack, state_stride
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models.base import NDArray
from stickbreak.models.random import new_seed

CHUNK = 20
DEFAULT_DRAWS = 1000
_CHECKING_DRAWS = 100

Sample = Callable[[NDArray], Draw]
"""Draws from a fitted guide, one for each of `CHUNK` seeds."""


class Restart(NamedTuple):
    sample: Sample
    bound: float
    steps: int
    converged: bool
    info: dict[str, Any]
    resume: list[NDArray]


def draw(samples: Sequence[Sample], seed: int, draws: int, progress: Progress) -> tuple[Draw, int]:
    """The first `draws` draws under this seed, from each guide in turn, as one chain; and their stride."""
    seeds = new_seed(np.random.default_rng(seed), -(-draws // CHUNK), CHUNK)
    first = jax.device_get(samples[0](seeds[0]))
    stride = state_stride(first.state, len(seeds))

    def chunk(index: int) -> Draw:
        part = jax.device_get(samples[index % len(samples)](seeds[index])) if index else first
        progress.advance(CHUNK)
        return kept(part, index * CHUNK, min(CHUNK, draws - index * CHUNK), stride)

    return stack([concatenate(in_parallel(chunk, range(len(seeds)), progress))]), stride


def best_of(
    restarts: Sequence[Restart], draws: int, slack: float, rng: np.random.Generator, progress: Progress
) -> Posterior:
    """Optima within `slack` of the best bound share the draws, since together they predict better than any one."""
    seed = int(rng.integers(2**31))
    best, *others = sorted(restarts, key=lambda restart: -np.nan_to_num(restart.bound, nan=-np.inf))
    pooled = [best, *(other for other in others if other.bound > best.bound - slack and other.info == best.info)]
    progress.begin("drawing", draws + len(restarts) * min(draws, _CHECKING_DRAWS))
    result, stride = draw([restart.sample for restart in pooled], seed, draws, progress)

    def judged(restart: Restart) -> dict[str, NDArray]:
        quantities = draw([restart.sample], seed, min(draws, _CHECKING_DRAWS), progress)[0].quantities
        return {name: quantities[name] for name in restart.info.get("invariants", quantities)}

    reference = judged(best)
    info = {
        "steps": best.steps,
        "converged": best.converged,
        "bounds": [restart.bound for restart in (best, *others)],
        "restart_shifts": [restart_shift(reference, judged(other)) for other in others],
        "pooled": len(pooled),
        "draw_seed": seed,
    }
    return Posterior("svi", *result, stride, best.info | info, [leaf for restart in pooled for leaf in restart.resume])


def origins(posterior: Posterior, positions: NDArray) -> NDArray:
    """The chain, or the pooled restart, behind each of these flattened draws."""
    if posterior.method == "svi":
        return np.asarray(positions // CHUNK % posterior.info["pooled"])
    return positions // posterior.shape[1]


def extend(sampler: Callable[[list[NDArray]], Sample], earlier: Posterior, draws: int, progress: Progress) -> Posterior:
    each = len(earlier.resume) // earlier.info["pooled"]
    samples = [sampler(earlier.resume[index * each : (index + 1) * each]) for index in range(earlier.info["pooled"])]
    result, stride = draw(samples, earlier.info["draw_seed"], earlier.shape[1] + draws, progress)
    return Posterior("svi", *result, stride, earlier.info, earlier.resume)
