"""The fit of a hierarchical mixture: a mixture's, with weights for each group."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Float

from stickbreak.inference.components.summaries import mapping
from stickbreak.inference.mixture import new_groups
from stickbreak.inference.mixture.predictive import Predictor
from stickbreak.inference.posterior import Arrays
from stickbreak.mixture_fit import MixtureFit
from stickbreak.models.base import InputError, NDArray
from stickbreak.models.grouped import HDPMixture
from stickbreak.models.hierarchy import is_dict_of_groups, is_list_of_groups, ungroup
from stickbreak.models.mixture import DPMixture, Groups, PreparedMixture
from stickbreak.models.table import Schema, as_frame
from stickbreak.results import Run, require_probability


class GroupedFit(MixtureFit):
    """`labels` run through the groups in the order given. Densities and simulated rows pool the fitted groups."""

    quantity_words: ClassVar[Mapping[str, str]] = {
        **MixtureFit.quantity_words,
        "group_concentration": "group concentration",
    }

    def __init__(
        self,
        run: Run,
        schema: Schema,
        values: Float[NDArray, "N D"],
        model: DPMixture | None,
        prepared: PreparedMixture | None,
        groups: Groups,
    ) -> None:
        super().__init__(run, schema, values, model, prepared)
        self.groups = groups

    def attach(self, model: DPMixture) -> None:
        assert isinstance(model, HDPMixture)
        super().attach(model)
        self._prepared = model.with_groups(self.prepared, self.groups)

    def describe_data(self) -> str:
        names = self.groups.names
        levels = (f"{len(level):,} by {name}" for name, level in zip(names.columns, names.parents(), strict=True))
        return f"{super().describe_data()} Groups: {', then '.join(levels)}."

    def group_weights(self, new: Any = None, quantile: float | None = None) -> pd.DataFrame:
        """Each group's posterior mean weight on each cluster, or that `quantile`, for the fitted groups or those of
        `new`. What a row is short of 1 is the chance of a new cluster."""
        overlap, names = self.clustering.overlap, self.groups.names
        if new is None:
            tables = self.run.posterior.spaced_states(len(overlap))[0]["group_table"][:, 1:]
            paths = list(names.paths[1:])
        else:
            tables = self._cluster_predictor_for(new)[0].states["group_table"]
            paths = names.locate(self._ungrouped(new)[1])[1]
        draws = np.exp(tables) @ mapping(overlap)
        if quantile is not None:
            require_probability(quantile)
        index = pd.MultiIndex.from_tuples(
            [(*path, *[""] * (len(names.columns) - len(path))) for path in paths], names=names.columns
        )
        weights = draws.mean(0) if quantile is None else np.quantile(draws, quantile, 0)
        return pd.DataFrame(weights, index if index.nlevels > 1 else index.get_level_values(0)).rename_axis(
            columns="cluster"
        )

    def new_groups(self, new: Any) -> list[str]:
        """The names of the groups among these rows that were not fitted."""
        names, fitted = self.groups.names, set(self.groups.names.paths)
        return ["/".join(path) for path in names.locate(self._ungrouped(new)[1])[1] if path not in fitted]

    def _ungrouped(self, new: Any) -> tuple[Any, pd.DataFrame]:
        names = self.groups.names
        if is_list_of_groups(new):
            if names.paths[1:] != tuple((str(number),) for number in range(len(names.paths) - 1)):
                raise InputError(f"the groups have names, so give a data frame with the column {names.columns[-1]!r}")
            return ungroup(new, names.columns)
        if is_dict_of_groups(new, names.columns):
            return ungroup(new, names.columns)
        frame, named = as_frame(new)
        label = "new"
        while (label,) in names.paths:
            label += " group"
        return ungroup(new, names.columns) if named else (new, pd.DataFrame(label, range(len(frame)), names.columns))

    def _located(self, predictor: Predictor, new: Any, adapt: bool) -> tuple[Predictor, Float[NDArray, "M D"]]:
        table, labels = self._ungrouped(new)
        values, (places, _, known) = self._encode(table), self.groups.names.locate(labels)
        if adapt:
            return new_groups.adapted(predictor, values, places, known), values
        return Predictor(predictor.prepared, predictor.states, known[places]), values

    def _observed(self) -> Arrays:
        return super()._observed() | {"group": self.groups.of_rows}

    def _axes(self) -> tuple[dict[str, list[str]], dict[str, Any]]:
        dims, coords = super()._axes()
        return dims | {"group": ["row"], "group_concentration": ["level"]}, coords | {
            "level": list(self.groups.names.columns)
        }
