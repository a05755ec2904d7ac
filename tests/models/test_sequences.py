from functools import partial

import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro.infer import Predictive
from scipy import stats

from stickbreak.models import (
    HMM,
    Autoregressive,
    Categorical,
    DPMixture,
    InfiniteHMM,
    InputError,
    Poisson,
    Product,
    steps,
)
from stickbreak.models.sequences import arrange
from support import assert_mean, assert_share, log_forward

ONE, OTHER = np.array([3.0, 1, 4, 1, 5]), np.array([9.0, 2])


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ([ONE, OTHER], {}),
        ([ONE.tolist(), OTHER.tolist()], {}),
        ({"p": ONE, "q": OTHER}, {}),
        (
            [pd.DataFrame({"y": ONE[::-1], "t": range(0, -5, -1)}), pd.DataFrame({"t": [0, 7], "y": OTHER})],
            {"time": "t"},
        ),
        (pd.DataFrame({"s": list("aabaaab"), "y": [3, 1, 9, 4, 1, 5, 2]}), {"sequence": "s"}),
    ],
)
def test_every_form_of_data_gives_the_same_sequences(data, options):
    prepared = InfiniteHMM(**options).prepare(data)
    assert prepared.values[:, 0].tolist() == [*ONE, *OTHER]
    assert prepared.layout.lengths.tolist() == [5, 2]


@pytest.mark.parametrize(
    "times",
    [
        ["10", "9", "100"],
        ["2020-02-01", "2020-01-31", "2021-01-01"],
        ["01/02/2020", "31/01/2020", "01/01/2021"],
        ["2/1/2020 9:00", "1/31/2020 10:00", "1/1/2021 0:00"],
        ["10:00", "9:30", "11:15"],
        ["1:00 PM", "9:30 AM", "2:15 PM"],
        ["02/01/24", "31/12/23", "01/02/24"],
        ["Jan-24", "Nov-23", "Feb-24"],
        ["2023-W10", "2023-W9", "2024-W1"],
        [1.2024, 12.2023, 2.2024],
        pd.to_datetime(["2020-02-01", "2020-01-31", "2021-01-01"]),
    ],
)
def test_times_sort_as_times(times):
    assert arrange(pd.DataFrame({"t": times, "y": 0}), None, "t")[1].rows.tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2020", "02/01/2020"], "day or the month"),
        ([1, 1], "both row 0 and 1"),
        ([1, None], "row 1: 'nan' is not a time"),
        (["2020-01-01", "soon"], "row 1: 'soon' is not a time that can be read"),
    ],
)
def test_times_that_give_no_order_are_refused(times, message):
    with pytest.raises(InputError, match=message):
        arrange(pd.DataFrame({"t": times, "y": 0}), None, "t")


def test_sequence_names_that_look_like_slips_are_pointed_out():
    def namesakes(names):
        return arrange(pd.DataFrame({"s": names, "y": 0}), "s", None)[1].near_namesakes()

    assert (namesakes(["north", "south", "North."]), namesakes(["north", "south"])) == (("north", "North."), None)


