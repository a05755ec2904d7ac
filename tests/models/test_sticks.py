import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.distributions.transforms import biject_to
from scipy import stats

from stickbreak.models import StickBreaking, expected_clusters
from stickbreak.models.concentration import scaled
from support import assert_mean, stick_log_evidence

TRANSFORM = biject_to(StickBreaking.support)
concentrations, discounts = st.floats(0.01, 100), st.sampled_from([0.0, 0.3, 0.9])


@jax.jit
def free_log_density(free, concentration, discount):
    log_weights = TRANSFORM(free)
    sticks = StickBreaking(concentration, len(free) + 1, discount)
    return sticks.log_prob(log_weights) + TRANSFORM.log_abs_det_jacobian(free, log_weights)


@given(st.lists(st.floats(-30, 2), min_size=5, max_size=5), concentrations, discounts)
def test_density_is_that_of_beta_sticks(free, concentration, discount):
    free = np.array(free)
    fraction = -np.expm1(-np.exp(free))
    beta = stats.beta(1 - discount, concentration + discount * np.arange(1, 6))
    with jax.enable_x64(True):
        found = free_log_density(free, concentration, discount)
        np.testing.assert_allclose(jax.jit(lambda y: TRANSFORM.inv(TRANSFORM(y) + 0))(free), free, atol=1e-6)
    np.testing.assert_allclose(found, (beta.logpdf(fraction) + free - np.exp(free)).sum(), atol=1e-6)


@pytest.mark.parametrize("size", [3, 300])
def test_density_holds_in_32_bits_where_a_sigmoid_would_clip(size):
    free = np.zeros(size, np.float32)
    free[0] = np.log(200)  # 1 - v = exp(-200)
    value, gradient = jax.jit(jax.value_and_grad(free_log_density))(free, 0.1, 0.0)
    np.testing.assert_allclose(value, (np.log(0.1) + free - 0.1 * np.exp(free)).sum(), rtol=1e-4)
    np.testing.assert_allclose(gradient, 1 - 0.1 * np.exp(free), rtol=0.02)  # 300 roundings of 3e-5, times 200


@given(st.lists(st.integers(0, 500), min_size=6, max_size=6), concentrations, discounts)
def test_evidence_is_the_product_of_beta_functions(counts, concentration, discount):
    with jax.enable_x64(True):
        found = jax.jit(StickBreaking.log_evidence)(StickBreaking(concentration, 6, discount), np.array(counts, float))
    np.testing.assert_allclose(found, stick_log_evidence(counts, concentration, discount), atol=1e-8)


@pytest.mark.parametrize(("concentration", "discount"), [(0.05, 0.0), (3.0, 0.0), (1.0, 0.2)])
def test_draws_give_the_expected_number_of_clusters(concentration, discount):
    log_weights = jax.jit(lambda key: StickBreaking(concentration, 300, discount).sample(key, (4000,)))(
        jax.random.key(0)
    )
    assert np.isfinite(log_weights).all()
    occupied = (1 - (1 - np.exp(np.asarray(log_weights, float)).clip(max=1)) ** 20).sum(1)
    assert_mean(occupied, expected_clusters(concentration, 20, discount))


@pytest.mark.parametrize("prior", [dist.Gamma(2.0, 3.0), dist.LogNormal(0.0, 1.0)])
def test_a_scaled_prior_is_that_of_the_multiple(prior):
    np.testing.assert_allclose(scaled(prior, 2.0).log_prob(1.4), prior.log_prob(0.7) - np.log(2), rtol=1e-5)
