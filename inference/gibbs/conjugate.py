"""The two smallest Gibbs samplers, for teaching: each alternates between counts and their probabilities."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from stickbreak.models.base import InputError, NDArray, require_count, require_positive
from stickbreak.models.processes import Seed
from stickbreak.models.random import log_gammas

_FORGOTTEN = 1e-3
MAX_SWEEPS = 1_000_000


class Draws(NamedTuple):
    counts: Int[NDArray, "draws *K"]
    probabilities: Float[NDArray, "draws *K"]


def dirichlet_multinomial_gibbs(trials: int, shapes: Any, draws: int = 500, seed: Seed = 0) -> Draws:
    """Draws of p ~ Dirichlet(shapes) and counts ~ Multinomial(trials, p), each the end of a chain of its own.

    A sweep shrinks the memory of the start by trials / (trials + sum of shapes), so they run until 0.1% of it is left.
    """
    require_count("trials", trials)
    require_count("draws", draws)
    require_positive("shapes", shapes)
    if np.ndim(shapes) != 1 or len(shapes) < 2:
        raise InputError("shapes must be a list of at least two numbers")
    shapes, rng = np.asarray(shapes, float), np.random.default_rng(seed)
    sweeps = int(np.ceil(-np.log(_FORGOTTEN) / np.log1p(shapes.sum() / trials)))
    if sweeps > MAX_SWEEPS:
        raise InputError(
            f"so many trials under so weak a prior take {sweeps:,} sweeps, and the limit is {MAX_SWEEPS:,}"
        )
    counts = rng.multinomial(trials, np.full(len(shapes), 1 / len(shapes)), draws)
    for _ in range(sweeps):
        probabilities = softmax(log_gammas(shapes + counts, rng), 1)
        counts = rng.multinomial(trials, probabilities)
    return Draws(counts, probabilities)


def beta_binomial_gibbs(trials: int, a: float, b: float, draws: int = 500, seed: Seed = 0) -> Draws:
    """Draws of p ~ Beta(a, b) and a count ~ Binomial(trials, p), as in `dirichlet_multinomial_gibbs`."""
    return Draws(*(both[:, 0] for both in dirichlet_multinomial_gibbs(trials, [a, b], draws, seed)))
