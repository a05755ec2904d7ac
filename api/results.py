"""What every fit can do: summarise, diagnose, extend, report and save."""

import hashlib
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import arviz_base
import jax
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from stickbreak.inference import diagnostics
from stickbreak.inference.methods import Method
from stickbreak.inference.posterior import SAMPLERS, Arrays, Posterior, scalars
from stickbreak.inference.workers import Progress
from stickbreak.models.base import InputError, NDArray, require_count
from stickbreak.progress import progress_bar

type FilePath = str | PathLike[str]
POINTWISE_CELLS = 2e7
"""The largest draws-by-rows array that is built without being asked for."""
MAX_DENSE_CELLS = 1e9
NO_MODEL = "this fit has its own family or prior: open the file with load(path, model=...)"


@dataclass(frozen=True)
class Run:
    """A posterior, and how it was obtained."""

    posterior: Posterior
    method: Method
    seed: int
    seconds: float
    model_name: str
    data_fingerprint: str


def fingerprint(data: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(data):
        array = np.asarray(leaf)
        digest.update(str(array.shape).encode())
        if array.dtype.kind in "biuf":
            digest.update(np.ascontiguousarray(np.where(np.isnan(array), np.nan, array + 0.0), float).data)
        else:
            digest.update(repr(array.tolist()).encode())
    return digest.hexdigest()


def tree_name(site: str) -> str:
    """NumPyro's scopes put "/" in a name, which a DataTree and netCDF forbid."""
    return site.replace("/", ".")


def require_probability(prob: float) -> None:
    if not 0 < prob < 1:
        raise InputError(f"prob must lie between 0 and 1, not {prob}")


def require_dense(rows: int, columns: float, advice: str) -> None:
    if rows * columns > MAX_DENSE_CELLS:
        raise InputError(
            f"this takes {rows:,} x {columns:,.0f} numbers, over the limit of {MAX_DENSE_CELLS:,.0f}; {advice}"
        )


def approximation(fit: Fit) -> int:
    """Sorts samplers before SVI, and that before point estimates."""
    return {"svi": 1, "map": 2}.get(fit.method, 0)


class Fit(ABC):
    """The result of `stickbreak.fit`."""

    quantity_words: ClassVar[Mapping[str, str]] = {}
    """How a verdict names the invariant quantities, most telling first."""

    def __init__(self, run: Run) -> None:
        self.run = run

    @property
    def method(self) -> str:
        return self.run.method.name

    @property
    def seconds(self) -> float:
        """Wall time, compiling included."""
        return self.run.seconds

    @property
    def info(self) -> dict[str, Any]:
        """What was chosen or found along the way: truncation, warm-up, moves, guide, steps and so on."""
        return dict(self.run.posterior.info)

    @property
    def title(self) -> str:
        return type(self.run.method).__name__

    def __repr__(self) -> str:
        chains, draws = self.run.posterior.shape
        problems = ", ".join(finding.check for finding in self.diagnose().problems)
        state = f"diagnose() fails: {problems}" if problems else "diagnose() passes"
        size = "a point estimate" if self.method == "map" else f"{chains} x {draws} draws"
        heading = f"<{self.title} fit of {self.run.model_name}: {size}; {state}>"
        return f"{heading}\n{self.describe_data()}".strip()

    def describe_data(self) -> str:
        return ""

    @cached_property
    def idata(self) -> xr.DataTree:
        """The posterior for ArviZ. On large data it lacks the pointwise groups: see `pointwise`."""
        return self._pointwise_tree() if self._is_small() else self.to_tree()

    def pointwise(self) -> xr.DataTree:
        """`idata` with the `log_likelihood` group that `loo` needs, whatever its size."""
        return self.idata if self._is_small() else self._pointwise_tree()

    def to_tree(self, stride: int = 1, **groups: Arrays) -> xr.DataTree:
        """The draws, observed data and further `groups` as a DataTree."""
        posterior = self.run.posterior
        drawn = {"posterior": posterior.quantities, "sample_stats": posterior.stats}
        thinned = {group: {name: v[:, ::stride] for name, v in arrays.items()} for group, arrays in drawn.items()}
        contents = {
            group: {tree_name(name): value for name, value in arrays.items()}
            for group, arrays in (thinned | {"observed_data": self._observed()} | groups).items()
            if arrays
        }
        dims, coords = self._axes()
        dims = {tree_name(name): list(map(tree_name, axes)) for name, axes in dims.items()}
        tree: xr.DataTree = arviz_base.from_dict(contents, dims=dims, coords=coords, check_conventions=False)
        tree["posterior"].attrs.update(inference_library="stickbreak", method=self.method, info=json.dumps(self.info))
        return tree

    def _with_pointwise(self, log_likelihood: Float[NDArray, "S N"], unit: str, names: Any = None) -> xr.DataTree:
        """The draws whose states were kept, with the log-likelihood under each. `names` label its columns."""
        tree = self.to_tree(self.run.posterior.stride)
        pointwise = log_likelihood.reshape(self.run.posterior.shape[0], -1, log_likelihood.shape[1])
        coords = dict(zip(("chain", "draw", unit), map(range, pointwise.shape), strict=True))
        coords |= {} if names is None else {unit: names}
        tree["log_likelihood"] = xr.Dataset({"obs": (tuple(coords), pointwise)}, coords)
        return tree

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """Means and central intervals of the invariant quantities, with R-hat and ESS for a sampler."""
        require_probability(prob)
        rows = {
            name: (draws.mean(), draws.std(), *np.quantile(draws + 0.0, [(1 - prob) / 2, (1 + prob) / 2]))
            for name, draws in scalars(self.run.posterior.invariants).items()
        }
        table = pd.DataFrame.from_dict(rows, orient="index", columns=["mean", "sd", "lower", "upper"])
        if self.method == "map":
            return table.assign(sd=np.nan, lower=np.nan, upper=np.nan)
        return table.join(diagnostics.mixing_table(self.run.posterior)) if self.method in SAMPLERS else table

    def diagnose(self) -> diagnostics.Diagnosis:
        """Whether the inference can be trusted (`.ok`), with a finding in plain words for each check."""
        return self._diagnosis

    @cached_property
    def _diagnosis(self) -> diagnostics.Diagnosis:
        return diagnostics.diagnose(self.run.posterior)

    def extend(self, draws: int | None = None, *, progress: bool = True) -> Self:
        """Add `draws` to each chain, by default as many again. The fit changes in place and is returned."""
        require_count("draws", draws)
        started, (chains, so_far) = time.perf_counter(), self.run.posterior.shape
        with progress_bar(self.title, progress) as bar:
            bar.begin("sampling further", chains * (draws or so_far))
            posterior = self._extended(draws or so_far, bar)
        self.run = replace(self.run, posterior=posterior, seconds=self.seconds + time.perf_counter() - started)
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)
        return self

    def save(self, path: FilePath) -> Path:
        """Write the fit as netCDF, for `stickbreak.load`. An earlier file is replaced only once this is whole."""
        from stickbreak.io.fits import save

        return save(self, path)

    def report(self, path: FilePath) -> Path:
        """Write a self-contained HTML report."""
        from stickbreak.report.pages import write_fit_report

        return write_fit_report(self, path)

    def further_scores(self, fits: Sequence[Fit], held_out: Any) -> list[dict[str, float]]:
        """More columns of a comparison's scores, for fits of which this is the first."""
        return [{} for _ in fits]

    @abstractmethod
    def row_scores(self, held_out: Any = None) -> Float[NDArray, "N"] | None:
        """Log predictive densities of held-out rows, or without any, their WAIC estimate from fitted rows."""

    @abstractmethod
    def _observed(self) -> Arrays: ...

    @abstractmethod
    def _axes(self) -> tuple[dict[str, list[str]], dict[str, Any]]:
        """Dimension names by variable, and coordinates by dimension."""

    @abstractmethod
    def _is_small(self) -> bool: ...

    @abstractmethod
    def _pointwise_tree(self) -> xr.DataTree: ...

    @abstractmethod
    def _extended(self, draws: int, progress: Progress) -> Posterior: ...


class ModelFit[Model](Fit):
    """A fit of one of our models, which a file cannot hold if it has the user's own code in it."""

    def __init__(self, run: Run, model: Model | None) -> None:
        super().__init__(run)
        self._model = model

    def attach(self, model: Model) -> None:
        """Give a loaded fit the model that its file could not hold."""
        self._model = model

    @property
    def has_model(self) -> bool:
        return self._model is not None

    @property
    def model(self) -> Model:
        if self._model is None:
            raise InputError(NO_MODEL)
        return self._model
