"""Choosing a truncation that does not bind. Each size is compiled anew, so sizes come from a short ladder."""

import numpy as np
from jaxtyping import Float

from stickbreak.inference.diagnostics import MAX_LAST_STICK
from stickbreak.inference.posterior import Posterior
from stickbreak.models.base import NDArray

_LADDER = np.outer(2 ** np.arange(10), [32, 48]).ravel()


def binds(posterior: Posterior) -> bool:
    return bool(np.mean(posterior.stats.get("last_stick_occupied", 0)) > MAX_LAST_STICK)


def at_least(sticks: float, cap: int) -> int:
    return int(min([cap, *_LADDER[sticks <= _LADDER]]))


def sufficient(concentrations: Float[NDArray, "..."] | float, discount: float, customers: int, cap: int) -> int:
    """The first size at which these concentrations would rarely put a customer on the last stick."""
    strength = np.quantile(concentrations, np.linspace(0.005, 0.995, 100))[:, None]
    strength = strength + discount * np.arange(1, cap)
    tail = np.cumprod(strength / (strength + 1 - discount), 1)
    occupied = -np.expm1(-customers * tail).mean(0)
    return at_least(2 + int(np.count_nonzero(occupied > MAX_LAST_STICK / 10)), cap)


def padded(log_weights: Float[NDArray, "*b T"], sticks: int) -> Float[NDArray, "*b U"]:
    """The same weights on more sticks, which take a sliver of the last one's."""
    slivers = log_weights[..., -1:] - 10 - np.arange(sticks - log_weights.shape[-1]) / 10
    longer = np.concatenate([log_weights, slivers], -1)
    return np.asarray(longer - np.logaddexp.reduce(longer, -1, keepdims=True))
