"""Putting clusters on sticks in a fresh order, drawn from its exact conditional.

Without truncation, sticks list the clusters in size-biased order. That is a race in which a cluster of n
rows finishes at rate n - d, and empty sticks arrive at rate a + d (clusters + earlier empty sticks).
Truncation lumps all sticks from the last one on, which a Metropolis step corrects for.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from stickbreak.models.base import cumulative


def reorder(
    key: PRNGKeyArray,
    concentration: Float[Array, ""],
    discount: Any,
    counts: Float[Array, "T"],
    proposed: Float[Array, "T"],
) -> tuple[Bool[Array, ""], Int[Array, "T"]]:
    """Whether to move from `counts` to the partition `proposed`, and the order to put it in.

    `proposed` must come from a step that is reversible without truncation, such as staying put.
    """
    size = len(counts)
    waits = jax.random.exponential(key, (size + 2,))
    occupied = proposed > 0
    rank = occupied.sum() + cumulative(1.0 * ~occupied) - 1
    arrivals = cumulative(jnp.where(occupied, 0, waits[:size] / (concentration + discount * rank)))
    times = jnp.where(occupied, waits[:size] / (proposed - discount), arrivals)
    order = jnp.argsort(times)
    one_more_empty = arrivals[-1] + waits[size] / (concentration + discount * size)
    fits = one_more_empty > times[order[-2]]  # otherwise two clusters would share the last stick

    # The chance that the rows on the last stick would be one cluster without truncation, up to a constant.
    rows = jnp.maximum(jnp.stack([counts[-1], proposed[order[-1]]]), 1)
    together = gammaln(rows - discount) - gammaln(concentration + discount * (size - 1) + rows)
    return fits & (-waits[-1] < together[0] - together[1]), order
