"""The base of families that model one column given the others, such as regressions."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Float, PRNGKeyArray

from stickbreak.models.base import InputError, NDArray, Sites
from stickbreak.models.families.base import Family
from stickbreak.models.random import portable
from stickbreak.models.rows import Rows


@dataclass(frozen=True, eq=False)
class ConditionalFamily(Family):
    """The last column is the response, and the others are covariates. Define `prior` and `response`.

    A missing response is summed out. A new row that lacks a covariate has a log density of NaN.
    """

    has_margins: ClassVar[bool] = False

    @abstractmethod
    def response(self, params: Sites, covariates: Float[Array, "D-1"]) -> dist.Distribution:
        """The distribution of one row's response, for the parameters of one component."""

    def bind(self, values: Float[NDArray, "N D"], levels: Sequence[Sequence[str]]) -> Self:
        if gaps := int(np.isnan(values[:, :-1]).any(1).sum()):
            raise InputError(f"{gaps:,} row(s) lack a covariate, which this family cannot sum out; fill or drop them")
        return super().bind(values, levels)

    def description_labels(self, columns: Sequence[str], levels: Sequence[Sequence[str]]) -> dict[str, Any]:
        return {"": columns[:-1]}

    def score(self, coefficients: Sites, block: Rows) -> Float[Array, "K B"]:
        def one(params: Sites, row: Float[Array, "D"]) -> Array:
            return jnp.asarray(self.response(params, row[:-1]).log_prob(row[-1]))

        every = jax.vmap(jax.vmap(one, (None, 1)), (0, None))(coefficients, block.values)
        return jnp.where(block.observed.all(0), every, 0)

    def log_base(self, block: Rows) -> Float[Array, "B"]:
        return jnp.where(block.observed[:-1].all(0), 0.0, jnp.nan)

    def simulate(self, key: PRNGKeyArray, params: Sites, like: Float[Array, "N D"]) -> Float[Array, "N D"]:
        def one(key: PRNGKeyArray, own: Sites, row: Float[Array, "D"]) -> Float[Array, "D"]:
            return row.at[-1].set(self.response(own, row[:-1]).sample(key))

        return jax.vmap(one)(jax.random.split(portable(key), len(like)), params, like)
