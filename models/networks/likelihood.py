"""A network as a differentiable NumPyro likelihood, with the unseen variables summed out."""

from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from stickbreak.models.base import NDArray
from stickbreak.models.networks.base import Network
from stickbreak.models.networks.junction import NEVER

JAX = SimpleNamespace(where=jnp.where, exp=jnp.exp, log=jnp.log, zeros=jnp.zeros, stop_gradient=jax.lax.stop_gradient)


class Cases(NamedTuple):
    """Rows of states, each different one once."""

    distinct: Int[NDArray, "V U"]
    inverse: Int[NDArray, "N"]
    left_out: tuple[str, ...] = ()
    """Columns that are not variables."""

    @classmethod
    def of(cls, cases: Int[NDArray, "V N"], left_out: tuple[str, ...] = ()) -> Self:
        rows = np.ascontiguousarray(cases.T, np.int32)
        _, first, inverse = np.unique(rows.view(f"V{rows[0].nbytes}")[:, 0], return_index=True, return_inverse=True)
        return cls(np.ascontiguousarray(cases[:, first], int), inverse, left_out)

    @property
    def repeats(self) -> Int[NDArray, "U"]:
        return np.bincount(self.inverse)

    @property
    def rows(self) -> Int[NDArray, "V N"]:
        return self.distinct[:, self.inverse]


def safe_logs(entries: Float[Array, "P"]) -> Float[Array, "P"]:
    return jnp.where(entries > 0, jnp.log(jnp.where(entries > 0, entries, 1)), NEVER)


def log_likelihood(network: Network, cases: Int[NDArray, "V N"], logs: Float[Array, "P"]) -> Float[Array, "N"]:
    """Of each case. Many cases go block by block, and the gradient works each block out again rather than keep it."""
    tree, count = network.tree(cases), cases.shape[1]

    def totals(block: Any) -> Any:
        return tree.upward(logs, block, JAX)[0]

    if count <= tree.block:
        found = totals(cases)
    else:
        blocks = -(-count // tree.block)
        padded = np.pad(cases, ((0, 0), (0, -count % blocks)), "edge").reshape(len(cases), blocks, -1).swapaxes(0, 1)
        found = jax.lax.map(jax.checkpoint(totals), padded).ravel()[:count]
    return jnp.where(found < NEVER / 2, -jnp.inf, found - network.log_total(logs, JAX))
