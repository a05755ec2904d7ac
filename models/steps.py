"""The chain kernel on the steps of a hidden Markov model, a window at a time, so that memory stays small.

A table of log probabilities has a row for a sequence's first state, and then one for leaving each state. Windows
pass their messages on, forwards and then backwards, so the results are those of the whole chain.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from stickbreak.models.chain import kernel
from stickbreak.models.families.base import Family
from stickbreak.models.rows import Rows
from stickbreak.models.sharding import num_shards, over_shards

WINDOW_STEPS = 2**14


def _entering(earlier: Float[Array, "K"], table: Float[Array, "1+K K"]) -> Float[Array, "K"]:
    return jax.nn.logsumexp(earlier[:, None] + table[1:], 0)


@dataclass(frozen=True, eq=False)
class Steps(Rows):
    """Rows in order of time. A step with nothing to score has weight 0, but still has a state."""

    opens: Bool[Any, "*blocks B"] = None
    """Where a sequence begins."""
    linked: Bool[Any, "*blocks B"] = None
    """Where a step follows the one before it. A step that does neither is padding, or the first after a cut."""
    reach: int = 2**30
    """No run of linked steps ends more than this many blocks after the one in which it began."""

    @property
    def counted(self) -> Bool[Array, "N"]:
        return jnp.ravel(self.opens | self.linked)

    def scores(self, family: Family, coefficients: Any) -> Float[Array, "N K"]:
        by_block = jax.lax.map(lambda block: (family.score(coefficients, block) * block.weight).T, self)
        return jnp.reshape(by_block, (self.weight.size, -1))

    def sources(self, states: Int[Array, "N"]) -> Int[Array, "N"]:
        """The row of the table from which each step's state is drawn."""
        return jnp.where(self.opens.ravel(), 0, 1 + jnp.roll(states, 1))

    def count(self, states: Int[Array, "N"], size: int, where: Any = True) -> Float[Array, "1+K K"]:
        return jnp.zeros((1 + size, size)).at[self.sources(states), states].add(1.0 * (self.counted & where))

    def chain(self, scores: Float[Array, "N K"], table: Float[Array, "1+K K"], earlier: Any = None) -> kernel.Chain:
        """`earlier` has the log probabilities of the state before the first step, given all up to it."""
        opens, linked = self.opens.reshape(-1, 1), self.linked.reshape(-1, 1)
        # After a cut, a state is as likely as others are to lead to it, which rules out those that are not in use.
        arrivals = jax.nn.logsumexp(jnp.where(np.eye(len(table), table.shape[1], -1, bool), -jnp.inf, table), 0)
        first = jnp.where(opens, table[0], jnp.where(linked, 0, jax.nn.log_softmax(arrivals)))
        if earlier is not None:
            first = jnp.where(linked & (jnp.arange(len(linked))[:, None] == 0), _entering(earlier, table), first)
        return kernel.Chain(scores + first, table[1:], jnp.asarray(~linked[:, 0]).at[0].set(True))

    @property
    def divisible(self) -> bool:
        """Whether devices gain by each taking whole sequences."""
        return -(-len(self.weight) // num_shards()) + self.reach < len(self.weight)

    def begun_in(self, blocks: Int[Array, "n"]) -> Steps:
        """The sequences that begin in this run of blocks, with all other steps in and after it as padding."""
        (count, size), index = self.weight.shape, blocks[0] + np.arange(len(blocks) + self.reach)
        steps: Steps = jax.tree.map(jnp.asarray, self)[jnp.minimum(index, count - 1)]
        places = np.arange(steps.weight.size)
        began = jax.lax.cummax(jnp.where(steps.linked.ravel(), -1, places)).reshape(-1, size)
        own = (began >= 0) & (began < len(blocks) * size) & (index < count)[:, None]
        return replace(steps, weight=steps.weight * own, opens=steps.opens & own, linked=steps.linked & own)

    def windows(self) -> Steps:
        """The blocks in equal groups along a new first axis, with padding at the end."""
        blocks, size = self.weight.shape
        count = -(-blocks // max(WINDOW_STEPS // size, 1))
        index = np.arange(count * -(-blocks // count)).reshape(count, -1)
        steps, real = self[np.minimum(index, blocks - 1)], (index < blocks)[..., None]
        return replace(steps, weight=steps.weight * real, opens=steps.opens & real, linked=steps.linked & real)


@dataclass(frozen=True)
class Hidden:
    """One value of the parameters, and the steps. `keep` reduces a window's probabilities to what is wanted of them."""

    family: Family
    coefficients: Any
    table: Float[Array, "1+K K"]
    steps: Steps

    def _chain(self, window: Steps, earlier: Any = None) -> kernel.Chain:
        return window.chain(window.scores(self.family, self.coefficients), self.table, earlier)

    def _joined(self, by_window: Array) -> Array:
        return by_window.reshape(-1, *by_window.shape[2:])[: self.steps.weight.size]

    def _forwards(self, keep: Callable[[Array], Array]) -> tuple[Float[Array, "W K"], Array, Float[Array, "W n"]]:
        """By window: the log probabilities of the state before it, and the results of filtering."""

        def quickly(bounds: tuple[Array, Array], window: Steps) -> Any:
            above, below = (_entering(jnp.log(bound), self.table) for bound in bounds)
            first_below = jnp.where(window.linked[0, 0] & (above > -jnp.inf), jnp.exp(below - above), 1)
            found = kernel.bracket(self._chain(window, jnp.log(bounds[0])), first_below)
            results = jnp.log(bounds[0]), keep(found.states), found.added
            return (found.states[-1], found.last_below), (results, found.tight)

        def in_logs(earlier: Array, window: Steps) -> Any:
            states, added = kernel.log_filtered(self._chain(window, earlier))
            return states[-1], (earlier, keep(jnp.exp(states)), added)

        windows, first = self.steps.windows(), self.table[0]
        quick, tight = jax.lax.scan(quickly, (jnp.exp(first), jnp.exp(first)), windows)[1]
        exact: tuple[Array, Array, Array] = jax.lax.cond(
            tight.all(), lambda: quick, lambda: jax.lax.scan(in_logs, first, windows)[1]
        )
        return exact

    def _backwards(self, visit: Callable[[Array, Steps, kernel.Chain], tuple[Array, Any]]) -> tuple[Any, Any, Any]:
        """By window: the results of `visit`, which also gives the first step's probabilities; the probabilities of
        the pair of states across the window's start; and with several windows, the log-likelihood."""
        size, windows = self.table.shape[1], self.steps.windows()
        if len(windows.weight) == 1:
            result = visit(jnp.asarray(0), self.steps, self._chain(self.steps))[1]
            return jax.tree.map(lambda part: part[None], result), jnp.zeros((1, size, size)), None

        def retreat(later: Array, inputs: tuple[Array, Steps, Array]) -> tuple[Array, tuple[Any, Array]]:
            index, window, earlier = inputs
            chain = self._chain(window, earlier)
            first, result = visit(index, window, replace(chain, unary=chain.unary.at[-1].add(later)))
            pairs = jnp.nan_to_num(jax.nn.softmax(earlier[:, None] + self.table[1:], 0)) * first * window.linked[0, 0]
            ratio = jnp.log(pairs.sum(1)) - jnp.where(earlier > -jnp.inf, earlier, 0)
            return jnp.where(window.linked[0, 0], ratio, 0), (result, pairs)

        earlier, _, added = self._forwards(lambda states: states[:0])
        inputs = jnp.arange(len(earlier)), windows, earlier
        return *jax.lax.scan(retreat, jnp.zeros(size), inputs, reverse=True)[1], added.sum()

    def filtered(self, keep: Callable[[Array], Array] = lambda states: states) -> tuple[Array, Float[Array, "N"]]:
        """Each step's state given the steps so far, and its log density given those before it, in standard units."""
        _, states, added = self._forwards(keep)
        log_base = jax.vmap(self.family.log_base)(self.steps).ravel()
        return self._joined(states), (self._joined(added) + log_base) * self.steps.weight.ravel()

    def smoothed(self, keep: Callable[[Array], Array]) -> tuple[Array, Float[Array, "N"]]:
        """Each step's state given all the steps, and the probability that it is that of the step before.

        The last window's padding stays, since cutting it off would copy the results.
        """

        def visit(_: Array, __: Steps, chain: kernel.Chain) -> tuple[Array, tuple[Array, Array]]:
            found = kernel.marginals(chain)
            return found.states[0], (keep(found.states), found.stays)

        (states, stays), pairs, _ = self._backwards(visit)
        return states.reshape(-1, *states.shape[2:]), stays.at[:, 0].set(jnp.trace(pairs, axis1=1, axis2=2)).ravel()

    def sample_path(self, key: PRNGKeyArray) -> Int[Array, "N"]:
        def visit(index: Array, _: Steps, chain: kernel.Chain) -> tuple[Array, Array]:
            path = kernel.sample_path(jax.random.fold_in(key, index), chain)
            return path[0] == np.arange(self.table.shape[1]), path

        return self._joined(self._backwards(visit)[0])

    def expectation(self) -> tuple[Float[Array, ""], Any, Float[Array, "1+K K"]]:
        """The log-likelihood, less `family.log_base`, and its gradients: the expected statistics and counts."""

        def add_block(totals: Any, inputs: tuple[Steps, Array]) -> tuple[Any, None]:
            block, shares = inputs
            pull_back = jax.vjp(lambda point: self.family.score(point, block), self.coefficients)[1]
            terms = pull_back(shares.T * block.weight)[0], block.opens @ shares
            return jax.tree.map(jnp.add, totals, terms), None

        def visit(_: Array, window: Steps, chain: kernel.Chain) -> tuple[Array, Any]:
            found, zeros = kernel.marginals(chain), jax.tree.map(jnp.zeros_like, (self.coefficients, self.table[0]))
            totals = jax.lax.scan(add_block, zeros, (window, found.states.reshape(*window.weight.shape, -1)))[0]
            return found.states[0], (found.log_normaliser, *totals, found.transitions)

        by_window, pairs, total = self._backwards(visit)
        alone, statistics, first, transitions = jax.tree.map(lambda part: part.sum(0), by_window)
        return alone if total is None else total, statistics, jnp.vstack([first, transitions + pairs.sum(0)])


def expectation(
    family: Family, coefficients: Any, table: Float[Array, "1+K K"], steps: Steps, precision: Any = None
) -> tuple[Float[Array, ""], Any, Float[Array, "1+K K"]]:
    """The E-step, called as the mixture's is. A chain needs its full range, so `precision` is not used."""
    if not steps.divisible:
        return Hidden(family, coefficients, table, steps).expectation()

    def own_terms(blocks: Int[Array, "n"], steps: Steps, *model: Any) -> tuple[Any, tuple[()]]:
        return Hidden(*model, steps.begun_in(blocks)).expectation(), ()  # type: ignore[call-arg]

    totals: tuple[Array, Any, Array] = over_shards(len(steps.weight), own_terms, steps, family, coefficients, table)[0]
    return totals


def sample_path(
    key: PRNGKeyArray, family: Family, coefficients: Any, table: Float[Array, "1+K K"], steps: Steps
) -> Int[Array, "N"]:
    if not steps.divisible:
        return Hidden(family, coefficients, table, steps).sample_path(key)

    def own_paths(
        blocks: Int[Array, "n"], steps: Steps, key: PRNGKeyArray, *model: Any
    ) -> tuple[Int[Array, "N"], tuple[()]]:
        own = steps.begun_in(blocks)
        path = Hidden(*model, own).sample_path(jax.random.fold_in(key, blocks[0]))  # type: ignore[call-arg]
        places = blocks[0] * steps.weight.shape[1] + np.arange(len(path))
        return jnp.zeros(steps.weight.size, path.dtype).at[places].set(path * own.counted, mode="drop"), ()

    return jnp.asarray(over_shards(len(steps.weight), own_paths, steps, key, family, coefficients, table)[0])
