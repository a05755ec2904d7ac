"""What a user does with a mixture's fit."""

from dataclasses import replace

import arviz as az
import arviz_plots
import arviz_stats
import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import sparse, stats

import stickbreak as sb
from stickbreak.inference.chains import sample
from stickbreak.inference.components.starts import start_chains
from stickbreak.inference.mixture.engine import MIXTURE
from stickbreak.inference.workers import Progress
from stickbreak.models import DPMixture
from stickbreak.models.concentration import gamma_prior
from support import LIMIT, assert_mean, blob_labels, two_blobs

pytestmark = pytest.mark.many_draws


def test_default_is_gibbs_and_passes(gibbs):
    assert gibbs.method == "gibbs"
    assert gibbs.diagnose().ok
    assert gibbs.labels.tolist() == blob_labels().tolist()
    assert gibbs.num_clusters(min_size=12).idxmax() == 2
    np.testing.assert_allclose(gibbs.num_clusters().sum(), 1)
    assert "Columns used: length, weight" in repr(gibbs)


def test_a_seed_fixes_the_result_and_extending_continues_the_same_chains(blobs):
    def run(draws, seed=1):
        return sb.fit(DPMixture(), blobs, sb.Gibbs(chains=2, draws=draws, warmup=30), seed=seed)

    short, whole = run(20), run(55)
    assert short.idata.posterior.sizes["draw"] == 20
    assert {finding.check for finding in short.diagnose().problems} >= {"ESS"}
    assert not sb.compare(short, short).agrees
    assert short.extend(35).idata.posterior.to_dataset().equals(whole.idata.posterior.to_dataset())
    assert short.log_predictive(blobs).tolist() == whole.log_predictive(blobs).tolist()
    assert not run(55, seed=2).summary().equals(whole.summary())


def test_truncation_grows_while_it_binds(blobs):
    prepared = DPMixture().prepare(blobs)
    with jax.enable_x64(True):
        sampler, states = start_chains(MIXTURE, prepared, 2, sb.Gibbs(2, 200), np.random.default_rng(0), Progress())
        posterior = sample(replace(sampler, may_grow=True), states, Progress())
    assert posterior.info["truncation"] >= 32
    assert posterior.stats["last_stick_occupied"].mean() <= 0.01


def test_numpy_numbers_and_frames_as_settings(blobs, tmp_path):
    model = DPMixture(sb.models.Gaussian(mean=blobs.mean(), scale=blobs.cov() / 9), truncation=np.int64(4))
    fit = sb.fit(model, blobs, sb.Gibbs(*np.array([2, 10, 10])), seed=np.int64(1))
    assert sb.load(fit.save(tmp_path / "fit.nc")).predict(blobs).tolist() == blob_labels().tolist()


def test_arviz_works_on_the_result_as_it_is(gibbs, svi):
    for fit in (gibbs, svi):
        assert "num_clusters" in arviz_stats.summary(fit.idata).index
        assert "num_clusters" in az.summary(fit.idata).index
        loo = arviz_stats.loo(fit.idata, pointwise=True)
        np.testing.assert_allclose(loo.elpd / 120, fit.row_scores().mean(), atol=0.02)
    arviz_plots.plot_trace(gibbs.idata, var_names=["concentration"], backend="matplotlib")
    arviz_plots.plot_ppc_dist(gibbs.idata, num_samples=3, backend="matplotlib")
    assert len(gibbs.plot().axes) == len(sb.compare(gibbs, svi).plot().axes) == 2
    pyplot.close("all")


def test_cluster_summaries_are_those_of_the_rows(gibbs, blobs):
    table = gibbs.clusters().set_index(["cluster", "parameter", "column"]).sort_index()
    for cluster, rows in blobs.groupby(blob_labels()):
        for parameter, observed in (("mean", rows.mean()), ("sd", rows.std())):
            summary = table.loc[cluster, parameter]
            assert ((summary["lower"] < observed) & (observed < summary["upper"])).all()
        np.testing.assert_allclose(table.loc[cluster, "mean"]["sd"], rows.sem(), rtol=0.25)
        np.testing.assert_allclose(table.loc[(cluster, "weight", ""), "mean"], len(rows) / 120, atol=0.03)


