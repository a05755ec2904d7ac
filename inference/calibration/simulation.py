"""What every model's simulator gives, and the drawing of data from a NumPyro program."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro import handlers

from stickbreak.inference.posterior import Arrays
from stickbreak.inference.workers import uses_handlers
from stickbreak.models.base import NDArray


class Replica(NamedTuple):
    data: Any
    held_out: Any
    """More data from the same parameters."""
    truth: Arrays
    """Those parameters' invariant quantities."""


class Simulator(NamedTuple):
    """The model has its prior and truncation fixed, so that neither follows the simulated data."""

    model: Any
    draw: Callable[[np.random.Generator], Replica]


def twice(
    program: Callable[[], Any], own: Collection[str] = ()
) -> Callable[[np.random.Generator], list[dict[str, NDArray]]]:
    """A function that draws all of a program's sites twice, with the same latent values but for the `own` sites."""

    @jax.jit
    @uses_handlers
    def both(seed: int) -> list[dict[str, Any]]:
        keys = jax.random.split(jax.random.key(seed))
        first = handlers.trace(handlers.seed(program, keys[0])).get_trace()
        shared = {name: site["value"] for name, site in first.items() if site["type"] == "sample" and name not in own}
        second = handlers.trace(handlers.seed(handlers.substitute(program, shared), keys[1])).get_trace()
        return [{name: site["value"] for name, site in trace.items()} for trace in (first, second)]

    return lambda rng: jax.device_get(both(int(rng.integers(2**31))))
