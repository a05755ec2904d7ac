"""The processes behind the models, to simulate and to calculate with. A `seed` may also be a NumPy generator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int
from scipy import special

from stickbreak.models import concentration as settings
from stickbreak.models.base import InputError, NDArray, float64, require_count
from stickbreak.models.sticks import draw_log_weights, expected_clusters

type Seed = int | np.random.Generator
MAX_STICKS = 10_000_000
MAX_EXACT_CUSTOMERS = 100_000
_STICKS_AT_FIRST = 64


def _check(concentration: float, discount: float = 0.0) -> None:
    if concentration is None or settings.is_learned(concentration) or settings.is_learned(discount):
        raise InputError("a process takes numbers for its concentration and discount")
    settings.check("concentration", concentration)
    settings.check_share("discount", discount)


class Measure(NamedTuple):
    """A discrete distribution."""

    atoms: NDArray
    weights: Float[NDArray, "T"]

    def cdf(self, points: Any) -> Float[NDArray, "..."]:
        order = np.argsort(self.atoms)
        return np.asarray(np.r_[0, self.weights[order].cumsum()][np.searchsorted(self.atoms[order], points, "right")])

    def sample(self, size: int, seed: Seed = 0) -> NDArray:
        return np.random.default_rng(seed).choice(self.atoms, size, p=self.weights)


class _Updated(NamedTuple):
    """The base of a posterior: the prior's with the weight `concentration`, and each observation with weight 1."""

    prior: Any
    concentration: float
    observations: NDArray


def _draw(base: Any, size: int, rng: np.random.Generator) -> NDArray:
    if isinstance(base, _Updated):
        fresh, seen = _draw(base.prior, size, rng), len(base.observations)
        repeats = rng.random(size) * (base.concentration + seen) < seen
        return np.where(repeats.reshape(-1, *[1] * (fresh.ndim - 1)), rng.choice(base.observations, size), fresh)
    if isinstance(base, Measure):
        return base.sample(size, rng)
    if isinstance(base, dist.Distribution):
        padded = 1 << (size + 63).bit_length()  # each size is compiled anew
        with float64():
            return np.asarray(base.sample(jax.random.key(rng.integers(2**31)), (padded,)))[:size]
    return np.asarray(base.rvs(size=size + 2, random_state=rng))[:size]  # SciPy drops the axis of a single vector


@dataclass(frozen=True)
class ChineseRestaurant:
    """The law of the partition into tables. With a discount it is that of the Pitman-Yor process."""

    concentration: float
    discount: float = 0.0

    def __post_init__(self) -> None:
        _check(self.concentration, self.discount)

    def sample(self, customers: int, seed: Seed = 0) -> Int[NDArray, "N"]:
        """Each customer's table, numbered in the order of opening."""
        require_count("customers", customers, 0)
        labels, joiners, tables = [], list[int](), 0
        for seated, uniform in enumerate(np.random.default_rng(seed).random(customers).tolist()):
            # A table's weight n - d is 1 for each customer who joined it, and 1 - d for the one who opened it.
            point = uniform * (self.concentration + seated) - len(joiners)
            table = joiners[int(point + len(joiners))] if point < 0 else min(int(point / (1 - self.discount)), tables)
            if table < tables:
                joiners.append(table)
            labels.append(table)
            tables = max(tables, table + 1)
        return np.array(labels, int)

    def log_prob(self, labels: Any) -> float:
        """Of the partition that these labels make."""
        sizes, own, discount = np.unique(labels, return_counts=True)[1], self.concentration, self.discount
        opened = np.log(own + discount * np.arange(len(sizes))).sum()
        joined = (special.gammaln(sizes - discount) - special.gammaln(1 - discount)).sum()
        return float(opened + joined - np.log(own + np.arange(sizes.sum())).sum())

    def num_tables(self, customers: int) -> Float[NDArray, "N+1"]:
        """The exact probability of 0, 1, ... `customers` tables."""
        require_count("customers", customers, 0)
        if customers > MAX_EXACT_CUSTOMERS:
            raise InputError(f"the exact law is limited to {MAX_EXACT_CUSTOMERS:,} customers; use expected_tables")
        chances = np.ones(1)
        for seated in range(customers):
            opened = (
                chances * (self.concentration + self.discount * np.arange(len(chances))) / (self.concentration + seated)
            )
            chances = np.r_[np.maximum(chances - opened, 0), 0] + np.r_[0, opened]
            chances = chances if chances[-1] > 1e-300 else chances[:-1]
        return np.pad(chances, (0, customers + 1 - len(chances)))

    def expected_tables(self, customers: Any) -> Float[NDArray, "..."]:
        return expected_clusters(self.concentration, customers, self.discount)


