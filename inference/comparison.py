"""Whether two posteriors agree, judged against Monte Carlo error and practical tolerances."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import logsumexp
from scipy.stats import wasserstein_distance

from stickbreak.inference.diagnostics import diagnose, effective_size, rounding_variance
from stickbreak.inference.posterior import Posterior, scalars
from stickbreak.models.base import InputError, NDArray

AGREES, DIFFERS, INCONCLUSIVE = "agrees", "differs", "inconclusive"
SHIFT_TOLERANCE = 0.3
RATIO_TOLERANCE = 1.25
DISTANCE_TOLERANCE = 0.4
NO_WIDTH = 1e-6
ERRORS = 2.0
"""The standard errors by which a measure must clear its tolerance, on either side."""


class _Moments(NamedTuple):
    mean: float
    variance: float
    mean_error: float
    log_sd_error: float


def _moments(draws: Float[NDArray, "chain draw"], floor: float) -> _Moments:
    squares = (draws - draws.mean()) ** 2
    variance = squares.mean() + floor
    log_sd_error = squares.std() / np.sqrt(effective_size(squares)) / (2 * variance)
    return _Moments(draws.mean(), variance, np.sqrt(variance / effective_size(draws)), log_sd_error)


def _judge(size: float, error: float, tolerance: float) -> str:
    if abs(size) + ERRORS * error <= tolerance:
        return AGREES
    return DIFFERS if abs(size) - ERRORS * error > tolerance else INCONCLUSIVE


def overall(statuses: object) -> str:
    found = set(np.ravel(np.asarray(statuses)))
    return DIFFERS if DIFFERS in found else AGREES if found == {AGREES} else INCONCLUSIVE


def compare(reference: Posterior, other: Posterior) -> pd.DataFrame:
    """One row for each invariant quantity that both have. Shifts and distances are in reference sds."""
    ours, theirs = scalars(reference.invariants), scalars(other.invariants)
    rows = {}
    for name in filter(theirs.__contains__, ours):
        floor = rounding_variance(ours[name]) + (1e-12 * np.abs(ours[name]).max()) ** 2 + 1e-150
        first, second = _moments(ours[name], floor), _moments(theirs[name], floor)
        sd = np.sqrt(first.variance)
        rows[name] = {
            "reference_mean": first.mean,
            "mean": second.mean,
            "shift": (second.mean - first.mean) / sd,
            "shift_error": np.hypot(first.mean_error, second.mean_error) / sd,
            "sd_ratio": np.sqrt(second.variance) / sd,
            "log_ratio_error": np.hypot(first.log_sd_error, second.log_sd_error),
            "wasserstein": wasserstein_distance(ours[name].ravel(), theirs[name].ravel()) / sd,
        }
    if not rows:
        raise InputError("the fits have no invariant quantity in common")
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("quantity")
    if reference.method == "map":  # it has no width to measure by
        return table.assign(**dict.fromkeys(table.columns[2:], np.nan), status=INCONCLUSIVE)
    failed = {finding.check for posterior in (reference, other) for finding in diagnose(posterior).problems}

    def status(row: pd.Series) -> str:
        if failed & {"R-hat", "finite"}:  # the error estimates themselves are then worthless
            return INCONCLUSIVE
        found = overall(
            [
                _judge(row["shift"], row["shift_error"], SHIFT_TOLERANCE),
                _judge(np.log(row["sd_ratio"]), row["log_ratio_error"], np.log(RATIO_TOLERANCE)),
                _judge(row["wasserstein"], row["shift_error"], DISTANCE_TOLERANCE),
            ]
        )
        return INCONCLUSIVE if failed and found == AGREES else found

    return table.assign(status=table.apply(status, axis=1))


def verdict(table: pd.DataFrame, names: tuple[str, str], failing: list[str], words: Mapping[str, str]) -> str:
    """Plain sentences on a `compare` table. `words` names the quantities, and `failing` the doubtful fits."""
    reference, other = names
    status = overall(table["status"])
    if table["shift"].isna().all():
        return "Point estimates have no uncertainty to compare: judge them by their scores on held-out data."
    if status == AGREES:
        return f"{other} agrees with {reference} on all {len(table)} quantities."
    caveat = f"{' and '.join(failing)} did not pass diagnose(), so nothing counts as agreement." if failing else ""
    if status == INCONCLUSIVE:
        unclear = (table["status"] == INCONCLUSIVE).sum()
        noise = f"Monte Carlo error is too large to judge {unclear} of {len(table)} quantities; draw more."
        return f"The comparison of {other} with {reference} is inconclusive. {caveat or noise}"
    groups = table.groupby(lambda name: name.partition("[")[0], sort=False)
    order = [name for name in (*words, *groups.groups) if name in groups.groups]
    sentences = [
        _sentence(groups.get_group(name), words.get(name, name))
        for name in dict.fromkeys(order)
        if overall(groups.get_group(name)["status"]) == DIFFERS
    ]
    lines = [f"{'It' if index else other} finds {sentence}." for index, sentence in enumerate(sentences[:6])]
    return " ".join([f"{other} differs from {reference}.", *lines, caveat]).strip()


def _sentence(rows: pd.DataFrame, word: str) -> str:
    places = overall([_judge(*pair, SHIFT_TOLERANCE) for pair in zip(rows["shift"], rows["shift_error"], strict=True)])
    ratio, first = float(rows["sd_ratio"].median()), rows.iloc[0]
    if places != DIFFERS:
        place = f"the same {word}" if places == AGREES else f"a similar {word}"
    elif len(rows) == 1:
        size = "higher" if first["shift"] > 0 else "lower"
        place = f"a {size} {word} ({first['mean']:.4g} against {first['reference_mean']:.4g})"
    else:
        place = f"a {word} shifted by up to {rows['shift'].abs().max():.1f} standard deviations"
    if ratio < NO_WIDTH:
        return f"{place}, with no uncertainty"
    if 1 / RATIO_TOLERANCE <= ratio <= RATIO_TOLERANCE:
        return place if places == DIFFERS else f"{place}, but the shape or width of its posterior differs in places"
    width = "half" if 0.45 <= ratio <= 0.55 else f"{ratio:.2g} times"
    return f"{place}{', and' if places == DIFFERS else ' but'} its intervals are {width} as wide"


def waic(log_likelihood: Float[NDArray, "S N"]) -> Float[NDArray, "N"]:
    """Watanabe's estimate of each fitted row's log predictive density had it been held out."""
    return np.asarray(logsumexp(log_likelihood, axis=0) - np.log(len(log_likelihood)) - log_likelihood.var(0))
