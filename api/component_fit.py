"""What the fits of mixtures and hidden Markov models share."""

from typing import Any

import pandas as pd
import xarray as xr
from jaxtyping import Float

from stickbreak.inference.components import run as inference
from stickbreak.inference.components import summaries
from stickbreak.inference.posterior import Arrays, Posterior
from stickbreak.inference.workers import Progress
from stickbreak.models.base import InputError, NDArray, require_count
from stickbreak.models.table import Schema
from stickbreak.results import NO_MODEL, POINTWISE_CELLS, ModelFit, Run


class ComponentFit[Model: inference.Model, Data: inference.Data](ModelFit[Model]):
    def __init__(
        self, run: Run, schema: Schema, values: Float[NDArray, "N D"], model: Model | None, prepared: Data | None
    ) -> None:
        super().__init__(run, model)
        self.schema, self.values, self._prepared = schema, values, prepared

    @property
    def prepared(self) -> Data:
        if self._prepared is None:
            raise InputError(NO_MODEL)
        return self._prepared

    @property
    def columns(self) -> list[str]:
        """The columns that were modelled."""
        return list(self.schema.columns)

    @property
    def left_out(self) -> dict[str, str]:
        """The other columns, each with the reason."""
        return dict(self.schema.left_out)

    def _number_in_use(self, noun: str, min_size: int) -> pd.Series:
        require_count("min_size", min_size)
        posterior = self.run.posterior
        counted = (
            posterior.quantities[f"num_{noun}"] if min_size == 1 else (posterior.states["counts"] >= min_size).sum(-1)
        )
        shares = pd.Series(counted.ravel(), name=noun).value_counts(normalize=True)
        return shares.sort_index().rename("probability")

    def _components(self, states: Arrays, variables: dict[str, Any]) -> xr.Dataset:
        coords = {}
        for name, value in summaries.describe(self.prepared, states).items():
            axes = [f"{name}_{axis}" for axis in ("column", "column_2", "column_3")[: value.ndim - 2]]
            variables[name] = (("sample", "stick", *axes), value)
            for axis, width in zip(axes, value.shape[2:], strict=True):
                coords[axis] = summaries.parameter_labels(self.prepared, name, width)
        return xr.Dataset(variables, coords)

    def _axes(self) -> tuple[dict[str, list[str]], dict[str, Any]]:
        coords = {"column": self.columns, "probe": range(len(self.info["probe_rows"]))}
        return {"log_density": ["probe"], "obs": ["row", "column"]}, coords

    def _is_small(self) -> bool:
        return self.has_model and self.run.posterior.num_states * len(self.values) <= POINTWISE_CELLS

    def _extended(self, draws: int, progress: Progress) -> Posterior:
        return inference.extend(self.model, self.prepared, self.run.method, self.run.posterior, draws, progress)
