"""Gibbs for the hierarchical Pitman-Yor language model.

Tables of one size are alike, so a dish keeps only how many it has of each (Blunsom, Cohn, Goldwater and Johnson,
2009). A dish that occurs once has one customer at one table for ever, and needs no room at all.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from stickbreak.inference.gibbs.scalars import lattice_step, log_scale_prior
from stickbreak.inference.native import inner, kernel, uniform
from stickbreak.models.base import NDArray
from stickbreak.models.language import LanguageProgram, Seating
from stickbreak.models.ngrams import Dishes, NGrams
from stickbreak.models.random import GOLDEN, as_key, new_seed


class Layout(NamedTuple):
    """The dishes that occur more than once, and the restaurants that are visited more than once, numbered anew."""

    dishes: Int[NDArray, "G"]
    restaurants: Int[NDArray, "R"]
    contexts: Int[NDArray, "G"]
    parents: Int[NDArray, "G"]
    slots: Int[NDArray, "G+1"]
    """Where each dish's histogram starts."""
    settled: Int[NDArray, "G"]
    """The customers that a dish has whatever the seating."""
    singles: Int[NDArray, "R"]
    """The dishes of a restaurant that occur once."""
    dish_bounds: Int[NDArray, "L+1"]
    restaurant_bounds: Int[NDArray, "L+1"]

    @classmethod
    def of(cls, every: Dishes) -> Self:
        repeated, visits = every.counts > 1, np.bincount(every.contexts, every.counts)
        dishes, restaurants = np.flatnonzero(repeated), np.flatnonzero(visits > 1)
        parents = every.parents[dishes]
        onward = np.bincount(parents[parents >= 0], every.counts[dishes][parents >= 0], len(repeated))[dishes]
        kinds = (np.sqrt(8.0 * every.counts[dishes] + 1) - 1) // 2  # k different sizes take k (k + 1) / 2 customers
        parts = (
            np.searchsorted(restaurants, every.contexts[dishes]),
            np.where(parents < 0, -1, np.searchsorted(dishes, parents)),
            np.r_[0, kinds.cumsum()],
            every.counts[dishes] - onward,
            np.bincount(every.contexts[~repeated], minlength=len(visits))[restaurants],
            np.searchsorted(dishes, every.bounds),
            np.searchsorted(restaurants, np.r_[every.contexts[every.bounds[:-1]], len(visits)]),
        )
        return cls(dishes, restaurants, *(np.asarray(part, np.int32) for part in parts))


class Counts(NamedTuple):
    """Customers in column 0, and tables in column 1."""

    dishes: Int[NDArray, "G 2"]
    restaurants: Int[NDArray, "R 2"]

    @classmethod
    def of(cls, layout: Layout, tables: Int[NDArray, "G"]) -> Self:
        counts = cls(np.empty((len(tables), 2), np.int32), np.empty((len(layout.singles), 2), np.int32))
        counts.dishes[:, 0], counts.dishes[:, 1], counts.restaurants[:] = (
            layout.settled,
            tables,
            layout.singles[:, None],
        )
        _count(layout, counts)
        return counts


@kernel
def _count(layout: Layout, counts: Counts) -> None:
    """Every table sends one customer to its dish's parent. `bincount` would take five times the memory."""
    for dish in range(len(counts.dishes) - 1, -1, -1):
        if layout.parents[dish] >= 0:
            counts.dishes[layout.parents[dish], 0] += counts.dishes[dish, 1]
        for column in range(2):
            counts.restaurants[layout.contexts[dish], column] += counts.dishes[dish, column]


class SeatingState(NamedTuple):
    histograms: Int[NDArray, "H 2"]
    """Sizes, and the tables of each. Free slots have no tables."""
    discount: Float[NDArray, "L"]
    strength: Float[NDArray, "L"]


@inner
def _add_table(histograms: Any, first: Any, end: Any, size: Any) -> None:
    free = end
    for slot in range(first, end):
        if histograms[slot, 1] == 0:
            free = min(free, slot)
        elif histograms[slot, 0] == size:
            histograms[slot, 1] += 1
            return
    histograms[free, 0], histograms[free, 1] = size, 1


@inner
def _resize_table(histograms: Any, first: Any, end: Any, point: Any, discount: Any, change: Any) -> Any:
    """Choose a table in proportion to its size less `discount`, and return its size after the change."""
    chosen = first
    for slot in range(first, end):
        if histograms[slot, 1]:
            chosen = slot
            point -= histograms[slot, 1] * (histograms[slot, 0] - discount)
            if point < 0:
                break
    histograms[chosen, 1] -= 1
    size = histograms[chosen, 0] + change
    if size:
        _add_table(histograms, first, end, size)
    return size


