"""Fits of hidden Markov models, through Python and the command line."""

import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import stickbreak as sb
from stickbreak.cli import main
from stickbreak.inference.components.sampler import BlockedSampler
from stickbreak.inference.markov.engine import MARKOV
from stickbreak.models import HMM, Autoregressive, InfiniteHMM, StudentT
from support import LIMIT, log_forward

SCRIPT = "<script>alert(1)</script>"
MODEL = InfiniteHMM(sequence="run", time="t")


def three_levels(seed=0, lengths=(180, 119, 1)):
    """Rows in random order. Levels 0, 6 and 12 follow each other in turn, and last 15, 10 and 5 steps."""
    rng = np.random.default_rng(seed)
    times = np.concatenate([np.arange(length) for length in lengths])
    states = np.repeat([0, 1, 2], [15, 10, 5])[times % 30]
    values = 1e6 + 1e3 * (6 * states + rng.normal(size=len(states)))
    values[[7, 50, 51]] = np.nan
    frame = pd.DataFrame({"run": np.repeat(list("abc"), lengths), "t": times / 4, SCRIPT: values})
    order = rng.permutation(len(frame))
    return frame.iloc[order].reset_index(drop=True), states[order]


@pytest.fixture(scope="module")
def fit():
    return sb.fit(MODEL, three_levels()[0], sb.Gibbs(4, 200, 50))


@pytest.mark.many_draws
def test_states_changes_and_transitions_are_found_in_the_order_of_the_rows(fit):
    frame, states = three_levels()
    assert fit.columns == [SCRIPT]
    assert "have been sorted" in repr(fit)
    assert np.mean(fit.labels == states) > 0.99
    assert fit.num_states(fit.large_size).idxmax() == 3
    assert fit.summary()["r_hat"].max() < 1.1  # the chains started from different partitions
    changed = (4 * frame["t"] % 30).isin([0, 15, 25]) & (frame["t"] > 0)
    assert np.mean((fit.change_probabilities > 0.5) == changed) > 0.99
    assert (fit.change_probabilities[frame["t"] == 0] == 0).all()
    assert fit.segmentation()["step"].tolist() == (4 * frame["t"]).tolist()
    assert fit.segments().query("sequence == 'b'")["start"].tolist()[:4] == [0, 15, 25, 30]
    means, dwell = fit.states().query("parameter == 'mean'"), fit.dwell_times()
    assert (np.abs(means["mean"] - (1e6 + 6e3 * np.arange(3))) < LIMIT * means["sd"]).all()
    assert ((dwell["lower"] < [15, 10, 5]) & (dwell["upper"] > [15, 10, 5])).all()
    assert (fit.transitions().to_numpy() * (1 - np.eye(3))).argmax(1).tolist() == [1, 2, 0]
    assert fit.transitions().sum(axis=1).between(0.98, 1 + 1e-9).all()


@pytest.mark.many_draws
def test_a_chain_finds_the_states_from_a_single_one_and_can_move_to_more_sticks(fit, x64):
    sampler = BlockedSampler.of(MARKOV, fit.prepared, sb.Gibbs(), 32, may_grow=True)
    chain = sampler.settled(MARKOV.blank_state(sampler.program, 1.0), np.zeros(sampler.rows.weight.shape, int))
    assert chain[0].counts.max() == 300
    state = jax.device_get(sampler.advance(chain, True, sampler.chunk)[0][0])
    np.testing.assert_allclose(np.sort(state.counts)[-3:], [49, 100, 151], atol=15)
    binding = replace(fit.run.posterior, stats={"last_stick_occupied": np.ones(1)})
    larger, ((wider, _),) = sampler.enlarged(binding, [(state, None)])
    blank = MARKOV.blank_state(larger.program, 1.0)
    assert jax.tree.map(np.shape, wider) == jax.tree.map(np.shape, blank) != jax.tree.map(np.shape, state)
    np.testing.assert_allclose(np.exp(wider.table[:33, :32]), np.exp(state.table), atol=1e-3)


