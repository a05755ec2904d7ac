"""Two split-merge proposals, each a few passes over the rows with no row-by-row loop.

Both pick two anchor rows. A split parts their cluster so that the anchors end on different sides, and allots
the other rows independently, so the reverse of a merge has a known probability.

- `divide` allots by a two-component fit grown from the anchors. It finds clusters that are well apart.
- `carve` draws a small component near one anchor and gives it its share of the density. It makes and absorbs
  clusters that overlap, which Gibbs steps alone take about as many sweeps as there are rows to do.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from stickbreak.inference.gibbs.components import Clusters
from stickbreak.models.families.base import ConjugateFamily
from stickbreak.models.random import categorical, log_gamma
from stickbreak.models.rows import Rows
from stickbreak.models.sharding import sum_blocks

_DIVIDE_SHARE = 0.1
_FITTING_PASSES = 3
_NEIGHBOUR_CANDIDATES = 8
_MOST_BORROWED_ROWS = 50.0
_SHARE_POWER = 0.5
_LARGEST_CHANCE = 0.95
_SPLIT_SHARE = 0.5


class Partition(NamedTuple):
    """The labelled rows, and what their probability depends on once the components are summed out."""

    family: ConjugateFamily
    hyper: Float[Array, "H"]
    concentration: Float[Array, ""]
    discount: Any
    rows: Rows
    labels: Int[Array, "blocks B"]
    clusters: Clusters


class Proposal(NamedTuple):
    clusters: Clusters
    log_ratio: Float[Array, ""]


def step(key: PRNGKeyArray, now: Partition) -> Clusters:
    """One Metropolis-Hastings step, reversible for the process without truncation."""
    uniform_key, move_key = jax.random.split(key)
    kind, threshold = jax.random.uniform(uniform_key, (2,))
    proposal = jax.lax.cond(kind < _DIVIDE_SHARE, divide, carve, move_key, now)
    after: Clusters = jax.tree.map(
        partial(jnp.where, jnp.log(threshold) < proposal.log_ratio), proposal.clusters, now.clusters
    )
    return after


def divide(key: PRNGKeyArray, now: Partition) -> Proposal:
    anchor_key, allot_key = jax.random.split(key)
    anchors = (jax.random.uniform(anchor_key, (2,)) * now.clusters.counts.sum()).astype(int)
    last = _FITTING_PASSES + 1

    def one_pass(index: Array, carry: tuple[Clusters, Array]) -> tuple[Clusters, Array]:
        halves = carry[0]
        expected = now.family.expected_coefficients(now.hyper, halves.statistics)

        def chance(statistics: Array) -> Array:
            return jax.nn.sigmoid(
                (expected[1] - expected[0]) @ statistics + jnp.log(halves.counts[1] / halves.counts[0])
            )

        return _allot(allot_key, now, anchors, chance, others=index > 0, whole=index == last)

    start = Clusters(jnp.ones(2), jnp.zeros((2, now.clusters.statistics.shape[1]))), jnp.zeros(())
    halves, log_chance = jax.lax.fori_loop(0, last + 1, one_pass, start)
    evidence = now.family.log_evidence(now.hyper, _with_union(halves.statistics))
    return _proposal(now, anchors, halves, evidence[0] + evidence[1] - evidence[2] - log_chance, True)


def carve(key: PRNGKeyArray, now: Partition) -> Proposal:
    """The second anchor's side has an explicit component and share, as auxiliary variables.

    A split draws them broadly. A merge draws them from their posterior, and picks its second anchor by cluster
    and not by row, so that small clusters get their turn.
    """
    family, (counts, statistics) = now.family, now.clusters
    uniform_key, cluster_key, component_key, share_key, allot_key = jax.random.split(key, 5)
    uniforms = jax.random.uniform(uniform_key, (4 + _NEIGHBOUR_CANDIDATES,))
    kind, place, borrowing, share = uniforms[:4]
    splitting, total = kind < _SPLIT_SHARE, counts.sum()
    small = categorical(cluster_key, jnp.where(splitting, counts, counts > 0)[:, None])[0]
    rank = jnp.floor(place * counts[small]).astype(int)
    anchor = nth_row(now.labels == small, rank)
    candidates = (uniforms[4:] * total).astype(int)
    block, position = jnp.divmod(jnp.append(anchor, candidates), now.labels.shape[1])
    values = jnp.asarray(now.rows.values)[block, :, position]
    distance = jnp.where(candidates == anchor, jnp.inf, ((values[1:] - values[0]) ** 2).sum(1))
    anchors = jnp.stack([candidates[distance.argmin()], anchor])
    large = now.labels.ravel()[anchors[0]]

    size, union = (field[large] + (large != small) * field[small] for field in now.clusters)
    own = family.statistics(now.rows[block[0]])[:, position[0]]
    broad = own + (_MOST_BORROWED_ROWS**borrowing - 1) * union / size
    drawn = family.sample_posterior(component_key, now.hyper, jnp.where(splitting, broad, statistics[small])[None])
    component = family.coefficients(drawn)[0]
    gammas = log_gamma(share_key, jnp.stack([counts[small], counts[large]]))
    share = jnp.where(splitting, share ** (1 / _SHARE_POWER), jax.nn.sigmoid(gammas[0] - gammas[1]))
    contrast = component - family.expected_coefficients(now.hyper, union[None])[0]

    def chance(statistics: Array) -> Array:
        return jnp.minimum(share * jnp.exp(contrast @ statistics), _LARGEST_CHANCE)

    halves, log_chance = _allot(allot_key, now, anchors, chance)
    rest, carved = halves.counts
    evidence = family.log_evidence(now.hyper, jnp.stack([halves.statistics[0], union, broad]))
    normalisers = gammaln(_with_union(halves.counts))
    log_ratio = (
        evidence[0] - evidence[1] + evidence[2] + component @ (halves.statistics[1] - broad) - log_chance
        + (carved - _SHARE_POWER) * jnp.log(share) + (rest - 1) * jnp.log1p(-share) - np.log(_SHARE_POWER)
        + normalisers[2] - normalisers[0] - normalisers[1]
        + jnp.log(total / (carved * ((counts > 0).sum() + splitting)) * (1 / _SPLIT_SHARE - 1))
    )  # fmt: skip
    return _proposal(now, anchors, halves, log_ratio, splitting == (large == small))


def nth_row(members: Bool[Array, "blocks B"], rank: Array) -> Array:
    by_block = jnp.cumsum(members.sum(1))
    block = (by_block <= rank).sum()
    within = jnp.cumsum(members[block]) + by_block[block] - members[block].sum()
    return block * members.shape[1] + (within <= rank).sum()


def _with_union(halves: Float[Array, "2 *F"]) -> Float[Array, "3 *F"]:
    return jnp.concatenate([halves, halves.sum(0, keepdims=True)])


def _allot(
    key: PRNGKeyArray,
    now: Partition,
    anchors: Int[Array, "2"],
    chance_of_second: Callable[[Float[Array, "F B"]], Float[Array, "B"]],
    others: Any = True,
    whole: Any = True,
) -> tuple[Clusters, Float[Array, ""]]:
    """The two sides, and the log probability of allotting the rows so: at random in a split, as they are in a merge.

    Without `others` the sides hold only their anchors, and without `whole` each row is shared by its chance.
    """
    first, second = now.labels.ravel()[anchors]

    def add_block(totals: Any, inputs: tuple[Rows, Array, Array, Array], family: Any) -> tuple[Any, None]:
        block, label, place, uniform = inputs
        statistics = family.statistics(block)
        chance = chance_of_second(statistics)
        side = jnp.where(first == second, uniform < chance, label == second)
        free = ((label == first) | (label == second)) & (block.weight > 0) & others
        free &= (place != anchors[0]) & (place != anchors[1])
        allotted = jnp.where(whole, side, chance)
        members = jnp.where(free, jnp.stack([1 - allotted, allotted]), place == anchors[:, None])
        log_chance = jnp.where(free, jnp.log(jnp.where(side, chance, 1 - chance)), 0).sum()
        return jax.tree.map(jnp.add, totals, (Clusters(members.sum(1), members @ statistics.T), log_chance)), None

    shape = now.labels.shape
    inputs = now.rows, now.labels, jnp.arange(now.labels.size).reshape(shape), jax.random.uniform(key, shape)
    zeros = Clusters(jnp.zeros(2), jnp.zeros((2, now.clusters.statistics.shape[1]))), jnp.zeros(())
    totals: tuple[Clusters, Array] = sum_blocks(add_block, zeros, inputs, now.family)[0]
    return totals


def _proposal(now: Partition, anchors: Int[Array, "2"], halves: Clusters, log_ratio: Array, valid: Any) -> Proposal:
    """Put a move in place. `log_ratio` is that of the split, but for the prior of the partitions."""
    counts, discount = now.clusters.counts, now.discount
    first, second = now.labels.ravel()[anchors]
    splitting, slot = first == second, np.arange(len(counts))
    gammas = gammaln(jnp.append(_with_union(halves.counts), 1) - discount)
    log_ratio += gammas @ np.array([1.0, 1, -1, -1]) + jnp.log(
        now.concentration + discount * ((counts > 0).sum() - ~splitting)
    )
    other = jnp.where(splitting, counts.argmin(), second)

    def placed(old: Array, sides: Array) -> Array:
        kept, moved = jnp.where(splitting, sides[0], sides.sum(0)), jnp.where(splitting, sides[1], 0)
        return jnp.where(slot == first, kept[..., None], jnp.where(slot == other, moved[..., None], old.T)).T

    valid &= (anchors[0] != anchors[1]) & ~(splitting & (counts.min() > 0))
    log_ratio = jnp.where(valid, jnp.where(splitting, log_ratio, -log_ratio), -jnp.inf)
    return Proposal(jax.tree.map(placed, now.clusters, halves), log_ratio)
