"""The buffet against importance sampling from its prior, and its sums over features against plain loops."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special, stats

import stickbreak as sb
from stickbreak.inference.features.predictive import infer
from stickbreak.models import IndianBuffet
from stickbreak.models.buffet import FeatureProgram, Parameters
from support import assert_mean

STICKS = 3
TABLES = {
    "gaussian": np.array([[1.9, -0.4], [2.2, np.nan], [-0.3, 0.8], [0.1, 1.1]]),
    "binary": np.array([[1, 0, 1], [1, np.nan, 1], [0, 1, 0], [0, 1, 1]]),
}


def cell_scores(values, means, noise, binary):
    each = special.log_ndtr((2 * values - 1) * means) if binary else stats.norm.logpdf(values, means, noise)
    return np.nansum(each, -1)


def weighted_prior(likelihood, size=400_000):
    """Means with their errors. The Gaussian weights are integrated out, and then drawn for the reconstruction."""
    rng, values = np.random.default_rng(0), TABLES[likelihood]
    (rows, width), binary = values.shape, likelihood == "binary"
    concentration, signal = rng.gamma(1, size=size), 0.25 / rng.random(size)
    chances = np.cumprod(rng.random((size, STICKS)) ** (1 / concentration[:, None]), 1)
    has = rng.random((size, rows, STICKS)) < chances[:, None]
    design = np.dstack([has, np.ones((size, rows))])
    if binary:
        means = design @ rng.normal(size=(size, STICKS + 1, width)) * signal[:, None, None]
        logs, probe = cell_scores(values, means, 1, True).sum(1), special.ndtr(means[:, 0, 0])
    else:
        covariance, logs = signal[:, None, None] ** 2 * (design @ design.swapaxes(1, 2)) + np.eye(rows), 0
        for column in values.T[::-1]:
            seen = ~np.isnan(column)
            cells, own = column[seen] / column[seen].std(), covariance[:, seen][:, :, seen]
            solved = np.linalg.solve(own, cells)
            logs = logs - np.linalg.slogdet(own)[1] / 2 - (1 + len(cells) / 2) * np.log(0.1 + solved @ cells / 2)
        probe = column[0] - solved[:, 0] * column.std()
    quantities = {
        "num_features": has.any(1).sum(1),
        "features_per_row": has.sum(2).mean(1),
        "concentration": np.log(concentration),
        "signal": np.log(signal),
        "shared_features": (has[:, 0] & has[:, -1]).sum(1),
        "reconstruction": probe,
    }
    weights = special.softmax(logs)
    return {name: (weights @ own, np.sqrt(weights**2 @ (own - weights @ own) ** 2)) for name, own in quantities.items()}


def assert_posterior(fit, likelihood):
    for name, (mean, error) in weighted_prior(likelihood).items():
        drawn = fit.run.posterior.quantities[name]
        drawn = np.log(drawn) if name in ("concentration", "signal") else drawn
        assert_mean(drawn[..., 0] if drawn.ndim > 2 else drawn, mean, error, name)


@pytest.mark.parametrize("likelihood", TABLES)
def test_gibbs(likelihood):
    assert_posterior(sb.fit(IndianBuffet(truncation=STICKS), TABLES[likelihood], sb.Gibbs(1, 4000, 100)), likelihood)


@pytest.mark.parametrize("moves", [True, pytest.param(False, marks=pytest.mark.long)])
def test_nuts(moves):
    fit = sb.fit(IndianBuffet(truncation=STICKS), TABLES["binary"], sb.NUTS(1, 2500, 200, moves=moves))
    assert_posterior(fit, "binary")


def problem(binary, features):
    rng = np.random.default_rng(features)
    noise = np.ones(5) if binary else rng.uniform(0.5, 2, 5)
    own = Parameters(np.log(rng.uniform(0.05, 0.7, features)), rng.normal(size=(features + 1, 5)), noise)
    values = rng.integers(2, size=(4, 5)) if binary else rng.normal(0, 2, (4, 5))
    values = np.where(rng.random((4, 5)) < [[0], [0.3], [0.6], [1]], np.nan, values)
    patterns = np.array(list(itertools.product((0, 1), repeat=features)))[:, ::-1]
    means = patterns @ own.weights[:-1] + own.weights[-1]
    priors = stats.bernoulli.logpmf(patterns, np.exp(own.log_chances)).sum(1)
    return own, values, patterns, means, cell_scores(values[:, None], means, noise, binary) + priors


@pytest.mark.parametrize("binary", [False, True])
def test_the_program_sums_over_patterns_and_its_bound_is_tight_at_one(binary, x64):
    own, values, patterns, _, exact = problem(binary, 4)
    program = FeatureProgram(1.0, 1.0, own.noise, binary, 4)
    np.testing.assert_allclose(jax.jit(program.pattern_scores)(values, own), exact, rtol=1e-7)
    bound = jax.jit(program.bound)
    np.testing.assert_allclose(
        bound(values, own, 80.0 * patterns[[3, 5, 0, 15]] - 40), exact[range(4), [3, 5, 0, 15]], rtol=1e-7
    )
    for logits in np.random.default_rng(0).normal(size=(20, 4, 4)):
        assert np.all(bound(values, own, logits) <= special.logsumexp(exact, 1))


@pytest.mark.parametrize("binary", [False, True])
def test_a_wide_beam_is_exact_and_a_narrow_one_is_unbiased(binary):
    own, values, patterns, means, exact = problem(binary, 7)
    found, shares = infer(values, binary, own, 128, 0, 1e-9, fill=True), special.softmax(exact, 1)
    np.testing.assert_allclose(found.log_evidence, special.logsumexp(exact, 1), atol=1e-9)
    np.testing.assert_allclose(found.has, shares @ patterns)
    np.testing.assert_allclose(found.means, shares @ (special.ndtr(means) if binary else means))
    narrow = np.exp(
        [infer(values, binary, own, 8, seed, 1e-9).log_evidence - found.log_evidence for seed in range(600)]
    )
    assert narrow.std(0).min() > 0
    for row in narrow.T:
        assert_mean(row, 1)
