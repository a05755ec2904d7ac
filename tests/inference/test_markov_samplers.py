"""The samplers of the hidden Markov models against enumeration, and against the prior in a Geweke test."""

import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import stickbreak as sb
from stickbreak.inference.components import run
from stickbreak.inference.gibbs import markov as gibbs
from stickbreak.inference.nuts import markov as nuts
from stickbreak.inference.svi import markov as variational
from stickbreak.inference.workers import Progress
from stickbreak.models import HMM, Autoregressive, Gaussian, InfiniteHMM
from stickbreak.models.random import as_key, new_seed
from support import assert_mean, blocks, by_subset, niw_log_evidence

SEQUENCES = [np.array([-2.0, -1.7, np.nan, 1.9, 2.2]), np.array([0.3])]
PRIOR = {"mean": np.array([0.5]), "mean_precision": 0.2, "dof": 4.0, "scale": np.array([[1.5]])}


def enumerated(states, infinite, size=20_000):
    """Posterior means and their errors: a sum over all paths, and over draws of the settings from their prior."""
    rng, values = np.random.default_rng(0), np.concatenate(SEQUENCES)[:, None]
    top, alpha, sticky = rng.gamma(2, 1 / 2, size), rng.gamma(2, 2, size), rng.random(size)
    broken = np.c_[rng.beta(1, top[:, None], (size, states - 1)), np.ones(size)]
    weights = broken * np.cumprod(np.c_[np.ones(size), 1 - broken[:, :-1]], 1) if infinite else 1 / states + 0 * broken
    shared, kappa = (alpha[:, None] * weights).T, alpha * sticky / (1 - sticky)
    evidence = by_subset(6, lambda subset: niw_log_evidence(values[[at for at in subset if at != 2]], **PRIOR))
    by_count = np.zeros((states + 1, size))
    for path in itertools.product(range(states), repeat=6):
        chance, seen = np.exp(sum(evidence[block] for block in blocks(path))), []
        for source, target in zip((None, *path[:4], None), path, strict=True):  # an urn for each source
            mass = shared[target] + kappa * (source == target) + seen.count((source, target))
            chance = chance * mass / (alpha + kappa * (source is not None) + sum(one == source for one, _ in seen))
            seen.append((source, target))
        by_count[len(set(path))] += chance
    total = by_count.sum(0)
    sums = {"num_states": np.arange(states + 1) @ by_count, "stickiness": sticky * total}
    sums |= {"transition_concentration": alpha * total} | ({"concentration": top * total} if infinite else {})
    means = {name: value.sum() / total.sum() for name, value in sums.items()}
    return {name: (mean, stats.sem(sums[name] - mean * total) / total.mean()) for name, mean in means.items()}


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (InfiniteHMM(Gaussian(**PRIOR), truncation=4), sb.Gibbs(2, 4000)),
        (InfiniteHMM(Gaussian(**PRIOR), truncation=4), sb.NUTS(2, 2500, moves=False)),
        pytest.param(HMM(3, Gaussian(**PRIOR)), sb.Gibbs(2, 4000), marks=pytest.mark.long),
    ],
    ids=["gibbs", "nuts without moves", "finite"],
)
@pytest.mark.many_draws
def test_matches_enumeration_of_every_path(model, method):
    drawn = run.fit(model, model.prepare(SEQUENCES), method, 0, Progress()).quantities
    for name, (mean, error) in enumerated(model.fixed_truncation, isinstance(model, InfiniteHMM)).items():
        assert_mean(drawn[name], mean, error, name)


@pytest.mark.usefixtures("x64")
@pytest.mark.many_draws
def test_geweke_simulating_data_between_sweeps_keeps_the_prior():
    """With the autoregressive family, two sequences, and a missing cell at the end of each."""
    data = [np.random.default_rng(size).normal(size=(size, 2)) for size in (5, 3)]
    data[0][-1, 0] = data[1][-1, 1] = np.nan
    prepared = InfiniteHMM(Autoregressive(dof=6.0), stickiness=dist.Beta(1.0, 2.0), truncation=8).prepare(data)

    class Tame(Autoregressive):
        def hyperprior(self):  # under the wide default, series explode and the chain hardly moves
            return np.ones(2), np.full(2, 0.7)

    family = object.__new__(Tame)
    vars(family).update(vars(prepared.program.family))
    program, steps = replace(prepared.program, family=family), prepared.rows
    starts, unpinned, scored = prepared.layout.starts, np.full(steps.weight.shape, -1), prepared.series.scored
    # A sequence's first step has a state but no score: it only supplies the lag of its second.
    like = prepared.template(prepared.filled_rows(prepared.series), np.roll(starts, 1) | starts)

    def summaries(sites):
        return {name: jnp.arctan(value.ravel()[np.array([0, -1])]) for name, value in sites.items()}

    def step(state, seed):
        values = program.simulate(as_key(seed), state.table, state.params, starts, like)[1]
        lags = jnp.where(np.isnan(like[:, :2]), jnp.roll(values, 1, 0), np.nan_to_num(like[:, :2]))
        drawn = jnp.pad(jnp.hstack([lags, values]) * scored[:, None], ((0, steps.weight.size - 8), (0, 0))).T[None]
        state = gibbs.sweep(program, replace(steps, values=jnp.where(steps.observed, drawn, 0)), unpinned, state)
        return state, summaries(nuts.latent_sites(program, state))

    def from_prior(seed):
        trace = numpyro.handlers.trace(numpyro.handlers.seed(program.prior, as_key(seed))).get_trace()
        return {name: site["value"] for name, site in trace.items()}

    rng = np.random.default_rng(0)
    prior = jax.device_get(jax.jit(lambda seeds: jax.lax.map(from_prior, seeds))(new_seed(rng, 20_000)))
    first = {name: value[0] for name, value in prior.items()}
    start = jax.jit(nuts.with_sites)(program, gibbs.blank_state(program), first)
    chain = jax.device_get(jax.jit(lambda seeds: jax.lax.scan(step, start, seeds)[1])(new_seed(rng, 30_000)))
    for name, reference in jax.device_get(jax.jit(jax.vmap(summaries))(prior)).items():
        for power, entry in itertools.product((1, 2), (0, 1)):
            expected = reference[:, entry] ** power
            assert_mean(chain[name][:, entry] ** power, expected.mean(), stats.sem(expected), name)


def test_the_structured_guides_bound_is_the_log_joint_of_a_path_that_is_not_in_doubt():
    values, path = np.array([-9.2, -9.0, -8.7, 9.1, 8.8, -9.3]), np.array([0, 0, 0, 1, 1, 0])
    prior = PRIOR | {"dof": 20.0, "mean_precision": 0.001}
    model = HMM(2, Gaussian(**prior), transition_concentration=3.0, stickiness=0.4)
    prepared = model.prepare(values)
    with jax.enable_x64(True):
        found = variational.restarts(prepared, 2, sb.SVI(restarts=1), np.random.default_rng(0), Progress())[0]
    emissions = sum(niw_log_evidence(values[path == state, None], **prior) for state in (0, 1))
    moves = np.log([1 / 2, 3.5 / 5, 4.5 / 6, 1.5 / 7, 3.5 / 5, 1.5 / 6]).sum()  # urns of 1.5 each, and 2 more to stay
    np.testing.assert_allclose(found.bound + prepared.log_jacobian(values[:, None]).sum(), emissions + moves, atol=1e-3)
