import jax
import numpy as np
import pytest
from scipy import stats

from stickbreak.models.random import as_key, categorical, log_gamma

pytestmark = pytest.mark.usefixtures("x64")


def test_stream_is_the_published_splitmix64():
    words = jax.random.bits(as_key(np.zeros(2, np.uint32)), (2,), np.uint64)
    assert words.tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


@pytest.mark.parametrize("shape", [0.003, 0.5, 1.0, 7.0, 1e5])
def test_log_gamma_has_the_gamma_law(shape):
    draws = jax.jit(log_gamma)(as_key(np.array([1, 2], np.uint32)), np.full(40_000, shape))
    assert stats.kstest(np.asarray(draws), stats.loggamma(shape).cdf).pvalue > 1e-5


@pytest.mark.parametrize("size", [6, 40])
def test_categorical_follows_its_weights_and_skips_zeros(size):
    weights = np.resize([0.0, 2, 1, 0, 5, 0], size)
    draws = jax.jit(categorical)(jax.random.key(0), np.tile(weights[:, None], 20_000))
    counts = np.bincount(draws, minlength=size)
    assert not counts[weights == 0].any()
    assert stats.chisquare(counts[weights > 0], weights[weights > 0] / weights.sum() * 20_000).pvalue > 1e-5