def test_prediction(gibbs):
    new = two_blobs(30, seed=1)
    assert gibbs.predict(new).tolist() == blob_labels(30).tolist()
    scores = gibbs.log_predictive(new)
    for same in (new[["weight", "length"]], new.assign(extra="text"), new.to_numpy(), sparse.csr_array(new)):
        assert gibbs.log_predictive(same).tolist() == scores.tolist()
    np.testing.assert_allclose(gibbs.log_predictive(new.iloc[4]), scores[4])
    chances = gibbs.predict_proba(pd.DataFrame({"length": [100, 0], "weight": [0, 900]})).sum(1)
    assert chances[0] > 0.98
    assert chances[1] < 0.5  # most likely a cluster not yet seen
    assert gibbs.predict_proba([[1e4, 1e5]]).max() > 0  # however far, some cluster is nearest
    for bad, message in (
        (new.rename(columns={"weight": "mass"}), "no column 'weight'"),
        (np.ones((3, 3)), "3 columns"),
    ):
        with pytest.raises(sb.InputError, match=message):
            gibbs.predict(bad)


def test_density_integrates_to_one_and_simulation_follows_it(gibbs):
    grid = np.linspace(60, 150, 1800)
    band = gibbs.density("length", grid)
    cumulative = band["density"].cumsum().to_numpy() * (grid[1] - grid[0])
    np.testing.assert_allclose(cumulative[-1], 1, atol=2e-3)
    central = band.loc[98:111]
    assert ((central["lower"] < central["density"]) & (central["density"] < central["upper"])).all()
    rows = gibbs.simulate(1000, seed=3)
    assert rows.equals(gibbs.simulate(1000, seed=3))
    assert stats.kstest(rows["length"], lambda x: np.interp(x, grid + 0.025, cumulative)).pvalue > 1e-5


def test_predictive_checks_pass_a_good_model_and_flag_a_bad_one(gibbs, blobs):
    assert gibbs.predictive_checks()["p_value"].between(0.01, 0.99).all()
    values = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 120)
    one_round_cluster = sb.fit(DPMixture(sb.models.Gaussian("diagonal"), 1e-40), values, "svi").predictive_checks()
    assert one_round_cluster.set_index("statistic").loc["correlation with 1", "p_value"] == 0


@pytest.mark.long
def test_reweighted_sensitivity_matches_a_refit(gibbs, svi, blobs):
    table = gibbs.prior_sensitivity()
    halved = sb.fit(DPMixture(concentration=gamma_prior(2, 4)), blobs).idata.posterior["num_clusters"]
    error = gibbs.summary().eval("sd / ess_bulk ** 0.5")["num_clusters"]
    assert_mean(halved, table.loc["concentration halved", "num_clusters"], error)
    assert table.loc["as fitted", "num_clusters"] - float(halved.mean()) > LIMIT * error
    assert svi.prior_sensitivity()["num_large_clusters"].round().tolist() == [2, 2, 2]


def test_compare_takes_the_sampler_as_reference_and_refuses_other_data(gibbs, svi, blobs):
    held_out = two_blobs(seed=2)
    comparison = sb.compare(svi, gibbs, held_out=held_out)
    assert list(comparison.fits) == ["Gibbs", "SVI"]
    assert comparison.table.loc["num_clusters", "status"] == "differs"
    assert comparison.scores.loc["SVI", "predictive_score"] == svi.log_predictive(held_out).mean()
    with pytest.raises(sb.InputError, match="different data"):
        sb.compare(svi, sb.fit(DPMixture(), held_out, "svi"))


@pytest.mark.parametrize(
    "call",
    [
        lambda: sb.fit(DPMixture(), [1, 2], "hmc"),
        lambda: sb.fit(DPMixture, [1, 2]),
        lambda: sb.fit(DPMixture(), [1, 2], seed=-1),
        lambda: sb.NUTS(draws=0),
        lambda: sb.Gibbs(chains=1.5),
        lambda: sb.SVI(guide="flow"),
    ],
)
def test_bad_options_are_refused(call):
    with pytest.raises(sb.InputError, match="must be"):
        call()
