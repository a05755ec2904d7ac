import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from scipy import integrate

import stickbreak as sb
from stickbreak.cli import main
from stickbreak.experiments import datasets
from stickbreak.inference.features.engine import FeatureEngine
from stickbreak.inference.sweeping import run
from stickbreak.inference.workers import Progress
from stickbreak.models import IndianBuffet
from support import assert_page_is_inert

SHORT = sb.Gibbs(2, 40, 40)
IMAGES, SHAPES, PRESENT = datasets.planted_images(130, noise=0.4)


def order_of_shapes(features):
    errors = np.abs(SHAPES[:, None] - features).max(2)
    assert errors.shape == (4, 4)
    assert errors.min(1).max() < 0.5
    return errors.argmin(1)


@pytest.fixture(scope="module")
def fit():
    return sb.fit(IndianBuffet(), IMAGES[:100], SHORT)


def test_planted_features_are_recovered(fit):
    order = order_of_shapes(fit.features)
    assert np.mean((fit.assignments[:, order] > 0.5) == PRESENT[:100]) > 0.98
    assert np.mean((fit.predict(IMAGES[100:])[:, order] > 0.5) == PRESENT[100:]) > 0.97
    assert np.abs(fit.shared_features() - 1.0 * PRESENT[:100] @ PRESENT[:100].T).mean() < 0.05
    assert np.abs(fit.offset).max() < 0.4
    assert fit.noise.mean() == pytest.approx(0.4, rel=0.05)


@pytest.mark.parametrize("noise", [0.01, 0.2])
def test_features_that_overlap(noise):
    rng = np.random.default_rng(0)
    has, weights = rng.random((150, 4)) < 0.4, 2.0 * (rng.random((4, 20)) < 0.4)
    found = sb.fit(IndianBuffet(), has @ weights + rng.normal(0, noise, (150, 20)), SHORT).features
    assert sorted(found.round().tolist()) == sorted(weights.tolist())


def test_binary_features_turn_cells_on():
    table = PRESENT.repeat(5, 1)
    fit = sb.fit(IndianBuffet(), table, SHORT)
    assert sorted((fit.assignments.T > 0.5).tolist()) == sorted(PRESENT.T.tolist())
    assert np.abs(fit.reconstruction(table[:20]) - table[:20]).max() < 0.2


def test_empty_cells_are_filled_and_summed_out(fit):
    holed = np.where(np.random.default_rng(0).random(IMAGES.shape) < 0.15, np.nan, IMAGES)
    holed[7] = np.nan
    truth, own = PRESENT @ SHAPES, sb.fit(IndianBuffet(), holed, SHORT)
    for filled in (own.reconstruction(), fit.reconstruction(holed)):
        assert np.abs(filled - truth)[np.isnan(holed)].mean() < 0.15
    assert fit.log_predictive(holed[7:8])[0] == pytest.approx(0, abs=0.01)
    grid = np.linspace(-4, 5, 60)
    rows = np.c_[np.full((60, 1), np.nan), grid, np.full((60, 34), np.nan)]
    assert integrate.trapezoid(np.exp(fit.log_predictive(rows)), grid) == pytest.approx(1, abs=0.01)


def test_columns_in_any_units(fit):
    units = np.geomspace(1e-6, 1e9, 36)
    scaled = sb.fit(IndianBuffet(), IMAGES[:100] * units, SHORT)
    order_of_shapes(scaled.features / units)
    gap = scaled.log_predictive(IMAGES[100:] * units) + np.log(units).sum() - fit.log_predictive(IMAGES[100:])
    assert abs(gap.mean()) < 0.5
    far = sb.fit(IndianBuffet(), IMAGES[:100] + 1e9, SHORT)
    assert np.abs(far.reconstruction() - 1e9 - PRESENT[:100] @ SHAPES).mean() < 0.12


def test_binary_cells_are_predicted_better_than_by_column_means():
    rng = np.random.default_rng(0)
    truth = (PRESENT @ SHAPES > 0) ^ (rng.random(IMAGES.shape) < 0.05)
    hidden = rng.random(truth.shape) < 0.1
    fit = sb.fit(IndianBuffet(), pd.DataFrame(truth, dtype="boolean").mask(hidden), sb.Gibbs(1, 40, 40))
    losses = [
        -np.log(np.where(truth, chances, 1 - chances))[hidden].mean()
        for chances in (fit.reconstruction(), truth.mean(0))
    ]
    assert fit.matrix.binary
    assert losses[0] < 0.6 * losses[1]
    with pytest.raises(sb.InputError, match="0 or 1"):
        fit.predict(IMAGES)


