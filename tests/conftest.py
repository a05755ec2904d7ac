import gc
import os

import jax
import matplotlib
import pytest
from hypothesis import settings

import stickbreak as sb
from stickbreak.models import DPMixture
from support import two_blobs

# A worker on a core of its own starts no idle threads, and tracing makes too many objects to collect so often.
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    cores, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) % min(count, len(cores)) :: count])
gc.set_threshold(50_000, 20, 50)

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _share_compiled_code(pytestconfig):
    """Workers, subprocesses and later runs share what is compiled. `pytest --cache-clear` empties it."""
    folder = str(pytestconfig.cache.mkdir("compiled"))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def blobs():
    return two_blobs()


@pytest.fixture(scope="session")
def gibbs(blobs):
    return sb.fit(DPMixture(), blobs)


@pytest.fixture(scope="session")
def svi(blobs):
    return sb.fit(DPMixture(), blobs, "svi")
