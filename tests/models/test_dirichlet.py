import jax
import numpy as np
import pytest
from scipy import stats

from stickbreak.models.dirichlet import StretchedDirichlet

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("shapes", [(0.02, 0.5), (3.0, 12.0), (1e-40, 2.0)])
def test_density_integrates_to_one_and_agrees_with_the_sampler_and_the_beta(shapes):
    stretched = StretchedDirichlet(np.log(shapes))
    axis = np.linspace(-5, 18, 1200)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    masses = np.exp(jax.jit(stretched.log_prob)(grid)) * (axis[1] - axis[0]) ** 2
    assert masses.sum() == pytest.approx(1, abs=1e-4)
    first = np.exp(jax.jit(stretched.log_weights)(grid))[:, 0]
    np.testing.assert_allclose(
        [masses @ first, masses @ first**2], [stats.beta(*shapes).moment(n) for n in (1, 2)], atol=1e-4
    )
    draws = np.asarray(jax.jit(lambda key: stretched.sample(key, (20_000,)))(jax.random.key(0)))
    for power in (1, 2):
        assert np.all(np.abs((draws**power).mean(0) - masses @ grid**power) < 4.5 * stats.sem(draws**power))


def test_gradients_are_finite_for_shapes_that_underflow():
    def total(log_shapes, y):
        stretched = StretchedDirichlet(log_shapes)
        return stretched.log_prob(y) + jax.numpy.exp(stretched.log_weights(y))[0]

    for dtype in (np.float32, np.float64):
        gradients = jax.jit(jax.grad(total, (0, 1)))(np.array([0, -200, -1e13], dtype), np.array([1, -2, 3], dtype))
        assert np.isfinite(gradients).all()