@kernel
def _sweep(
    layout: Layout, counts: Counts, state: SeatingState, base: float, line: NDArray, bases: NDArray, seed: Any
) -> None:
    """Each dish of each level reseats as many random customers as it has. A lone one could only sit as it does."""
    (histograms, discount, strength), (dishes, restaurants), slots = state, counts, layout.slots
    for top in range(len(discount) - 1, -1, -1):
        for own in range(layout.dish_bounds[top], layout.dish_bounds[top + 1]):
            if dishes[own, 0] < 2:
                continue
            line[top, 0] = own
            for level in range(top, -1, -1):
                line[level, 1] = layout.contexts[line[level, 0]]
                if level:
                    line[level - 1, 0] = layout.parents[line[level, 0]]
            stale, bases[0] = 0, base
            for _ in range(dishes[own, 0]):
                for level in range(top, -1, -1):
                    dish, restaurant, stale = line[level, 0], line[level, 1], min(stale, level)
                    seed += GOLDEN
                    point = uniform(seed) * dishes[dish, 0]
                    dishes[dish, 0] -= 1
                    restaurants[restaurant, 0] -= 1
                    if _resize_table(histograms, slots[dish], slots[dish + 1], point, 0.0, -1):
                        break
                    dishes[dish, 1] -= 1
                    restaurants[restaurant, 1] -= 1
                for level in range(stale, top):
                    dish, restaurant = line[level, 0], line[level, 1]
                    fresh = (strength[level] + discount[level] * restaurants[restaurant, 1]) * bases[level]
                    joining = dishes[dish, 0] - discount[level] * dishes[dish, 1]
                    bases[level + 1] = (joining + fresh) / (strength[level] + restaurants[restaurant, 0])
                for level in range(top, -1, -1):
                    dish, restaurant, stale = line[level, 0], line[level, 1], level
                    fresh = (strength[level] + discount[level] * restaurants[restaurant, 1]) * bases[level]
                    joining = dishes[dish, 0] - discount[level] * dishes[dish, 1]
                    seed += GOLDEN
                    point = uniform(seed) * (joining + fresh)
                    dishes[dish, 0] += 1
                    restaurants[restaurant, 0] += 1
                    if point < joining:
                        _resize_table(histograms, slots[dish], slots[dish + 1], point, discount[level], 1)
                        break
                    _add_table(histograms, slots[dish], slots[dish + 1], 1)
                    dishes[dish, 1] += 1
                    restaurants[restaurant, 1] += 1


@jax.jit
def redraw_settings(program: LanguageProgram, seating: Seating, discount: Array, strength: Array, seed: Array) -> Any:
    """Discounts move on the scale of their log odds, and strengths on that of their logs."""

    def by_discount(odds: Array) -> Array:
        value, prior = jax.nn.sigmoid(odds), program.discount
        total = seating.log_prob(value, strength) + prior.log_prob(value) + jnp.log(value * (1 - value))
        return jnp.where(prior.support(value) & (value < 1), total, -jnp.inf)

    def by_strength(logs: Array) -> Array:
        return seating.log_prob(discount, jnp.exp(logs)) + log_scale_prior(program.strength, logs)

    keys = jax.random.split(as_key(seed))
    finest = jnp.minimum(0.1, 1 / jnp.sqrt(1 + (seating.sizes[0] * seating.counts[0]).sum(-1)))
    if "discount" in program.learned:
        discount = jax.nn.sigmoid(
            lattice_step(keys[0], jax.scipy.special.logit(discount), by_discount, 2 * finest, 6 * finest)
        )
    if "strength" in program.learned:
        strength = jnp.exp(lattice_step(keys[1], jnp.log(strength), by_strength, 4 * finest))
    return discount, strength


class SeatingChain:
    """A seating of every customer. Steps change it in place."""

    def __init__(
        self, program: LanguageProgram, ngrams: NGrams, layout: Layout, state: SeatingState, rng: np.random.Generator
    ) -> None:
        self.program, self.ngrams, self.layout, self.rng = program, ngrams, layout, rng
        self.state = SeatingState(*map(np.array, state))
        self.counts = Counts.of(layout, np.add.reduceat(state.histograms[:, 1], layout.slots[:-1], dtype=np.int32))

    def sweep(self) -> None:
        scratch = np.zeros((self.program.order, 2), np.uint32), np.zeros(self.program.order)
        base, seed = 1 / len(self.ngrams.words), np.uint64(self.rng.integers(2**63))
        _sweep(self.layout, self.counts, self.state, base, *scratch, seed)

    def seating(self) -> Seating:
        layout, tallies = self.layout, []
        for level in range(self.program.order):
            customers, tables = self.counts.restaurants[slice(*layout.restaurant_bounds[level : level + 2])].T
            histograms = self.state.histograms[slice(*layout.slots[layout.dish_bounds[level : level + 2]])].T
            tallies += [np.bincount(tables), np.bincount(customers), np.bincount(*histograms)]
        # Each width is compiled anew, so it is a power of two.
        shape = len(tallies), max(32, 1 << int(max(map(np.count_nonzero, tallies))).bit_length())
        sizes, counts = np.ones(shape), np.zeros(shape)
        for row, tally in enumerate(tallies):
            found = np.flatnonzero(tally)
            sizes[row, : len(found)], counts[row, : len(found)] = found, tally[found]
        return Seating(*(part.reshape(-1, 3, shape[1]).swapaxes(0, 1) for part in (sizes, counts)))

    def step(self, sweeps: int = 1) -> None:
        for _ in range(sweeps):
            self.sweep()
        if self.program.learned:
            moved = redraw_settings(self.program, self.seating(), *self.state[1:], new_seed(self.rng))
            self.state = SeatingState(self.state.histograms, *map(np.array, moved))
