"""The hierarchical mixture against enumeration, and against the prior in a Geweke test."""

import itertools
from dataclasses import replace
from functools import cache

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import stickbreak as sb
from stickbreak.inference.gibbs import mixture as gibbs
from stickbreak.inference.nuts import mixture as nuts
from stickbreak.models import Gaussian, HDPMixture, Poisson
from stickbreak.models.random import as_key, new_seed
from support import assert_mean, assert_share, blocks, crosstab, franchise_prior, niw_log_evidence, quantile_grid

pytestmark = pytest.mark.many_draws
VALUES, GROUPS = np.array([-2.2, -1.8, 0.4, 0.1, 2.3]), np.array([0, 0, 0, 1, 1])
PRIOR = {"mean": np.array([0.5]), "mean_precision": 0.2, "dof": 4.0, "scale": np.array([[1.5]])}


@cache
def exact(extra=()):
    """The evidence, P(number of clusters) and both concentrations' means, with any further (group, value) row."""
    grids = quantile_grid(stats.gamma(4, scale=1 / 3), 100), quantile_grid(stats.gamma(4, scale=1 / 2), 100)
    groups, values = np.append(GROUPS, extra[:1]).astype(int), np.append(VALUES, extra[1:])[:, None]
    evidence = cache(lambda block: np.exp(niw_log_evidence(values[list(block)], **PRIOR)))
    clusters, means = np.zeros(4), np.zeros(2)
    for labels in itertools.product(range(3), repeat=len(values)):
        joint = franchise_prior(crosstab(groups, labels, (3, 3)), *grids) * np.prod(
            [evidence(b) for b in blocks(labels)]
        )
        clusters[len(set(labels))] += joint.mean()
        means += (joint.T * grids[0]).mean(), (joint * grids[1]).mean()
    return clusters.sum(), clusters / clusters.sum(), means / clusters.sum()


@pytest.mark.parametrize("method", [sb.Gibbs(2, 2000), sb.NUTS(2, 3000, moves=False)], ids=["gibbs", "nuts alone"])
def test_matches_enumeration(method):
    model = HDPMixture(Gaussian(**PRIOR), dist.Gamma(4.0, 3.0), 3, group_concentration=dist.Gamma(4.0, 2.0))
    fit = sb.fit(model, [VALUES[:3], VALUES[3:]], method)
    evidence, clusters, means = exact()
    drawn = fit.run.posterior.quantities
    for number in (2, 3):
        assert_share(drawn["num_clusters"] == number, clusters[number])
    assert_mean(drawn["concentration"], means[0], 0.002 * means[0])
    assert_mean(drawn["group_concentration"][..., 0], means[1], 0.002 * means[1])

    parts, tables = fit.components(10**6), np.exp(fit.run.posterior.states["group_table"])
    densities = stats.norm.pdf(-2.0, parts["mean"], parts["sd"]).reshape(2, -1, 1, 3)
    by_group = (tables * densities).sum(-1)[..., [1, 2, 0]]  # the third group is new
    for group in range(3):
        assert_mean(by_group[..., group], exact((group, -2.0))[0] / evidence, name=f"group {group}")
    np.testing.assert_allclose(np.exp(fit.log_predictive([[-2.0]] * 3, 10**6)), by_group.mean((0, 1)))


@pytest.mark.usefixtures("x64")
def test_geweke_with_nested_groups_that_each_have_a_concentration():
    frame = pd.DataFrame({"outer": list("aaaaabbb"), "inner": list("xxxyyxxx"), "count": [0, 1, 2, 1, 0, 3, 5, 1]})
    prepared = HDPMixture(Poisson(shape=2.0), truncation=4, group=["outer", "inner"], per_group=True).prepare(frame)
    program, rows = prepared.program, prepared.rows
    unpinned = np.full(rows.weight.shape, -1)

    def summaries(state):
        weights = jax.numpy.exp(state.groups.table)
        shared = (weights[:, None] * weights).sum(-1)[np.triu_indices(len(weights))]
        return jax.numpy.concatenate(
            [shared, weights[:, 0], jax.numpy.log(jax.numpy.append(state.groups.concentrations, state.concentration))]
        )

    def step(state, seed):
        simulated = program.simulate(as_key(seed), state.groups.table[rows.groups[0]], state.params, rows.values[0].T)
        state = gibbs.sweep(program, replace(rows, values=simulated.T[None]), unpinned, state)
        return state, summaries(state)

    def from_prior(seed):
        trace = numpyro.handlers.trace(numpyro.handlers.seed(program.prior, as_key(seed))).get_trace()
        return nuts.with_sites(program, blank, {name: site["value"] for name, site in trace.items()})

    rng, blank = np.random.default_rng(0), gibbs.blank_state(program)
    prior = jax.jit(lambda seeds: jax.lax.map(from_prior, seeds))(new_seed(rng, 30_000))
    start = jax.tree.map(lambda leaf: leaf[0], prior)
    chain = jax.jit(lambda seeds: jax.lax.scan(step, start, seeds)[1])(new_seed(rng, 100_000))
    for index, (ours, theirs) in enumerate(zip(np.array(chain).T, np.array(jax.vmap(summaries)(prior)).T, strict=True)):
        assert_mean(ours, theirs.mean(), stats.sem(theirs), f"summary {index}")
