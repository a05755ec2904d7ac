"""The log normaliser, marginals, best path and sampled paths of a linear chain.

Sequences lie end to end, so none is padded. A path's score adds the unary score of its state at every step, and
the transition score into every step but a sequence's first. A score of -inf forbids a state or a transition.

Messages are scaled probabilities, which is quick but can underflow. So a tiny floor is added to every transition,
under which nothing that matters underflows, and each function checks that the floor itself did not matter. Where
it did, the work is redone in logs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from stickbreak.models.base import Module, cumulative, known_gradient, widened
from stickbreak.models.chain.scans import Recursion, scan


@dataclass(frozen=True, eq=False)
class Chain(Module):
    unary: Float[Any, "N K"]
    transitions: Float[Any, "*M K K"]
    """From the row's state to the column's."""
    starts: Bool[Any, "N"]
    picks: Int[Any, "N J"] = None
    """With a stack of transitions, which of them add up to each step's. No N x K x K array is ever built."""
    parallel: bool | None = None
    """Whether to work parallel in time. Left out, everywhere but on a CPU."""

    @property
    def ends(self) -> Bool[Array, "N"]:
        return jnp.roll(self.starts, -1)

    @property
    def needs_logs(self) -> bool:
        """Scaling saves nothing where each step has its own transitions, or with two states."""
        return self.picks is not None or self.unary.shape[1] <= 2

    def into(self, position: Int[Array, ""]) -> Float[Array, "K K"]:
        return jnp.asarray(self.transitions if self.picks is None else self.transitions[self.picks[position]].sum(0))


class Marginals(NamedTuple):
    log_normaliser: Float[Array, ""]
    states: Float[Array, "N K"]
    transitions: Float[Array, "*M K K"]
    """Expected counts."""
    stays: Float[Array, "N"]
    """The probability that a step has the state of the step before it in its sequence."""
    added: Float[Array, "N"]
    """What each step adds to the log normaliser."""


class _Scaled(NamedTuple):
    unary: Float[Array, "N K"]
    transitions: Float[Array, "K K"]
    floor: float
    log_factors: Float[Array, "N"]

    @classmethod
    def of(cls, chain: Chain) -> _Scaled:
        peaks, peak = chain.unary.max(1), _finite(chain.transitions.max())
        unary = jnp.where(peaks[:, None] > -jnp.inf, jnp.exp(chain.unary - peaks[:, None]), 1)
        floor = float(np.finfo(unary.dtype).tiny) ** 0.3  # every total is then at least floor^3
        return cls(unary, jnp.exp(chain.transitions - peak), floor, peaks + jnp.where(chain.starts, 0, peak))


def _finite(peak: Array) -> Array:
    return jnp.where(peak > -jnp.inf, peak, 0)


def _negligible(error: Array) -> Bool[Array, ""]:
    return jnp.less(error, np.finfo(error.dtype).eps ** 0.75)


def _scaled_pass(chain: Chain, unary: Array, matrix: Array, reverse: bool = False) -> Float[Array, "N K"]:
    """Each step's unary term times what its neighbour predicts for it, from a message that is scaled to sum to 1."""
    resets, matrix = (chain.ends, matrix.T) if reverse else (chain.starts, matrix)
    with_total = jnp.pad(matrix, ((0, 0), (0, 1)), constant_values=1)  # on a CPU, each operation of a step costs

    def step(message: Array, position: Array) -> Any:
        arriving = message @ with_total
        weighted = jnp.where(resets[position], 1, arriving[:-1] / arriving[-1]) * unary[position]
        return weighted, (weighted, jnp.log(arriving[-1]))

    def combine(message: Array, images: Array, log_scales: Array) -> Array:
        log_shares = jnp.log(message) + jnp.nan_to_num(log_scales, nan=-jnp.inf, neginf=-jnp.inf)
        return jax.nn.softmax(log_shares) @ jnp.nan_to_num(images)

    basis = jnp.eye(len(matrix), dtype=matrix.dtype)
    return jnp.asarray(scan(Recursion(step, basis, combine), len(unary), reverse, chain.parallel))


