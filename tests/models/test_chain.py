import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from stickbreak.models import HiddenMarkov, InputError, LinearChain
from stickbreak.models.chain import kernel
from stickbreak.models.chain.distributions import starts_of
from stickbreak.models.chain.nbest import best_paths
from support import LIMIT, log_forward

STARTS = starts_of([4, 1, 2])
PATHS = np.array(list(itertools.product(range(3), repeat=7)))
FORMS = pytest.mark.parametrize(
    ("parallel", "lazy"), [(False, False), (True, False), (False, True)], ids=["plain", "parallel", "lazy"]
)


def random_chain(seed, scale, forbid, parallel=False, lazy=False):
    rng = np.random.default_rng(seed)
    unary, transitions = scale * rng.normal(size=(7, 3)), scale * rng.normal(size=(4, 3, 3) if lazy else (3, 3))
    if forbid:  # state 0 can always stay, so some path is left
        unary[:, 1:][rng.random((7, 2)) < 0.2] = -np.inf
        transitions[(rng.random(transitions.shape) < 0.3) & (np.arange(9).reshape(3, 3) > 0)] = -np.inf
    return kernel.Chain(unary, transitions, STARTS, rng.integers(4, size=(7, 2)) if lazy else None, parallel)


def step_scores(chain):
    by_step = (
        np.broadcast_to(chain.transitions, (7, 3, 3)) if chain.picks is None else chain.transitions[chain.picks].sum(1)
    )
    moves = by_step[np.arange(7), np.roll(PATHS, 1, 1), PATHS]
    return chain.unary[np.arange(7), PATHS] + np.where(STARTS, 0, moves)


@FORMS
@given(st.integers(0, 10**6), st.sampled_from([0.1, 2, 300, 5000]), st.booleans())
def test_the_kernel_equals_enumeration(parallel, lazy, seed, scale, forbid):
    chain = random_chain(seed, scale, forbid, parallel, lazy)
    scores = step_scores(chain)
    chances, hot = special.softmax(scores.sum(1)), np.eye(3)[PATHS]
    pairs = np.einsum("p,pti,ptj,t->tij", chances, np.roll(hot, 1, 1), hot, ~STARTS)
    counts = np.einsum("tjm,tik->mik", np.eye(4)[chain.picks], pairs) if lazy else pairs.sum(0)
    prefixes = scores.cumsum(1)
    with jax.enable_x64(True):
        found, (forward, added), best = kernel.marginals(chain), kernel.filtered(chain), kernel.best_path(chain)
        best_score = float(kernel.path_scores(chain, best).sum())
    close = {"rtol": 1e-10, "atol": 1e-9}
    np.testing.assert_allclose(found.log_normaliser, special.logsumexp(scores.sum(1)), **close)
    np.testing.assert_allclose(found.states, np.tensordot(chances, hot, 1), **close)
    np.testing.assert_allclose(found.transitions, counts, **close)
    np.testing.assert_allclose(found.stays, np.einsum("tii->t", pairs), **close)
    np.testing.assert_allclose(forward, np.einsum("pt,ptk->tk", special.softmax(prefixes, 0), hot), **close)
    repeats = np.log(3) * np.arange(7)[::-1]
    np.testing.assert_allclose(np.cumsum(np.asarray(added)), special.logsumexp(prefixes, 0) - repeats, **close)
    np.testing.assert_allclose(best_score, scores.sum(1).max(), **close)


