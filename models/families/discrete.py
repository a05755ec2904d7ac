"""Families with a Dirichlet prior: categorical, Bernoulli and multinomial.

The probabilities of all columns lie side by side on one axis of length L. Their sites are log-gamma
variates, which give a Dirichlet when normalised and cannot underflow.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from stickbreak.models.base import InputError, NDArray, Sites, require_positive
from stickbreak.models.families.base import ConjugateFamily
from stickbreak.models.families.counts import CountFamily, LogGamma
from stickbreak.models.random import log_gamma, portable
from stickbreak.models.rows import Rows

MAX_LEVELS = 10_000


@dataclass(frozen=True, eq=False)
class _Dirichlet(ConjugateFamily):
    concentration: float = 1.0
    sizes: tuple[int, ...] = field(default=(), kw_only=True, repr=False)

    continuous: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_positive("concentration", self.concentration)

    @property
    def _simplex(self) -> Int[NDArray, "L"]:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def _totals(self, values: Float[Array, "K L"]) -> Float[Array, "K S"]:
        return jax.ops.segment_sum(values.T, self._simplex, len(self.sizes), indices_are_sorted=True).T

    def _largest(self, values: Float[Array, "K L"]) -> Float[Array, "K L"]:
        peaks = jax.ops.segment_max(values.T, self._simplex, len(self.sizes), indices_are_sorted=True)
        return peaks.T[:, self._simplex]

    def prior(self, num_components: int, hyper: Float[Array, "H"]) -> Sites:
        variates = LogGamma(self.concentration).expand([num_components, sum(self.sizes)])
        return {"log_gamma": numpyro.sample("log_gamma", variates.to_event(2))}

    def coefficients(self, params: Sites) -> Float[Array, "K L"]:
        shifted = params["log_gamma"] - self._largest(jax.lax.stop_gradient(params["log_gamma"]))
        return shifted - jnp.log(self._totals(jnp.exp(shifted)))[:, self._simplex]

    def log_evidence(self, hyper: Float[Array, "H"], statistics: Float[Array, "K L"]) -> Float[Array, "K"]:
        mass = self.concentration * np.array(self.sizes)
        cells = gammaln(self.concentration + statistics) - gammaln(self.concentration)
        return cells.sum(-1) - (gammaln(mass + self._totals(statistics)) - gammaln(mass)).sum(-1)

    def sample_posterior(self, key: PRNGKeyArray, hyper: Float[Array, "H"], statistics: Float[Array, "K L"]) -> Sites:
        # The variates' total is independent of the probabilities, so it keeps its prior.
        mass = jnp.tile(self.concentration * np.array(self.sizes, float), (len(statistics), 1))
        variates = log_gamma(key, jnp.concatenate([self.concentration + statistics, mass], -1))
        cells, totals = jnp.split(variates, [statistics.shape[1]], -1)
        return {"log_gamma": self.coefficients({"log_gamma": cells}) + totals[:, self._simplex]}

    def describe(self, params: Sites) -> Sites:
        return {"probability": jnp.exp(self.coefficients(params))}


@dataclass(frozen=True, eq=False)
class Categorical(_Dirichlet):
    """Columns of labels, independent within a cluster, each with a symmetric Dirichlet prior."""

    categorical: ClassVar[bool] = True

    def bind(self, values: Float[NDArray, "N D"], levels: Sequence[Sequence[str]]) -> Self:
        sizes = tuple(map(len, levels))
        if sum(sizes) > MAX_LEVELS:
            raise InputError(f"the columns have {sum(sizes)} different labels; the limit is {MAX_LEVELS}")
        return replace(self, dim=values.shape[1], sizes=sizes)

    @property
    def _codes(self) -> Int[NDArray, "L"]:
        return np.concatenate([np.arange(size) for size in self.sizes])

    def coordinates(self, values: Float[NDArray, "N D"]) -> Float[NDArray, "N L"]:
        return np.asarray(values[:, self._simplex] == self._codes, float)

    def statistics(self, block: Rows) -> Float[Array, "L B"]:
        hits = (block.values[self._simplex] == self._codes[:, None]) & block.observed[self._simplex]
        return jnp.asarray(hits, float)

    def simulate(self, key: PRNGKeyArray, params: Sites, like: Float[Array, "N D"]) -> Float[Array, "N D"]:
        noisy = params["log_gamma"] + jax.random.gumbel(key, params["log_gamma"].shape)
        return self._totals(jnp.where(noisy == self._largest(noisy), self._codes, 0.0))

    def description_labels(self, columns: Sequence[str], levels: Sequence[Sequence[str]]) -> dict[str, Any]:
        pairs = zip(columns, levels, strict=True)
        return {"probability": [f"{column} = {level}" for column, labels in pairs for level in labels]}


@dataclass(frozen=True, eq=False)
class Bernoulli(Categorical):
    """Columns of 0 and 1 (or False and True), each with a Beta(concentration, concentration) prior."""

    categorical: ClassVar[bool] = False
    expects: ClassVar[str] = "0 or 1"

    def accepts(self, values: Float[NDArray, "N"]) -> Bool[NDArray, "N"]:
        return np.isin(values, (0, 1))

    def bind(self, values: Float[NDArray, "N D"], levels: Sequence[Sequence[str]]) -> Self:
        return super().bind(values, [("0", "1")] * values.shape[1])

    def describe(self, params: Sites) -> Sites:
        return {"probability": super().describe(params)["probability"][:, 1::2]}

    def description_labels(self, columns: Sequence[str], levels: Sequence[Sequence[str]]) -> dict[str, Any]:
        return {}


@dataclass(frozen=True, eq=False)
class Multinomial(CountFamily, _Dirichlet):
    """A row of counts given their total, with a symmetric Dirichlet prior.

    A row with missing cells has an unknown total, so its other cells count as a multinomial of their own.
    """

    has_margins: ClassVar[bool] = False

    def bind(self, values: Float[NDArray, "N D"], levels: Sequence[Sequence[str]]) -> Self:
        if values.shape[1] < 2:
            raise InputError("a multinomial needs at least two columns of counts; use Poisson for one")
        return replace(self, dim=values.shape[1], sizes=(values.shape[1],))

    def coordinates(self, values: Float[NDArray, "N D"]) -> Float[NDArray, "N D"]:
        return np.asarray(np.sqrt(values / np.maximum(values.sum(1, keepdims=True), 1)))

    def statistics(self, block: Rows) -> Float[Array, "D B"]:
        return jnp.asarray(block.values * block.observed)

    def score(self, coefficients: Float[Array, "K D"], block: Rows) -> Float[Array, "K B"]:
        counts = self.statistics(block)
        if not block.most_missing:
            return coefficients @ counts
        unseen = jnp.minimum(jnp.exp(coefficients) @ ~block.observed, 1 - 1e-15)
        return coefficients @ counts - counts.sum(0) * jnp.log1p(-unseen)

    def log_base(self, block: Rows) -> Float[Array, "B"]:
        counts = self.statistics(block)
        return gammaln(counts.sum(0) + 1) - gammaln(counts + 1).sum(0)

    def impute(
        self, key: PRNGKeyArray, coefficients: Float[Array, "K D"], labels: Int[Array, "B"], block: Rows
    ) -> Rows:
        """Negative multinomial draws, whose sum over the missing cells is the term that `score` adds."""
        if not block.most_missing:
            return block
        rate_key, count_key = jax.random.split(key)
        probability, total = jnp.exp(coefficients[labels]).T, self.statistics(block).sum(0)
        rate = jnp.exp(log_gamma(rate_key, jnp.maximum(total, 1))) / (probability * block.observed).sum(0)
        rates = jnp.where(block.observed | (total == 0), 0, rate * probability)
        values = jnp.where(block.observed, block.values, jax.random.poisson(portable(count_key), rates))
        return replace(block, values=values, observed=jnp.ones_like(block.observed))

    def simulate(self, key: PRNGKeyArray, params: Sites, like: Float[Array, "N D"]) -> Float[Array, "N D"]:
        return jnp.asarray(jax.random.multinomial(key, like.sum(1), jnp.exp(self.coefficients(params))))
