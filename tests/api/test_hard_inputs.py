"""Data that break other tools, under default priors. The default run length is left to the `long` cases."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import stickbreak as sb
from stickbreak.inference.components.run import default_method
from stickbreak.models import Categorical, DPMixture, Gaussian, NegativeBinomial, Poisson, Product, StudentT
from support import blob_labels, two_blobs

DEFAULT, SHORT = pytest.param(None, marks=pytest.mark.long), pytest.param(sb.Gibbs(2, 100, 100), id="short")
both = pytest.mark.parametrize("method", [DEFAULT, SHORT, "svi"])
both_at_length = pytest.mark.parametrize("method", [DEFAULT, "svi"])


def labels(data, method, model=None):
    return sb.fit(model or DPMixture(), data, method).labels.tolist()


@both
def test_rows_with_empty_cells_keep_their_place(blobs, method):
    holed = blobs.copy()
    holed.iloc[[3, 100], 0] = holed.iloc[[7, 110], 1] = holed.iloc[20] = np.nan
    fit = sb.fit(DPMixture(), holed, method)
    assert fit.labels.tolist() == blob_labels().tolist()
    np.testing.assert_allclose(fit.uncertainty[20], 1 / 3, atol=0.05)
    np.testing.assert_allclose(fit.log_predictive(holed.iloc[[20]]), 0, atol=1e-6)


def test_rows_that_could_belong_anywhere_neither_merge_clusters_nor_form_their_own():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], 40)
    values = rng.normal(size=(120, 2)) + 10 * np.c_[truth, 0 * truth]
    values[::3, 0] = np.nan
    fit = sb.fit(DPMixture(), values, "svi")
    assert fit.labels.max() == 2
    assert adjusted_rand_score(fit.labels[1::3], truth[1::3]) == 1
    assert np.median(fit.uncertainty[::3]) > 0.3


@pytest.mark.parametrize("fitted", [pytest.param("gibbs", marks=pytest.mark.long), "svi"])
def test_units_and_offsets_change_only_the_jacobian(blobs, fitted, request):
    plain, converted = request.getfixturevalue(fitted), blobs * [1e-6, 1e9] + [0, 1e9]
    for data, log_jacobian in ((converted, np.log(1e3)), (blobs + 1e9, 0)):
        fit = sb.fit(DPMixture(), data, fitted)
        assert fit.labels.tolist() == plain.labels.tolist() == blob_labels().tolist()
        np.testing.assert_allclose(fit.log_predictive(data) + log_jacobian, plain.log_predictive(blobs), atol=0.05)


@both_at_length
def test_constant_column(blobs, method):
    assert labels(blobs.assign(weight=5.0), method) == blob_labels().tolist()


@both
def test_duplicated_rows(method):
    assert labels(np.repeat(two_blobs(60).to_numpy(), 2, 0), method) == blob_labels().tolist()


@both
def test_rounded_values_do_not_become_spikes(blobs, method):
    assert labels((blobs / [1, 10]).round(), method) == blob_labels().tolist()


def test_many_rounded_values_stay_one_cluster():
    values = np.random.default_rng(0).normal(0, 2, 5500).round()
    fit = sb.fit(DPMixture(), values)
    assert not fit.labels.any()
    np.testing.assert_allclose(fit.log_predictive([0, 0.5, 3]), stats.norm(0, 2).logpdf([0, 0.5, 3]), atol=0.08)


@both_at_length
@pytest.mark.parametrize("shape", [(1, 2), (6, 20)])
def test_one_row_and_more_columns_than_rows(shape, method, tmp_path):
    values = np.random.default_rng(0).normal(size=shape)
    fit = sb.fit(DPMixture(), values, method)
    assert fit.labels.tolist() == [0] * shape[0]
    near, far = fit.log_predictive(values), fit.log_predictive(values + 30)
    assert np.isfinite(far).all()
    assert (near > far).all()
    if shape[0] == 1:
        assert "1 cluster." in fit.report(tmp_path / "one.html").read_text()


@both
def test_very_tight_cluster(method):
    values = two_blobs(99).to_numpy()
    tight = [95, 60] + 1e-4 * values.std(0) * np.random.default_rng(1).normal(size=(21, 2))
    assert labels(np.r_[values, tight], method) == [*blob_labels(99), *[2] * 21]


@both_at_length
@pytest.mark.parametrize("outlier", [(100, 2000), (1e9, -1e9)])
def test_far_outlier(blobs, outlier, method):
    assert labels(np.r_[blobs, [outlier]], method) == [*blob_labels(), 2]


@both
def test_one_blob(method):
    assert not any(labels(np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 120), method))


@both_at_length
def test_sixty_clusters(method):
    rng = np.random.default_rng(0)
    truth = np.repeat(np.arange(60), 15)
    fit = sb.fit(DPMixture(), 12 * np.c_[np.divmod(truth, 8)] + rng.normal(size=(900, 2)), method)
    assert 60 <= fit.labels.max() + 1 <= 63
    assert adjusted_rand_score(fit.labels, truth) > 0.99
    assert "truncation" not in [finding.check for finding in fit.diagnose().problems]


def test_large_data_keep_an_outlier_and_a_rare_cluster_and_build_nothing_quadratic():
    rng = np.random.default_rng(0)
    values = np.r_[two_blobs(30_000), [[104, 120]] + rng.normal(size=(30, 2)) * [0.3, 3], [[1e6, 0]]]
    fit = sb.fit(DPMixture(), values)
    assert fit.method == "svi"
    assert np.bincount(fit.labels).tolist() == [20_000, 10_000, 30, 1]
    assert "log_likelihood" not in fit.idata.children
    with pytest.raises(sb.InputError, match="rows="):
        fit.coclustering()


@pytest.mark.parametrize("method", [DEFAULT, SHORT])
def test_mixed_columns(method):
    rng = np.random.default_rng(0)
    group = blob_labels()
    frame = pd.DataFrame(
        {
            "x": rng.normal(3 * group),
            "visits": rng.poisson(2 + 12 * group),
            "colour": np.where(rng.random(120) < 0.1 + 0.8 * group, "red", "blue"),
        }
    )
    frame.iloc[::10, 2] = None
    fit = sb.fit(DPMixture(Product({"x": Gaussian(), "visits": Poisson(), "colour": Categorical()})), frame, method)
    assert adjusted_rand_score(fit.labels, group) > 0.9
    second = fit.clusters().set_index(["cluster", "parameter", "column"])["mean"].loc[1]
    np.testing.assert_allclose(second["mean", "visits"], frame["visits"][group == 1].mean(), rtol=0.05)
    assert second["probability", "colour = red"] > 0.75
    assert set(fit.simulate(50)["colour"]) == {"red", "blue"}


@pytest.mark.long
def test_families_that_are_not_conjugate_default_to_nuts():
    rng = np.random.default_rng(0)
    group = blob_labels()
    frame = pd.DataFrame(
        {"x": 15 * group + rng.standard_t(4, 120), "n": rng.negative_binomial(5, 5 / (8 + 40 * group))}
    )
    model = DPMixture(Product({"x": StudentT(), "n": NegativeBinomial()}), truncation=12)
    with pytest.raises(sb.InputError, match="not conjugate"):
        sb.fit(model, frame, "gibbs")
    assert default_method(model.prepare(frame)) == sb.NUTS()
    fit = sb.fit(model, frame, sb.NUTS(2, 150, 100))
    assert adjusted_rand_score(fit.labels, group) > 0.95
