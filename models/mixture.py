"""The Dirichlet process mixture."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy import optimize, stats

from stickbreak.models import concentration as settings
from stickbreak.models import kernel
from stickbreak.models.base import InputError, Module, NDArray, Sites, require_positive
from stickbreak.models.families.base import Family, column_names, require_family
from stickbreak.models.families.gaussian import Gaussian
from stickbreak.models.hierarchy import Grouping, Hierarchy
from stickbreak.models.prepared import Prepared
from stickbreak.models.random import categorical
from stickbreak.models.rows import Rows
from stickbreak.models.sticks import DEFAULT_TRUNCATION, StickBreaking, expected_clusters
from stickbreak.models.table import Schema

MAX_TRUNCATION = 2048
_GAMMA_SHAPE = 2.0


@dataclass(frozen=True, eq=False)
class MixtureProgram(Module):
    """The mixture with every setting resolved, as a NumPyro program of packed rows."""

    family: Family
    concentration: Any
    discount: float
    truncation: int
    hierarchy: Hierarchy | None = None

    @property
    def num_weights(self) -> int:
        """The vectors of weights: the sticks', and one for each group."""
        return int(self.hierarchy.spans[-1].stop) if self.hierarchy else 1

    @property
    def learns_concentration(self) -> bool:
        return settings.is_learned(self.concentration)

    def sticks(self, concentration: Any) -> StickBreaking:
        return StickBreaking(concentration, self.truncation, self.discount, validate_args=False)

    def prior(self) -> tuple[Float[Array, "*G T"], Sites]:
        concentration = settings.sample("concentration", self.concentration)
        log_weights = numpyro.sample("log_weights", self.sticks(concentration))
        if self.hierarchy:
            log_weights = self.hierarchy.prior(log_weights)
        return log_weights, self.family.sample_components(self.truncation)

    def __call__(self, rows: Rows) -> tuple[Float[Array, "*G T"], Sites]:
        log_weights, params = self.prior()
        numpyro.factor("likelihood", kernel.log_likelihood(self.family, params, log_weights, rows))
        return log_weights, params

    def simulate(
        self, key: PRNGKeyArray, log_weights: Float[Array, "*N T"], params: Sites, like: Float[Array, "N D"]
    ) -> Float[Array, "N D"]:
        """New rows, in standard units."""
        label_key, row_key = jax.random.split(key)
        labels = categorical(label_key, jnp.broadcast_to(jnp.exp(log_weights), (len(like), self.truncation)).T)
        return self.family.simulate(row_key, {name: value[labels] for name, value in params.items()}, like)


class Groups(NamedTuple):
    names: Grouping
    of_rows: Int[NDArray, "N"]


@dataclass(frozen=True, eq=False)
class PreparedMixture(Prepared):
    """A mixture together with its data."""

    program: MixtureProgram
    groups: Groups | None = None

    @cached_property
    def rows(self) -> Rows:
        return self.pack_rows(self.informative)

    def groups_at(self, rows: Any) -> Int[NDArray, "M"] | None:
        return self.groups.of_rows[rows] if self.groups else None

    def pack_rows(self, rows: Int[NDArray, "M"], size: int | None = None) -> Rows:
        return self.pack(self.values[rows], size, self.groups_at(rows))

    def pack(self, values: Float[NDArray, "N D"], size: int | None = None, groups: NDArray | None = None) -> Rows:
        return Rows.pack(self.standardise(values), self.fill, size, groups)