@FORMS
def test_sampled_paths_have_their_exact_frequencies(x64, parallel, lazy):
    draw = jax.jit(lambda keys, chain: jax.lax.map(lambda key: kernel.sample_path(key, chain), keys))
    ordinary = random_chain(1, 0.7, True, parallel, lazy)
    # The same posterior, but state 2 is entered at a cost that underflows, and is paid back there.
    cost = np.array([0, 0, 2000.0])
    transitions = ordinary.transitions - cost / (2 if lazy else 1)
    extreme = kernel.Chain(ordinary.unary + np.outer(~STARTS, cost), transitions, STARTS, ordinary.picks, parallel)
    expected = 20_000 * special.softmax(step_scores(ordinary).sum(1))
    for chain in (ordinary, extreme):
        paths = np.asarray(draw(jax.random.split(jax.random.key(0), 20_000), chain))
        seen = np.bincount(paths @ 3 ** np.arange(7)[::-1], minlength=len(PATHS))
        assert seen[expected == 0].sum() == 0
        cells = np.where(expected >= 10, np.arange(len(PATHS)), expected.argmax())
        pooled = [np.bincount(cells, values)[np.unique(cells)] for values in (seen, expected)]
        assert stats.chisquare(*pooled).pvalue > 1e-5


def test_the_gradient_equals_that_of_the_sum_over_paths(x64):
    def enumerated(unary, transitions):
        moves = jnp.where(STARTS, 0, transitions[np.roll(PATHS, 1, 1), PATHS])
        return jax.nn.logsumexp((unary[np.arange(7), PATHS] + moves).sum(1))

    def ours(unary, transitions):
        return kernel.log_normaliser(kernel.Chain(unary, transitions, STARTS))

    chain = random_chain(3, 1.0, True)
    found, expected = (
        jax.tree.leaves(jax.jit(jax.value_and_grad(function, (0, 1)))(chain.unary, chain.transitions))
        for function in (ours, enumerated)
    )
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-12)


@pytest.mark.parametrize("parallel", [False, True])
def test_an_impossible_sequence_leaves_the_others_alone(x64, parallel):
    chain = random_chain(0, 1.0, False, parallel)
    before = kernel.marginals(chain).states
    chain.transitions[:, 2], chain.unary[1, :2] = -np.inf, -np.inf
    after = kernel.marginals(chain)
    assert after.log_normaliser == -np.inf
    assert all(np.isfinite(part).all() for part in after[1:4])
    assert after.added[1] == -np.inf and np.isfinite(after.added[4])
    np.testing.assert_allclose(after.states[4], before[4])


def test_a_million_steps_with_tight_emissions_and_forbidden_transitions_in_32_bits():
    rng, length = np.random.default_rng(0), 10**6
    with np.errstate(divide="ignore"):
        initial, transitions = np.log([1, 0, 0]), np.log([[0.9, 0.1, 0], [0, 0.9, 0.1], [0.1, 0, 0.9]])
    states = np.cumsum(rng.random(length) < 0.1) % 3
    states[::1000] = rng.integers(3, size=1000)  # some of these jumps are forbidden
    values = (states + 0.01 * rng.normal(size=length)).astype(np.float32)

    def log_prob(means):
        return HiddenMarkov(initial, transitions, dist.Normal(means, 0.01), length).log_prob(values)

    value, gradient = jax.jit(jax.value_and_grad(log_prob))(jnp.arange(3.0))
    expected = log_forward(initial, transitions, stats.norm.logpdf(values[:, None], np.arange(3), 0.01))
    np.testing.assert_allclose(value, expected, rtol=1e-6)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("kind", ["cells", "labels"])
def test_sequences_of_any_length_with_missing_steps_score_as_each_alone(x64, kind):
    rng = np.random.default_rng(0)
    initial, transitions, logits = (special.log_softmax(rng.normal(size=(*rows, 3)), -1) for rows in ((), (3,), (3,)))
    values = rng.normal(size=(7, 3)) if kind == "cells" else 1.0 * rng.integers(3, size=7)
    values[2] = values.flat[-1] = np.nan

    def log_prob(logits):
        emission = dist.Normal(logits, 1).to_event(1) if kind == "cells" else dist.Categorical(logits=logits)
        return HiddenMarkov(initial, transitions, emission, [4, 1, 2]).log_prob(values)

    if kind == "cells":
        scores = np.nansum(stats.norm.logpdf(values[:, None], logits), 2)
    else:
        scores = np.where(np.isnan(values), 0, logits[:, np.nan_to_num(values).astype(int)]).T
    value, gradient = jax.jit(jax.value_and_grad(log_prob))(logits)
    np.testing.assert_allclose(value, sum(log_forward(initial, transitions, part) for part in np.split(scores, [4, 5])))
    assert np.isfinite(gradient).all()


