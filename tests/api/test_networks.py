import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import stickbreak as sb
from stickbreak.cli import main
from stickbreak.inference.networks.whitening import covariance_factor
from stickbreak.models import BayesianNetwork, MarkovNetwork
from support import assert_mean, assert_page_is_inert

BIF = """network garden {
}
variable rain {
  type discrete [ 2 ] { yes, no };
}
variable hose {
  type discrete [ 2 ] { on, NA };
}
variable grass {
  type discrete [ 3 ] { <5, 5-12, 12+ };
}
probability ( rain ) {
  table 0.2, 0.8;
}
probability ( hose ) {
  table 0.4, 0.6;
}
probability ( grass | rain, hose ) {
  (yes, on) 0.0, 0.1, 0.9;
  (no, on) 0.1, 0.6, 0.3;
  (yes, NA) 0.1, 0.6, 0.3;
  (no, NA) 1.0, 0.0, 0.0;
}
"""
ROWS = BIF[BIF.index("  (yes, on)") : BIF.rindex("}")]
GRASS = [[[0, 0.1, 0.9], [0.1, 0.6, 0.3]], [[0.1, 0.6, 0.3], [1, 0, 0]]]
UAI = "BAYES\n3\n2 2 3\n3\n1 0\n1 1\n3 0 1 2\n\n2\n.2 .8\n2\n.4 .6\n12\n0 .1 .9 .1 .6 .3 .1 .6 .3 1 0 0\n"
PAIR = BayesianNetwork({"a": 2, "b": 2}, {"b": "a"})
HOLED = pd.DataFrame({"a": [0, 0, 0, 1, None, None, None, 1, None], "b": [0, 0, 1, 1, 1, 1, 0, None, None]})


@pytest.fixture
def read(tmp_path):
    def written(text, name="network.bif"):
        (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return sb.read_network(tmp_path / name)

    return written


@pytest.mark.parametrize(
    "text",
    [
        BIF,
        "\ufeff" + BIF.replace("\n", "\r\n"),
        " ".join(BIF.split()),
        "// a { comment\n" + BIF.replace("{\n", '{ /* two\nlines */ property "at = (1; 2) }" ;\n'),
        BIF.replace("rain", '"rain"').replace("yes", '"yes"').replace(",", "").replace("|", ""),
        BIF.replace(ROWS, "table 0 .1 .1 1  .1 .6 .6 0  .9 .3 .3 0;"),
        BIF.replace(ROWS, "default .1, .6, .3; (no, NA) 1, 0, 0; (yes, on) 0, 1e-1, 0.9;"),
        BIF[BIF.index("probability") :] + BIF[: BIF.index("probability")],
    ],
)
def test_bif_as_it_is_written(read, text):
    network = read(text, "network.bif.gz")
    assert network.states == {"rain": ("yes", "no"), "hose": ("on", "NA"), "grass": ("<5", "5-12", "12+")}
    np.testing.assert_allclose(network.tables["grass"], GRASS)


def test_uai_and_its_evidence(read, tmp_path):
    for text, kind in ((UAI, BayesianNetwork), ("# note\n" + UAI.replace("BAYES", "MARKOV"), MarkovNetwork)):
        network = read(text, "network.uai")
        assert isinstance(network, kind)
        np.testing.assert_allclose(network.entries, read(BIF).entries)
    assert isinstance(read(UAI.replace(".2 .8", ".2 0")), MarkovNetwork)
    for text, evidence in (
        ("2 2 1 0 0", {"2": "1", "0": "0"}),
        ("1\n1 2 1\n", {"2": "1"}),
        ("1 2 1", {"2": "1"}),
        ("0", {}),
    ):
        (tmp_path / "e").write_text(text)
        assert sb.read_evidence(tmp_path / "e", network) == evidence
    for text in ("", "1 3 0", "2 0 0", "2 0 0 0 1", "1 a b"):
        (tmp_path / "e").write_text(text)
        with pytest.raises(sb.InputError, match="/e: "):
            sb.read_evidence(tmp_path / "e", network)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no variable"),
        ("a,b\n1,2\n", "line 1: 'a,b"),
        (BIF[:-20], "line 18: 'probability"),
        (BIF.replace("[ 3 ]", "[ 2 ]"), "line 9: declare 'grass'"),
        (BIF.replace("(no, on) 0.1, 0.6, 0.3;", ""), r"line 18: 'grass' has no probabilities for \(no, on\)"),
        (BIF.replace("(no, on)", "(yes, on)"), "repeats a row"),
        (BIF.replace("(no, on)", "(no, of)"), "not states of rain, hose"),
        (BIF.replace("0.9;", "0.9"), "semicolon"),
        (BIF.replace("0.2, 0.8", "0,2, 0,8"), "has 4 probabilities"),
        (BIF.replace("0.2, 0.8", "0.2, 0.9"), "sum to 1.1"),
        (BIF.replace("| rain", "| rein"), "no variable 'rein'"),
        (BIF.replace("( rain ) {\n  table", "( rain | grass ) {\n default"), "cycle"),
        (UAI[:-6], "ends too soon"),
        (UAI + "7", "follows the last table"),
        (UAI.replace("3 0 1 2", "3 1 2 3"), "numbered from 0"),
    ],
)
def test_bad_files(read, text, message):
    with pytest.raises(sb.InputError, match=message):
        read(text)