@dataclass(frozen=True)
class DirichletProcess:
    """A random measure around `base`: a NumPyro or frozen SciPy distribution, or a `Measure`."""

    concentration: float
    base: Any
    discount: float = 0.0

    def __post_init__(self) -> None:
        _check(self.concentration, self.discount)
        if not (isinstance(self.base, dist.Distribution | Measure | _Updated) or hasattr(self.base, "rvs")):
            raise InputError(f"base must be a NumPyro or SciPy distribution, or a Measure, not {self.base!r}")

    def sample(self, seed: Seed = 0, *, truncation: int | None = None, tolerance: float | None = None) -> Measure:
        """By breaking sticks until less than `tolerance` is left, or `truncation` of them. The last takes the rest.

        The default tolerance is 1e-8, or with a discount, whose sticks shrink far more slowly, 1e-3.
        """
        require_count("truncation", truncation)
        tolerance = (1e-3 if self.discount else 1e-8) if tolerance is None else tolerance
        if not 0 < tolerance < 1:
            raise InputError(f"tolerance must lie between 0 and 1, not {tolerance}")
        if (truncation or 0) > MAX_STICKS or (not truncation and self.expected_remainder(MAX_STICKS) > tolerance):
            raise InputError(f"this takes over {MAX_STICKS:,} sticks; give a larger tolerance, or a truncation")
        rng, logs = np.random.default_rng(seed), np.zeros(1)
        while len(logs) < truncation if truncation else logs[-1] > np.log(tolerance):
            strength = self.concentration + self.discount * (len(logs) - 1)
            more = np.zeros(truncation or max(_STICKS_AT_FIRST, len(logs)))
            logs = np.r_[logs[:-1], logs[-1] + draw_log_weights(more, strength, self.discount, rng)]
        return Measure(_draw(self.base, len(logs), rng), np.exp(logs - special.logsumexp(logs)))

    def urn(self, size: int, seed: Seed = 0) -> NDArray:
        """Draws from one random measure that is never built: the Pólya urn of Blackwell and MacQueen."""
        require_count("size", size)
        rng, balls, colours = np.random.default_rng(seed), list[int](), 0
        for drawn in range(size):
            if rng.random() * (self.concentration + drawn) < self.concentration + self.discount * colours:
                balls.append(drawn)
                colours += 1
                continue
            # A ball is known by the draw that first had its colour. That draw counts for less, by the discount.
            while balls[pick := int(rng.integers(drawn))] == pick and rng.random() < self.discount:
                pass
            balls.append(balls[pick])
        return _draw(self.base, colours, rng)[np.unique(balls, return_inverse=True)[1]]

    def posterior(self, observations: Any) -> DirichletProcess:
        """Given draws from the measure."""
        if self.discount:
            raise InputError("with a discount, the posterior is not a process of the same kind")
        seen = np.atleast_1d(observations)
        if len(seen) and seen.shape[1:] != (shape := _draw(self.base, 1, np.random.default_rng(0)).shape[1:]):
            raise InputError(f"give a list of observations, each of shape {shape}, not an array of shape {seen.shape}")
        if seen.dtype.kind == "f" and not np.isfinite(seen).all():
            raise InputError("the observations must be finite")
        base = _Updated(self.base, self.concentration, seen) if len(seen) else self.base
        return DirichletProcess(self.concentration + len(seen), base)

    def expected_remainder(self, sticks: Any) -> Float[NDArray, "..."]:
        """The mean weight that is left after so many sticks, which a truncation puts on one atom."""
        own, discount = self.concentration, self.discount
        if not discount:
            return np.asarray((own / (own + 1)) ** np.asarray(sticks))
        gap = (1 - discount) / discount
        return np.asarray(
            np.exp(special.betaln(own / discount + 1 + sticks, gap) - special.betaln(own / discount + 1, gap))
        )


