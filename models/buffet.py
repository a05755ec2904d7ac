"""The Indian buffet process: each row is the sum of the latent features that it has."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr
from jaxtyping import Array, Float

from stickbreak.models import concentration as settings
from stickbreak.models.base import InputError, Module, NDArray, require_positive, settle_count
from stickbreak.models.families.discrete import Bernoulli
from stickbreak.models.sticks import StickBreaking, log_remaining
from stickbreak.models.table import Schema, as_frame

LIKELIHOODS = ("gaussian", "binary")
MAX_FEATURES = 512
MAX_SUMMED = 12
"""The most features whose 2^K patterns are summed over."""
DEFAULT_SUMMED = 8
MAX_SIGNAL = 1000.0
"""Beyond it, taking a row out of the weights' posterior cancels in 64 bits."""
NOISE_SHAPE, NOISE_RATE = 1.0, 0.1
"""The gamma prior of the precision of a column's noise, in units of the column's variance."""


class Matrix(NamedTuple):
    """The modelled columns. The program sees them less `origin`, over `scale`."""

    schema: Schema
    values: Float[NDArray, "N D"]
    binary: bool
    origin: Float[NDArray, "D"]
    scale: Float[NDArray, "D"]

    @classmethod
    def of(cls, schema: Schema, values: Float[NDArray, "N D"], binary: bool) -> Self:
        """A row without features lies near 0, or near the end of a column's range that is closest to 0."""
        if binary:
            return cls(schema, values, binary, np.zeros(values.shape[1]), np.ones(values.shape[1]))
        low, high = np.nanmin(values, 0), np.nanmax(values, 0)
        return cls(schema, values, binary, np.clip(0, low, high), np.where(low < high, np.nanstd(values, 0), 1.0))

    def encode(self, data: Any) -> Float[NDArray, "M D"]:
        one_row = isinstance(data, list | np.ndarray) and len(data) == len(self.scale) > 1 and np.ndim(data[0]) == 0
        return self.schema.encode([data] if one_row else data, Bernoulli() if self.binary else None)

    def standardised(self, values: Float[NDArray, "M D"]) -> Float[NDArray, "M D"]:
        return np.asarray((values - self.origin) / self.scale)

    def log_units(self, values: Float[NDArray, "M D"]) -> Float[NDArray, "M"]:
        """By how much a row's log density is higher once it is standardised."""
        return np.asarray(~np.isnan(values) @ np.log(self.scale))


class Parameters(NamedTuple):
    log_chances: Float[Any, "K"]
    weights: Float[Any, "K+1 D"]
    """The last row is the offset: a feature that every row has."""
    noise: Float[Any, "D"]