@pytest.mark.many_draws
def test_scores_equal_a_forward_pass_in_logs_over_the_draws(fit):
    new = [np.array([1e6, np.nan, 1.006e6, 1.5e6, 1.012e6]), np.array([1.011e6])]
    drawn, tables = fit.components(40), fit.run.posterior.spaced_states(40)[0]["transition_table"]
    np.testing.assert_allclose(drawn["transitions"], np.exp(tables[:, 1:]))
    by_draw = [
        [log_forward(table[0], table[1:], np.nan_to_num(stats.norm.logpdf(part[:, None], mean, sd))) for part in new]
        for table, mean, sd in zip(tables, *(drawn[name].to_numpy()[..., 0] for name in ("mean", "sd")), strict=True)
    ]
    expected = special.logsumexp(by_draw, 0) - np.log(40)
    np.testing.assert_allclose(fit.log_predictive(new, 40), expected, rtol=1e-9)
    by_step = fit.log_predictive(new, 40, by_step=True)
    np.testing.assert_allclose([part.sum() for part in by_step], expected, rtol=1e-9)
    np.testing.assert_allclose(by_step[0][:3].sum(), fit.log_predictive(new[0][:3], 40))
    wild, beside = fit.log_predictive([np.array([1e6, 1e15, 1e6, 1e6]), new[1]], 40, by_step=True)
    np.testing.assert_allclose(beside, by_step[1])
    assert wild[1] < -1e12 < wild[3] < -5


@pytest.mark.many_draws
def test_filtering_sees_only_the_past_and_forecasts_go_on_from_it(fit):
    new = 1e6 + 1e3 * np.array([0, 0, 0, 3, 6, 6, 6.0])
    filtered, smoothed = fit.filter(new), fit.predict_proba(new)
    np.testing.assert_allclose(filtered[3], fit.predict_proba(new[:4])[3])
    assert smoothed[3, 1] > filtered[3, 1] + 0.1
    assert fit.predict({"x": new, "y": new[:2]})["y"].tolist() == [0, 0]
    ahead = fit.forecast(40, new)
    assert abs(ahead["median"][0] - 1.006e6) < 500
    assert ahead["lower"][0] > 1.003e6 > ahead["lower"][39]
    assert fit.forecast(sequence="a")["median"][0] > 1.009e6 > 1.003e6 > fit.forecast(sequence="c")["median"][0]
    assert fit.log_predictive(fit.simulate(100).to_numpy()) > fit.log_predictive(
        fit.simulate(100).sample(frac=1, random_state=0).to_numpy()
    )


@pytest.mark.many_draws
def test_a_saved_fit_is_whole(fit, tmp_path):
    loaded, new = sb.load(fit.save(tmp_path / "fit.nc")), three_levels(1)[0]
    assert loaded.segmentation().equals(fit.segmentation())
    assert loaded.states().equals(fit.states())
    assert loaded.forecast(3).equals(fit.forecast(3))
    assert (loaded.predict(new) == fit.predict(new)).all()
    assert loaded.idata["log_likelihood"]["obs"].shape == (4, 200, 297)
    assert loaded.extend(10).summary().shape == fit.summary().shape


def test_format_1_still_opens():
    fit = sb.load(Path(__file__).parent / "saved" / "sequences-1.nc")
    expected = json.loads((Path(__file__).parent / "saved" / "sequences-1.json").read_text())
    assert [part.tolist() for part in fit.labels] == expected["labels"]
    np.testing.assert_allclose(fit.log_predictive(np.array(expected["new"])), expected["log_predictive"])


