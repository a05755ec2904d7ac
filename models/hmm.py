"""The infinite hidden Markov model, and the finite one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jaxtyping import Float

from stickbreak.models import concentration as settings
from stickbreak.models.base import InputError, NDArray, settle_count
from stickbreak.models.families.base import Family, column_names, require_family
from stickbreak.models.families.discrete import Bernoulli, Categorical
from stickbreak.models.families.gaussian import Gaussian
from stickbreak.models.hierarchy import is_list_of_groups
from stickbreak.models.markov import MarkovProgram, PreparedMarkov, Series
from stickbreak.models.sequences import Layout, arrange, character_names, clocks, is_dict_of_sequences, is_text
from stickbreak.models.sticks import DEFAULT_TRUNCATION
from stickbreak.models.table import Schema

MAX_STATES = 256
MAX_CELLS = 200_000_000
"""Steps times states."""
_DWELL_SHAPE = 5.0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MarkovModel:
    """What both models share. `model(data)` is a NumPyro program.

    The data are one sequence (an array, a data frame or a text) or a list of them.

    Args:
        family: the distribution of a step given its state. Left out, Gaussian, or Bernoulli for 0s and 1s, or
            Categorical for text and for labels without numbers.
        transition_concentration: how alike the states are in where they lead. A number fixes it, and a NumPyro
            distribution is its prior. The default is Gamma(2, 0.5).
        stickiness: the share of each row's prior that is set aside for staying, in [0, 1). A number fixes it, and
            a NumPyro distribution is its prior. The default is uniform.
        expected_dwell: in place of `stickiness`, the prior mean of the steps that a visit to a rare state lasts.
        sequence: the column that says which sequence a row belongs to.
        time: the column that orders the rows.
        columns: the columns to model. Left out, all that suit the family, apart from identifiers and clocks.
        alphabet: characters or labels that may occur in new data although the fitted data lack them.
    """

    family: Family | None = None
    transition_concentration: Any = None
    stickiness: Any = None
    expected_dwell: float | None = None
    sequence: str | None = None
    time: str | None = None
    columns: Sequence[str] | None = None
    alphabet: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.family is not None:
            require_family(self.family, in_time=True)
        settings.check("transition_concentration", self.transition_concentration)
        if self.stickiness is not None and self.expected_dwell is not None:
            raise InputError("give stickiness or expected_dwell, not both")
        if self.stickiness is not None:
            settings.check_share("stickiness", self.stickiness)
        if self.expected_dwell is not None and not 1 < self.expected_dwell <= 1e6:
            raise InputError(f"expected_dwell must be above 1 and at most a million steps, not {self.expected_dwell}")
        columns = column_names(self.columns, self.family or Gaussian())
        roles = {name: str(value) for name in ("sequence", "time") if (value := getattr(self, name)) is not None}
        named = [*roles.values(), *(columns or (self.family and self.family.named_columns()) or ())]
        if len(set(named)) < len(named):
            raise InputError("the sequence column, the time column and the modelled columns must all differ")
        vars(self).update(roles, columns=columns, alphabet=self.alphabet and tuple(map(str, self.alphabet)))

    def _show(self, *own: str) -> str:
        staying = f"stickiness={settings.show(self._stickiness())}"
        parts = [
            *([repr(self.family)] if self.family else []),
            *own,
            f"transition_concentration={settings.show(self._transition_concentration())}",
            staying if self.expected_dwell is None else f"expected_dwell={self.expected_dwell:g}",
        ]
        return f"{type(self).__name__}({', '.join(parts)})"

    def _transition_concentration(self) -> Any:
        return settings.resolve(self.transition_concentration, settings.gamma_prior(2, 0.5))

    def _stickiness(self) -> Any:
        # Under Beta(a, b), the mean of 1 / (1 - stickiness) is 1 + a / (b - 1).
        dwell = self.expected_dwell
        shapes = (1, 1) if dwell is None else ((dwell - 1) * (_DWELL_SHAPE - 1), _DWELL_SHAPE)
        return settings.resolve(self.stickiness, dist.Beta(*map(np.float64, shapes), validate_args=False))

    def _top_concentration(self) -> Any:
        return None

    @property
    def fixed_truncation(self) -> int | None:
        """The number of states or sticks, unless inference may choose it."""
        raise NotImplementedError

    def prepare(self, data: Any) -> PreparedMarkov:
        """Check the data, put them in order, choose their columns and scale the prior to them."""
        if isinstance(data, PreparedMarkov):
            return data
        table, layout = arrange(data, self.sequence, self.time)
        skipped = clocks(table, layout)
        family = self.family or (Categorical() if is_text(data) else _family_for_columns(table, self.columns, skipped))
        schema = Schema.infer(table, family, self.columns, skipped)
        if self.alphabet:
            extra = {
                name for label in self.alphabet for name in (character_names(label) if len(label) == 1 else [label])
            }
            levels = (tuple(sorted({*seen, *extra})) if seen else () for seen in schema.levels)
            schema = replace(schema, levels=tuple(levels))
        return self.prepare_values(schema.encode(table, family)[layout.rows], schema, layout).checked(table)

    def prepare_values(self, values: Float[NDArray, "N D"], schema: Schema, layout: Layout) -> PreparedMarkov:
        family = self.family or _default_family(values, schema)
        states = self.fixed_truncation or DEFAULT_TRUNCATION
        require_room(len(values), states)
        series = Series(values, layout, family.lags)
        if np.isnan(series.lagged[series.scored]).all(0).any():
            raise InputError(f"some column has no value that follows {family.lags} complete step(s) of its sequence")
        priors = self._top_concentration(), self._transition_concentration(), self._stickiness()
        program = MarkovProgram(family.bind(series.lagged[series.scored], schema.levels), *priors, states)
        return PreparedMarkov(program, schema, values, layout)

    def encode(self, data: Any, prepared: PreparedMarkov) -> Series:
        """New sequences, read as the fitted ones were. A table without the sequence column is one sequence,
        and an array is already in order."""
        names = _column_names(data)
        table, layout = arrange(data, self.sequence if self.sequence in names else None, self.time if names else None)
        family = prepared.program.family
        return Series(prepared.schema.encode(table, family)[layout.rows], layout, family.lags)

    def __call__(self, data: Any, simulate: bool = False) -> None:
        """The NumPyro program, with states summed out. `simulate` draws "obs" and "states" like `data`'s."""
        prepared = self.prepare(data)
        program = replace(prepared.program, truncation=self.fixed_truncation or prepared.program.truncation)
        if simulate:
            table, params = program.prior()
            starts = prepared.layout.starts
            like = jnp.asarray(prepared.template(prepared.filled_rows(prepared.series), starts))
            states, values = program.simulate(numpyro.prng_key(), table, params, starts, like)
            centre, spread = program.family.units()
            numpyro.deterministic("states", states)
            numpyro.deterministic("obs", centre + spread * values)
        else:
            table, params = program(prepared.rows)
            numpyro.factor("units", prepared.step_jacobians(prepared.series).sum())
        numpyro.deterministic("initial", jnp.exp(table[0]))
        numpyro.deterministic("transitions", jnp.exp(table[1:]))
        program.family.show(params)


