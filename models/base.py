"""Array aliases, the error for bad input, and the base of everything that passes through `jax.jit`."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jaxtyping import Array, Float

type NDArray = np.ndarray[Any, np.dtype[Any]]
type Sites = dict[str, Array]
"""Values by NumPyro site name."""


class InputError(ValueError):
    """Data, a file or an option cannot be used. The message names the cause and the place."""


def float64() -> Any:
    """A context in which this thread's JAX calls use 64 bits, whatever the global setting."""
    return jax.enable_x64(True)


def widened(tree: Any) -> Any:
    """The same arrays, with floats in 64 bits. Call it inside `float64()`."""
    return jax.tree.map(lambda array: array.astype(jnp.float64) if array.dtype.kind == "f" else array, tree)


def known_gradient(value_and_gradient: Callable[[Any], tuple[Array, Any]], point: Any) -> Float[Array, ""]:
    """The value at `point`, differentiable through the gradient that comes with it. Both may use 64 bits."""

    def both(point: Any) -> tuple[Array, Any]:
        with float64():
            return value_and_gradient(point)

    @jax.custom_jvp
    def value(point: Any) -> Array:
        return both(point)[0]

    @value.defjvp
    def directional(primals: Any, tangents: Any) -> Any:
        total, gradient = both(primals[0])
        return total, sum(jax.tree.leaves(jax.tree.map(lambda g, t: (g * t).sum(), gradient, tangents[0])))

    return value(point)


def cumulative(values: Float[Array, "K *b"]) -> Float[Array, "K *b"]:
    """Running sums down the first axis. On a CPU a triangular product beats `cumsum` until the axis is long."""
    size = len(values)
    if size > 256:
        return jnp.cumsum(values, 0)
    return jnp.tensordot(np.tri(size, dtype=values.dtype), values, 1)


def padding_for(size: int, unit: int = 16) -> int:
    """What to add to a length that depends on the data's values, so that similar data share compiled code."""
    return -size % max(unit, 1 << size.bit_length() >> 4)


class Module:
    """A dataclass that is a pytree: text, integers and flags are static, and the rest is traced.

    Constants taken from the data are therefore arguments of compiled code, so that other data of the
    same shape reuse it.
    """

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, _flatten, partial(_unflatten, cls))


def _is_static(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_static, value))
    return isinstance(value, str | int)


def _flatten(module: Module) -> tuple[list[Any], Any]:
    fields = sorted(vars(module).items())
    static = tuple((name, value) for name, value in fields if _is_static(value))
    traced = {name: value for name, value in fields if not _is_static(value)}
    return list(traced.values()), (tuple(traced), static)


def _unflatten(cls: type, layout: Any, children: Any) -> Any:
    names, static = layout
    module: Any = object.__new__(cls)  # skips __post_init__, whose checks need concrete values
    vars(module).update(static)
    vars(module).update(zip(names, children, strict=True))
    return module


def machine_memory() -> int:
    return int(psutil.virtual_memory().total)


def require_memory(size: float, what: str, advice: str) -> None:
    if size > (memory := machine_memory()):
        needed = f"{size / 1e9:,.0f}" if size < 1e18 else f"over {1e9:,.0f}"
        raise InputError(f"{what} would need {needed} GB, and this machine has {memory / 1e9:,.0f}; {advice}")


def require_count(name: str, value: Any, least: int = 1) -> None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, Integral) or value < least):
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")


def settle_count(owner: Any, name: str, least: int, most: float = np.inf) -> None:
    """Check a frozen dataclass's field, and turn a NumPy integer into a plain one, which JSON can hold."""
    value = getattr(owner, name)
    require_count(name, value, least)
    if value is not None and value > most:
        raise InputError(f"{name} is limited to {most}, not {value}")
    object.__setattr__(owner, name, None if value is None else int(value))


def require_positive(name: str, value: Any) -> None:
    """Refuse a setting unless it is left out or is finite and above zero throughout."""
    if value is None:
        return
    array = np.asarray(value)
    if array.dtype.kind not in "iuf" or not np.all(np.isfinite(array) & (array > 0)):
        raise InputError(f"{name} must be a positive number, not {value!r}")
