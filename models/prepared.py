"""A table of numbers together with a program whose family has been scaled to it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from stickbreak.models.base import NDArray
from stickbreak.models.families.base import ConjugateFamily
from stickbreak.models.table import Schema


@dataclass(frozen=True, eq=False)
class Prepared:
    program: Any
    schema: Schema
    values: Float[NDArray, "N D"]
    """In the data's units, with NaN for a missing cell."""

    @cached_property
    def informative(self) -> Int[NDArray, "M"]:
        """The rows that inference visits. A row with no cell cannot change the posterior."""
        return np.flatnonzero(~np.isnan(self.values).all(1))

    @cached_property
    def fill(self) -> Float[NDArray, "D"]:
        middle = [np.nanquantile(column, 0.5, method="lower") for column in self.values.T]
        return self.standardise(np.array(middle))

    def checked(self, table: Any) -> Self:
        """A family knows its component's support only once it is bound, so the table is read again under it."""
        if not isinstance(self.program.family, ConjugateFamily):
            self.schema.encode(table, self.program.family)
        return self

    def standardise(self, values: Float[NDArray, "*N D"]) -> Float[NDArray, "*N D"]:
        centre, spread = self.program.family.units()
        return np.asarray((values - centre) / spread)

    def filled(self, values: Float[NDArray, "N D"]) -> Float[NDArray, "N D"]:
        """Rows in standard units, with their column's median in missing cells."""
        return np.where(np.isnan(values), self.fill, self.standardise(values))

    def log_jacobian(self, values: Float[NDArray, "N D"]) -> Float[NDArray, "N"]:
        """What turns a row's log density in standard units into one in the data's units."""
        return np.asarray(~np.isnan(values) @ -np.log(self.program.family.units()[1]))
