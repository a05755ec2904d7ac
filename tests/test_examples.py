"""The extension examples run as a user would run them, and find what was planted."""

import ast
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import stickbreak as sb
from stickbreak import models

FOLDER = Path(__file__).parent.parent / "docs" / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(FOLDER / f"{name}.py"))


def assert_near(row, truth):
    assert abs(row["mean"] - truth) < 4 * row["sd"], (row, truth)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_is_short_and_uses_public_names(path):
    assert len(path.read_text().splitlines()) <= 60
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("stickbreak"):
            assert node.module == "stickbreak.models"
            assert {alias.name for alias in node.names} <= set(models.__all__)


def test_von_mises(run, tmp_path):
    names = run("von_mises")
    for name in ("mixture", "grouped", "in_time"):
        assert names[name].labels.tolist() == [0] * 30 + [1] * 30 + [0] * 30, name

    # A file cannot hold the family: it opens for summaries, and predicts once given its model.
    fit, angles = names["mixture"], names["angles"]
    bare = sb.load(path := fit.save(tmp_path / "fit.nc"))
    assert bare.clusters().equals(fit.clusters())
    assert bare.labels.tolist() == fit.labels.tolist()
    assert "Clusters" in bare.report(tmp_path / "bare.html").read_text()
    with pytest.raises(sb.InputError, match="model="):
        bare.predict(angles)
    with pytest.raises(sb.InputError, match="was fitted with"):
        sb.load(path, model=models.DPMixture())
    assert sb.load(path, model=fit.model).log_predictive(angles).tolist() == fit.log_predictive(angles).tolist()


@pytest.mark.many_draws
def test_regressions(run, tmp_path):
    names = run("regressions")
    fit, table = names["fit"], names["table"]
    slopes = fit.clusters().query("parameter == 'slope'")
    assert_near(slopes.iloc[0], 2)
    assert_near(slopes.iloc[1], -1)
    effects = np.linspace(-30, 30, 601)
    scores = fit.log_predictive(np.column_stack([np.r_[np.ones(601), 1, np.nan], np.r_[effects, np.nan, 1]]), 50)
    assert np.exp(scores[:-2]).sum() / 10 == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(scores[-2:], [0, np.nan], atol=1e-9)
    assert set(fit.simulate(20)["dose"]) <= set(table["dose"])
    assert "slope[dose]" in fit.report(tmp_path / "lines.html").read_text()
    with pytest.raises(sb.InputError, match="lack a covariate"):
        sb.fit(fit.model, table.assign(dose=table["dose"].shift()))


def test_dependent_sticks(run):
    summary = run("dependent_sticks")["fit"].summary()
    for at, age in enumerate([-1, 0, 1]):
        assert_near(summary.loc[f"expected[{at}]"], 4 * special.expit(2 * age) - 2)
    assert_near(summary.loc["noise"], 0.5)


def test_own_chain(run, tmp_path):
    names = run("own_chain")
    assert_near(names["nuts"].summary().loc["switch_rate"], 0.1)
    assert names["comparison"].table.index.tolist() == ["mean_count", "switch_rate"]
    assert "switch_rate" in (tmp_path / "own_chain.html").read_text()
