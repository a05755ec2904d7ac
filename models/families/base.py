"""What a mixture needs to know about its components.

Shapes: K components, D columns, B rows of a block, F sufficient statistics, H hyperparameters.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from stickbreak.models.base import InputError, Module, NDArray, Sites
from stickbreak.models.random import portable
from stickbreak.models.rows import Rows


@dataclass(frozen=True, eq=False)
class Family(Module, ABC):
    """A distribution for one row, with a prior on its parameters.

    `prior` and `component` are enough for NUTS and for SVI with an autoguide.
    """

    dim: int = field(default=0, kw_only=True, repr=False)
    """The number of columns, set by `bind`."""

    expects: ClassVar[str] = "a number"
    """Ends the sentence "... is not" in the error about a cell that `accepts` refuses."""
    categorical: ClassVar[bool] = False
    """Whether columns hold labels, which reach the family as the codes 0, 1, 2, ..."""
    continuous: ClassVar[bool] = True
    has_margins: ClassVar[bool] = True
    """Whether a column has a density of its own, rather than one given the rest of its row."""

    @abstractmethod
    def prior(self, num_components: int, hyper: Float[Array, "H"]) -> Sites:
        """Sample the components' NumPyro sites, each with K on its first axis, and return them by name."""

    def component(self, params: Sites) -> dist.Distribution:
        """The distribution of a row, of shape (..., D), for parameters with any leading axes."""
        raise NotImplementedError(f"{type(self).__name__} must define component(params)")

    def sample_components(self, num_components: int) -> Sites:
        """The sites of the hyperparameters, then those of `prior`."""
        means, scales = self.hyperprior()
        hyper = numpyro.sample("hyper", dist.Normal(means, scales).to_event(1)) if len(means) else jnp.zeros(0)
        return self.prior(num_components, hyper)

    def show(self, params: Sites) -> None:
        """Add what `describe` gives to a NumPyro trace."""
        for name, value in self.describe(params).items():
            if name not in params:
                numpyro.deterministic(name, value)

    # The data.

    @property
    def lags(self) -> int:
        """How many earlier steps come before a row's own columns."""
        return 0

    def named_columns(self) -> tuple[str, ...] | None:
        """The columns that the family itself asks for, if it names any."""
        return None

    def for_column(self, index: int) -> Family:
        return self

    def accepts(self, values: Float[NDArray, "N"]) -> Bool[NDArray, "N"]:
        """Which of a column's values the family can have, in the data's units."""
        return np.ones(len(values), bool)

    def outside_support(self, values: Float[NDArray, "N D"]) -> Bool[NDArray, "N D"]:
        """Once bound: the cells that the default `score` rules out under any parameters."""
        if type(self).score is not Family.score:
            return np.zeros(values.shape, bool)

        def support_of_draw() -> Any:
            law = self.component(self.coefficients(numpyro.handlers.seed(self.sample_components, 0)(1)))
            return law.support if law._validate_args else dist.constraints.real

        support, (centre, spread) = jax.eval_shape(numpyro.handlers.block(support_of_draw)), self.units()
        if jax.tree.leaves(support):  # its ends may be parameters
            return np.zeros(values.shape, bool)
        with jax.ensure_compile_time_eval():
            inside = np.reshape(support((values - centre) / spread), (len(values), -1))
        seen = ~np.isnan(values)
        return np.asarray(~inside & seen & (seen.all(1, keepdims=True) | (support.event_dim == 0)))

    def bind(self, values: Float[NDArray, "N D"], levels: Sequence[Sequence[str]]) -> Self:
        """A copy with whatever the family takes from the data. `levels` has each column's labels."""
        return replace(self, dim=values.shape[1])

    def units(self) -> tuple[Float[Any, "D"], Float[Any, "D"]]:
        """The centre and spread that turn the data's units into those that the family works in."""
        return np.zeros(self.dim), np.ones(self.dim)

    def coordinates(self, values: Float[NDArray, "N D"]) -> Float[NDArray, "N E"]:
        """Points whose distances suggest starting clusters."""
        spread = values.std(0)
        return np.asarray(values / np.where(spread > 0, spread, 1))

    def for_prediction(self) -> Self:
        """The family without terms that apply only to the rows it is fitted to."""
        return self

    # The likelihood: log p(row | component) = score(coefficients(params), block) + log_base(block).

    def coefficients(self, params: Sites) -> Any:
        """Whatever can be worked out once for all rows."""
        return params

    def score(self, coefficients: Any, block: Rows) -> Float[Array, "K B"]:
        component = self.component({name: value[:, None] for name, value in coefficients.items()})
        log_prob = component.log_prob(block.values.T)
        if not component.event_shape:
            return jnp.where(block.observed.T, log_prob, 0).sum(-1)
        if block.most_missing:
            raise NotImplementedError(f"{type(self).__name__} must define score() to sum out missing cells")
        return jnp.asarray(log_prob)

    def log_base(self, block: Rows) -> Float[Array, "B"]:
        return jnp.zeros(block.weight.shape)

    def simulate(self, key: PRNGKeyArray, params: Sites, like: Float[Array, "N D"]) -> Float[Array, "N D"]:
        """One row from each of N components. `like` supplies what the model conditions on."""
        return jnp.asarray(self.component(params).sample(portable(key)), float).reshape(like.shape)

    def describe(self, params: Sites) -> Sites:
        """The parameters as people read them, in the data's units."""
        return params

    def description_labels(self, columns: Sequence[str], levels: Sequence[Sequence[str]]) -> dict[str, Any]:
        """Labels for the second axis of those entries of `describe` where it is not the columns."""
        return {}

    # Hyperparameters that the components share.

    def hyperprior(self) -> tuple[Float[Any, "H"], Float[Any, "H"]]:
        """The means and standard deviations of independent normal priors."""
        return np.zeros(0), np.ones(0)

    def hyper_log_likelihood(
        self, hyper: Float[Array, "M H"], coefficients: Any, used: Float[Array, "K"]
    ) -> Float[Array, "M H"]:
        """The log prior of the `used` components, as one term for each hyperparameter."""
        return jnp.zeros_like(hyper)

    def log_step_scales(self, params: Sites) -> Sites:
        """For NUTS: the log of how far one row lets a site move, where that is far from 1."""
        return {}


