"""How the token-by-token sweeps are compiled by Numba, and their random numbers."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np


def inner(function: Callable[..., Any]) -> Any:
    """For a function that only compiled code calls. It allocates nothing, so it need not count references.

    Numba's cache of the caller does not notice edits to it.
    """
    return numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """For a compiled function that Python calls, and that is given all the memory it needs."""
    return numba.njit(nogil=True, cache=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)(function)


@inner
def uniform(seed: Any) -> Any:
    """SplitMix64. Successive seeds are `GOLDEN` apart."""
    first = (seed ^ (seed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    second = (first ^ (first >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(second >> np.uint64(11)) * 2.0**-53
