"""Families for counts, with independent columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray
from numpyro.distributions import constraints

from stickbreak.models.base import NDArray, Sites, require_positive
from stickbreak.models.families.base import ConjugateFamily, Family
from stickbreak.models.random import log_gamma
from stickbreak.models.rows import Rows


class LogGamma(dist.Distribution):  # type: ignore[misc]
    """The log of a Gamma(concentration, rate) variate, which does not underflow when the shape is small."""

    arg_constraints: ClassVar = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.real

    def __init__(self, concentration: ArrayLike, rate: ArrayLike = 1.0) -> None:
        self.concentration, self.rate = jnp.broadcast_arrays(concentration, rate)
        super().__init__(self.rate.shape)

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
        standard: Array = log_gamma(key, jnp.broadcast_to(self.concentration, self.shape(sample_shape)))
        return standard - jnp.log(self.rate)

    def log_prob(self, value: Array) -> Array:
        return self.concentration * value - self.rate * jnp.exp(value) - self.log_normaliser()

    def log_normaliser(self) -> Array:
        return gammaln(self.concentration) - self.concentration * jnp.log(self.rate)


@dataclass(frozen=True, eq=False)
class CountFamily(Family):
    expects: ClassVar[str] = "a count (0, 1, 2, ...)"
    continuous: ClassVar[bool] = False

    def accepts(self, values: Float[NDArray, "N"]) -> Bool[NDArray, "N"]:
        return np.asarray((values >= 0) & (values == np.floor(values)))

    def coordinates(self, values: Float[NDArray, "N D"]) -> Float[NDArray, "N D"]:
        return np.asarray(np.sqrt(values))  # steadies the variance


@dataclass(frozen=True, eq=False)
class _GammaMean(CountFamily):
    shape: Any = 0.5
    rate: Any = None

    def __post_init__(self) -> None:
        require_positive("shape", self.shape)
        require_positive("rate", self.rate)

    def bind(self, values: Float[NDArray, "N D"], levels: Sequence[Sequence[str]]) -> Self:
        shape = np.full(values.shape[1], self.shape, float)
        mean = (np.nansum(values, 0) + 0.5) / (~np.isnan(values)).sum(0)
        rate = shape / mean if self.rate is None else np.full(len(shape), self.rate, float)
        return replace(self, dim=len(shape), shape=shape, rate=rate)

    def prior(self, num_components: int, hyper: Float[Array, "H"]) -> Sites:
        means = LogGamma(self.shape, self.rate).expand([num_components, self.dim])
        return {"log_mean": numpyro.sample("log_mean", means.to_event(2))}

    def log_base(self, block: Rows) -> Float[Array, "B"]:
        return jnp.asarray(-(gammaln(block.values + 1) * block.observed).sum(0))


@dataclass(frozen=True, eq=False)
class Poisson(_GammaMean, ConjugateFamily):
    """Poisson counts whose mean is Gamma(shape, rate). Left out, `rate` centres that on the data's mean."""

    def component(self, params: Sites) -> dist.Distribution:
        return dist.Poisson(jnp.exp(params["log_mean"]))

    def statistics(self, block: Rows) -> Float[Array, "F B"]:
        return jnp.concatenate([block.values * block.observed, block.observed])

    def coefficients(self, params: Sites) -> Float[Array, "K F"]:
        return jnp.concatenate([params["log_mean"], -jnp.exp(params["log_mean"])], -1)

    def _posterior(self, statistics: Float[Array, "K F"]) -> LogGamma:
        return LogGamma(self.shape + statistics[:, : self.dim], self.rate + statistics[:, self.dim :])

    def log_evidence(self, hyper: Float[Array, "H"], statistics: Float[Array, "K F"]) -> Float[Array, "K"]:
        prior = LogGamma(self.shape, self.rate)
        return (self._posterior(statistics).log_normaliser() - prior.log_normaliser()).sum(-1)

    def sample_posterior(self, key: PRNGKeyArray, hyper: Float[Array, "H"], statistics: Float[Array, "K F"]) -> Sites:
        return {"log_mean": self._posterior(statistics).sample(key)}

    def describe(self, params: Sites) -> Sites:
        return {"mean": jnp.exp(params["log_mean"])}

    def log_step_scales(self, params: Sites) -> Sites:
        return {"log_mean": -jnp.logaddexp(params["log_mean"], 0) / 2}


@dataclass(frozen=True, eq=False)
class NegativeBinomial(_GammaMean):
    """Overdispersed counts, of variance mean + mean^2 / size. Not conjugate.

    The mean has the prior of `Poisson`, and log(size) is Normal(log(typical_size), 1.5).
    """

    typical_size: float = field(default=5.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("typical_size", self.typical_size)

    def prior(self, num_components: int, hyper: Float[Array, "H"]) -> Sites:
        sizes = dist.Normal(jnp.log(self.typical_size), 1.5).expand([num_components, self.dim])
        return super().prior(num_components, hyper) | {"log_size": numpyro.sample("log_size", sizes.to_event(2))}

    def component(self, params: Sites) -> dist.Distribution:
        return dist.NegativeBinomial2(jnp.exp(params["log_mean"]), jnp.exp(params["log_size"]))

    def coefficients(self, params: Sites) -> tuple[Float[Array, "K D"], Float[Array, "K F"]]:
        size, log_odds = jnp.exp(params["log_size"]), params["log_mean"] - params["log_size"]
        constant = -size * jnp.logaddexp(0, log_odds) - gammaln(size)
        return size, jnp.concatenate([-jnp.logaddexp(0, -log_odds), constant], -1)

    def score(self, coefficients: tuple[Array, Array], block: Rows) -> Float[Array, "K B"]:
        size, linear = coefficients
        rising = (gammaln(size[..., None] + block.values) * block.observed).sum(1)
        return jnp.asarray(rising + linear @ jnp.concatenate([block.values * block.observed, block.observed]))

    def describe(self, params: Sites) -> Sites:
        return {"mean": jnp.exp(params["log_mean"]), "size": jnp.exp(params["log_size"])}

    def log_step_scales(self, params: Sites) -> Sites:
        return {"log_mean": -jnp.logaddexp(-jnp.logaddexp(-params["log_mean"], -params["log_size"]), 0) / 2}
