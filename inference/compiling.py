"""Sharing compiled code between fits of a NumPyro function, whose data are constants in its closure."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxpr_as_fun

from stickbreak.inference.workers import uses_handlers

_KEPT_PROGRAMS = 32


def evaluated(traced: Jaxpr, constants: Any, shapes: Any, arguments: Any) -> Any:
    """What a traced function gives for these constants and arguments, in the structure of `shapes`."""
    outputs = jaxpr_as_fun(traced.with_consts(constants))(*jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


@lru_cache(_KEPT_PROGRAMS)
def _holder(digest: bytes) -> list[Any]:
    return []


def _lifted[Result](function: Callable[..., Result], arguments: Any) -> Callable[[Any], Result]:
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    flat_shapes, layout = jax.tree.flatten(shapes)
    constants = jax.device_put(traced.consts)
    own = jax.jit(lambda constants, leaves: evaluated(traced, constants, flat_shapes, leaves), keep_unused=True)
    text = own.lower(constants, jax.tree.leaves(arguments)).as_text()
    # The text must say everything: it does not where it calls back into Python, or JAX binds arguments of its own.
    inputs = text.partition("@main(")[2].partition("\n")[0].count("%arg")
    whole = "callback" not in text and inputs == len(jax.tree.leaves((constants, arguments)))
    holder = _holder(hashlib.sha256(text.encode()).digest()) if whole else []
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
