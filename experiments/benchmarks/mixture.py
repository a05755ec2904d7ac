"""The mixture's benchmarks. Each yields the rows of one table."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import jax
import numpy as np
from numpyro.infer.util import initialize_model
from scipy import stats

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.benchmarks import peers
from stickbreak.experiments.benchmarks.isolation import Row, fresh, peak_gigabytes, timed
from stickbreak.inference.diagnostics import effective_size
from stickbreak.inference.posterior import scalars
from stickbreak.models import DPMixture
from stickbreak.models.base import NDArray

SMALL = ("galaxies", "acidity", "enzyme", "faithful", "penguins")


def agreement() -> Iterator[Row]:
    """With defaults, do NUTS and Gibbs pass their diagnostics and agree?"""
    for name in SMALL:
        nuts, gibbs = (sb.fit(DPMixture(), datasets.measurements(name), method) for method in ("nuts", "gibbs"))
        comparison = sb.compare(nuts, gibbs)
        shift = comparison.table["shift"].abs().max()
        yield {
            "data": name,
            "nuts_ok": nuts.diagnose().ok,
            "gibbs_ok": gibbs.diagnose().ok,
            "status": comparison.status,
            "largest_shift": shift,
        }


def held_out(names: Sequence[str] = (*SMALL, "gvhd")) -> Iterator[Row]:
    """Mean log density of held-out rows under the default fit, over the folds of fixed five-fold splits."""
    for name in names:
        values = datasets.measurements(name).dropna().to_numpy(float)
        scores = []
        for repeat, fold in np.ndindex(2 if name in SMALL else 1, 5):
            test = np.random.default_rng(repeat).permutation(len(values)) % 5 == fold
            ours = sb.fit(DPMixture(), values[~test]).log_predictive(values[test])
            theirs = peers.fit_sklearn(values[~test], 30 if name == "gvhd" else 20)
            scores.append(
                [ours.mean(), *(density.mean() for density in peers.sklearn_log_densities(theirs, values[test]))]
            )
        table = np.array(scores)
        gains = table[:, 0] - table[:, 1 + table[:, 1:].mean(0).argmax()]
        means = dict(zip(("ours", "sklearn_plug_in", "sklearn_predictive"), table.mean(0), strict=True))
        yield {"data": name, **means, "gain_on_better": gains.mean(), "paired_error": stats.sem(gains)}


def _gradient_seconds(model: Any, values: NDArray, bits: int) -> float:
    with jax.enable_x64(bits == 64):
        start, potential, *_ = initialize_model(jax.random.key(0), model, model_args=(values,))
        evaluate = jax.jit(jax.value_and_grad(potential))
        jax.block_until_ready(evaluate(start.z))
        times: list[float] = []
        while sum(times) < 3:
            times.append(timed(lambda: jax.block_until_ready(evaluate(start.z)))[1])
    return float(np.median(times))


def gradient() -> Iterator[Row]:
    """One compiled evaluation of the whole model's log density and gradient, as NumPyro's NUTS calls it."""
    for (num_rows, dim, sticks), bits in product(((10_000, 4, 20), (100_000, 10, 30)), (64, 32)):
        values = stats.zscore(datasets.clustered(num_rows, dim, 10))
        ours = fresh(_gradient_seconds, DPMixture(truncation=sticks), values, bits)
        theirs = fresh(_gradient_seconds, partial(peers.numpyro_full_mixture, sticks=sticks), values, bits)
        case = {"data": f"{num_rows} x {dim}", "sticks": sticks, "bits": bits}
        yield case | {"ours_ms": 1e3 * ours, "numpyro_ms": 1e3 * theirs, "ratio": theirs / ours}


def _smallest_ess(quantities: dict[str, NDArray]) -> float:
    return min(effective_size(draws, "bulk") for draws in scalars(quantities).values())


def _our_ess(values: NDArray, method: str) -> tuple[float, float, dict[str, Any]]:
    fit_model = sb.fit  # imports are not timed, for any side
    fit, seconds = timed(lambda: fit_model(DPMixture(), values, method, progress=False))
    return _smallest_ess(fit.run.posterior.invariants), seconds, fit.info


def _peer_ess(name: str, values: NDArray, info: dict[str, Any]) -> tuple[float, float]:
    prepared: Any = DPMixture().prepare(values)
    standard, sampler = prepared.standardise(values)[:, 0], peers.sampler(name)
    draws, seconds = timed(lambda: sampler(standard, info["truncation"], float(prepared.program.family.floor[0]), 0))
    return _smallest_ess(peers.invariants(standard, info["probe_rows"], *draws)), seconds


def mixing() -> Iterator[Row]:
    """Smallest bulk ESS over the invariants, a second, compiling included. Peers get our truncation."""
    for name, values in (
        ("galaxies", datasets.table("galaxies").to_numpy()),
        ("2000 x 1", datasets.clustered(2000, 1, 5)),
    ):
        ours = {method: fresh(_our_ess, values, method) for method in ("gibbs", "nuts")}
        info = min((info for *_, info in ours.values()), key=lambda info: info["truncation"])
        theirs = {peer: fresh(_peer_ess, peer, values, info, devices=peers.CHAINS) for peer in ("numpyro", "nutpie")}
        best = max(ess / seconds for ess, seconds in theirs.values())
        for side, (ess, seconds) in ({method: result[:2] for method, result in ours.items()} | theirs).items():
            yield {"data": name, "sampler": side, "ess": ess, "seconds": seconds, "ratio": ess / seconds / best}


def _our_svi(train: NDArray, test: NDArray) -> tuple[float, float]:
    fit_model = sb.fit
    fit, seconds = timed(lambda: fit_model(DPMixture(), train, "svi", progress=False))
    return float(fit.log_predictive(test).mean()), seconds


def _sklearn_svi(train: NDArray, test: NDArray) -> tuple[float, float]:
    fitted, seconds = timed(lambda: peers.fit_sklearn(train, 30))
    return max(float(density.mean()) for density in peers.sklearn_log_densities(fitted, test)), seconds


def svi() -> Iterator[Row]:
    """The whole default SVI fit, compiling and restarts included, against scikit-learn run to convergence."""
    for name, values in (
        ("gvhd", datasets.table("gvhd").to_numpy(float)),
        ("100000 x 10", datasets.clustered(125_000, 10, 10)),
    ):
        test = np.arange(len(values)) % 5 == 0
        (ours, our_time), (theirs, their_time) = (
            fresh(side, values[~test], values[test]) for side in (_our_svi, _sklearn_svi)
        )
        ratio = their_time / our_time if ours >= theirs - 0.01 else np.nan
        yield {
            "data": name,
            "ours": ours,
            "sklearn": theirs,
            "ours_seconds": our_time,
            "sklearn_seconds": their_time,
            "ratio": ratio,
        }


def _million() -> Row:
    values, fit_model = datasets.clustered(1_000_000, 10, 10), sb.fit
    fit, fitting = timed(lambda: fit_model(DPMixture(), values, progress=False))
    labels, labelling = timed(lambda: fit.labels)
    return {
        "data": "1000000 x 10",
        "clusters": labels.max() + 1,
        "fit_seconds": fitting,
        "label_seconds": labelling,
        "peak_gb": peak_gigabytes(),
    }


def memory() -> Iterator[Row]:
    """Peak resident memory, on Linux, of a process that fits and labels a million rows."""
    yield fresh(_million)


BENCHMARKS = (agreement, held_out, gradient, mixing, svi, memory)
