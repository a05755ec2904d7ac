"""Random numbers that are quick to compile.

On small data compiling takes longer than sampling, and JAX's Threefry generator and gamma sampler
account for half of it.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import define_prng_impl
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, UInt32, UInt64

from stickbreak.models.base import NDArray, cumulative

_GROUP = 8
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _mix(word: UInt64[Array, "*shape"]) -> UInt64[Array, "*shape"]:
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


def _stream(state: UInt32[Array, "2"], shape: Sequence[int]) -> UInt64[Array, "..."]:
    position = lax.iota(jnp.uint64, math.prod(shape)) + np.uint64(1)
    return _mix(lax.bitcast_convert_type(state, jnp.uint64) + GOLDEN * position).reshape(shape)


def _as_state(word: UInt64[Array, "*shape"]) -> UInt32[Array, "*shape 2"]:
    return lax.bitcast_convert_type(word, jnp.uint32)


# SplitMix64 (Steele, Lea and Flood, 2014). Its keys work only inside `float64()`.
_SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _as_state(_mix(seed.astype(jnp.uint64))),
    split=lambda state, shape: _as_state(_stream(state, shape)),
    random_bits=lambda state, width, shape: _stream(state, shape).astype(f"uint{width}"),
    fold_in=lambda state, data: _as_state(_mix(_stream(state, ()) + jnp.asarray(data, jnp.uint64))),
    name="splitmix64",
    tag="mix",
)


def new_seed(rng: np.random.Generator, *shape: int) -> UInt32[NDArray, "*shape 2"]:
    """Raw key data, which unlike a key can be made without compiling and can be saved."""
    return rng.integers(2**32, size=(*shape, 2), dtype=np.uint32)


def as_key(seed: UInt32[Array | NDArray, "*shape 2"]) -> PRNGKeyArray:
    key: PRNGKeyArray = jax.random.wrap_key_data(jnp.asarray(seed), impl=_SPLITMIX)
    return key


def portable(key: PRNGKeyArray) -> PRNGKeyArray:
    """A Threefry key, for the samplers that take no other, such as the Poisson."""
    other: PRNGKeyArray = jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="threefry2x32")
    return other


@jax.jit
def log_gamma(key: PRNGKeyArray, shape: Float[ArrayLike, "*batch"]) -> Float[Array, "*batch"]:
    """Logs of Gamma(shape, 1) draws, exact however small the shape (Marsaglia and Tsang, 2000)."""
    shape = jnp.asarray(shape, float)
    key, boost_key = jax.random.split(key)
    offset = shape + 2 / 3  # draws Gamma(shape + 1), then shrinks it by a uniform to the power 1 / shape
    slope = lax.rsqrt(9 * offset)

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, draw, done = carry
        key, normal_key, uniform_key = jax.random.split(key, 3)
        normal = jax.random.normal(normal_key, shape.shape)
        root = 1 + slope * normal
        log_cube = 3 * jnp.log(jnp.abs(root))
        bound = normal**2 / 2 + offset * (1 - root**3 + log_cube)
        rejected = (root <= 0) | (jnp.log(jax.random.uniform(uniform_key, shape.shape)) >= bound)
        return key, jnp.where(done, draw, log_cube), done | ~rejected  # a NaN shape ends the loop too

    start = (key, jnp.zeros_like(shape), jnp.zeros(shape.shape, bool))
    _, draw, _ = lax.while_loop(lambda carry: ~carry[2].all(), attempt, start)
    return jnp.log(offset) + draw - jax.random.exponential(boost_key, shape.shape) / shape


def log_gammas(shapes: Float[NDArray, "*b"], rng: np.random.Generator) -> Float[NDArray, "*b"]:
    """`log_gamma` on the host."""
    shrinkage = rng.standard_exponential(shapes.shape) / np.maximum(shapes, 1e-300)
    return np.asarray(np.log(rng.standard_gamma(shapes + 1)) - shrinkage)


def categorical(key: PRNGKeyArray, weights: Float[Array, "K N"]) -> Array:
    """One index for each column, in proportion to its weights, from a single uniform."""
    uniform = jax.random.uniform(key, weights.shape[1:])
    if len(weights) < 4 * _GROUP or len(weights) % _GROUP:
        totals = cumulative(weights)
        return (totals[:-1] <= uniform * totals[-1]).sum(0)
    # Finding the group first spares most of the running sums.
    groups = weights.reshape(-1, _GROUP, weights.shape[1])
    masses = groups.sum(1)
    totals = cumulative(masses)
    passed = totals[:-1] <= uniform * totals[-1]
    group, rest = passed.sum(0), uniform * totals[-1] - (masses[:-1] * passed).sum(0)
    within = cumulative(jnp.take_along_axis(groups, group[None, None], 0)[0])
    return _GROUP * group + (within[:-1] <= rest).sum(0)
