import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import log_density

from stickbreak.models import Categorical, DPMixture, Gaussian, InputError, expected_clusters, kernel
from stickbreak.models.families.wishart import whitener
from support import assert_mean


def direct_log_likelihood(params, log_weights, values):
    root, log_diagonal = whitener(params["precision_factor"][:, 0])
    white = jnp.einsum("kij,nkj->nki", root, values[:, None] - params["standard_mean"][:, 0])
    scores = log_diagonal.sum(-1) - (white**2).sum(-1) / 2 - values.shape[1] / 2 * np.log(2 * np.pi)
    return jax.nn.logsumexp(scores + log_weights, -1).sum()


@pytest.mark.parametrize("wide", [True, False])
def test_kernel_matches_direct_evaluation_for_a_tight_far_cluster_and_a_weightless_one(wide):
    rng = np.random.default_rng(0)
    prepared = DPMixture().prepare(np.r_[rng.normal(size=(2000, 2)), 8 + 1e-4 * rng.normal(size=(100, 2))])
    standard, family = prepared.standardise(prepared.values), prepared.program.family
    standard = standard if wide else standard.astype(np.float32)
    params = {
        "standard_mean": np.array([[0, 0], standard[-1], [1, 1]], np.float32)[:, None],
        "precision_factor": np.array([[0, 0.2, 0], [9, 0.1, 9], [0, 0, 0]], np.float32)[:, None],
    }
    point = params, np.array([-0.1, -3, -np.inf], np.float32)
    with jax.enable_x64(True):
        doubled = jax.tree.map(np.float64, point)
        expected = jax.jit(jax.value_and_grad(lambda point: direct_log_likelihood(*point, standard)))(doubled)
    with jax.enable_x64(wide):
        fused = jax.jit(jax.value_and_grad(lambda point: kernel.log_likelihood(family, *point, prepared.rows)))
        found = fused(doubled if wide else point)
    assert found[0].dtype == (np.float64 if wide else np.float32)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-3), found, expected)


def test_runs_unchanged_under_numpyros_own_inference():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.r_[rng.normal(100, 1, 30), rng.normal(112, 1, 30)]})
    model, key = DPMixture(truncation=4), jax.random.key(0)
    mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=600, progress_bar=False)
    mcmc.run(key, data)
    draws = mcmc.get_samples()
    simulated = np.asarray(Predictive(model, draws)(key, data, simulate=True)["obs"])
    assert simulated.shape == (600, 60, 1)
    assert np.mean(np.minimum(abs(simulated - 100), abs(simulated - 112)) < 3) > 0.9
    np.testing.assert_allclose((draws["weights"] * (draws["mean"][..., 0] < 106)).sum(1).mean(), 0.5, atol=0.05)
    losses = (
        SVI(model, AutoNormal(model), numpyro.optim.Adam(0.05), Trace_ELBO())
        .run(key, 600, data, progress_bar=False)
        .losses
    )
    assert np.median(losses[-50:]) < np.median(losses[:20]) - 20


@pytest.mark.usefixtures("x64")
def test_log_density_follows_a_change_of_units(blobs):
    model = DPMixture(truncation=3)

    @jax.jit
    def difference():
        trace = numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace(blobs)
        sites = {name: site["value"] for name, site in trace.items() if not site.get("is_observed", True)}
        return log_density(model, (blobs,), {}, sites)[0] - log_density(model, (blobs * 1000 + 5,), {}, sites)[0]

    np.testing.assert_allclose(difference(), blobs.size * np.log(1000))


@pytest.mark.parametrize("discount", [0.0, 0.2])
def test_prior_stated_as_an_expected_number_of_clusters(blobs, discount):
    prior = DPMixture(expected_clusters=7, discount=discount).prepare(blobs).program.concentration
    concentrations = np.random.default_rng(0).gamma(prior.concentration, 1 / prior.rate, 20_000)
    assert_mean(expected_clusters(concentrations, len(blobs), discount), 7)


@pytest.mark.parametrize(
    "settings",
    [
        {"concentration": 0},
        {"concentration": "high"},
        {"concentration": dist.Normal()},
        {"concentration": 1, "expected_clusters": 3},
        {"discount": 1},
        {"truncation": 1},
        {"truncation": 2.5},
        {"family": Gaussian},
        {"columns": []},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        DPMixture(**settings)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.empty((0, 2)), "empty"),
        ([], "empty"),
        (None, "must be a table"),
        (np.zeros((2, 2, 2)), r"shape \(2, 2, 2\)"),
        ([[1, 2], [3]], "must be a table"),
        (pd.DataFrame({"a": [1, np.inf]}), "column 'a', row 1: 'inf' is not finite"),
        (pd.DataFrame({"a": ["1.5", "2", "<0.1"]}), "column 'a', row 2: '<0.1' is not a number"),
        (pd.DataFrame({"a": ["x", "y"]}), r"no column can be modelled by Gaussian: 'a' \(text\)"),
        (np.full((3, 1), np.nan), "empty"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns are named 'a'"),
        (np.eye(201), "too many for a full covariance"),
    ],
)
def test_bad_data_are_refused_with_cause_and_place(data, message):
    with pytest.raises(InputError, match=message):
        DPMixture().prepare(data)


def test_identifiers_text_and_dates_are_left_out_and_named():
    frame = pd.DataFrame(
        {
            "n": [1, 2, 3, 5, 6, 7],
            "PatientID": [907, 12, 455, 455, 31, 88],
            "sorted": [9172, 9350, 9483, 9558, 9775, 10227],
            "acid": [3, 1, 4, 1, 5, 9],
            "body mass index": [22, 31, 27, 24, 19, 35],
            "name": list("abcdef"),
            "when": pd.date_range("2020", periods=6),
            "blank": np.nan,
        }
    )
    schema = DPMixture().prepare(frame).schema
    assert schema.columns == ("sorted", "acid", "body mass index")
    assert schema.left_out == {
        "n": "row numbers",
        "PatientID": "an identifier",
        "name": "text",
        "when": "dates or times",
        "blank": "empty",
    }
    assert DPMixture(columns=["n"]).prepare(frame).schema.columns == ("n",)


def test_labels_match_whether_stored_as_integers_or_floats():
    schema = DPMixture(Categorical()).prepare(pd.DataFrame({"grade": [1, 2, 2, np.nan]})).schema
    assert schema.encode(pd.DataFrame({"grade": [2, 1]})).ravel().tolist() == [1, 0]
    with pytest.raises(InputError, match="'3' is not a label that the fit has seen"):
        schema.encode(pd.DataFrame({"grade": [3]}))


def test_importing_changes_no_global_setting():
    script = """
import sys, stickbreak as sb
assert "jax" not in sys.modules
import jax, numpyro
before = dict(jax.config.values)
sb.fit, sb.load, sb.compare, sb.models.DPMixture()
assert {name: jax.config.values[name] for name in before} == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