@dataclass(frozen=True, eq=False)
class ConjugateFamily(Family):
    """A family whose score is `coefficients @ statistics` and whose prior is conjugate.

    It adds Gibbs sampling, natural-gradient SVI and the split-merge moves of NUTS.
    """

    @abstractmethod
    def statistics(self, block: Rows) -> Float[Array, "F B"]:
        """Each row's sufficient statistics. Missing cells add nothing, unless `impute` fills them."""

    @abstractmethod
    def coefficients(self, params: Sites) -> Float[Array, "K F"]: ...

    @abstractmethod
    def log_evidence(self, hyper: Float[Array, "H"], statistics: Float[Array, "K F"]) -> Float[Array, "K"]:
        """log E[exp(coefficients @ statistics)] under the prior."""

    @abstractmethod
    def sample_posterior(
        self, key: PRNGKeyArray, hyper: Float[Array, "H"], statistics: Float[Array, "K F"]
    ) -> Sites: ...

    def score(self, coefficients: Float[Array, "K F"], block: Rows) -> Float[Array, "K B"]:
        return coefficients @ self.statistics(block)

    def impute(
        self, key: PRNGKeyArray, coefficients: Float[Array, "K F"], labels: Int[Array, "B"], block: Rows
    ) -> Rows:
        """Draw the missing cells that `statistics` cannot leave out."""
        return block

    def expected_coefficients(self, hyper: Float[Array, "H"], statistics: Float[Array, "K F"]) -> Float[Array, "K F"]:
        """The posterior mean of the coefficients, which is the gradient of the log evidence."""
        mean: Array = jax.grad(lambda totals: self.log_evidence(hyper, totals).sum())(statistics)
        return mean


def require_family(family: Any, in_time: bool = False) -> None:
    if not isinstance(family, Family):
        raise InputError(f"family must be an instance such as Gaussian(), not {family!r}")
    if family.lags and not in_time:
        raise InputError(f"{type(family).__name__} needs steps in time: give it alone to InfiniteHMM or HMM")


def column_names(columns: Sequence[str] | None, family: Family) -> tuple[str, ...] | None:
    if columns is None:
        return None
    names = tuple(map(str, [columns] if isinstance(columns, str) else columns))
    if not names or len(set(names)) < len(names) or family.named_columns():
        raise InputError("columns must list each column once, and a Product names its own")
    return names