@pytest.mark.parametrize(
    "table",
    [[[1.5, 2.0]], [[3.0, 3.0]] * 6, np.arange(9.0)[:, None] ** 2, np.random.default_rng(0).normal(size=(3, 40))],
)
def test_degenerate_tables(table, tmp_path):
    fit = sb.load(sb.fit(IndianBuffet(), table, sb.Gibbs(2, 10, 10)).save(tmp_path / "fit.nc"))
    assert np.isfinite([*fit.log_predictive(table), *fit.reconstruction().ravel()]).all()
    assert fit.predict(table).shape == fit.assignments.shape == (len(table), len(fit.feature_table()))


def test_the_truncation_grows_while_it_binds():
    model = IndianBuffet(concentration=2.0, signal=1.0)
    posterior = run.fit(FeatureEngine(model, model.prepare(IMAGES), sticks=3), SHORT, 0, Progress())
    assert posterior.info["truncation"] == 32
    fixed = sb.fit(IndianBuffet(concentration=2.0, signal=1.0, truncation=3), IMAGES, SHORT)
    assert "truncation" in [finding.check for finding in fixed.diagnose().problems]


def test_svi_with_more_features_than_are_summed_over(fit):
    svi = sb.fit(IndianBuffet(truncation=9), IMAGES[:100], sb.SVI(steps=500, draws=40))
    order_of_shapes(svi.features[svi.assignments.sum(0) > 5])  # a guide can hold on to a feature of one row
    assert not svi.info["summed"]
    assert abs(sb.compare(fit, svi, held_out=IMAGES[100:]).scores["difference"]["SVI"]) < 1


def test_the_program_simulates_tables(x64):
    trace = handlers.trace(handlers.seed(IndianBuffet(noise=0.01, signal=100.0), 0)).get_trace(IMAGES, simulate=True)
    residuals = trace["obs"]["value"] - trace["assignments"]["value"] @ trace["features"]["value"]
    assert np.std(residuals, 0).mean() == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: IndianBuffet("poisson"), "'binary'"),
        (lambda: IndianBuffet("binary", noise=1), "only the Gaussian"),
        (lambda: IndianBuffet(signal=1e4), "limited"),
        (lambda: sb.fit(IndianBuffet(noise=1e-9), IMAGES), "at least"),
        (lambda: sb.fit(IndianBuffet("binary"), IMAGES), "0 or 1"),
        (lambda: sb.fit(IndianBuffet(), [[1.0, np.inf]]), "finite"),
        (lambda: sb.fit(IndianBuffet(), np.zeros((0, 3))), "empty"),
        (lambda: sb.fit(IndianBuffet(truncation=20), IMAGES, "nuts"), "at most 12"),
        (lambda: IndianBuffet(truncation=20)(IMAGES), "at most 12"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(sb.InputError, match=message):
        call()


def test_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(IMAGES).add_prefix("p").rename(columns={"p1": "<script>", "p2": "=1+1", "p3": "rows"})
    table.assign(id=range(130), note="x").to_csv("table.csv", index=False)
    table.iloc[:5, ::-1].to_csv("new.csv", index=False)
    assert (
        main(["fit", "ibp", "table.csv", "--chains", "2", "--draws", "40", "--warmup", "40", "-o", "out", "--json"])
        == 0
    )
    results = json.loads(capsys.readouterr().out)
    assert results["left_out"] == {"id": "an identifier", "note": "text"}
    order = order_of_shapes(np.array(results["fits"]["gibbs"]["features"]))
    assert (
        Path("out/features.csv")
        .read_text("utf-8-sig")
        .startswith("fit_feature,fit_rows,fit_stability,p0,<script>,'=1+1")
    )
    assert_page_is_inert(Path("out/report.html"))
    assert main(["predict", "out/gibbs.nc", "new.csv", "-o", "found.csv"]) == 0
    assert ((pd.read_csv("found.csv").filter(like="has_feature").to_numpy()[:, order] > 0.5) == PRESENT[:5]).all()
    assert IndianBuffet().prepare(pd.read_csv("out/assignments.csv")).values.shape == (130, 36)
