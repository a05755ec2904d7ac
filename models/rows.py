"""Rows laid out for the kernels: in blocks that fit the cache, with rows on the last axis."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from stickbreak.models.base import Module, NDArray

_BLOCK_ROWS = 480
"""Not a power of two, at which the rows of a matrix compete for the same lines of the cache."""


@dataclass(frozen=True, eq=False)
class Rows(Module):
    """One block of B rows of D columns, or a stack of blocks along a leading axis."""

    values: Float[Any, "*blocks D B"]
    """A missing cell holds some valid value of its column, so that no NaN reaches a gradient."""
    observed: Bool[Any, "*blocks D B"]
    weight: Float[Any, "*blocks B"]
    """1 for a row and 0 for padding."""
    incomplete: Int[Any, "*blocks P"]
    """Positions of the rows with missing cells, padded with B. Only these pay for summing cells out."""
    most_missing: int
    groups: Int[Any, "*blocks B"] = None
    """For grouped data, which row of a table of weights each row uses."""

    @classmethod
    def pack(
        cls,
        values: Float[NDArray, "N D"],
        fill: Float[NDArray, "D"],
        size: int | None = None,
        groups: NDArray | None = None,
    ) -> Self:
        """Blocks of `size` rows. NaN marks a missing cell, which is given its column's `fill`."""
        num_rows, dim = values.shape
        size = size or block_size(num_rows, dim)
        blocks = -(-num_rows // size)
        padded = np.tile(fill, (blocks * size, 1))
        observed = np.ones(padded.shape, bool)
        observed[:num_rows] = ~np.isnan(values)
        np.copyto(padded[:num_rows], values, where=observed[:num_rows])
        missing = (dim - observed.sum(1)).reshape(blocks, size)
        width = int(np.count_nonzero(missing, axis=1).max())
        width = width and min(size, 1 << (width - 1).bit_length())
        return cls(
            values=np.ascontiguousarray(padded.reshape(blocks, size, dim).swapaxes(1, 2)),
            observed=np.ascontiguousarray(observed.reshape(blocks, size, dim).swapaxes(1, 2)),
            weight=(np.arange(blocks * size) < num_rows).reshape(blocks, size).astype(float),
            incomplete=np.sort(np.where(missing > 0, np.arange(size), size), axis=1)[:, :width],
            most_missing=int(missing.max()),
            groups=None if groups is None else np.pad(groups, (0, blocks * size - num_rows)).reshape(blocks, size),
        )

    def __getitem__(self, index: Any) -> Self:
        """The block or blocks at an index of the leading axis."""
        picked: Self = jax.tree.map(lambda array: array[index], self)
        return picked

    def log_prior(self, log_weights: Float[Array, "*G K"]) -> Float[Array, "K #B"]:
        """Each row's log weights, from one vector for all or from a table by group."""
        return log_weights[:, None] if log_weights.ndim == 1 else log_weights[self.groups].T

    def group_sizes(self, count: int) -> Float[Array, "G"]:
        if self.groups is None:
            return jnp.sum(self.weight)[None]
        return jax.ops.segment_sum(self.weight.ravel(), self.groups.ravel(), count)

    def columns(self, span: slice) -> Self:
        return replace(self, values=self.values[..., span, :], observed=self.observed[..., span, :])


def block_size(num_rows: int, dim: int) -> int:
    """Equal blocks, rounded up so that data of nearly the same size share compiled code."""
    largest = int(np.clip(2**21 // dim**2, 128, _BLOCK_ROWS))  # a Gaussian has about D^2 / 2 statistics
    blocks = -(-num_rows // largest)
    return -(-num_rows // (32 * blocks)) * 32
