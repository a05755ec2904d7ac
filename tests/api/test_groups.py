import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stickbreak as sb
from stickbreak.cli import main
from stickbreak.models import HDPMixture, Poisson
from support import three_sites

FRAME, TRUTH = three_sites()
MODEL = HDPMixture(group="site")
SHARES = np.array([[0.75, 0.25, 0], [0, 0.5, 0.5], [1, 0, 0]])


@pytest.fixture(scope="module", params=[pytest.param("gibbs", marks=pytest.mark.many_draws), "svi"])
def fit(request):
    return sb.fit(MODEL, FRAME, request.param)


def test_clusters_are_shared_and_weights_are_not(fit):
    assert fit.labels.tolist() == TRUTH.tolist()
    assert fit.diagnose().ok
    assert fit.group_weights().index.tolist() == list("abc")
    np.testing.assert_allclose(fit.group_weights(), SHARES, atol=0.1)
    assert (fit.group_weights(quantile=0.05) < fit.group_weights(quantile=0.95)).all(axis=None)
    density = fit.density("depth", np.linspace(-5, 25, 301))["density"]
    assert density[density.index < 5].sum() / 10 == pytest.approx(0.5, abs=0.05)
    sensitivity = fit.prior_sensitivity()["num_clusters"]
    assert sensitivity["concentration halved"] <= sensitivity["as fitted"] <= sensitivity["concentration doubled"]


def test_a_row_is_predicted_by_its_group_and_a_new_group_by_its_own_rows(fit):
    assert fit.predict(pd.DataFrame({"depth": [5.0, 5.0], "site": ["b", "c"]})).tolist() == [1, 0]
    at_20 = fit.log_predictive(pd.DataFrame({"site": ["a", "new", "b"], "depth": 20.0}))
    assert at_20[0] < at_20[1] < at_20[2]
    assert fit.log_predictive(np.array([20.0])) == pytest.approx(at_20[1])
    new = pd.DataFrame({"site": ["x"] * 30 + ["a"], "depth": [20.0] * 24 + [0.0] * 7})
    np.testing.assert_allclose(fit.group_weights(new), [[0.2, 0, 0.8], SHARES[0]], atol=0.1)
    assert fit.new_groups(new) == ["x"]
    assert fit.group_weights({site: rows[["depth"]] for site, rows in new.groupby("site", sort=False)}).equals(
        fit.group_weights(new)
    )


def test_a_loaded_fit_is_whole_and_draws_on_as_the_original_does(fit, tmp_path):
    path = fit.save(tmp_path / "fit.nc")
    loaded = sb.load(path)
    assert repr(loaded) == repr(fit)
    assert loaded.group_weights().equals(fit.group_weights())
    np.testing.assert_array_equal(loaded.log_predictive(FRAME), fit.log_predictive(FRAME))
    assert loaded.extend(40).run.posterior.shape[1] == fit.run.posterior.shape[1] + 40


def test_format_1_still_opens():
    folder = Path(__file__).parent / "saved"
    fit, expected = sb.load(folder / "groups-1.nc"), json.loads((folder / "groups-1.json").read_text())
    np.testing.assert_allclose(fit.group_weights(), expected["group_weights"])
    np.testing.assert_allclose(fit.log_predictive(FRAME[::10]), expected["log_predictive"])


@pytest.mark.many_draws
def test_a_new_inner_group_takes_after_its_outer_one():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"town": np.repeat(["p", "q"], 60), "shop": np.repeat(np.arange(8) % 4, 15)})
    frame["sales"] = rng.poisson(np.where(frame["town"] == "p", 2, 40))
    fit = sb.fit(HDPMixture(Poisson(), group=["town", "shop"]), frame, sb.Gibbs(2, 100, 25))
    assert fit.group_weights().index[:3].tolist() == [("p", ""), ("q", ""), ("p", "0")]
    scores = fit.log_predictive(pd.DataFrame({"town": ["p", "new", "q"], "shop": 9, "sales": 40}))
    assert scores[0] + 0.3 < scores[1] < scores[2] - 0.3
    assert fit.idata.posterior["group_concentration"].level.values.tolist() == ["town", "shop"]


def test_a_list_of_groups_is_a_frame_with_a_group_column():
    listed = HDPMixture().prepare([rows[["depth"]] for _, rows in FRAME.groupby("site")])
    framed = MODEL.prepare(FRAME)
    np.testing.assert_array_equal(listed.values, framed.values)
    np.testing.assert_array_equal(listed.groups.of_rows, framed.groups.of_rows)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FRAME.drop(columns="site"), "no column 'site'"),
        (FRAME.assign(site=FRAME["site"].mask(FRAME.index == 4)), "row 4: no group"),
        ([np.ones((3, 2)), np.ones((3, 1))], "group 1: its columns"),
        ([np.ones(3), np.ones(0)], "group 1: the data are empty"),
    ],
)
def test_bad_groups_are_refused(data, message):
    with pytest.raises(sb.InputError, match=message):
        sb.fit(MODEL, data)


def test_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    FRAME.replace({"site": {"a": "=1+1", "b": "<script>"}}).to_csv("data.csv", index=False)
    assert (
        main(
            [
                "fit",
                "hdp-mixture",
                "data.csv",
                "--group",
                "site",
                "--draws",
                "25",
                "--warmup",
                "25",
                "-o",
                "out",
                "--json",
            ]
        )
        == 0
    )
    assert json.loads(capsys.readouterr().out)["fits"]["gibbs"]["labels"] == TRUTH.tolist()
    assert pd.read_csv("out/groups.csv")["site"].tolist() == ["'=1+1", "<script>", "c"]
    assert "&lt;script&gt;" in Path("out/report.html").read_text()
    assert main(["predict", "out/gibbs.nc", "data.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cluster"] == TRUTH.tolist()