@dataclass(frozen=True, eq=False)
class FeatureProgram(Module):
    """The model with every setting resolved, for standardised values with NaN in missing cells."""

    concentration: Any
    signal: Any
    noise: Any
    """Each column's, or None where it is learned."""
    binary: bool
    truncation: int
    complete: bool = False
    """Whether no cell is missing, which spares a product."""

    @property
    def learned(self) -> list[str]:
        return [name for name in ("concentration", "signal") if settings.is_learned(getattr(self, name))]

    @property
    def patterns(self) -> Float[NDArray, "P K"]:
        return 1.0 * (np.arange(2**self.truncation)[:, None] >> np.arange(self.truncation) & 1)

    def prior(self, num_columns: int) -> Parameters:
        """A feature's chance is what a Dirichlet process has left after as many sticks."""
        concentration = settings.sample("concentration", self.concentration)
        sticks = numpyro.sample("log_sticks", StickBreaking(concentration, self.truncation + 1, validate_args=False))
        noise = self.noise
        if noise is None:
            noise = settings.sample("precision", settings.gamma_prior(NOISE_SHAPE, NOISE_RATE), (num_columns,)) ** -0.5
        spread = dist.Normal(0, settings.sample("signal", self.signal) * noise, validate_args=False)
        weights = numpyro.sample("weights", spread.expand([self.truncation + 1, num_columns]).to_event())
        return Parameters(log_remaining(sticks)[1:], weights, noise)

    def pattern_scores(self, values: Float[Array, "N D"], own: Parameters) -> Float[Array, "N P"]:
        """The log joint probability of each row and each set of features."""
        seen, cells, patterns = ~jnp.isnan(values), jnp.nan_to_num(values), self.patterns
        means = patterns @ own.weights[:-1] + own.weights[-1]
        log_priors = patterns @ own.log_chances + (1 - patterns) @ log_absent(own.log_chances)
        if self.binary:
            return jnp.asarray(cells @ log_ndtr(means).T + (seen - cells) @ log_ndtr(-means).T + log_priors)
        cells, means = cells / own.noise, means / own.noise
        base = (seen * dist.Normal(0, 1).log_prob(cells) - seen * jnp.log(own.noise)).sum(1, keepdims=True)
        along = cells @ (own.weights / own.noise).T
        squares = (means**2).sum(1) if self.complete else seen @ (means**2).T
        return jnp.asarray(base + along[:, -1:] + along[:, :-1] @ patterns.T - squares / 2 + log_priors)

    def bound(self, values: Float[Array, "N D"], own: Parameters, logits: Float[Array, "N K"]) -> Float[Array, "N"]:
        """A lower bound on each row's log probability, from independent beliefs about its features.

        A binary cell is the sign of a Gaussian one, so the spread of its mean costs it no more.
        """
        has, lacks = jax.nn.sigmoid(logits), jax.nn.sigmoid(-logits)
        means, cells = has @ own.weights[:-1] + own.weights[-1], jnp.nan_to_num(values)
        fit = log_ndtr((2 * cells - 1) * means) if self.binary else dist.Normal(means, own.noise).log_prob(cells)
        fit -= (has * lacks) @ (own.weights[:-1] / own.noise) ** 2 / 2
        choices = has * (own.log_chances - jax.nn.log_sigmoid(logits))
        choices += lacks * (log_absent(own.log_chances) - jax.nn.log_sigmoid(-logits))
        return jnp.asarray(jnp.where(jnp.isnan(values), 0, fit).sum(1) + choices.sum(1))

    def __call__(self, values: Float[Array, "N D"]) -> Parameters:
        own = self.prior(values.shape[1])
        numpyro.factor("likelihood", jax.nn.logsumexp(self.pattern_scores(values, own), 1).sum())
        return own


def log_absent(log_chances: Float[Array, "K"]) -> Float[Array, "K"]:
    return jnp.log(-jnp.expm1(jnp.minimum(log_chances, -1e-30)))


