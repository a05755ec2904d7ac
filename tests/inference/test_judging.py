"""Diagnostics and comparison, on draws whose truth is known."""

import numpy as np
import pytest
from scipy.signal import lfilter

from stickbreak.inference import comparison
from stickbreak.inference.diagnostics import diagnose
from stickbreak.inference.posterior import Posterior


def posterior(seed, mean=0.0, sd=1.0, draws=1000, correlation=0.0, method="nuts", stats=None, **info):
    noise = np.random.default_rng(seed).normal(size=(4, draws))
    values = mean + sd * lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise)
    return Posterior(method, {"x": values, "constant": np.full((4, draws), 3)}, stats or {}, {}, 1, info)


def failed(result):
    return {finding.check for finding in diagnose(result).problems}


def test_each_fault_has_its_finding():
    assert diagnose(posterior(0)).ok
    assert failed(posterior(0, mean=np.array([[0], [0], [0], [1]]))) >= {"R-hat"}
    assert failed(posterior(0, correlation=0.95)) >= {"ESS"}
    assert failed(posterior(0, draws=3)) == {"R-hat", "ESS"}
    assert failed(posterior(0, mean=np.nan)) == {"finite"}
    rare = np.arange(4000).reshape(4, -1) % 50 == 0
    assert failed(posterior(0, stats={"diverging": rare})) == {"divergences"}
    assert failed(posterior(0, stats={"last_stick_occupied": rare}, truncation=5)) == {"truncation"}


def test_chains_stuck_at_different_counts_fail():
    stuck = Posterior("gibbs", {"count": np.repeat([[2], [2], [3], [3]], 1000, 1)}, {}, {}, 1, {})
    assert "R-hat" in failed(stuck)


@pytest.mark.parametrize(
    ("converged", "shifts", "expected"),
    [
        (True, [0.1, 5, 0], set()),
        (False, [0], {"convergence"}),
        (True, [3, 4, 5], {"restarts"}),
        (True, [], {"restarts"}),
    ],
)
def test_svi_findings(converged, shifts, expected):
    assert failed(posterior(0, method="svi", converged=converged, steps=9, restart_shifts=shifts)) == expected


@pytest.mark.parametrize(
    ("other", "status", "words"),
    [
        ({}, "agrees", "B agrees with A on all 2 quantities"),
        ({"mean": 0.6}, "differs", "a higher density"),
        ({"sd": 0.5}, "differs", "B finds the same density but its intervals are half as wide"),
        ({"mean": 0.3}, "inconclusive", "Monte Carlo error is too large"),
        ({"draws": 20}, "inconclusive", "inconclusive"),
        ({"method": "svi", "converged": False, "steps": 1, "restart_shifts": [0]}, "inconclusive", "inconclusive"),
    ],
)
def test_verdicts(other, status, words):
    table = comparison.compare(posterior(0, draws=5000), posterior(1, **{"draws": 5000} | other))
    assert comparison.overall(table["status"]) == status
    assert words in comparison.verdict(table, ("A", "B"), [], {"x": "density"})


def test_measures_and_their_errors_are_calibrated_for_correlated_chains():
    rows = [
        comparison.compare(posterior(seed, sd=2, correlation=0.7), posterior(seed + 1000, 1, 2, correlation=0.7)).loc[
            "x"
        ]
        for seed in range(100)
    ]
    shifts = np.array([(row["shift"] - 0.5) / row["shift_error"] for row in rows])
    ratios = np.array([np.log(row["sd_ratio"]) / row["log_ratio_error"] for row in rows])
    for scores in (shifts, ratios):
        assert abs(scores.mean()) < 4.5 / np.sqrt(100)
        assert abs(np.log(scores.std())) < 4.5 / np.sqrt(200)
    np.testing.assert_allclose(np.mean([row["wasserstein"] for row in rows]), 0.5, atol=0.02)
