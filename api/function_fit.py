"""The fit of a user's own NumPyro function."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from jaxtyping import Float
from scipy.special import logsumexp

from stickbreak.inference.comparison import waic
from stickbreak.inference.function import Function
from stickbreak.inference.posterior import Arrays, Posterior
from stickbreak.inference.workers import Progress
from stickbreak.models.base import InputError, NDArray
from stickbreak.results import POINTWISE_CELLS, Fit, Run


class FunctionFit(Fit):
    def __init__(self, run: Run, observed: Arrays, function: Function | None) -> None:
        super().__init__(run)
        self.observed, self._function = observed, function

    @property
    def function(self) -> Function:
        if self._function is None:
            raise InputError("this needs the fitted function: open the file with load(path, model=..., data=...)")
        return self._function

    def row_scores(self, held_out: Any = None) -> Float[NDArray, "N"] | None:
        if held_out is None and (self._function is None or not self.observed):
            return None
        function = self.function if held_out is None else replace(self.function, arguments=(held_out,))
        posterior, rows = self.run.posterior, sum(array.size for array in function.observed.values())
        stride = int(np.ceil(np.prod(posterior.shape) / np.clip(POINTWISE_CELLS / max(rows, 1), 20, 4000)))
        draws = {name: value.reshape(-1, *value.shape[2:])[::stride] for name, value in posterior.quantities.items()}
        pointwise = np.hstack([site.reshape(len(site), -1) for site in function.log_likelihood(draws, 1).values()])
        return waic(pointwise) if held_out is None else logsumexp(pointwise, axis=0) - np.log(len(pointwise))

    def _observed(self) -> Arrays:
        return self.observed

    def _axes(self) -> tuple[dict[str, list[str]], dict[str, Any]]:
        return self.info["dims"], {}

    def _is_small(self) -> bool:
        cells = np.prod(self.run.posterior.shape) * sum(array.size for array in self.observed.values())
        return self._function is not None and bool(cells <= POINTWISE_CELLS)

    def _pointwise_tree(self) -> xr.DataTree:
        return self.to_tree(log_likelihood=self.function.log_likelihood(self.run.posterior.quantities, 2))

    def _extended(self, draws: int, progress: Progress) -> Posterior:
        return self.function.extend(self.run.method, self.run.posterior, draws, progress)