@dataclass(frozen=True, eq=False)
class DPMixture:
    """A Dirichlet process mixture, or with a discount a Pitman-Yor one. `model(data)` is a NumPyro program.

    Args:
        family: the distribution of a row within its cluster.
        concentration: a number, or a NumPyro distribution as its prior. The default is Gamma(2, 2).
        discount: in [0, 1). Above 0, cluster sizes follow a power law.
        truncation: the number of sticks. Left out, `sb.fit` grows it until it does not bind, and under
            NumPyro's own inference it is 32.
        expected_clusters: in place of `concentration`, the prior mean of the number of clusters in the data.
        columns: the columns to model. Left out, all that suit the family, apart from identifiers.
    """

    family: Family = field(default_factory=Gaussian)
    concentration: Any = None
    discount: float = 0.0
    truncation: int | None = None
    expected_clusters: float | None = None
    columns: Sequence[str] | None = None

    def __post_init__(self) -> None:
        require_family(self.family)
        if self.concentration is not None and self.expected_clusters is not None:
            raise InputError("give concentration or expected_clusters, not both")
        settings.check("concentration", self.concentration)
        require_positive("expected_clusters", self.expected_clusters)
        if not 0 <= self.discount < 1:
            raise InputError(f"discount must be at least 0 and below 1, not {self.discount}")
        if self.truncation is not None and self.truncation not in range(2, MAX_TRUNCATION + 1):
            raise InputError(f"truncation must be a whole number from 2 to {MAX_TRUNCATION}, not {self.truncation}")
        object.__setattr__(self, "truncation", self.truncation and int(self.truncation))
        object.__setattr__(self, "columns", column_names(self.columns, self.family))

    def __repr__(self) -> str:
        if self.expected_clusters is not None:
            prior = f"expected_clusters={self.expected_clusters:g}"
        else:
            prior = f"concentration={settings.show(self._concentration(0))}"
        given = (f", {name}={getattr(self, name)}" for name in ("discount", "truncation") if getattr(self, name))
        return f"DPMixture({self.family!r}, {prior}{''.join(given)})"

    @property
    def fixed_truncation(self) -> int | None:
        return self.truncation

    def prepare(self, data: Any) -> PreparedMixture:
        """Check the data, choose their columns and scale the prior to them."""
        if isinstance(data, PreparedMixture):
            return data
        schema = Schema.infer(data, self.family, self.columns)
        return self.prepare_values(schema.encode(data, self.family), schema).checked(data)

    def prepare_values(self, values: Float[NDArray, "N D"], schema: Schema) -> PreparedMixture:
        used = values[~np.isnan(values).all(1)]
        program = MixtureProgram(
            self.family.bind(used, schema.levels),
            self._concentration(len(used)),
            float(self.discount),
            self.truncation or DEFAULT_TRUNCATION,
        )
        return PreparedMixture(program, schema, values)

    def __call__(self, data: Any, simulate: bool = False) -> None:
        """The NumPyro program, with labels summed out. `simulate` draws a table like `data` as site "obs"."""
        prepared = self.prepare(data)
        program = replace(prepared.program, truncation=self.truncation or prepared.program.truncation)
        if simulate:
            log_weights, params = program.prior()
            like = jnp.asarray(prepared.filled(prepared.values))
            centre, spread = program.family.units()
            by_row = log_weights[prepared.groups.of_rows] if prepared.groups else log_weights
            rows = program.simulate(numpyro.prng_key(), by_row, params, like)
            numpyro.deterministic("obs", centre + spread * rows)
        else:
            log_weights, params = program(prepared.rows)
            numpyro.factor("units", prepared.log_jacobian(prepared.values).sum())
        numpyro.deterministic("weights", jnp.exp(log_weights))
        program.family.show(params)

    def _concentration(self, num_rows: int) -> Any:
        mean = 1.0 if self.expected_clusters is None else self._mean_for(self.expected_clusters, num_rows)
        return settings.resolve(self.concentration, settings.gamma_prior(_GAMMA_SHAPE, _GAMMA_SHAPE / mean))

    def _mean_for(self, clusters: float, num_rows: int) -> float:
        """The mean of the Gamma prior under which `clusters` are expected."""
        unit = stats.gamma.ppf((np.arange(1000) + 0.5) / 1000, _GAMMA_SHAPE) / _GAMMA_SHAPE

        def expected(log_mean: float) -> float:
            return float(expected_clusters(np.exp(log_mean) * unit, num_rows, self.discount).mean())

        low, high = -10.0, float(np.log(100 * num_rows))
        if not expected(low) < clusters < expected(high):
            raise InputError(
                f"expected_clusters must be above {expected(low):.1f} and below {expected(high):.1f} "
                f"for {num_rows} rows and a discount of {self.discount:g}, not {clusters:g}"
            )
        return float(np.exp(optimize.brentq(lambda log_mean: expected(log_mean) - clusters, low, high)))
