import itertools
from dataclasses import replace

import numpy as np
import numpyro
import pytest
from numpyro.infer.autoguide import AutoNormal
from scipy import special
from sklearn.metrics import adjusted_rand_score

import stickbreak as sb
from stickbreak.inference.chains import Plan
from stickbreak.inference.components import run
from stickbreak.inference.components.sampler import BlockedSampler
from stickbreak.inference.diagnostics import diagnose
from stickbreak.inference.gibbs.components import first_hyper
from stickbreak.inference.posterior import Draw
from stickbreak.inference.svi import conjugate, memoized, restarts
from stickbreak.inference.svi.mixture import minibatches
from stickbreak.inference.svi.restarts import Restart
from stickbreak.inference.workers import Progress
from stickbreak.models import DPMixture, Gaussian
from support import blob_labels, blocks, by_subset, niw_log_evidence, stick_log_evidence, two_blobs

PRIOR = {"mean": np.zeros(1), "mean_precision": 0.01, "dof": 20.0, "scale": np.array([[2.0]])}


def test_bound_is_just_below_the_enumerated_evidence_of_the_labelling_it_finds():
    rows = np.array([-5.2, -5.0, -4.7, -5.1, 4.8, 5.3])[:, None]
    model = DPMixture(Gaussian(**PRIOR), 0.5, truncation=3)
    evidence = by_subset(6, lambda subset: niw_log_evidence(rows[subset], **PRIOR))
    log_joint = [
        stick_log_evidence(np.bincount(labels, minlength=3), 0.5, 0) + sum(evidence[block] for block in blocks(labels))
        for labels in itertools.product(range(3), repeat=6)
    ]
    bound = sb.fit(model, rows, "svi").info["bounds"][0] + model.prepare(rows).log_jacobian(rows).sum()
    np.testing.assert_allclose(bound, max(log_joint), atol=1e-3)
    assert bound < special.logsumexp(log_joint)


@pytest.mark.usefixtures("x64")
def test_minibatch_steps_never_lower_the_bound_even_with_missing_cells():
    rng = np.random.default_rng(0)
    values = two_blobs(200).to_numpy(copy=True)
    values[rng.random(200) < 0.2, 0] = np.nan
    prepared = DPMixture(Gaussian(mean_precision=0.1, scale=[1, 100])).prepare(values)
    program = replace(prepared.program, truncation=5)
    batches, _ = minibatches(prepared, rng.permutation(200), 64)
    labels = np.where(batches.weight > 0, rng.integers(5, size=batches.weight.shape), -1)
    statistics = np.array([memoized.labelled_statistics(program, batches, at, labels[at]) for at in range(4)])
    memory, bounds = (memoized.Memory(statistics, statistics[..., 0], np.zeros(4), first_hyper(program.family)), [])
    for _ in range(15):
        outcome = conjugate.ascend(program, batches, memory, 4, 5, 0.0)
        memory = outcome.memory
        bounds.append(float(outcome.bound))
    assert np.diff(bounds).min() > -1e-8
    assert bounds[-1] > bounds[0] + 10


def test_moves_remove_the_spare_components_and_minibatches_reach_the_same_optimum(blobs, svi):
    assert svi.diagnose().ok
    assert svi.num_clusters().idxmax() == 2
    batched = sb.fit(DPMixture(), blobs, sb.SVI(batch_size=32))
    assert batched.info["batches"] == 4
    np.testing.assert_allclose(batched.info["bounds"][0], svi.info["bounds"][0], atol=0.01)


def test_a_given_number_of_steps_is_obeyed_and_too_few_are_reported(blobs):
    assert sb.fit(DPMixture(), blobs, sb.SVI(steps=500, draws=30)).info["steps"] == 500
    short = sb.fit(DPMixture(), blobs, sb.SVI(steps=2, draws=30))
    assert (short.info["steps"], short.idata.posterior.sizes["draw"]) == (2, 30)
    assert "convergence" in [finding.check for finding in short.diagnose().problems]


def own_guide_for(model):
    automatic = AutoNormal(model, init_loc_fn=numpyro.infer.init_to_median)
    return lambda data: automatic(data)


@pytest.mark.parametrize("guide", ["mean-field", pytest.param("low-rank", marks=pytest.mark.long), "full", "own"])
def test_autoguides_and_the_users_guide_find_the_density(guide):
    data, held_out = two_blobs()[["length"]], two_blobs(300, seed=1)[["length"]]
    model = DPMixture(truncation=6)
    method = sb.SVI(own_guide_for(model) if guide == "own" else guide, batch_size=64 if guide == "mean-field" else None)
    fit = sb.fit(model, data, method)
    assert fit.info["converged"]
    assert adjusted_rand_score(fit.labels, blob_labels()) > 0.95
    truth = -np.log(2 * np.pi * np.e) / 2 + np.log([2 / 3, 1 / 3]) @ [2 / 3, 1 / 3]
    assert fit.log_predictive(held_out).mean() > truth - 0.15


def test_few_steps_still_visit_every_minibatch():
    data = two_blobs(6000)
    fit = sb.fit(DPMixture(), data, sb.SVI(steps=30, batch_size=600, draws=20))
    np.testing.assert_allclose(fit.run.posterior.states["counts"].sum(-1), 6000, rtol=0.05)
    assert (fit.info["steps"], fit.info["converged"]) == (30, False)
    with pytest.raises(sb.InputError, match="at least 12"):
        sb.fit(DPMixture(), data, sb.SVI(steps=5, batch_size=600))


def test_a_large_concentration_gets_the_sticks_it_needs():
    fit = sb.fit(DPMixture(Gaussian(**PRIOR), 100), np.array([-5.2, -5.0, 4.8, 5.3]), sb.SVI(restarts=2, draws=200))
    assert fit.diagnose().ok
    assert fit.components()["weight"][:, -1].mean() < 0.01


def test_near_optima_share_the_draws_and_poor_ones_do_not():
    def restart(value, bound):
        return Restart(
            lambda seeds: Draw({"x": np.full(len(seeds), value)}, {}, {}), bound, 1, True, {}, [np.array(value)]
        )

    runs = [restart(9.0, -50), restart(1.0, -10), restart(2.0, -11)]
    posterior = restarts.best_of(runs, 80, 5, np.random.default_rng(0), Progress())
    longer = restarts.extend(lambda saved: restart(saved[0], 0).sample, posterior, 40, Progress())
    assert posterior.quantities["x"].mean() == longer.quantities["x"].mean() == 1.5
    assert not diagnose(posterior).ok


def test_the_default_falls_back_on_gibbs_when_svi_fails(blobs, monkeypatch):
    monkeypatch.setattr(run, "default_method", lambda _: sb.SVI(steps=2))
    monkeypatch.setattr(BlockedSampler, "plan", lambda _: Plan(20, 20, 20))
    assert sb.fit(DPMixture(), blobs).method == "gibbs"
