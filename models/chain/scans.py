"""A recursion along a chain, step by step or parallel in time."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Recursion(NamedTuple):
    """Any message is a combination of K basic ones, and a step keeps combinations."""

    step: Callable[[Array, Int[Array, ""]], tuple[Array, tuple[Any, Float[Array, ""]]]]
    """From a message and a position to the next message, an output, and the log of what the message was divided by."""
    basis: Float[Array, "K *message"]
    combine: Callable[[Array, Float[Array, "K *message"], Float[Array, "K"]], Array]
    """What a message becomes, from what the basic ones became and what they were divided by."""


def scan(recursion: Recursion, length: int, reverse: bool, parallel: bool | None) -> Any:
    """Every step's output. The first step must ignore its message.

    The parallel form cuts the chain into about sqrt(N) stretches. It sends the basic messages through all of them
    at once, links the stretches, and runs them again. That is K times the work in 3 sqrt(N) rounds, which suits
    anything but a CPU.
    """
    step, basis, combine = recursion
    if not (jax.default_backend() != "cpu" if parallel is None else parallel):
        return jax.lax.scan(step, basis[0], jnp.arange(length), reverse=reverse)[1][0]
    width = math.isqrt(length - 1) + 1
    positions = jnp.minimum(jnp.arange(-(-length // width) * width), length - 1).reshape(-1, width)
    stretches = length - 1 - positions if reverse else positions

    def through(message: Array, stretch: Array) -> tuple[Array, Array]:
        def add_step(carry: tuple[Array, Array], position: Array) -> tuple[tuple[Array, Array], None]:
            message, (_, log_scale) = step(carry[0], position)
            return (message, carry[1] + log_scale), None

        zero = jnp.zeros((), jax.eval_shape(step, message, stretch[0])[1][1].dtype)
        return jax.lax.scan(add_step, (message, zero), stretch)[0]

    images = jax.vmap(jax.vmap(through, (0, None)), (None, 0))(basis, stretches)
    entering = jax.lax.scan(lambda message, image: (combine(message, *image), message), basis[0], images)[1]
    results = jax.vmap(lambda message, stretch: jax.lax.scan(step, message, stretch)[1][0])(entering, stretches)
    return jax.tree.map(lambda result: result.reshape(-1, *result.shape[2:])[:length][:: -1 if reverse else 1], results)