@dataclass(frozen=True, eq=False, repr=False)
class IndianBuffet:
    """Latent features with no fixed number. `model(data)` is a NumPyro program.

    Args:
        likelihood: "gaussian", or "binary" for 0s and 1s through a probit link. Left out, the data decide.
        concentration: the prior mean of a row's number of features. A number fixes it, and a NumPyro distribution is
            its prior. The default is Gamma(1, 1).
        signal: likewise, the standard deviation of the weights over that of the noise. The default is Pareto(0.25, 1).
        noise: fixes the noise's standard deviation, in the data's units. Left out, each column's is learned.
        truncation: the number of sticks. Left out, `sb.fit` grows it until it does not bind, and under NumPyro's own
            inference it is 8.
        columns: those to model. Left out, all that hold numbers, but no identifiers.
    """

    likelihood: str | None = None
    concentration: Any = None
    signal: Any = field(default=None, kw_only=True)
    noise: float | None = field(default=None, kw_only=True)
    truncation: int | None = field(default=None, kw_only=True)
    columns: Sequence[str] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.likelihood not in (None, *LIKELIHOODS):
            raise InputError(f"likelihood must be {' or '.join(map(repr, LIKELIHOODS))}, not {self.likelihood!r}")
        settings.check("concentration", self.concentration)
        settings.check("signal", self.signal)
        if self.signal is not None and settings.start(self.signal, 1.0) > MAX_SIGNAL:
            raise InputError(f"signal is limited to {MAX_SIGNAL:g}")
        require_positive("noise", self.noise)
        if self.noise is not None and (np.ndim(self.noise) or self.likelihood == "binary"):
            raise InputError("noise is one number, and only the Gaussian likelihood has it")
        settle_count(self, "truncation", 1, MAX_FEATURES)
        if self.columns is not None:
            names = [self.columns] if isinstance(self.columns, str) else self.columns
            object.__setattr__(self, "columns", tuple(map(str, names)))

    def prepare(self, data: Any) -> Matrix:
        """Check the table and choose its columns."""
        if isinstance(data, Matrix):
            return data
        # Read as 0s and 1s first, so that columns of true and false count.
        schema = Schema.infer(data, Bernoulli(), self.columns)
        values = schema.encode(as_frame(data)[0], Bernoulli() if self.likelihood == "binary" else None)
        zeros_and_ones = bool(np.isin(values[~np.isnan(values)], (0, 1)).all())
        matrix = Matrix.of(schema, values, zeros_and_ones and self.likelihood != "gaussian" and not self.noise)
        if self.noise and (spread := np.nanstd(values, 0).max()) > MAX_SIGNAL * self.noise:
            raise InputError(f"noise must be at least {spread / MAX_SIGNAL:.3g} for these data; or leave it out")
        return matrix

    def _priors(self) -> dict[str, Any]:
        floored = dist.Pareto(np.float64(0.25), np.float64(1), validate_args=False)
        return {
            "concentration": settings.resolve(self.concentration, settings.gamma_prior(1, 1)),
            "signal": settings.resolve(self.signal, floored),
        }

    def program(self, matrix: Matrix, truncation: int = DEFAULT_SUMMED) -> FeatureProgram:
        noise = (self.noise or 1.0) / matrix.scale if self.noise or matrix.binary else None
        complete = not np.isnan(matrix.values).any()
        return FeatureProgram(
            noise=noise,
            binary=matrix.binary,
            truncation=self.truncation or truncation,
            complete=complete,
            **self._priors(),
        )

    def __call__(self, data: Any, simulate: bool = False) -> None:
        """The NumPyro program, with rows' features summed out. `simulate` draws a table like `data` as site "obs"."""
        matrix = self.prepare(data)
        program, (size, width) = self.program(matrix), matrix.values.shape
        if program.truncation > MAX_SUMMED and not simulate:
            raise InputError(f"the NumPyro program sums over at most {MAX_SUMMED} features, not {program.truncation}")
        own = program.prior(width) if simulate else program(jnp.asarray(matrix.standardised(matrix.values)))
        numpyro.deterministic("chances", jnp.exp(own.log_chances))
        numpyro.deterministic("features", own.weights[:-1] * matrix.scale)
        if simulate:
            has = numpyro.sample(
                "assignments", dist.Bernoulli(jnp.exp(own.log_chances)).expand([size, program.truncation]).to_event()
            )
            means = matrix.origin + matrix.scale * (has @ own.weights[:-1] + own.weights[-1])
            cells = (
                dist.Bernoulli(jnp.exp(log_ndtr(means)))
                if matrix.binary
                else dist.Normal(means, own.noise * matrix.scale)
            )
            numpyro.sample("obs", cells.to_event())

    def __repr__(self) -> str:
        given = [
            f"{name}={value!r}"
            for name in ("likelihood", "noise", "truncation", "columns")
            if (value := getattr(self, name))
        ]
        priors = [f"{name}={settings.show(setting)}" for name, setting in self._priors().items()]
        return f"IndianBuffet({', '.join(priors + given)})"
