"""The Gaussian and Student-t families."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, Int, PRNGKeyArray

from stickbreak.models.base import Sites, require_positive
from stickbreak.models.families import missing
from stickbreak.models.families.base import ConjugateFamily
from stickbreak.models.families.elliptical import Elliptical
from stickbreak.models.families.wishart import LOG_TWO_PI, PrecisionFactor, WhitenedNormal
from stickbreak.models.random import log_gamma
from stickbreak.models.rows import Rows


@dataclass(frozen=True, eq=False, repr=False)
class Gaussian(Elliptical, ConjugateFamily):
    """Normal components with a "full" or "diagonal" covariance.

    The prior is covariance ~ InverseWishart(dof, scale), centre ~ Normal(mean, covariance / mean_precision),
    in the data's units. Left out, `scale` and `mean_precision` are learned, `mean` is the data's median and
    `dof` is the size of the covariance plus 2.
    """

    def score(self, coefficients: Float[Array, "K F"], block: Rows) -> Float[Array, "K B"]:
        return jnp.asarray(coefficients @ self.statistics(block) + sum(self._missing_terms(coefficients, block)))

    def log_evidence(self, hyper: Float[Array, "H"], statistics: Float[Array, "K F"]) -> Float[Array, "K"]:
        # The prior's normaliser is that of one more component with no rows, which halves the code to compile.
        counts, moments = self._unpack(jnp.pad(statistics, ((0, 1), (0, 0))))
        posterior = self._base_measure(hyper).update(counts, moments)
        totals: Array = (posterior.log_normaliser() - counts * self._groups[1] / 2 * LOG_TWO_PI).sum(-1)
        return totals[:-1] - totals[-1]

    def sample_posterior(self, key: PRNGKeyArray, hyper: Float[Array, "H"], statistics: Float[Array, "K F"]) -> Sites:
        factor_key, mean_key = jax.random.split(key)
        posterior = self._base_measure(hyper).update(*self._unpack(statistics))
        factor = PrecisionFactor(posterior.dof, posterior.scale).sample(factor_key)
        mean = WhitenedNormal(posterior.mean, factor, posterior.mean_precision).sample(mean_key)
        return {"precision_factor": factor, "standard_mean": mean}

    def impute(
        self, key: PRNGKeyArray, coefficients: Float[Array, "K F"], labels: Int[Array, "B"], block: Rows
    ) -> Rows:
        if not self._has_gaps(block):
            return block
        return missing.impute(key, self._unpack_form(coefficients)[1][:, 0], labels, block)

    def simulate(self, key: PRNGKeyArray, params: Sites, like: Float[Array, "N D"]) -> Float[Array, "N D"]:
        return jnp.reshape(params["standard_mean"] + self._noise(params).sample(key), like.shape)

    def describe(self, params: Sites) -> Sites:
        mean, sd, matrix = self._location_and_matrix(params)
        return {"mean": mean, "sd": sd} | ({"covariance": matrix[:, 0]} if self.covariance == "full" else {})


@dataclass(frozen=True, eq=False, repr=False)
class StudentT(Elliptical):
    """Heavy-tailed components with `df` degrees of freedom, under the prior of `Gaussian`. Not conjugate.

    With a diagonal covariance the columns are independent Student-t variates.
    """

    df: float = field(default=4.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("df", self.df)

    def score(self, coefficients: Float[Array, "K F"], block: Rows) -> Float[Array, "K B"]:
        groups, size = self._groups
        grouped = coefficients.reshape(len(coefficients), groups, -1)
        statistics = self.statistics(block).reshape(groups, grouped.shape[-1], -1)
        extra_normaliser, extra_form = self._missing_terms(coefficients, block)
        form = jnp.einsum("kgf,gfb->gkb", grouped[..., 1:], statistics[:, 1:]) + extra_form
        seen = block.observed.reshape(groups, size, -1).sum(1)
        possible = np.arange(size + 1) / 2
        constants = gammaln(self.df / 2 + possible) - gammaln(self.df / 2) - possible * jnp.log(self.df / 2)
        tails = (self.df + seen[:, None]) / 2 * jnp.log1p(jnp.maximum(-2 * form, 0) / self.df)
        normaliser = grouped[..., 0] @ statistics[:, 0] + extra_normaliser + constants[seen].sum(0)
        return jnp.asarray(normaliser - tails.sum(0))

    def simulate(self, key: PRNGKeyArray, params: Sites, like: Float[Array, "N D"]) -> Float[Array, "N D"]:
        noise_key, tail_key = jax.random.split(key)
        noise = self._noise(params).sample(noise_key)
        precision = jnp.exp(log_gamma(tail_key, jnp.full((*noise.shape[:-1], 1), self.df / 2))) * 2 / self.df
        return jnp.reshape(params["standard_mean"] + noise / jnp.sqrt(precision), like.shape)

    def describe(self, params: Sites) -> Sites:
        location, scale, matrix = self._location_and_matrix(params)
        full = {"scale_matrix": matrix[:, 0]} if self.covariance == "full" else {}
        return {"location": location, "scale": scale} | full