def test_the_distribution_simulates_its_own_law():
    initial, transitions = np.array([0.9, 0.1]), np.array([[0.3, 0.7], [0.2, 0.8]])
    chain = HiddenMarkov(np.log(initial), np.log(transitions), dist.Normal(np.array([0.0, 1.0]), 0.1), [2, 1])
    values = np.asarray(jax.jit(chain.sample, static_argnums=1)(jax.random.key(0), (4000,)))
    expected = np.array([0.1, (initial @ transitions)[1], 0.1])
    assert np.all(np.abs(values.mean(0) - expected) < LIMIT * values.std(0) / np.sqrt(4000))
    assert chain.best_path(values[0]).tolist() == values[0].round().tolist()
    with pytest.raises(InputError, match=r"must have shape \(3,\)"):
        chain.log_prob(np.zeros(4))


@given(st.integers(0, 10**6), st.sampled_from([0, 2, 5000]), st.booleans(), st.sampled_from([1, 7, 100]))
def test_the_best_paths_equal_enumeration(seed, scale, forbid, most):
    chain = random_chain(seed, scale, forbid, lazy=True)
    scores = step_scores(chain)[::27, :4].sum(1)  # the first sequence's paths
    with jax.enable_x64(True):
        prefixes = np.asarray(kernel.best_prefixes(chain))
    paths = np.array(list(best_paths(prefixes[:4], chain.transitions[chain.picks[:4]].sum(1), most)))
    numbers = paths @ 3 ** np.arange(4)[::-1]
    assert len(set(numbers)) == len(numbers)
    np.testing.assert_allclose(scores[numbers], np.sort(scores[scores > -np.inf])[::-1][:most], atol=1e-9)


def test_the_labels_distribution_equals_enumeration_when_padded(x64):
    chain, lengths = random_chain(0, 1.5, False), np.array([4, 1, 2])
    chances, filled = special.softmax(step_scores(chain).sum(1)), np.arange(4) < lengths[:, None]
    labels = np.array([2, -1, 0, 1, 1, -1, 2])
    agrees = ((labels == PATHS) | (labels < 0)).all(1)
    unary, padded = np.full((3, 4, 3), 1e3), np.zeros((3, 4), int)
    unary[filled], padded[filled] = chain.unary, labels

    @jax.jit
    def results(unary, lengths):
        def log_prob(unary):
            return LinearChain(unary, chain.transitions, lengths).log_prob(padded)

        labelling = LinearChain(unary, chain.transitions, lengths)
        return *jax.value_and_grad(log_prob)(unary), labelling.sample(jax.random.key(0), (2000,))

    value, gradient, draws = map(np.asarray, results(unary, lengths))
    free, clamped = (np.tensordot(p / p.sum(), np.eye(3)[PATHS], 1) for p in (chances, chances * agrees))
    np.testing.assert_allclose(value, np.log(chances[agrees].sum()))
    np.testing.assert_allclose(gradient[filled], clamped - free, atol=1e-12)
    assert not gradient[~filled].any() and (draws[:, ~filled] == -1).all()
    errors = np.sqrt(free * (1 - free) / 2000)
    assert (np.abs(np.eye(3)[draws[:, filled]].mean(0) - free) < LIMIT * errors).all()
    for scores, wrong in ((chain.unary, [4, 4]), (unary, jnp.array([4, 5, 1])), (unary, [4, -1, 1])):
        with pytest.raises(InputError, match="lengths do not suit"):
            jax.eval_shape(lambda scores=scores, wrong=wrong: LinearChain(scores, chain.transitions, wrong).best_path())