def test_columns_and_families_are_chosen_safely():
    frame = pd.DataFrame({"seconds": np.arange(8) / 50, "y": np.cos(np.arange(8)), "sky": ["sun", "rain"] * 4})
    assert InfiniteHMM().prepare(frame).schema.left_out == {"seconds": "a clock", "sky": "text"}
    labelled = InfiniteHMM().prepare(frame.drop(columns="y"))
    assert (labelled.schema.columns, type(labelled.program.family)) == (("sky",), Categorical)
    assert InfiniteHMM().prepare(["a b", "\u0e01\n"]).schema.levels == (("a", "b", "newline", "space", "\u0e01"),)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: InfiniteHMM().prepare([ONE, np.array([1, np.inf])]), "is not finite"),
        (lambda: InfiniteHMM().prepare([ONE, np.ones((2, 2))]), "sequence 1: its columns"),
        (lambda: InfiniteHMM().prepare([ONE, []]), "sequence 1: the data are empty"),
        (lambda: InfiniteHMM().prepare(__file__), "not a path"),
        (lambda: InfiniteHMM(Autoregressive(2)).prepare(OTHER), "follows 2 complete"),
        (lambda: HMM(256).prepare(np.zeros(10**6)), "over the limit"),
        (lambda: InfiniteHMM(stickiness=1), "below 1"),
        (lambda: HMM(0), "at least 1"),
        (lambda: DPMixture(Autoregressive()), "needs steps in time"),
        (lambda: Product({"y": Autoregressive()}), "needs steps in time"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_the_program_has_the_likelihood_of_its_own_sites_in_the_datas_units(x64):
    data = [5 + 100 * np.random.default_rng(size).normal(size=(size, 2)) for size in (6, 3, 1)]
    data[0][-1, 0] = np.nan
    model = HMM(3, Autoregressive(2))

    @jax.jit
    def sites():
        trace = numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace(data)
        total = trace["likelihood"]["fn"].log_factor + trace["units"]["fn"].log_factor
        return total, {name: site["value"] for name, site in trace.items()}

    total, drawn = jax.device_get(sites())
    expected = 0
    for part in data:
        scores = np.zeros((len(part), 3))
        for step, state in np.ndindex(max(len(part) - 2, 0), 3):
            mean = drawn["intercept"][state] + drawn["coefficients"][state] @ np.r_[part[step + 1], part[step]]
            seen = ~np.isnan(part[step + 2])
            covariance = drawn["covariance"][state][np.ix_(seen, seen)]
            scores[step + 2, state] = stats.multivariate_normal.logpdf(part[step + 2, seen], mean[seen], covariance)
        with np.errstate(divide="ignore"):
            expected += log_forward(np.log(drawn["initial"]), np.log(drawn["transitions"]), scores)
    np.testing.assert_allclose(total, expected, rtol=1e-7)


def test_expected_dwell_is_the_prior_mean_and_numpyro_simulates():
    predictive = Predictive(InfiniteHMM(expected_dwell=20, truncation=4), num_samples=2000)
    drawn = jax.jit(lambda: predictive(jax.random.key(0), [ONE, OTHER], simulate=True))()
    assert_mean(1 / (1 - drawn["stickiness"]), 20)
    assert drawn["obs"].shape == (2000, 7, 1)
    states, chances = np.asarray(drawn["states"]), np.asarray(drawn["transitions"])
    assert_mean((states[:, 1] == states[:, 0]) - chances[np.arange(2000), states[:, 0], states[:, 0]], 0)


def test_windows_give_the_results_of_the_whole_chain(x64, monkeypatch):
    rng = np.random.default_rng(0)
    prepared = HMM(3, Poisson()).prepare([[*rng.poisson(2, 10), 900], rng.poisson(2, 5), [4, 0, 1]])
    family, packed = prepared.program.family, prepared.pack(prepared.series, size=4)
    coefficients, table = (
        family.coefficients({"log_mean": np.log([[1.5], [2], [3]])}),
        np.log(rng.dirichlet([0.5] * 3, 4)),
    )

    def results(table):
        hidden = steps.Hidden(family, coefficients, jax.numpy.asarray(table), jax.tree.map(jax.numpy.asarray, packed))
        paths = jax.lax.map(hidden.sample_path, jax.random.split(jax.random.key(0), 3000))
        smoothed = [part[: packed.weight.size] for part in hidden.smoothed(lambda states: states)]
        return (hidden.expectation(), hidden.filtered(), smoothed), paths

    # In the second, a change of state costs more than a float can hold, and the first state is all but fixed.
    stuck = np.where(np.r_[[[1, 0, 0]], np.eye(3)], 0, -1000.0)
    whole, whole_stuck = map(jax.jit(lambda table: results(table)[0]), (table, stuck))
    monkeypatch.setattr(steps, "WINDOW_STEPS", 8)  # one begins within a sequence, and one with it
    (in_windows, paths), (stuck_in_windows, _) = map(jax.jit(results), (table, stuck))
    jax.tree.map(
        partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-10), (in_windows, stuck_in_windows), (whole, whole_stuck)
    )
    states, stays = whole[2]
    assert_share(paths[:, 7] == 0, states[7, 0])
    assert_share(paths[:, 7] == paths[:, 8], stays[8])
