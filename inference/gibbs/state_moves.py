"""Splitting a state of a hidden Markov model in two, or merging two, with the table and components summed out.

Two anchor steps stand for the two sides. The other steps of their states are allotted in stages, outwards from the
anchors. Each stage is a two-state chain fitted to the steps allotted so far. It knows the states that come before and
after, so it also finds states that differ only in where they lead. A split draws the stages' paths, and a merge pays
the probability of drawing the present ones (sequential allocation, after Dahl, 2003).
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betaln
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from stickbreak.inference.gibbs import transitions
from stickbreak.inference.gibbs.components import Clusters
from stickbreak.inference.gibbs.franchise import count_tables
from stickbreak.inference.gibbs.split_merge import nth_row
from stickbreak.models.chain import kernel
from stickbreak.models.markov import Dynamics
from stickbreak.models.random import categorical, log_gamma
from stickbreak.models.steps import Steps

_STAGES = 5
_SMOOTHING = 0.05


class Summary(NamedTuple):
    """All that the rest of a sweep needs of a path."""

    clusters: Clusters
    counts: Float[Array, "1+K K"]
    served: Float[Array, "K"]


class _Move(NamedTuple):
    steps: Steps
    states: Int[Array, "N"]
    movable: Bool[Array, "N"]
    anchors: Int[Array, "2"]
    slots: Int[Array, "2"]


def step(
    key: PRNGKeyArray,
    program: Any,
    hyper: Float[Array, "H"],
    dynamics: Dynamics,
    steps: Steps,
    states: Int[Array, "N"],
    now: Summary,
) -> Summary:
    """One Metropolis-Hastings step, reversible for the process without truncation."""
    uniform_key, first_key, second_key, weights_key, allot_key, share_key, seat_key = jax.random.split(key, 7)
    kind, threshold, *places = jax.random.uniform(uniform_key, (4,))
    splitting, sizes, slot = kind < 0.5, now.counts.sum(0), np.arange(program.truncation)
    used = sizes > 0
    first = categorical(first_key, 1.0 * used[:, None])[0]
    second = jnp.where(splitting, first, categorical(second_key, 1.0 * (used & (slot != first))[:, None])[0])
    members = (states == jnp.stack([first, second])[:, None]) & steps.counted
    ranks = (jnp.stack(places) * members.sum(1)).astype(int)
    anchors = jax.vmap(nth_row)(members.reshape(2, *steps.weight.shape), ranks)
    slots = jnp.stack([first, jnp.where(splitting, used.argmin(), second)])
    move = _Move(steps, states, members.any(0), anchors, slots)

    log_weights = dynamics.log_weights
    if program.is_infinite:  # without truncation, the weights of the states in use are Dirichlet
        log_weights = jax.nn.log_softmax(log_gamma(weights_key, jnp.append(now.served, dynamics.concentration)))[:-1]

    def sharing(log_shares: Array) -> Dynamics:
        both = jax.nn.logsumexp(log_weights[slots]) + log_shares
        return dynamics._replace(log_weights=log_weights.at[slots].set(both)) if program.is_infinite else dynamics

    halves, parted, log_chance = _allot(
        allot_key, program.family, hyper, sharing(jnp.log(jnp.full(2, 0.5))), move, splitting
    )
    joined = steps.count(jnp.where(move.movable, first, states), program.truncation)
    merged_states, side_sizes = used.sum() - ~splitting, parted.sum(0)[slots]
    # Each side's weight is drawn as if every other row that leads to it held one table.
    tables = ((parted[:, slots] > 0) & (np.arange(1 + len(slot))[:, None] != 1 + slots)).sum(0) + 0.0
    log_shares = jax.nn.log_softmax(jnp.where(splitting, log_gamma(share_key, tables), log_weights[slots]))
    apart, together = sharing(log_shares), sharing(jnp.array([0, -np.inf]))
    if program.is_infinite:
        log_prior = jnp.log(dynamics.concentration) - tables @ log_shares + betaln(*tables)
    else:
        log_prior = jnp.log(program.truncation - merged_states)
    evidence = program.family.log_evidence(hyper, jnp.vstack([halves.statistics, halves.statistics.sum(0)]))
    log_ratio = (
        log_prior + evidence[0] + evidence[1] - evidence[2] - log_chance
        + transitions.log_evidence(apart, parted) - transitions.log_evidence(together, joined)
        + jnp.log(side_sizes.sum() ** 2 / side_sizes.prod() / (merged_states + 1))
    )  # fmt: skip
    valid = jnp.where(splitting, ~used.all() & (anchors[0] != anchors[1]), used.sum() > 1)

    def accept() -> Summary:
        counts, after = jax.tree.map(partial(jnp.where, splitting), (parted, apart), (joined, together))
        clusters = jax.tree.map(
            lambda old, sides: old.at[slots].set(jnp.where(splitting, sides, jnp.stack([sides.sum(0), 0 * sides[0]]))),
            now.clusters,
            halves,
        )
        tables = transitions.seat(seat_key, after, counts, partial(count_tables, most=len(states)))
        return Summary(clusters, counts, tables.served)

    accepted = valid & (jnp.log(threshold) < jnp.where(splitting, log_ratio, -log_ratio))
    result: Summary = jax.lax.cond(accepted, accept, lambda: now)
    return result


def _allot(
    key: PRNGKeyArray, family: Any, hyper: Array, dynamics: Dynamics, move: _Move, splitting: Array
) -> tuple[Clusters, Float[Array, "1+K K"], Float[Array, ""]]:
    """The two sides, their counts, and the log probability of their path: a new one, or in a merge the present one."""
    steps, states, movable, anchors, slots = move
    size, linked, ranks = len(dynamics.log_weights), steps.linked.ravel(), jnp.cumsum(movable)
    distance = jnp.abs(ranks - ranks[anchors, None]).min(0)
    farthest = (distance * movable).max()

    def tally(sides: Int[Array, "N"], placed: Bool[Array, "N"]) -> tuple[Clusters, Array]:
        def add_block(total: Array, inputs: tuple[Steps, Array]) -> tuple[Array, None]:
            return total + inputs[1] @ family.statistics(inputs[0]).T, None

        weights = (placed & (sides == np.arange(2)[:, None])).reshape(2, *steps.weight.shape).swapaxes(0, 1)
        weights = weights * steps.weight[:, None]
        zeros = jnp.zeros((2, jax.eval_shape(family.statistics, steps[0]).shape[0]))
        known = placed | ~movable
        counts = steps.count(jnp.where(movable, slots[sides], states), size, known & (jnp.roll(known, 1) | ~linked))
        return Clusters(weights.sum((0, 2)), jax.lax.scan(add_block, zeros, (steps, weights))[0]), counts

    def stage(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        sides, placed, log_chance = carry
        halves, counts = tally(sides, placed)
        coefficients = family.expected_coefficients(hyper, halves.statistics)
        scores = jax.lax.map(lambda block: (coefficients @ family.statistics(block) * block.weight).T, steps)
        masses = counts + jnp.exp(dynamics.log_shapes) + _SMOOTHING / size
        table = jnp.log(masses / masses.sum(1, keepdims=True))
        reached = movable & (distance <= (farthest + 0.5) ** ((index + 1) / _STAGES))
        # Links to other states count as scores of one step, and links to steps not yet reached are left out.
        entering = ~(linked & jnp.roll(movable, 1))[:, None] * table[:, slots][steps.sources(states)]
        leaving = jnp.roll(linked & ~movable, -1)[:, None] * table[1 + slots].T[jnp.roll(states, -1)]
        held = jnp.where(sides[:, None] == np.arange(2), 0, -jnp.inf)
        unary = jnp.where((reached & ~placed)[:, None], scores.reshape(-1, 2) + entering + leaving, held)
        chain = kernel.Chain(unary, table[1 + slots][:, slots], ~(linked & reached & jnp.roll(reached, 1)))
        present = jnp.where(reached, states == slots[1], sides)
        sides = jnp.where(splitting, kernel.sample_path(jax.random.fold_in(key, index), chain), present)
        return sides, reached, log_chance + (kernel.path_scores(chain, sides) - kernel.filtered(chain)[1]).sum()

    start = 1 * (jnp.arange(len(states)) == anchors[1]), movable & (distance == 0), jnp.zeros(())
    sides, _, log_chance = jax.lax.fori_loop(0, _STAGES, stage, start)
    return *tally(sides, movable), log_chance
