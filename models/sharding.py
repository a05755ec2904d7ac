"""Sums over the data, divided among the devices of a JAX mesh.

Every device holds all the data and parameters, and works on its own share of the data. So every result is whole on
each of them, and the code around these sums need not know of the mesh.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, PartitionSpec
from jaxtyping import Array, Int

from stickbreak.models.base import InputError

_AXIS = "stickbreak_data"


@contextmanager
def sharded(devices: Sequence[Any] | None = None) -> Iterator[None]:
    """Within this block, mixtures, topic programs and hidden Markov models divide their data among `devices`.

    Left out, they are all of `jax.devices()`, which after `jax.distributed.initialize` spans the machines.
    """
    chosen = list(jax.devices() if devices is None else devices)
    if not chosen or not all(isinstance(device, jax.Device) for device in chosen) or len(set(chosen)) < len(chosen):
        raise InputError("devices must be one or more of jax.devices(), each once")
    with jax.set_mesh(Mesh(np.array(chosen), (_AXIS,), axis_types=(AxisType.Auto,))):
        yield


def is_sharded() -> bool:
    return _AXIS in jax.sharding.get_abstract_mesh().axis_names


def num_shards() -> int:
    return int(jax.sharding.get_abstract_mesh().shape.get(_AXIS, 1))


def over_shards(size: int, work: Callable[..., tuple[Any, Any]], *shared: Any) -> tuple[Any, Any]:
    """Each device calls `work(run, *shared)` with an equal run of the positions below `size`, or just past that end.

    Returns the sum of the first results, and the second ones, which have an entry for each position, joined.
    Arrays that `work` indexes must come through `shared`: JAX cannot gather from what a shard closes over.
    """
    if (count := num_shards()) == 1:
        return work(jnp.arange(size), *shared)

    def on_device(shared: Any) -> tuple[Any, Any]:
        each = -(-size // count)
        terms, parts = work(jax.lax.axis_index(_AXIS) * each + jnp.arange(each), *shared)
        joined = jax.tree.map(lambda part: jax.lax.all_gather(part, _AXIS, tiled=True)[:size], parts)
        return jax.lax.psum(terms, _AXIS), joined

    whole = PartitionSpec()
    both: tuple[Any, Any] = jax.shard_map(on_device, in_specs=whole, out_specs=whole, check_vma=False)(shared)
    return both


def sum_blocks(add: Callable[..., tuple[Any, Any]], zeros: Any, blocks: Any, *shared: Any) -> tuple[Any, Any]:
    """`jax.lax.scan` of `add(totals, block, *shared)`, for a carry that is a sum over the blocks."""
    size = len(jax.tree.leaves(blocks)[0])
    if num_shards() == 1 or size == 1:
        return jax.lax.scan(lambda totals, block: add(totals, block, *shared), zeros, blocks)

    def add_run(run: Int[Array, "n"], zeros: Any, blocks: Any, *shared: Any) -> tuple[Any, Any]:
        def add_own(totals: Any, at: Array) -> tuple[Any, Any]:
            more, part = add(totals, jax.tree.map(lambda stack: stack[jnp.minimum(at, size - 1)], blocks), *shared)
            return jax.tree.map(lambda new, old: jnp.where(at < size, new, old), more, totals), part

        return jax.lax.scan(add_own, zeros, run)

    return over_shards(size, add_run, zeros, blocks, *shared)
