"""Whether a posterior can be trusted, judged on its label-invariant quantities."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from jaxtyping import Float

from stickbreak.inference.posterior import Posterior, scalars
from stickbreak.models.base import NDArray

MAX_RHAT = 1.01
MIN_ESS = 400
MAX_DIVERGENT = 0.001
MAX_LAST_STICK = 0.01
MAX_RESTART_SHIFT = 1.0
_FEWEST_DRAWS = 8


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    message: str

    def __str__(self) -> str:
        return f"{'ok  ' if self.ok else 'FAIL'} {self.check}: {self.message}"


@dataclass(frozen=True, repr=False)
class Diagnosis:
    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        return all(finding.ok for finding in self.findings)

    @property
    def problems(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if not finding.ok)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n".join(map(str, self.findings))


def effective_size(draws: Float[NDArray, "chain draw"], method: str = "mean") -> float:
    """The effective sample size. A constant has no Monte Carlo error, so all its draws count."""
    if draws.shape[1] < _FEWEST_DRAWS:
        return 1.0
    if np.ptp(draws) == 0:
        return float(draws.size)
    return float(array_stats.ess(draws.astype(float), chain_axis=0, draw_axis=1, method=method))


def _rhat(draws: Float[NDArray, "chain draw"]) -> float:
    if draws.shape[1] < _FEWEST_DRAWS:
        return float("inf")
    if np.ptp(draws) == 0:
        return 1.0
    if len(draws) == 1:  # the halves of one chain stand in for two
        draws = draws[:, : draws.shape[1] // 2 * 2].reshape(2, -1)
    with np.errstate(divide="ignore", invalid="ignore"):
        both = [
            array_stats.rhat(draws.astype(float), chain_axis=0, draw_axis=1, method=method)
            for method in ("z_scale", "folded")  # a quantity with two equally common values has no folded R-hat
        ]
    return float(np.fmax(*both))


def mixing_table(posterior: Posterior) -> pd.DataFrame:
    rows = {
        name: (_rhat(draws), effective_size(draws, "bulk")) for name, draws in scalars(posterior.invariants).items()
    }
    return pd.DataFrame.from_dict(rows, orient="index", columns=["r_hat", "ess_bulk"])


def worst_rhat(posterior: Posterior) -> float:
    return float(mixing_table(posterior)["r_hat"].max())


def has_mixed(posterior: Posterior) -> bool:
    return all(finding.ok for finding in _mixing(posterior))


def diagnose(posterior: Posterior) -> Diagnosis:
    broken = [name for name, draws in posterior.invariants.items() if not np.isfinite(draws).all()]
    if broken:
        advice = "Check the model for overflow and the data for extreme values."
        return Diagnosis((Finding("finite", False, f"Some draws of {broken[0]} are not finite. {advice}"),))
    findings = {"svi": _optimisation, "map": _descent}.get(posterior.method, _mixing)(posterior)
    if "diverging" in posterior.stats:
        findings.append(_divergences(posterior))
    if "last_stick_occupied" in posterior.stats:
        findings.append(_truncation(posterior))
    if "last_level_in_use" in posterior.stats:
        findings.append(_depth(posterior))
    return Diagnosis(tuple(findings))


def _finding(check: str, ok: bool | np.bool, fact: str, trouble: str) -> Finding:
    return Finding(check, bool(ok), fact if ok else f"{fact} {trouble}")


def _mixing(posterior: Posterior) -> list[Finding]:
    table = mixing_table(posterior).fillna({"r_hat": np.inf, "ess_bulk": 0})
    rhat, ess = table["r_hat"], table["ess_bulk"]
    largest = f"{rhat.max():.3f}" if rhat.max() <= 1000 else "over 1,000"
    return [
        _finding(
            "R-hat",
            rhat.max() <= MAX_RHAT,
            f"The largest is {largest}, for {rhat.idxmax()} (limit {MAX_RHAT}).",
            f"The chains disagree on {(rhat > MAX_RHAT).sum()} of {len(rhat)} quantities, so those estimates "
            "depend on where the chains started. Draw more, with fit.extend() or a larger `draws`.",
        ),
        _finding(
            "ESS",
            ess.min() >= MIN_ESS,
            f"The smallest is {ess.min():.0f}, for {ess.idxmin()} (at least {MIN_ESS} wanted).",
            "There are too few independent draws for steady intervals. Draw more, with fit.extend() or a "
            "larger `draws`.",
        ),
    ]


def _divergences(posterior: Posterior) -> Finding:
    diverging = posterior.stats["diverging"]
    return _finding(
        "divergences",
        diverging.mean() <= MAX_DIVERGENT,
        f"{diverging.sum()} of {diverging.size} trajectories diverged (limit {MAX_DIVERGENT:.1%}).",
        "NUTS may be missing a narrow part of the posterior. Use NUTS(target_accept=0.99), or Gibbs where "
        "the model has it.",
    )


def _truncation(posterior: Posterior) -> Finding:
    share = posterior.stats["last_stick_occupied"].mean()
    return _finding(
        "truncation",
        share <= MAX_LAST_STICK,
        f"The last of {posterior.info['truncation']} sticks is occupied in {share:.1%} of draws "
        f"(limit {MAX_LAST_STICK:.0%}).",
        "The truncation binds. Leave `branches` out or raise it."
        if "branches" in posterior.info
        else "The truncation binds, so components may be undercounted. Leave `truncation` out or raise it, or lower "
        "any discount.",
    )


def _depth(posterior: Posterior) -> Finding:
    share = posterior.stats["last_level_in_use"].mean()
    fact = (
        f"The last of {posterior.info['depth']} levels is in use in {share:.1%} of draws (limit {MAX_LAST_STICK:.0%})."
    )
    return _finding("depth", share <= MAX_LAST_STICK, fact, "The tree may be deeper. Raise `max_depth`.")


def _descent(posterior: Posterior) -> list[Finding]:
    converged, steps = posterior.info["converged"], posterior.info["steps"]
    fact = f"The objective {'levelled off' if converged else 'was still falling'} after {steps} steps."
    fact = fact if "objective" in posterior.info else "The estimate has a closed form."
    return [_finding("convergence", converged, fact, "Leave `steps` (-m) out, or raise it.")]


def _optimisation(posterior: Posterior) -> list[Finding]:
    info = posterior.info
    shifts = info["restart_shifts"]
    agreeing = sum(shift <= MAX_RESTART_SHIFT for shift in shifts)
    return [
        _finding(
            "convergence",
            info["converged"],
            f"The lower bound {'levelled off' if info['converged'] else 'was still rising'} after "
            f"{info['steps']} steps.",
            "Leave `steps` out, or raise it.",
        ),
        _finding(
            "restarts",
            agreeing > 0 and 2 * (agreeing + 1) >= len(shifts) + 1,
            f"{agreeing} of {len(shifts)} other restarts found the best one's answer, to within "
            f"{MAX_RESTART_SHIFT:g} posterior standard deviation.",
            "There are several local optima, and the intervals leave out any that were not found or were "
            "clearly worse. Raise `restarts`, or check the fit against NUTS or Gibbs."
            if shifts
            else "One start cannot show whether it is a local optimum. Use at least 2 `restarts`.",
        ),
    ]


def rounding_variance(draws: NDArray) -> float:
    """Counts are known only to the nearest whole number, which keeps a constant count from having no scale."""
    return 1 / 12 if draws.dtype.kind in "iub" else 0.0


def restart_shift(best: dict[str, NDArray], other: dict[str, NDArray]) -> float:
    """The largest difference between two runs' means, in standard deviations of the first."""
    pairs = zip(scalars(best).values(), scalars(other).values(), strict=True)
    return max(
        float(abs(a.mean() - b.mean()) / np.sqrt(a.var() + rounding_variance(a) + 1e-12 * (1 + a.mean() ** 2)))
        for a, b in pairs
    )
