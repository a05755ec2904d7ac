"""Two processes on loopback, each with two CPU devices, against one device."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import sharded_run
import stickbreak as sb
from support import assert_mean


def test_sharded_runs_equal_the_single_device_one(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*free.getsockname())
    command, outputs = [sys.executable, sharded_run.__file__, address], [tmp_path / f"{at}.txt" for at in range(2)]
    local = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    local["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # their time is all compiling
    processes = []
    try:
        for at, path in enumerate(outputs):
            with path.open("w") as output:
                processes.append(
                    subprocess.Popen([*command, str(at)], stdout=output, env=local | {"JAX_PLATFORMS": "cpu"})
                )
        alone = sharded_run.results(sharded=False)
        assert [process.wait(240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (json.loads(path.read_text().splitlines()[-1]) for path in outputs)
    assert first == second
    assert first["devices"] == 4
    for name in sharded_run.PROGRAMS:
        assert (first[name][1], alone[name][1]) == (True, False), f"{name} must be divided only under the mesh"
        np.testing.assert_allclose(first[name][0], alone[name][0], rtol=1e-9, atol=1e-8, err_msg=name)
    np.testing.assert_allclose(first["step"], alone["step"], rtol=1e-8, atol=1e-8)
    # Each block of rows has its own random numbers, so even a chain is the same.
    np.testing.assert_allclose(first["draws"], alone["draws"], rtol=1e-6)
    for drawn, exact in zip(np.transpose(first["paths"][0]), alone["paths"][1], strict=True):
        assert_mean(drawn, exact)


def test_devices_are_checked():
    with pytest.raises(sb.InputError, match=r"jax\.devices"), sb.sharded([0, 1]):
        pass