def _log_pass(chain: Chain, total_of: Callable[..., Array], reverse: bool = False) -> tuple[Array, Array]:
    """Messages and their scales in logs, where `total_of` is a log-sum-exp or a maximum. Forward messages include
    their own step's unary score, and backward ones do not."""
    resets, (length, size) = chain.ends if reverse else chain.starts, chain.unary.shape

    def step(message: Array, position: Array) -> Any:
        matrix = chain.into((position + 1) % length).T if reverse else chain.into(position)
        arriving = jnp.where(resets[position], 0, total_of(message[:, None] + matrix, 0))
        weighted = arriving + chain.unary[position]
        total = total_of(weighted)
        return weighted - _finite(total), (((arriving if reverse else weighted) - _finite(total), total), total)

    def combine(message: Array, images: Array, log_scales: Array) -> Array:
        # A path that dies in one sequence must not take the later ones with it.
        log_shares = jnp.maximum(message + log_scales, np.finfo(message.dtype).min / 4)
        combined = total_of((log_shares - log_shares.max())[:, None] + images, 0)
        return combined - _finite(total_of(combined))

    basis = jnp.log(jnp.eye(size, dtype=chain.unary.dtype))
    messages, log_scales = scan(Recursion(step, basis, combine), length, reverse, chain.parallel)
    return messages, log_scales


def _softmax(scores: Array, axis: int | None) -> Array:
    """Zero throughout where nothing is possible."""
    weights = jnp.exp(scores - _finite(scores.max(axis, keepdims=True)))
    return weights / jnp.maximum(weights.sum(axis, keepdims=True), 1)


def _log_marginals(chain: Chain) -> Marginals:
    forward, log_scales = _log_pass(chain, jax.nn.logsumexp)
    backward = _log_pass(chain, jax.nn.logsumexp, reverse=True)[0]

    def pairs_at(position: Array) -> Array:
        scores = forward[position - 1, :, None] + chain.into(position) + backward[position] + chain.unary[position]
        return jnp.where(chain.starts[position], 0, _softmax(scores, None))

    def add_pairs(counts: Array, positions: Array) -> tuple[Array, Array]:
        pairs = jax.vmap(pairs_at)(positions)
        counts = counts + pairs.sum(0) if chain.picks is None else counts.at[chain.picks[positions]].add(pairs[:, None])
        return counts, jnp.trace(pairs, axis1=1, axis2=2)

    length, width = len(forward), min(len(forward), 128)
    blocks = jnp.pad(jnp.arange(length), (0, -length % width)).reshape(-1, width)  # position 0 has no pair
    counts, stays = jax.lax.scan(add_pairs, jnp.zeros_like(chain.transitions), blocks)
    return Marginals(log_scales.sum(), _softmax(forward + backward, 1), counts, stays.ravel()[:length], log_scales)


@jax.jit
def marginals(chain: Chain) -> Marginals:
    if chain.needs_logs:
        return _log_marginals(chain)
    unary, transitions, floor, log_factors = _Scaled.of(chain)
    forward = _scaled_pass(chain, unary, transitions + floor)
    later = jnp.roll(_scaled_pass(chain, unary, transitions + floor, reverse=True), -1, 0) * ~chain.ends[:, None]
    backward = jnp.where(chain.ends[:, None], 1, later @ (transitions + floor).T)
    earlier = forward / (forward * backward).sum(1, keepdims=True)
    # A pair of states has the probability earlier x transition x later.
    sensitivity, stays = earlier.T @ later, jnp.roll((earlier * later) @ jnp.diagonal(transitions), 1)
    added = jnp.log(forward.sum(1)) + log_factors
    quick = Marginals(added.sum(), earlier * backward, sensitivity * transitions, stays, added)
    exact: Marginals = jax.lax.cond(
        _negligible(floor * sensitivity.sum()), lambda: quick, partial(_log_marginals, chain)
    )
    return exact


class Bracket(NamedTuple):
    states: Float[Array, "N K"]
    added: Float[Array, "N"]
    last_below: Float[Array, "K"]
    """Lower bounds on the last step's `states`."""
    tight: Bool[Array, ""]


def bracket(chain: Chain, first_below: Any = 1.0) -> Bracket:
    """`filtered` in scaled probabilities, which holds if `tight`. With the floor no path is too light, and without it
    none is too heavy. Where the first step's scores are only upper bounds, `first_below` scales them to lower ones."""
    unary, transitions, floor, log_factors = _Scaled.of(chain)
    above = _scaled_pass(chain, unary, transitions + floor)
    below = _scaled_pass(chain, unary.at[0].multiply(first_below), transitions)
    totals = above.sum(1)
    tight = _negligible(jnp.abs(below.sum(1) / totals - 1).max())
    return Bracket(above / totals[:, None], jnp.log(totals) + log_factors, below[-1] / totals[-1], tight)


def log_filtered(chain: Chain) -> tuple[Float[Array, "N K"], Float[Array, "N"]]:
    """`filtered`, with the marginals as logs that are right however small."""
    return _log_pass(chain, jax.nn.logsumexp)


