"""How the token-by-token sweeps are compiled by Numba, and their random numbers."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils


def inner(function: Callable[..., Any]) -> Any:
    """For a function that only compiled code calls. It allocates nothing, so it need not count references.

    Numba's cache of the caller does not notice edits to it.
    """
    return numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """For a compiled function that Python calls, and that is given all the memory it needs."""
    return numba.njit(nogil=True, cache=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)(function)


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching an entry of a vector into the cache."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, arguments[1:]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # to read, into all levels, as data

    return numba.void(array, index), build


@inner
def uniform(seed: Any) -> Any:
    """SplitMix64. Successive seeds are `GOLDEN` apart."""
    first = (seed ^ (seed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    second = (first ^ (first >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(second >> np.uint64(11)) * 2.0**-53
