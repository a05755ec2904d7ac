"""Running one side of a benchmark in a new process, so that it starts with nothing compiled."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

Row = dict[str, Any]


def fresh[Result](
    work: Callable[..., Result], *arguments: Any, devices: int = 1, numba_cache: str | None = None
) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        cold = {
            "JAX_ENABLE_COMPILATION_CACHE": "false",
            "JAX_NUM_CPU_DEVICES": str(devices),
            "PYTENSOR_FLAGS": f"base_compiledir={scratch}",
            "NUMBA_CACHE_DIR": numba_cache or scratch,
        }
        if devices > 1:  # with no spare thread, XLA piles up tasks in a long loop until memory runs out
            cold["PJRT_NPROC"] = str(2 * devices)
        with mock.patch.dict(os.environ, cold), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(work, *arguments).result()


def peak_gigabytes() -> float:
    """This process's peak resident memory, on Linux. `getrusage` would count its parent's too."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1e6


def timed[Result](work: Callable[[], Result]) -> tuple[Result, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started
