import os
import subprocess
import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import stickbreak as sb
from stickbreak.inference.compiling import shared_jit
from stickbreak.models import DPMixture
from support import assert_mean, two_blobs


@pytest.fixture
def compiled():
    events = []

    def listen(event, *_, **details):
        events.extend([details] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


def test_functions_share_code_only_where_they_differ_in_arrays(compiled):
    def scaled(values, power):
        return shared_jit(lambda x: {"total": (values * x).sum() ** power})

    assert scaled(np.arange(7.0), 2)(np.ones(7))["total"] == 21**2
    assert compiled
    compiled.clear()
    assert scaled(np.ones(7), 2)(np.ones(7))["total"] == 7**2
    assert not compiled
    assert scaled(np.ones(7), 3)(np.ones(7))["total"] == 7**3


def test_constants_of_inner_functions_and_callbacks_are_not_mixed_up(compiled):
    for factor, is_new in ((2.0, True), (3.0, True), (2.0, False)):
        compiled.clear()
        inner = jax.jit(lambda x, values=np.full(5000, factor): x * values)  # noqa: B008
        assert np.asarray(shared_jit(inner)(1.0))[0] == factor
        assert bool(compiled) == is_new
        host = shared_jit(lambda x, factor=factor: jax.pure_callback(lambda y: np.float32(y * factor), x, x))
        assert host(np.float32(1)) == factor


def level(data):
    numpyro.sample("obs", dist.Normal(numpyro.sample("mean", dist.Normal())), obs=data)


@pytest.mark.parametrize("method", [sb.NUTS(1, 1000, 100), sb.SVI(steps=2000, restarts=1)], ids=["nuts", "svi"])
def test_a_second_fit_of_a_function_compiles_nothing_and_uses_its_own_data(method, compiled):
    sb.fit(level, np.zeros(24), method)
    compiled.clear()
    draws = sb.fit(level, np.full(24, 5.0), method).run.posterior.quantities["mean"]
    assert not compiled
    assert_mean(draws, 4.8, 0.02 * isinstance(method, sb.SVI))


@pytest.mark.parametrize("method", [sb.Gibbs(2, 20, 20), sb.SVI(draws=20)], ids=["gibbs", "svi"])
def test_a_second_mixture_compiles_nothing(method, compiled):
    sb.fit(DPMixture(), two_blobs(), method)
    compiled.clear()
    sb.fit(DPMixture(), two_blobs(seed=1), method)
    assert not compiled


def test_data_outside_the_support_get_a_message():
    def rate(data):
        numpyro.factor("obs", np.log(data).sum() * numpyro.sample("rate", dist.Exponential()))

    with pytest.raises(sb.InputError, match="finite"), np.errstate(invalid="ignore"):
        sb.fit(rate, -np.ones(3), sb.NUTS(1, 10, 10))


def test_an_autoguides_code_does_not_depend_on_the_process():
    script = """
import jax, numpyro, numpyro.distributions as dist
from stickbreak.inference.svi.autoguide import _bound
def sites():
    for scale, name in enumerate("abcdefg", 1):
        numpyro.sample(name, dist.Normal(0, scale))
print(jax.make_jaxpr(lambda key: _bound(key, {}, sites, sites, ()))(jax.random.key(0)))
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second
