"""The samplers against enumeration, and against the prior in a Geweke test."""

import itertools
from dataclasses import replace
from functools import cache

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import stickbreak as sb
from stickbreak.inference.components.sampler import BlockedSampler
from stickbreak.inference.gibbs import mixture as gibbs
from stickbreak.inference.mixture.engine import MIXTURE
from stickbreak.inference.nuts import mixture as nuts
from stickbreak.inference.nuts.trajectory import Options, first_tuning
from stickbreak.models import Categorical, DPMixture, Gaussian, Poisson, Product, StudentT
from stickbreak.models.random import as_key, new_seed
from support import (
    assert_mean,
    assert_share,
    blocks,
    by_subset,
    exact_dp_posterior,
    niw_log_evidence,
    stick_log_evidence,
)

pytestmark = pytest.mark.many_draws
ROWS = np.array([-2.4, -2.0, -1.7, -0.2, 0.3, 1.9, 2.2, 3.1])[:, None]
POINTS = np.array([-2.0, 0.0, 1.0, 2.5, 6.0])[:, None]
PRIOR = {"mean": np.array([0.5]), "mean_precision": 0.2, "dof": 4.0, "scale": np.array([[1.5]])}
METHODS = {"gibbs": sb.Gibbs(2, 1000), "nuts": sb.NUTS(2, 1000), "nuts without moves": sb.NUTS(2, 1500, moves=False)}


@cache
def exact(concentration):
    return exact_dp_posterior(ROWS, concentration, POINTS, **PRIOR)


def weighted_densities(fit, points):
    """(chain, draw, point, stick), from the public draws of the components."""
    drawn = fit.components(10**6)
    mean, sd, weight = (drawn[name].to_numpy().reshape(len(drawn.sample), 1, -1) for name in ("mean", "sd", "weight"))
    return (weight * stats.norm.pdf(points, mean, sd)).reshape(2, -1, len(points), weight.shape[-1])


@pytest.mark.parametrize(
    ("method", "concentration"),
    [
        pytest.param(method, value, marks=[pytest.mark.long] * ((method, value) != ("gibbs", 1)))
        for method in METHODS
        for value in (0.1, 1.0, 5.0)
    ],
)
def test_matches_enumeration_of_every_partition(method, concentration):
    fit = sb.fit(DPMixture(Gaussian(**PRIOR), concentration, truncation=64), ROWS, METHODS[method])
    assert bool(fit.info["moves"]) == (method != "nuts without moves")
    count, together, density = exact(concentration)
    clusters = fit.idata.posterior["num_clusters"].to_numpy()
    assert_mean(clusters, count @ np.arange(len(count)))
    for number in np.flatnonzero(count > 0.02):
        assert_share(clusters == number, count[number], f"{number} clusters")

    joint = weighted_densities(fit, ROWS)
    shares = joint / joint.sum(-1, keepdims=True)
    pairs = shares @ shares.swapaxes(-1, -2)
    for first, second in itertools.combinations(range(len(ROWS)), 2):
        assert_mean(pairs[..., first, second], together[first, second], name=f"rows {first} and {second}")
    off_diagonal = ~np.eye(len(ROWS), dtype=bool)
    np.testing.assert_allclose(fit.coclustering()[off_diagonal], pairs.mean((0, 1))[off_diagonal], atol=1e-9)

    densities = weighted_densities(fit, POINTS).sum(-1)
    for index, expected in enumerate(density):
        assert_mean(densities[..., index], expected, name=f"density at {POINTS[index]}")
    np.testing.assert_allclose(np.exp(fit.log_predictive(POINTS)), densities.mean((0, 1)))


@pytest.mark.long
def test_gibbs_is_exact_under_a_binding_truncation_with_a_discount_and_a_learned_concentration():
    sticks, discount = 3, 0.4
    evidence = by_subset(len(ROWS), lambda subset: niw_log_evidence(ROWS[subset], **PRIOR))
    grid = stats.gamma(3, scale=1).ppf((np.arange(400) + 0.5) / 400)
    labellings = list(itertools.product(range(sticks), repeat=len(ROWS)))
    counts = np.array([np.bincount(labels, minlength=sticks) for labels in labellings])
    log_joint = [
        stick_log_evidence(count, grid, discount) + sum(evidence[block] for block in blocks(labels))
        for labels, count in zip(labellings, counts, strict=True)
    ]
    probability = special.softmax(log_joint)
    fit = sb.fit(DPMixture(Gaussian(**PRIOR), dist.Gamma(3.0, 1.0), discount, sticks), ROWS, sb.Gibbs(2, 8000))
    posterior = fit.run.posterior
    assert_mean(posterior.quantities["concentration"], probability.sum(0) @ grid)
    assert_mean(posterior.quantities["num_clusters"], probability.sum(1) @ (counts > 0).sum(1))
    for stick in range(sticks):
        assert_mean(posterior.states["counts"][..., stick], probability.sum(1) @ counts[:, stick])
    assert [finding.check for finding in fit.diagnose().problems] == ["truncation"]


