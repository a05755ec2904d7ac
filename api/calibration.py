"""`calibrate`: whether a method's intervals hold the truth as often as they claim."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stickbreak.comparison import distinct_names
from stickbreak.fitting import fit, require_model
from stickbreak.inference.calibration import ranks
from stickbreak.inference.calibration.simulators import simulator_of
from stickbreak.inference.function import Invariants
from stickbreak.inference.methods import MAP, SVI, Method, resolve
from stickbreak.models.base import InputError, require_count
from stickbreak.progress import progress_bar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEW_REPLICATIONS = 100


@dataclass(frozen=True, repr=False, eq=False)
class Calibration:
    methods: dict[str, Method]
    """By name, the reference first."""
    ranks: pd.DataFrame
    """For each replication, method and quantity: the truth's `rank` among 19 draws, whether the 90% interval
    `covered` it, and that interval's `width`."""
    fits: pd.DataFrame
    """For each replication and method: the held-out `score`, and the `seconds`."""

    @cached_property
    def quantities(self) -> pd.DataFrame:
        """Each method's coverage of each quantity, and the p-value of its ranks' uniformity."""
        groups = self.ranks.groupby(["method", "quantity"], sort=False)
        return pd.DataFrame({"coverage": groups["covered"].mean(), "p_value": groups["rank"].agg(ranks.p_value)})

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each method. Its `p_value` is corrected for the number of quantities."""
        reference, by_method = next(iter(self.methods)), self.quantities.groupby("method", sort=False)
        widths = self.ranks.pivot_table("width", ["replication", "quantity"], "method")
        widths = widths[widths[reference] > 0]
        scores = self.fits.pivot(index="replication", columns="method", values="score")
        gains = scores.sub(scores[reference], axis=0)
        columns = {
            "coverage": by_method["coverage"].mean(),
            "least_coverage": by_method["coverage"].min(),
            "width": widths.div(widths[reference], axis=0).median(),
            "score": scores.mean(),
            "difference": gains.mean(),
            "difference_error": gains.sem(),
            "seconds": self.fits.groupby("method")["seconds"].median(),
            "p_value": (by_method["p_value"].min() * by_method.size()).clip(upper=1),
        }
        return pd.DataFrame(columns).loc[list(self.methods)].rename_axis("method")

    @property
    def ok(self) -> bool:
        """Whether the samplers pass the rank test. SVI is an approximation, and is judged only where it is alone."""
        judged = [name for name, method in self.methods.items() if not isinstance(method, SVI)] or list(self.methods)
        return bool(self.table.loc[judged, "p_value"].min() * len(judged) >= ranks.LEVEL)

    def __repr__(self) -> str:
        count = self.fits["replication"].nunique()
        verdict = f"The rank test {'passes' if self.ok else 'fails'} on {count} data sets."
        verdict += " So few would show only a gross error." * (self.ok and count < _FEW_REPLICATIONS)
        return f"{self.table.to_string(float_format='{:.3f}'.format, index_names=False)}\n\n{verdict}"

    def plot(self) -> Figure:
        """Each quantity's ranks under each method, against the band in which uniform ones stay."""
        from matplotlib import pyplot

        from stickbreak.plots.calibration import rank_plots

        return rank_plots(pyplot.figure(), self.ranks)


def calibrate(
    model: Any,
    like: Any = None,
    methods: Sequence[Method | str] | Method | str = ("nuts", "svi"),
    *,
    replications: int = 200,
    seed: int = 0,
    progress: bool = True,
    invariants: Invariants = None,
) -> Calibration:
    """Draw parameters from the prior and data from those, fit the data, and see where the truth falls among the draws.

    Args:
        model: as for `fit`. Your own function must observe its data through `sample(..., obs=...)`.
        like: data of the size and form to simulate. A prior that is scaled to the data is scaled to these, once.
        methods: each is fitted to every data set. The first sampler is the reference for widths and scores.
        replications: the number of data sets.
        seed, progress, invariants: as for `fit`.
    """
    require_model(model)
    require_count("replications", replications, 2)
    require_count("seed", seed, 0)
    given = methods if isinstance(methods, Sequence) and not isinstance(methods, str) else [methods]
    chosen = sorted(map(resolve, given), key=lambda method: isinstance(method, SVI))
    if not chosen or any(isinstance(method, MAP) for method in chosen):
        raise InputError("methods must be one or more of 'nuts', 'svi' and 'gibbs'; a point estimate has no intervals")
    named = dict(zip(distinct_names([type(method).__name__ for method in chosen]), chosen, strict=True))
    simulator, ranked, fitted = simulator_of(model, like, invariants), [], []
    with progress_bar("Calibration", progress) as bar, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* words unseen in the fit")  # every method leaves out the same ones
        bar.begin("fitting simulated data", replications)
        for number, rng in enumerate(np.random.default_rng(seed).spawn(replications)):
            data, held_out, truth = simulator.draw(rng)
            for name, method in named.items():
                own_seed, place = int(rng.integers(2**31)), {"replication": number, "method": name}
                one = fit(simulator.model, data, method, seed=own_seed, progress=False, invariants=invariants)
                ranked += [place | row for row in ranks.measure(one.run.posterior, truth, rng)]
                fitted.append(place | {"score": np.mean(one.row_scores(held_out)), "seconds": one.seconds})  # type: ignore[arg-type]
            bar.advance()
    return Calibration(named, pd.DataFrame(ranked), pd.DataFrame(fitted))
