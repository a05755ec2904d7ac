"""A user's own NumPyro function."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import stickbreak as sb
from support import assert_mean

DATA = np.random.default_rng(0).normal(3, 1, 24)


def normal_mean(data):
    with numpyro.handlers.scope(prefix="level"):
        mean = numpyro.sample("mean", dist.Normal())
    with numpyro.plate("row", len(data)):
        numpyro.sample("obs", dist.Normal(mean), obs=data)


def test_function_under_nuts_and_svi_matches_the_closed_form(tmp_path):
    nuts, svi = sb.fit(normal_mean, DATA), sb.fit(normal_mean, DATA, sb.SVI(draws=4000))
    draws = nuts.run.posterior.quantities["level/mean"]
    assert_mean(draws, DATA.sum() / 25)
    assert_mean((draws - DATA.sum() / 25) ** 2, 1 / 25)
    comparison = sb.compare(nuts, svi)
    assert comparison.agrees, comparison
    assert "level/mean" in comparison.report(tmp_path / "both.html").read_text()
    assert nuts.idata.log_likelihood["obs"].dims == ("chain", "draw", "row")

    path = nuts.save(tmp_path / "own.nc")
    assert sb.load(path).summary().equals(nuts.summary())
    with pytest.raises(sb.InputError, match="model="):
        sb.load(path).extend()
    assert sb.load(path, normal_mean, DATA).extend(10).summary().equals(nuts.extend(10).summary())


def test_invariants_choose_what_is_judged():
    fit = sb.fit(normal_mean, DATA, sb.SVI(steps=300), invariants=lambda sites: {"square": sites["level/mean"] ** 2})
    assert fit.summary().index.tolist() == ["square"]
    with pytest.raises(sb.InputError, match="no site 'sd'"):
        sb.fit(normal_mean, DATA, invariants=["sd"])
    with pytest.raises(sb.InputError, match="Gibbs needs"):
        sb.fit(normal_mean, DATA, "gibbs")


def test_a_guide_whose_gradient_is_nan_does_not_converge():
    def guide(data):
        numpyro.sample("level/mean", dist.Normal(numpyro.param("centre", 0.0) ** 0.5, 1))

    assert not sb.fit(normal_mean, DATA, sb.SVI(guide, steps=5000)).diagnose().ok
