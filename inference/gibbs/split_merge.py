"""Split-merge proposals that take a few passes over the rows, with no row-by-row loop.

Two rows are picked. If they share a cluster it is split between them; otherwise their clusters merge. The
split allots rows independently, by a two-component fit that starts from the two rows alone, so the reverse
of a merge has a known probability. Some splits are blind, which lets near-duplicate clusters merge.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, Int, PRNGKeyArray

from stickbreak.models.families.base import ConjugateFamily
from stickbreak.models.rows import Rows

_FITTING_PASSES = 3
_BLIND_SHARE = 0.3


class Clusters(NamedTuple):
    counts: Float[Array, "K"]
    statistics: Float[Array, "K F"]


def propose(
    key: PRNGKeyArray,
    family: ConjugateFamily,
    hyper: Float[Array, "H"],
    concentration: Float[Array, ""],
    discount: Any,
    rows: Rows,
    labels: Int[Array, "blocks B"],
    current: Clusters,
) -> tuple[Clusters, Float[Array, ""]]:
    """The proposed clusters and their log Metropolis-Hastings ratio, without truncation."""
    choice_key, allot_key = jax.random.split(key)
    picks, kind, share = jnp.split(jax.random.uniform(choice_key, (4,)), [2, 3])
    anchors = (picks * current.counts.sum()).astype(int)
    first, second = labels.ravel()[anchors]
    splitting, blind = first == second, kind[0] < _BLIND_SHARE
    position = jnp.arange(labels.size).reshape(labels.shape)
    last_pass = _FITTING_PASSES + 1

    def one_pass(index: Array, carry: tuple[Clusters, Array]) -> tuple[Clusters, Array]:
        halves, _ = carry
        expected = family.expected_coefficients(hyper, halves.statistics)

        def add_block(totals: Any, inputs: tuple[Rows, Array, Array, Array]) -> tuple[Any, None]:
            block, label, place, uniform = inputs
            statistics = family.statistics(block)
            fitted = (expected[1] - expected[0]) @ statistics + jnp.log(halves.counts[1] / halves.counts[0])
            chance = jnp.where(blind, share, jax.nn.sigmoid(fitted))
            side = jnp.where(splitting, uniform < chance, label == second)
            free = ((label == first) | (label == second)) & (block.weight > 0) & (index > 0)
            free &= (place != anchors[0]) & (place != anchors[1])
            allotted = jnp.where(index == last_pass, side, chance)
            members = jnp.where(free, jnp.stack([1 - allotted, allotted]), place == anchors[:, None])
            log_chance = jnp.where(free, jnp.log(jnp.where(side, chance, 1 - chance)), 0).sum()
            terms = (Clusters(members.sum(1), members @ statistics.T), log_chance)
            return jax.tree.map(jnp.add, totals, terms), None

        inputs = (rows, labels, position, uniforms)
        totals: tuple[Clusters, Array] = jax.lax.scan(add_block, jax.tree.map(jnp.zeros_like, carry), inputs)[0]
        return totals

    uniforms = jax.random.uniform(allot_key, labels.shape)
    start = (Clusters(jnp.ones(2), jnp.zeros((2, current.statistics.shape[1]))), jnp.zeros(()))
    halves, log_chance = jax.lax.fori_loop(jnp.where(blind, last_pass, 0), last_pass + 1, one_pass, start)

    with_union = np.array([[1.0, 0], [0, 1], [1, 1]])
    sign = np.array([1.0, 1, -1])
    counts, statistics = with_union @ halves.counts, with_union @ halves.statistics
    merged_clusters = (current.counts > 0).sum() - ~splitting
    gammas = gammaln(jnp.stack([counts - discount, counts, jnp.full(3, 1.0 - discount)]))
    split_ratio = (
        jnp.log(concentration + discount * merged_clusters)
        + (gammas[0] - gammas[2] + family.log_evidence(hyper, statistics)) @ sign
        - jnp.where(blind, gammas[1] @ sign, log_chance)
    )

    other = jnp.where(splitting, jnp.argmin(current.counts), second)
    slot = np.arange(len(current.counts))

    def placed(old: Array, new: Array) -> Array:
        kept, moved = jnp.where(splitting, new[0], new[2]), jnp.where(splitting, new[1], 0)
        return jnp.where(slot == first, kept[..., None], jnp.where(slot == other, moved[..., None], old.T)).T

    possible = (anchors[0] != anchors[1]) & ~(splitting & (current.counts.min() > 0))
    log_ratio = jnp.where(possible, jnp.where(splitting, split_ratio, -split_ratio), -jnp.inf)
    return Clusters(placed(current.counts, counts), placed(current.statistics, statistics)), log_ratio