@pytest.mark.many_draws
def test_command_line_by_svi_agrees_on_the_states(fit, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame = three_levels()[0]
    frame["run"] = frame["run"].map({"a": "1,1", "b": "1,10", "c": "NA"})
    Path("data.csv").write_text(frame.to_csv(index=False, sep=";", decimal=",").replace("\n", "\n;;\n", 2))
    words = ["fit", "hmm", "data.csv", "--sequence", "run", "--time", "t", "--method", "svi", "-o", "out", "--json"]
    assert main(words) == 0
    results = json.loads(capsys.readouterr().out)["fits"]["svi"]
    assert results["diagnostics"]["ok"]
    assert np.mean(results["labels"] == fit.labels) > 0.99
    assert pd.read_csv("out/labels.csv")["state"].tolist() == results["labels"]
    assert pd.read_csv("out/segments.csv", decimal=",").eval("start / 4 == start_time").all()
    assert SCRIPT not in Path("out/report.html").read_text()
    assert main(["predict", "out/svi.nc", "data.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["state"] == results["labels"]
    table = sb.compare(fit, sb.load("out/svi.nc")).table
    assert table.loc[["switch_rate", "mean_log_likelihood"], "shift"].abs().max() < 1


@pytest.mark.long
def test_alternation_is_two_states_and_the_forecast_continues_it():
    fit = sb.fit(InfiniteHMM(), [0, 1] * 50, sb.Gibbs(2, 200))
    assert fit.labels.tolist() == [0, 1] * 50
    assert fit.forecast(4)["median"].tolist() == [0, 1, 0, 1]
    assert fit.summary().loc["stickiness", "mean"] < 0.3 < 0.95 < fit.summary().loc["switch_rate", "lower"]


def test_text_by_minibatches_in_a_finite_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lines = [("ab " * 30)[start : start + 40 + start] for start in range(12)]
    Path("text.txt").write_text("\ufeff" + "\r\n\r\n".join(lines), newline="")
    options = ["--states", "4", "--alphabet", "z", "--method", "svi", "--batch-size", "200"]
    assert main(["fit", "hmm", "text.txt", *options, "-o", "fit.nc"]) == 0
    fit = sb.load("fit.nc")
    assert (type(fit.model), fit.info["batches"], fit.layout.lengths.tolist()) == (
        HMM,
        3,
        [len(line.rstrip()) for line in lines],
    )
    assert fit.forecast(3, "ab a")["likeliest"].tolist() == ["b", "space", "a"]
    assert np.all(np.diff(fit.log_predictive(["ab ab", "ab az"])) < -3)
    with pytest.raises(sb.InputError, match="position 2: 'q' is not a label"):
        fit.predict("abq")


def test_autoregressive_states_that_differ_only_in_how_they_move():
    rng, states = np.random.default_rng(0), np.arange(900) // 100 % 2
    turns = [0.95 * np.array([[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]]) for a in (0.5, -0.5)]
    values = np.zeros((900, 2))
    for step in range(1, 900):
        values[step] = turns[states[step]] @ values[step - 1] + rng.normal(size=2)
    values, units = values * [1, 1000] + [50, 0], np.array([[1, 1e-3], [1e3, 1]])
    values[[40, 333], 0] = values[-1] = np.nan
    fit = sb.fit(InfiniteHMM(Autoregressive()), values, "svi")
    assert np.mean(fit.labels == states) > 0.98
    assert "3 lack a complete lag" in repr(fit)
    slopes = fit.components(200)["coefficients"][:, :2].to_numpy() / units
    assert np.all(np.abs(slopes.mean(0) - turns) < LIMIT * slopes.std(0))
    last = (values[-2] - [50, 0]) / [1, 1000]
    np.testing.assert_allclose((fit.forecast()["median"] - [50, 0]) / [1, 1000], turns[0] @ turns[0] @ last, atol=0.5)
    half_seen = values.copy()
    half_seen[-1, 0] = 50 + 20
    assert abs(fit.forecast(data=half_seen)["median"][0] - 50 - 20 * turns[0][0, 0]) < 3 < abs(last[0] - 20)


@pytest.mark.long
def test_long_data_with_states_that_overlap_and_show_only_by_lasting():
    rng = np.random.default_rng(0)
    states = (np.arange(24_000) % 1000 >= 600).astype(int)
    fit = sb.fit(InfiniteHMM(), rng.normal(size=len(states)) * (1 + 0.5 * states))
    assert (fit.method, fit.info["truncation"], fit.info["batches"]) == ("svi", 32, 3)
    assert fit.num_states().to_dict() == {2: 1}
    assert np.mean(fit.labels == states) > 0.95


@pytest.mark.long
def test_an_autoguide_for_a_family_that_is_not_conjugate_starts_from_the_seeded_states():
    frame, states = three_levels()
    model = HMM(3, StudentT(), sequence="run", time="t")
    with pytest.raises(sb.InputError, match="not conjugate"):
        sb.fit(model, frame, "gibbs")
    assert np.mean(sb.fit(model, frame, sb.SVI(steps=20, draws=100)).labels == states) > 0.98
