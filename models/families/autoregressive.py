"""The vector-autoregressive family. A row reaches it as (lag 1, ..., lag p, present), each of D columns.

With x = (1, lags) of length M, the present is B^T x plus noise. B is the site "standard_mean".
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from stickbreak.models.base import InputError, NDArray, Sites, require_count, require_positive
from stickbreak.models.families import matrices, scaling
from stickbreak.models.families.elliptical import MAX_FULL_COLUMNS
from stickbreak.models.families.gaussian import Gaussian
from stickbreak.models.families.wishart import (
    LOG_TWO_PI,
    NormalInverseWishart,
    PrecisionFactor,
    WhitenedNormal,
    log_normaliser,
)


@dataclass(frozen=True, eq=False, repr=False)
class Autoregressive(Gaussian):
    """Each step is a linear function of the `order` steps before it, plus normal noise. For hidden Markov models.

    The prior is matrix-normal inverse-Wishart: noise ~ InverseWishart(dof, scale), and the coefficients are normal
    about the model in which each column follows its own last value by the factor `persistence`. Left out, that
    factor is fitted to each column, `scale` is `dof` times that model's squared error, and `dof` is the number of
    columns plus 2. The coefficients' precision is learned. The scale is not: any curved motion can be cut into ever
    more straight pieces, so a learned scale shrinks while the states multiply.
    """

    covariance: Literal["full", "diagonal"] = field(default="full", init=False, repr=False)
    mean: None = field(default=None, init=False)
    mean_precision: None = field(default=None, init=False)
    order: int = 1
    persistence: Any = field(default=None, kw_only=True)
    residual: Float[Any, "D"] = field(default=None, kw_only=True, repr=False)
    """The typical squared error of the prior's mean, in standard units."""

    has_margins: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_count("order", self.order)
        require_positive("dof", self.dof)
        object.__setattr__(self, "order", int(self.order))
        if self.persistence is not None and not np.all(np.abs(np.asarray(self.persistence, float)) <= 1):
            raise InputError(f"persistence must lie between -1 and 1, not {self.persistence!r}")

    def __repr__(self) -> str:
        return super().__repr__().replace(", learned scale", "")

    @property
    def lags(self) -> int:
        return self.order

    def bind(self, values: Float[NDArray, "N (p+1)*D"], levels: Sequence[Sequence[str]]) -> Self:
        if values.shape[1] > MAX_FULL_COLUMNS:
            raise InputError(
                f"{len(levels)} columns and their lags come to {values.shape[1]}, and the limit is {MAX_FULL_COLUMNS}"
            )
        last, present = values[:, : len(levels)], values[:, -len(levels) :]
        bound = super().bind(present, levels)
        last, present = (last - bound.centre) / bound.spread, (present - bound.centre) / bound.spread
        if self.persistence is None:
            fitted = np.array([_robust_correlation(*pair) for pair in zip(last.T, present.T, strict=True)])
        else:
            fitted = np.broadcast_to(np.asarray(self.persistence, float), bound.dim)
        errors = present - fitted * last
        residual = np.maximum([scaling.column_scales(error)[1] ** 2 for error in errors.T], bound.rounding + 1e-12)
        scale = np.diag((self.dof or bound.dim + 2) * residual * bound.spread**2) if self.scale is None else bound.scale
        return replace(bound, persistence=fitted, residual=residual, scale=scale)

    def hyperprior(self) -> tuple[Float[Any, "H"], Float[Any, "H"]]:
        """Logs of the precisions of the intercept and of the lags' coefficients."""
        return np.zeros(2), np.full(2, 2.5)

    def _learned_precision(self, hyper: Float[Array, "*b H"]) -> Float[Array, "*b M"]:
        """In units of `residual`, so that a coefficient's spread does not depend on how smooth the series is."""
        intercept = jnp.exp(hyper[..., :1]) * jnp.mean(self.residual)
        return jnp.concatenate([intercept, jnp.exp(hyper[..., 1:]) * jnp.tile(self.residual, self.order)], -1)

    def _prior_mean(self) -> Float[Array, "M D"]:
        return jnp.pad(jnp.diag(self.persistence), ((1, (self.order - 1) * self.dim), (0, 0)))

    def _mean_points(self) -> Float[Array, "M M+D"]:
        """The prior is worth as much as seeing each of these (x, present), with weight `_learned_precision`."""
        mean = self._prior_mean()
        return jnp.concatenate([jnp.eye(len(mean), dtype=mean.dtype), mean], 1)

    def _mean_log_likelihood(self, hyper: Float[Array, "G H"], form: Array, count: Array) -> Float[Array, "G 2"]:
        precision, points = self._learned_precision(hyper), self._mean_points()
        terms = (count * self.dim * jnp.log(precision) - precision * ((points @ form[0]) * points).sum(1)) / 2
        return jnp.stack([terms[:, 0], terms[:, 1:].sum(1)], 1)

    def _offsets(self, root: Float[Array, "K 1 D D"], mean: Float[Array, "K M D"]) -> Float[Array, "K 1 D M"]:
        return matrices.product(root, mean.mT[:, None])

    def _posterior_moments(self, base: NormalInverseWishart, moments: Float[Array, "K M+D M+D"]) -> Array:
        points, regressors = self._mean_points(), len(base.mean)
        prior = (points.T * base.mean_precision) @ points + jnp.pad(base.scale[0], (regressors, 0))
        # Raising the diagonal by its rounding error keeps the sum positive definite for a far outlier.
        return jnp.asarray(prior + moments * (1 + 1e-13 * np.eye(len(prior))))

    def log_evidence(self, hyper: Float[Array, "H"], statistics: Float[Array, "K F"]) -> Float[Array, "K"]:
        counts, moments = (part[:, 0] for part in self._unpack(jnp.pad(statistics, ((0, 1), (0, 0)))))
        base = self._base_measure(hyper)
        joint, size = self._posterior_moments(base, moments), len(base.mean)
        regressors = matrices.log_determinant(joint[:, :size, :size])
        noise = log_normaliser(base.dof + counts, matrices.log_determinant(joint) - regressors, self.dim)
        totals: Array = noise - self.dim / 2 * (regressors + counts * LOG_TWO_PI)
        return totals[:-1] - totals[-1]

    def sample_posterior(self, key: PRNGKeyArray, hyper: Float[Array, "H"], statistics: Float[Array, "K F"]) -> Sites:
        factor_key, mean_key = jax.random.split(key)
        counts, moments = self._unpack(statistics)
        base = self._base_measure(hyper)
        joint, size = self._posterior_moments(base, moments[:, 0]), len(base.mean)
        root = matrices.inverse_cholesky(joint[:, :size, :size])
        explained = matrices.product(root, joint[:, :size, size:])
        scatter = joint[:, size:, size:] - matrices.product(explained.mT, explained)
        factor = PrecisionFactor(base.dof + counts, scatter[:, None]).sample(factor_key)
        white = WhitenedNormal(explained, factor, jnp.ones(())).sample(mean_key)
        return {"precision_factor": factor, "standard_mean": matrices.product(root.mT, white)}

    def simulate(self, key: PRNGKeyArray, params: Sites, like: Float[Array, "N (p+1)*D"]) -> Float[Array, "N D"]:
        """A series. Where `like` has NaN for a lag, it takes the value just drawn."""
        noise = self._noise(_intercepts(params)).sample(key)[:, 0]

        def step(lags: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            coefficients, error, given = inputs
            lags = jnp.where(jnp.isnan(given), lags, given)
            present = coefficients[0] + lags @ coefficients[1:] + error
            return jnp.concatenate([present, lags[: -self.dim]]), present

        return jax.lax.scan(step, like[0, : -self.dim], (params["standard_mean"], noise, like[:, : -self.dim]))[1]

    def describe(self, params: Sites) -> Sites:
        """`coefficients[k, i, j]` multiplies lagged column j in column i, and `own_lag_n` is its diagonal at lag n."""
        level, sd, matrix = self._location_and_matrix(_intercepts(params))
        slopes = params["standard_mean"][:, 1:].mT * self.spread[:, None] / jnp.tile(self.spread, self.order)
        return {
            "intercept": level - slopes @ jnp.tile(self.centre, self.order),
            **{
                f"own_lag_{lag}": matrices.diagonal(part)
                for lag, part in enumerate(jnp.split(slopes, self.order, -1), 1)
            },
            "sd": sd,
            "coefficients": slopes,
            "covariance": matrix[:, 0],
        }


def _intercepts(params: Sites) -> Sites:
    return params | {"standard_mean": params["standard_mean"][:, :1]}


def _robust_correlation(first: Float[NDArray, "N"], second: Float[NDArray, "N"]) -> float:
    """From the typical sizes of the sum and the difference (Gnanadesikan and Kettenring, 1972)."""
    together, apart = np.nanquantile(np.square([first + second, first - second]), 0.8, axis=1)
    return float((together - apart) / ((together + apart) or 1))
