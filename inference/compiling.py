"""Sharing compiled code between fits of a NumPyro function, whose data are constants in its closure."""

import hashlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxpr_as_fun, subjaxprs

from stickbreak.inference.workers import uses_handlers

_KEPT_PROGRAMS = 32


def evaluated(traced: Jaxpr, constants: Any, shapes: Any, arguments: Any) -> Any:
    """What a traced function gives for these constants and arguments, in the structure of `shapes`."""
    outputs = jaxpr_as_fun(traced.with_consts(constants))(*jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


@lru_cache(_KEPT_PROGRAMS)
def _holder(digest: bytes) -> list[Any]:
    return []


def _inner_constants(traced: Jaxpr) -> Iterator[Any]:
    """Those of the jitted functions that it calls, which JAX leaves out of the text when they are large."""
    for inner in subjaxprs(traced):
        yield from inner.consts
        yield from _inner_constants(inner)


def _lifted[Result](function: Callable[..., Result], arguments: Any) -> Callable[[Any], Result]:
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    flat_shapes, layout = jax.tree.flatten(shapes)
    constants = jax.device_put(traced.consts)
    own = jax.jit(lambda constants, leaves: evaluated(traced, constants, flat_shapes, leaves), keep_unused=True)
    text = own.lower(constants, jax.tree.leaves(arguments)).as_text()
    digest = hashlib.sha256(text.encode())
    for constant in _inner_constants(traced):
        is_key = jax.numpy.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    holder = [] if "callback" in text else _holder(digest.digest())  # the text does not say what Python would do
    holder[:] = holder or [own]
    return lambda arguments: jax.tree.unflatten(layout, holder[0](constants, jax.tree.leaves(arguments)))


def shared_jit[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Like `jax.jit`, but the arrays that `function` closes over become arguments of the compiled code. Another
    function that differs only in those arrays is traced, and then runs the same code."""
    lifted: dict[Any, Callable[[Any], Result]] = {}

    @uses_handlers
    def lift(signature: Any, arguments: Any) -> Callable[[Any], Result]:
        if signature not in lifted:
            lifted[signature] = _lifted(function, arguments)
        return lifted[signature]

    def call(*arguments: Any) -> Result:
        leaves, layout = jax.tree.flatten(arguments)
        types = layout, tuple((kind.shape, kind.dtype) for kind in map(jax.typeof, leaves))
        return (lifted.get(types) or lift(types, arguments))(arguments)

    return call