def test_complete_cases_have_the_closed_form():
    fit = sb.fit(PAIR, HOLED.dropna().assign(note="x"))
    assert (fit.info["closed_form"], fit.diagnose().ok, fit.cases.left_out) == (True, True, ("note",))
    np.testing.assert_allclose(fit.network.tables["b"], [[3 / 5, 2 / 5], [1 / 3, 2 / 3]])
    assert stats.kstest(fit.marginal_draws({"a": 0})["b"]["0"], stats.beta(3, 2).cdf).pvalue > 1e-5
    draws, found = fit.marginal_draws()["a"]["0"], fit.query("a", prob=0.5).loc["0"]
    assert found[["lower", "upper"]].tolist() == pytest.approx(draws.quantile([0.25, 0.75]).tolist())
    assert fit.tables().loc["b", "0", "a=1"]["mean"] == pytest.approx(1 / 3, abs=0.035)
    assert np.exp(fit.log_predictive(pd.DataFrame({"a": [0, 1]}))).sum() == pytest.approx(1)


def weighted_prior(joints):
    """The posterior mean of p(a = 0 | b = 1), and its error, from the prior's joint tables."""
    rows = (
        [slice(None) if np.isnan(cell) else slice(int(cell), int(cell) + 1) for cell in row]
        for row in HOLED.to_numpy(float)
    )
    weights = special.softmax(sum(np.log(joints[:, *row].sum((1, 2))) for row in rows))
    values = joints[:, 0, 1] / joints[:, :, 1].sum(1)
    return weights @ values, np.sqrt(weights**2 @ (values - weights @ values) ** 2)


@pytest.mark.parametrize("method", [sb.Gibbs(1, 1000), sb.NUTS(1, 1000)], ids=["gibbs", "nuts"])
def test_incomplete_cases_against_importance_sampling(method):
    rows = np.random.default_rng(0).dirichlet([1, 1], (200_000, 3))
    fit = sb.fit(PAIR, HOLED, method)
    assert_mean(fit.marginal_draws({"b": 1})["a"]["0"], *weighted_prior(rows[:, 0, :, None] * rows[:, 1:]))
    assert fit.predict(HOLED)["a"]["0"][[0, 3]].tolist() == pytest.approx([1, 0])


def test_the_coordinates_of_a_markov_network_follow_its_information():
    network, counts = MarkovNetwork({"a": 2, "b": 3}, {("b", "a"): None}, scale=2), np.array([5, 90, 30, 0, 60, 15])
    cases = network.prepare(
        pd.DataFrame({"b": np.repeat([0, 0, 1, 1, 2, 2], counts), "a": np.tile([0, 1], 3).repeat(counts)})
    )
    information = np.diag(counts) - np.outer(counts, counts) / counts.sum() + np.eye(6) / 4
    factor = covariance_factor(network, cases)
    np.testing.assert_allclose(factor @ information @ factor.T, np.eye(6), atol=1e-9)


@pytest.mark.parametrize("method", [sb.SVI("full"), sb.NUTS(2, 400, 100)], ids=["svi", "nuts"])
def test_a_markov_network(tmp_path, method):
    """Its posterior here is close to a normal one, so the full guide is nearly exact."""
    joints = special.softmax(np.random.default_rng(0).normal(size=(200_000, 2, 2)), (1, 2))
    fit = sb.fit(MarkovNetwork({"a": 2, "b": 2}, {("a", "b"): None}), HOLED, method)
    fit = sb.load(fit.save(tmp_path / "fit.nc")).extend()
    assert fit.query("a", {"b": 1})["mean"]["0"] == pytest.approx(weighted_prior(joints)[0], abs=0.04)
    assert fit.network.marginals({"b": 1})["a"]["0"] == pytest.approx(weighted_prior(joints)[0], abs=0.06)


def test_the_command_line(tmp_path, monkeypatch, capsys):
    def run(command, code=0):
        assert main(command.split()) == code
        return capsys.readouterr()[code]

    monkeypatch.chdir(tmp_path)
    Path("n.bif").write_text(BIF.replace("rain", "<script>"))
    found = json.loads(run("network n.bif -e grass=12+,hose=on --json -o n.svg"))
    assert found["marginals"]["<script>"]["yes"] == pytest.approx(0.18 / 0.42)
    assert found["log_evidence"] == pytest.approx(np.log(0.4 * 0.42))
    assert "<script" not in Path("n.svg").read_text()
    assert run("network n.bif --independent <script> hose") == "Independent.\n"
    assert run("network n.bif --independent <script> hose --given grass").endswith("<script> -> grass <- hose\n")
    assert run("network n.bif --blanket hose") == "<script>, grass\n"
    assert "approximate" in run("network n.bif --loopy")
    assert json.loads(run("network n.bif --most-probable --json"))["states"]["grass"] == "<5"
    assert len(json.loads(run("network n.bif --joint hose,grass --json"))["joint"]) == 6
    assert "probability zero" in run("network n.bif -e <script>=no -e hose=NA -e grass=12+", 1)
    run("network n.bif --sample 400 -o cases.csv")
    Path("new.csv").write_text("id;hose;grass\n7;NA;12+\n8;;?\n")
    assert json.loads(run("network n.bif --cases new.csv -q <script> --json"))["p(<script>=yes)"] == pytest.approx(
        [1, 0.2]
    )
    assert "closed form" in run("fit network cases.csv --structure n.bif -o out")
    assert_page_is_inert(Path("out/report.html"))
    interval = json.loads(run("network out/gibbs.nc -q hose --json"))["marginals"]["hose"]["on"]
    assert 0.3 < interval["lower"] < interval["mean"] < interval["upper"] < 0.5
    assert run("predict out/gibbs.nc new.csv").splitlines()[1].startswith("7,NA,12+,")