class Franchise(NamedTuple):
    tables: list[Int[NDArray, "n"]]
    """Of each customer, within each group."""
    dishes: list[Int[NDArray, "n"]]
    """Of each customer. Groups share them."""


def franchise(sizes: Sequence[int], concentration: float, group_concentration: float, seed: Seed = 0) -> Franchise:
    """The Chinese restaurant franchise of the HDP, for groups of these sizes."""
    if np.ndim(sizes) != 1:
        raise InputError("sizes must list the customers of each group")
    rng = np.random.default_rng(seed)
    tables = [ChineseRestaurant(group_concentration).sample(size, rng) for size in sizes]
    firsts = np.cumsum([0, *(own.max(initial=-1) + 1 for own in tables)])
    served = ChineseRestaurant(concentration).sample(int(firsts[-1]), rng)
    return Franchise(tables, [served[first + own] for first, own in zip(firsts, tables, strict=False)])


def nested_restaurant(customers: int, depth: int, concentration: Any, seed: Seed = 0) -> Int[NDArray, "N depth"]:
    """Each customer's nodes from the root down, numbered within each level. Levels may have their own concentration."""
    require_count("customers", customers)
    require_count("depth", depth)
    if np.shape(concentration) not in ((), (depth - 1,)):
        raise InputError(f"give one concentration, or one for each of the {depth - 1} levels that have children")
    rng, paths = np.random.default_rng(seed), np.zeros((customers, depth), int)
    for level, own in enumerate(np.broadcast_to(concentration, depth - 1)):
        restaurant, nodes = ChineseRestaurant(own), 0
        for members in np.split(np.argsort(paths[:, level], kind="stable"), np.bincount(paths[:, level]).cumsum()[:-1]):
            paths[members, level + 1] = nodes + restaurant.sample(len(members), rng)
            nodes = paths[members, level + 1].max() + 1
    return paths


def buffet(customers: int, concentration: float, seed: Seed = 0) -> Bool[NDArray, "N K"]:
    """The Indian buffet process: which dishes each customer takes, in the order of their first tasting."""
    require_count("customers", customers)
    _check(concentration)
    rng = np.random.default_rng(seed)
    firsts = np.repeat(np.arange(customers), rng.poisson(concentration / np.arange(1, customers + 1)))
    taken, takers = np.zeros((customers, len(firsts)), bool), np.zeros(len(firsts))
    for customer, row in enumerate(taken):
        row[:] = (firsts == customer) | (rng.random(len(firsts)) * (customer + 1) < takers)
        takers += row
    return taken


def buffet_log_prob(taken: Any, concentration: float) -> float:
    """Of the matrices that equal this one but for the order of the dishes, and for dishes that nobody takes."""
    _check(concentration)
    matrix = np.asarray(taken)
    if matrix.ndim != 2 or not np.isin(matrix, (0, 1)).all():
        raise InputError("give a matrix of customers by dishes, with 0s and 1s")
    matrix, size = matrix[:, matrix.any(0)], len(matrix)
    takers, alike = matrix.sum(0), np.unique(matrix, axis=1, return_counts=True)[1]
    each = np.log(concentration) + special.betaln(takers, size - takers + 1)
    return float(each.sum() - special.gammaln(alike + 1).sum() - concentration * (1 / np.arange(1, size + 1)).sum())
