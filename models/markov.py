"""The NumPyro program of a hidden Markov model, and its data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from stickbreak.models import concentration as settings
from stickbreak.models.base import Module, NDArray, Sites
from stickbreak.models.chain import kernel
from stickbreak.models.dirichlet import log_dirichlet
from stickbreak.models.families.base import Family
from stickbreak.models.kernel import log_likelihood
from stickbreak.models.prepared import Prepared
from stickbreak.models.sequences import Layout, with_lags
from stickbreak.models.steps import Steps, expectation
from stickbreak.models.sticks import StickBreaking

VARIATES = "transition_variates"


class Dynamics(NamedTuple):
    """What the rows of the table share."""

    concentration: Float[Any, ""]
    log_weights: Float[Any, "K"]
    transition_concentration: Float[Any, ""]
    stickiness: Float[Any, ""]

    @property
    def log_shapes(self) -> Float[Array, "1+K K"]:
        """alpha x weights, plus kappa = alpha x the odds of the stickiness for staying."""
        size = len(self.log_weights)
        staying = jnp.logaddexp(self.log_weights, jax.scipy.special.logit(self.stickiness))
        shares = jnp.where(np.eye(1 + size, size, -1, bool), staying, self.log_weights)
        return jnp.log(self.transition_concentration) + shares


@dataclass(frozen=True, eq=False)
class MarkovProgram(Module):
    """A hidden Markov model with every setting resolved, as a NumPyro program of packed steps."""

    family: Family
    concentration: Any
    """None where the states are a fixed number, of equal weight."""
    transition_concentration: Any
    stickiness: Any
    truncation: int

    discount: ClassVar[float] = 0.0

    @property
    def is_infinite(self) -> bool:
        return self.concentration is not None

    @property
    def learns_concentration(self) -> bool:
        return settings.is_learned(self.concentration)

    @property
    def learned(self) -> list[str]:
        return [name for name in Dynamics._fields if settings.is_learned(getattr(self, name, None))]

    @property
    def equal_weights(self) -> Float[NDArray, "K"]:
        return np.full(self.truncation, -np.log(self.truncation))

    def sticks(self, concentration: Any) -> StickBreaking:
        return StickBreaking(concentration, self.truncation, validate_args=False)

    def prior(self) -> tuple[Float[Array, "1+K K"], Sites]:
        concentration = settings.sample("concentration", self.concentration)
        dynamics = Dynamics(
            concentration,
            numpyro.sample("log_weights", self.sticks(concentration)) if self.is_infinite else self.equal_weights,
            settings.sample("transition_concentration", self.transition_concentration),
            settings.sample("stickiness", self.stickiness),
        )
        return log_dirichlet(VARIATES, dynamics.log_shapes), self.family.sample_components(self.truncation)

    def __call__(self, steps: Steps, copies: float = 1.0) -> tuple[Float[Array, "1+K K"], Sites]:
        """A minibatch stands for `copies` of itself."""
        table, params = self.prior()
        numpyro.factor("likelihood", copies * log_likelihood(self.family, params, table, steps, expectation))
        return table, params

    def simulate(
        self, key: PRNGKeyArray, table: Float[Array, "1+K K"], params: Sites, starts: Bool[Any, "N"], like: Any
    ) -> tuple[Int[Array, "N"], Float[Array, "N D"]]:
        """States, and values in standard units. `like` has what a family conditions on, or NaN for a drawn lag."""
        path_key, value_key = jax.random.split(key)
        states = kernel.sample_path(path_key, kernel.Chain(jnp.where(starts[:, None], table[0], 0), table[1:], starts))
        return states, self.family.simulate(value_key, {name: value[states] for name, value in params.items()}, like)


@dataclass(frozen=True, eq=False)
class Series:
    """Sequences as numbers, in the data's units."""

    values: Float[NDArray, "N D"]
    layout: Layout
    lags: int

    @cached_property
    def lagged(self) -> Float[NDArray, "N (p+1)*D"]:
        return with_lags(self.values, self.layout, self.lags)

    @cached_property
    def scored(self) -> Bool[NDArray, "N"]:
        """The steps with a cell of their own and all their lags. The model is conditional on the others."""
        missing, dim = np.isnan(self.lagged), self.values.shape[1]
        return np.asarray(~missing[:, -dim:].all(1) & ~missing[:, :-dim].any(1))


@dataclass(frozen=True, eq=False)
class PreparedMarkov(Prepared):
    """A hidden Markov model together with its data, whose rows are in order of sequence and time."""

    program: MarkovProgram
    layout: Layout

    @cached_property
    def series(self) -> Series:
        return Series(self.values, self.layout, self.program.family.lags)

    @cached_property
    def informative(self) -> Int[NDArray, "N"]:
        """Even a missing step takes time to pass."""
        return np.arange(len(self.values))

    @cached_property
    def rows(self) -> Steps:
        return self.pack(self.series)

    def standard_rows(self, series: Series, at: Any = ...) -> Float[NDArray, "n (p+1)*D"]:
        lagged = series.lagged[at]
        return self.standardise(lagged.reshape(len(lagged), -1, len(self.fill))).reshape(lagged.shape)

    def filled_rows(self, series: Series, at: Any = ...) -> Float[NDArray, "n (p+1)*D"]:
        """A missing lag takes the step's own value, and failing that the column's median."""
        standard = self.standard_rows(series, at)
        own = np.tile(self.filled(series.values[at]), 1 + series.lags)
        return np.where(np.isnan(standard), own, standard)

    def template(self, rows: Float[NDArray, "n (p+1)*D"], starts: Bool[NDArray, "n"]) -> Float[NDArray, "n (p+1)*D"]:
        """Filled rows as `like`, for simulating sequences that keep only their first step's lags."""
        drawn = ~starts[:, None] & (np.arange(rows.shape[-1]) < rows.shape[-1] - len(self.fill))
        return np.where(drawn, np.nan, rows)

    def step_jacobians(self, series: Series) -> Float[NDArray, "N"]:
        return np.asarray(self.log_jacobian(series.values) * series.scored)

    def pack(self, series: Series, at: Int[NDArray, "n"] | None = None, size: int | None = None) -> Steps:
        """All steps, or those `at` these positions, where -1 is padding. A jump in position cuts the chain."""
        at = np.arange(len(series.values)) if at is None else at
        standard, scored = self.standard_rows(series, at), series.scored[at] & (at >= 0)
        fill = np.resize(self.fill, standard.shape[1])
        standard[~scored] = fill
        steps, opens = Steps.pack(standard, fill, size), series.layout.starts[at] & (at >= 0)

        def blocks(flags: Bool[NDArray, "n"]) -> Bool[NDArray, "blocks B"]:
            return np.pad(flags, (0, steps.weight.size - len(at))).reshape(steps.weight.shape)

        linked = (np.diff(at, prepend=-3) == 1) & ~opens
        longest = np.diff(np.flatnonzero(np.r_[~linked, True])).max()
        reach = 1 << int((longest - 1) // steps.weight.shape[1]).bit_length()  # rounded up, to share compiled code
        return replace(steps, weight=1.0 * blocks(scored), opens=blocks(opens), linked=blocks(linked), reach=reach)