@jax.jit
def filtered(chain: Chain) -> tuple[Float[Array, "N K"], Float[Array, "N"]]:
    """Each step's marginal given the steps up to it, and how much the step adds to the log normaliser."""

    def in_logs() -> tuple[Array, Array]:
        forward, added = log_filtered(chain)
        return jnp.exp(forward), added

    if chain.needs_logs:
        return in_logs()
    quick = bracket(chain)
    exact: tuple[Array, Array] = jax.lax.cond(quick.tight, lambda: (quick.states, quick.added), in_logs)
    return exact


def _trace_back(chain: Chain, choose: Callable[[Array, Array, Array], Array]) -> Int[Array, "N"]:
    """`choose(position, next state, whether the sequence ends here)` gives each state, last to first."""
    ends, (length, size) = chain.ends, chain.unary.shape

    def step(following: Array, position: Array) -> tuple[Array, tuple[Array, Array]]:
        state = choose(position, following, ends[position]).astype(following.dtype)
        return state, (state, jnp.zeros(()))

    recursion = Recursion(step, jnp.arange(size), lambda state, images, _: images[state])
    path: Array = scan(recursion, length, True, chain.parallel)
    return path


def _log_choices(chain: Chain, forward: Array, position: Array, following: Array, ends: Array) -> Float[Array, "K"]:
    return forward[position] + jnp.where(ends, 0, chain.into((position + 1) % len(forward))[:, following])


@jax.jit
def best_prefixes(chain: Chain) -> Float[Array, "N K"]:
    """The score of the best path up to each step and state, less that of the step's best state."""
    return _log_pass(chain, jnp.max)[0]


@jax.jit
def best_path(chain: Chain) -> Int[Array, "N"]:
    forward = best_prefixes(chain)
    return _trace_back(chain, lambda *where: _log_choices(chain, forward, *where).argmax())


@jax.jit
def sample_path(key: PRNGKeyArray, chain: Chain) -> Int[Array, "N"]:
    quick_key, test_key, exact_key = jax.random.split(key, 3)

    def draw(key: PRNGKeyArray, weights: Callable[[Array, Array, Array], Array]) -> Array:
        uniforms = jax.random.uniform(key, chain.starts.shape, chain.unary.dtype)

        def choose(position: Array, following: Array, ends: Array) -> Array:
            totals = cumulative(weights(position, following, ends))
            return (totals[:-1] <= uniforms[position] * totals[-1]).sum()

        return _trace_back(chain, choose)

    def in_logs() -> Array:
        forward = _log_pass(chain, jax.nn.logsumexp)[0]
        return draw(exact_key, lambda *where: _softmax(_log_choices(chain, forward, *where), 0))

    if chain.needs_logs:
        return in_logs()
    unary, transitions, floor, _ = _Scaled.of(chain)
    forward, columns = _scaled_pass(chain, unary, transitions + floor), transitions.T + floor
    path = draw(quick_key, lambda position, following, ends: forward[position] * jnp.where(ends, 1, columns[following]))
    # Rejection sampling: a path is kept with the share of its weight that it would have without the floor.
    shares = jnp.where(chain.starts, 1, (transitions.T / columns)[path, jnp.roll(path, 1)])
    exact: Array = jax.lax.cond(jax.random.uniform(test_key) < shares.prod(), lambda: path, in_logs)
    return exact


def path_scores(chain: Chain, path: Int[Array, "N"]) -> Float[Array, "N"]:
    """What each step adds to the score of a path."""
    pair, transitions = (jnp.roll(path, 1), path), jnp.asarray(chain.transitions)
    if chain.picks is None:
        moves = transitions[pair]
    else:
        moves = transitions[chain.picks, pair[0][:, None], pair[1][:, None]].sum(1)
    return jnp.asarray(chain.unary)[np.arange(len(path)), path] + jnp.where(chain.starts, 0, moves)


@jax.jit
def _value_and_gradient(chain: Chain) -> Any:
    found = marginals(widened(chain))
    return jax.tree.map(lambda array: array.astype(chain.unary.dtype), (found[0], found[1:3]))


def log_normaliser(chain: Chain) -> Float[Array, ""]:
    """The log of the summed exp(score) of all paths, worked in 64 bits. Its gradient is the marginals."""
    chain = jax.tree.map(jnp.asarray, chain)
    dtype = jnp.result_type(chain.unary, chain.transitions, float)
    return known_gradient(
        lambda point: _value_and_gradient(replace(chain, unary=point[0], transitions=point[1])),
        (chain.unary.astype(dtype), chain.transitions.astype(dtype)),
    )
