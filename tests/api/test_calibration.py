import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import stickbreak as sb
from stickbreak.experiments.calibration import studies
from stickbreak.inference.calibration import ranks
from stickbreak.inference.calibration.simulators import simulator_of
from stickbreak.inference.networks.engine import TableEngine
from stickbreak.inference.posterior import Posterior
from stickbreak.models import BayesianNetwork, HMMTagger
from support import assert_mean, assert_share

PAIR = BayesianNetwork({"a": 2, "b": 2}, {"b": ["a"]})
COMPLETE = np.zeros((30, 2), int)


def test_a_sampler_passes_and_fails_once_it_counts_its_data_four_times(monkeypatch):
    right = sb.calibrate(PAIR, COMPLETE, sb.Gibbs(1, 19), progress=False)
    assert right.ok, right
    assert_share(right.ranks.query("quantity == 'table_entry[0]'")["covered"], 0.9)
    assert len(right.plot().axes) == right.ranks["quantity"].nunique()
    shapes = TableEngine.shapes.func
    monkeypatch.setattr(TableEngine, "shapes", property(lambda engine: 4 * shapes(engine)))
    broken = sb.calibrate(PAIR, COMPLETE, sb.Gibbs(1, 19), progress=False)
    assert not broken.ok
    assert broken.table.loc["Gibbs", "coverage"] < 0.8


def test_ties_keep_ranks_uniform_and_coverage_exact():
    rng = np.random.default_rng(0)
    rows = [
        ranks.measure(Posterior("gibbs", {"count": draws[None, 1:]}, {}, {}, 1, {}), {"count": draws[0]}, rng)[0]
        for draws in rng.poisson(0.4, (3000, 51))
    ]
    assert ranks.p_value(np.array([row["rank"] for row in rows])) > 1e-4
    assert_share([row["covered"] for row in rows], 0.9)


def test_the_rank_test_keeps_its_level():
    rng = np.random.default_rng(0)
    assert np.mean([ranks.p_value(drawn) < 0.1 for drawn in rng.integers(20, size=(400, 200))]) < 0.1


def slope(data):
    numpyro.sample("y", dist.Normal(numpyro.sample("slope", dist.Normal()) * data["x"], 0.01), obs=data["y"])


def test_a_function_keeps_its_covariates_and_gets_new_observations():
    like = {"x": np.arange(1.0, 6), "y": np.zeros(5)}
    data, held_out, truth = simulator_of(slope, like, None).draw(np.random.default_rng(0))
    np.testing.assert_allclose([data["y"], held_out["y"]], 2 * [truth["slope"] * like["x"]], atol=0.05)
    assert not np.array_equal(data["y"], held_out["y"])
    found = sb.calibrate(slope, like, [sb.SVI(draws=20, restarts=1), sb.NUTS(1, 40, 60)], replications=2)
    assert found.table.index.tolist() == ["NUTS", "SVI"]
    assert found.table["score"].min() > 0


@pytest.mark.parametrize("events", [0, 1])
def test_an_observed_site_without_a_plate_is_drawn_in_the_shape_of_its_data(events):
    def level(data):
        numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal()) + np.zeros(2)).to_event(events), obs=data)

    data, held_out, truth = simulator_of(level, np.zeros((500, 2)), None).draw(np.random.default_rng(0))
    assert data["y"].shape == held_out["y"].shape == (500, 2)
    assert_mean((data["y"].ravel() - truth["mean"]) ** 2, 1)


@pytest.mark.parametrize("name", ["hdp-mixture", "hdp", "hlda", "hmm", "crf", "lm", "ibp", "markov-network"])
def test_each_simulator_is_seeded_and_its_data_can_be_fitted(name):
    model, like, _ = studies()[name]
    simulator = simulator_of(model, like, None)
    first, again, other = (simulator.draw(np.random.default_rng(seed)) for seed in (0, 0, 1))
    np.testing.assert_equal(first.truth, again.truth)
    assert any(not np.array_equal(value, other.truth[key]) for key, value in first.truth.items())
    assert all(np.isfinite(value).all() for value in first.truth.values())
    assert simulator.model.prepare(first.data) is first.data


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((HMMTagger(), [[("a", "A")]]), "point estimate"),
        ((PAIR, COMPLETE, "map"), "point estimate"),
        ((PAIR, COMPLETE, sb.Gibbs), "method must be"),
        ((lambda x, y=None: None, {"x": 1, "y": 2}), "for keywords"),
        ((PAIR, COMPLETE, sb.Gibbs(1, 5)), "at least 19 draws"),
        ((lambda: numpyro.factor("pull", numpyro.sample("x", dist.Normal())),), "'pull' is a factor"),
    ],
)
def test_what_cannot_be_calibrated(arguments, message):
    with pytest.raises(sb.InputError, match=message):
        sb.calibrate(*arguments)
