"""Checks of the model rather than of the inference: does it fit, and does the prior decide the answer?"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import gammaln, logsumexp, softmax

from stickbreak.inference.gibbs.scalars import log_scale_prior
from stickbreak.inference.mixture.predictive import Predictor
from stickbreak.inference.posterior import Arrays, Posterior
from stickbreak.models import concentration
from stickbreak.models.base import NDArray, float64
from stickbreak.models.mixture import PreparedMixture

REPLICATES = 200
_CHANGES = (("halved", 0.5), ("doubled", 2.0))
_CHECKED_ROWS = 2000
_CHECKED_CELLS = 40_000
_CHECKED_PAIRS = 10
_RELIABLE_SHARE = 0.1


def replicate(
    prepared: PreparedMixture, posterior: Posterior, most_rows: int
) -> tuple[Float[NDArray, "N D"], Float[NDArray, "S N D"]]:
    """The data, or a random `most_rows` of them, and simulated copies with the same cells missing."""
    rng = np.random.default_rng(0)
    size = len(prepared.values)
    rows = np.sort(rng.choice(size, most_rows, replace=False)) if size > most_rows else ...
    values, predictor = prepared.values[rows], Predictor.of(prepared, posterior, REPLICATES).at(rows)
    copies = predictor.simulate(np.broadcast_to(prepared.filled(values), (len(predictor), *values.shape)), rng)
    return values, np.where(np.isnan(values), np.nan, copies)


def predictive_checks(prepared: PreparedMixture, posterior: Posterior) -> pd.DataFrame:
    values, copies = replicate(
        prepared, posterior, int(np.clip(_CHECKED_CELLS // prepared.values.shape[1], 50, _CHECKED_ROWS))
    )
    rows = []
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a constant has no correlation
        for column, name, statistic in _statistics(prepared, np.concatenate([values[None], copies])):
            observed, simulated = statistic[0], statistic[1:]
            if np.isfinite(statistic).all():
                above = np.mean(simulated > observed) + np.mean(simulated == observed) / 2
                rows.append((column, name, observed, *np.quantile(simulated, [0.05, 0.95]), above))
    return pd.DataFrame(rows, columns=["column", "statistic", "observed", "lower", "upper", "p_value"])


def _statistics(prepared: PreparedMixture, tables: Float[NDArray, "S N D"]) -> Iterator[tuple[str, str, NDArray]]:
    numeric = []
    for name, levels, cells in zip(
        prepared.schema.columns, prepared.schema.levels, tables.transpose(2, 0, 1), strict=True
    ):
        seen = cells[:, ~np.isnan(cells[0])]
        if levels:
            for code in np.argsort(-np.bincount(seen[0].astype(int), minlength=len(levels)))[:4]:
                yield name, f"share of {levels[code]}", (seen == code).mean(1)
        elif seen.size:
            numeric.append((name, cells))
            yield name, "mean", seen.mean(1)
            yield name, "sd", seen.std(1)
            yield from ((name, f"{share:.0%} quantile", np.quantile(seen, share, axis=1)) for share in (0.05, 0.95))
    for (name, cells), (other, others) in pairwise(numeric[: _CHECKED_PAIRS + 1]):
        pair = np.stack([cells, others], 1)[..., ~np.isnan(cells[0] + others[0])]
        yield name, f"correlation with {other}", np.array([np.corrcoef(table)[0, 1] for table in pair])


def _sensitivity_row(prior: str, clusters: dict[str, NDArray], weights: NDArray | None = None) -> dict[str, object]:
    share = 1.0 if weights is None else 1 / (weights @ weights) / len(weights)
    means = {
        name: float(np.average(clusters[name].ravel(), weights=weights))
        for name in ("num_clusters", "num_large_clusters")
    }
    return {"prior": prior, **means, "reliable": bool(share >= _RELIABLE_SHARE)}


def reweighted_sensitivity(prepared: PreparedMixture, posterior: Posterior) -> pd.DataFrame:
    """The mean numbers of clusters under nearby priors, by importance weights on a sampler's draws."""
    states, positions = posterior.spaced_states(4000)
    clusters = {name: value.reshape(-1, *value.shape[2:])[positions] for name, value in posterior.quantities.items()}
    rows = [_sensitivity_row("as fitted", clusters)]
    for word, factor in _CHANGES:
        change = _log_partition_prior(prepared, states, factor) - _log_partition_prior(prepared, states, 1)
        rows.append(_sensitivity_row(f"concentration {word}", clusters, softmax(change)))
    means, scales = prepared.program.family.hyperprior()
    for word, factor in _CHANGES if len(means) else ():
        change = (states["hyper"] - means) @ (np.log(factor) / scales**2)
        rows.append(_sensitivity_row(f"prior scales {word}", clusters, softmax(change)))
    return pd.DataFrame(rows).set_index("prior")


def refitted_sensitivity(
    prepared: PreparedMixture, posterior: Posterior, fit: Callable[[PreparedMixture], Posterior]
) -> pd.DataFrame:
    """The same by fitting again, for a guide, which has too little spread to reweight."""
    rows, program = [_sensitivity_row("as fitted", posterior.quantities)], prepared.program
    for word, factor in _CHANGES:
        changed = concentration.scaled(program.concentration, factor)
        refitted = fit(replace(prepared, program=replace(program, concentration=changed)))
        rows.append(_sensitivity_row(f"concentration {word}", refitted.quantities))
    return pd.DataFrame(rows).set_index("prior")


def _log_partition_prior(prepared: PreparedMixture, states: Arrays, factor: float) -> NDArray:
    """The part of a partition's log probability that changes when the concentration is scaled by `factor`."""
    program, num_rows = prepared.program, len(prepared.informative)
    if program.learns_concentration:
        grid = np.linspace(-9, 9, 721)
        with float64():
            log_prior = np.asarray(log_scale_prior(program.concentration, np.asarray(grid)))  # type: ignore[arg-type]
    else:
        grid, log_prior = np.log([program.concentration]), np.zeros(1)
    alpha, clusters = factor * np.exp(grid), np.count_nonzero(states["counts"], axis=1)
    if program.hierarchy:  # the sticks see no rows, so the occupied ones' weights stand in for the partition
        unused = logsumexp(states["log_weights"], 1, (states["counts"] == 0) + 1e-300)
        return np.asarray(logsumexp(log_prior + np.outer(clusters, np.log(alpha)) + np.outer(unused, alpha), 1))
    opening = np.cumsum(np.log(alpha + program.discount * np.arange(clusters.max())[:, None]), 0)
    by_count = logsumexp(log_prior + opening + gammaln(alpha) - gammaln(alpha + num_rows), axis=1)
    return np.asarray(by_count[clusters - 1])