@dataclass(frozen=True, eq=False, repr=False)
class InfiniteHMM(MarkovModel):
    """The sticky HDP-HMM, whose number of states is learned. `MarkovModel` has the other arguments.

    Args:
        concentration: of the sticks that all transitions share. A number, or a prior; the default is Gamma(2, 2).
        truncation: the number of sticks. Left out, `sb.fit` grows it until it does not bind, and under NumPyro's
            own inference it is 32.
    """

    family: Family | None = None
    concentration: Any = field(default=None, kw_only=True)
    truncation: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        settings.check("concentration", self.concentration)
        settle_count(self, "truncation", 2, MAX_STATES)

    def __repr__(self) -> str:
        sticks = [f"truncation={self.truncation}"] if self.truncation else []
        return self._show(f"concentration={settings.show(self._top_concentration())}", *sticks)

    def _top_concentration(self) -> Any:
        return settings.resolve(self.concentration, settings.gamma_prior(2, 2))

    @property
    def fixed_truncation(self) -> int | None:
        return self.truncation


@dataclass(frozen=True, eq=False, repr=False, init=False)
class HMM(MarkovModel):
    """A hidden Markov model with `num_states` states, some of which may go unused. `MarkovModel` has the rest."""

    num_states: int

    def __init__(self, num_states: int, family: Family | None = None, **options: Any) -> None:
        object.__setattr__(self, "num_states", num_states or 0)
        settle_count(self, "num_states", 1, MAX_STATES)
        super().__init__(family=family, **options)

    def __repr__(self) -> str:
        return self._show(f"num_states={self.num_states}")

    @property
    def fixed_truncation(self) -> int:
        return self.num_states


def _column_names(data: Any) -> list[str]:
    parts = list(data.values()) if is_dict_of_sequences(data) else data if is_list_of_groups(data) else [data]
    return list(map(str, parts[0])) if isinstance(parts[0], pd.DataFrame | dict) and not is_text(data) else []


def require_room(steps: int, states: int) -> None:
    if steps * states > MAX_CELLS:
        raise InputError(
            f"{steps:,} steps of {states} states are over the limit of {MAX_CELLS:,} in all; use fewer of either"
        )


def _default_family(values: Float[NDArray, "N D"], schema: Schema) -> Family:
    if any(schema.levels):
        return Categorical()
    return Bernoulli() if (np.isin(values, (0, 1)) | np.isnan(values)).all() else Gaussian()


def _family_for_columns(table: Any, columns: Sequence[str] | None, skipped: Collection[str]) -> Family:
    """Labels are modelled where there are no numbers."""
    reasons = Schema.reasons_to_skip(table, Gaussian())
    found = {reason for name, reason in reasons.items() if (name in columns if columns else name not in skipped)}
    return Categorical() if None not in found and found & {"text", "true or false"} else Gaussian()