def geweke_table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": rng.normal(size=6), "b": rng.normal(size=6), "n": [0, 1, 2, 1, 0, 3], "c": list("xyzxyz")}
    )
    frame.loc[0, "a"] = frame.loc[1, "b"] = frame.loc[2, "n"] = frame.loc[3, "c"] = np.nan
    return frame


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("family", "trajectories", "steps"),
    [
        (Product({("a", "b"): Gaussian(), "n": Poisson(shape=2.0), "c": Categorical()}), False, 150_000),
        (Product({("a", "b"): StudentT()}), True, 60_000),
    ],
    ids=["gibbs", "nuts"],
)
def test_geweke_simulating_data_between_steps_keeps_the_prior(family, trajectories, steps):
    prepared = DPMixture(family, discount=0.2, truncation=4).prepare(geweke_table())
    program, rows = prepared.program, prepared.rows
    like, unpinned = rows.values[0].T, np.full(rows.weight.shape, -1)

    def summaries(sites):
        return {name: jax.numpy.arctan(value.ravel()[np.array([0, -1])]) for name, value in sites.items()}

    def step(state, seed):
        simulated = program.simulate(as_key(seed), state.log_weights, state.params, like).T[None]
        data = replace(rows, values=jax.numpy.where(rows.observed, simulated, rows.values))
        if trajectories:
            state, _ = nuts.trajectory(program, data, state, first_tuning(), Options(False, 0.9, 3))
        state = gibbs.sweep(program, data, unpinned, state)
        return state, summaries(nuts.latent_sites(program, state))

    def from_prior(seed):
        trace = numpyro.handlers.trace(numpyro.handlers.seed(program.prior, as_key(seed))).get_trace()
        return {name: site["value"] for name, site in trace.items()}

    rng = np.random.default_rng(0)
    prior = jax.device_get(jax.jit(lambda seeds: jax.lax.map(from_prior, seeds))(new_seed(rng, 40_000)))
    start = nuts.with_sites(program, gibbs.blank_state(program), {name: value[0] for name, value in prior.items()})
    chain = jax.jit(lambda seeds: jax.lax.scan(step, start, seeds)[1])(new_seed(rng, steps))
    for name, reference in jax.device_get(jax.vmap(summaries)(prior)).items():
        for power, entry in itertools.product((1, 2), (0, 1)):
            expected = reference[:, entry] ** power
            assert_mean(chain[name][:, entry] ** power, expected.mean(), stats.sem(expected), name)


@pytest.mark.long
@pytest.mark.parametrize(("concentration", "draws"), [(0.01, 1000), (100.0, 500)])
def test_extreme_concentrations_with_the_truncation_left_to_grow(concentration, draws):
    fit = sb.fit(DPMixture(Gaussian(**PRIOR), concentration), ROWS, sb.Gibbs(2, draws))
    count = exact(concentration)[0]
    assert_mean(fit.idata.posterior["num_clusters"], count @ np.arange(len(count)))
    assert "truncation" not in [finding.check for finding in fit.diagnose().problems]


@pytest.mark.usefixtures("x64")
@pytest.mark.long
def test_splits_find_the_clusters_of_large_data_from_a_single_one():
    """A component drawn from the prior has no chance against 20,000 rows in 8 dimensions."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(20_000, 8)) + 5 * np.eye(8)[np.arange(20_000) % 4]
    sampler = BlockedSampler.of(MIXTURE, DPMixture().prepare(values), sb.Gibbs(), 8, may_grow=False)
    chain = sampler.settled(gibbs.blank_state(sampler.program), np.zeros(sampler.rows.weight.shape, int))
    assert chain[0].counts.max() == 20_000
    for _ in range(30):
        chain, _ = sampler.advance(chain, True, sampler.chunk)
    np.testing.assert_allclose(np.sort(chain[0].counts)[-4:], 5000, rtol=0.05)
