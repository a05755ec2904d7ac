"""Where the time goes, for every model and method, through Python and the command line."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax

import stickbreak as sb
from stickbreak.experiments.benchmarks.isolation import Row, fresh, peak_gigabytes, timed
from stickbreak.experiments.benchmarks.workloads import WORKLOADS, write_files
from stickbreak.inference.methods import METHODS

_CHAINS = {"chains": 2, "draws": 20, "warmup": 10}
_ITERATIONS: dict[str, Row] = {
    "gibbs": _CHAINS,
    "nuts": _CHAINS,
    "svi": {"steps": 50, "draws": 60, "restarts": 2},
    "map": {},
}


def _python(*words: str, **variables: str) -> float:
    return timed(
        lambda: subprocess.run([sys.executable, *words], env=os.environ | variables, capture_output=True, check=True)
    )[1]


def _stages(folder: str, name: str, method_name: str) -> Row:
    os.chdir(folder)
    workload, options, compiled, row = WORKLOADS[name], _ITERATIONS[method_name], [], Row()
    model, method, fit_model = workload.model(), METHODS[method_name](**options), sb.fit
    jax.config.update("jax_enable_compilation_cache", True)
    jax.config.update("jax_compilation_cache_dir", cache := os.environ["NUMBA_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    data, row["read"] = timed(lambda: workload.read(workload.file))
    first = timed(lambda: fit_model(model, data, method, progress=False))[1]
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, duration_secs, **_: compiled.append("backend_compile" in event)
    )
    fit, again = timed(lambda: fit_model(model, data, method, progress=False))
    row |= {"compile": first - again, "fit": again, "compiled_again": sum(compiled)}
    row["diagnose"] = timed(fit.diagnose)[1]
    row["predict"] = timed(lambda: (fit.predict(data), fit.log_predictive(data)))[1]
    row["save"] = timed(lambda: fit.save("own.nc"))[1]
    row["report"] = timed(lambda: fit.report("own.html"))[1]
    flags = [f"--{option}={value}" for option, value in (options | {"method": method_name}).items()]
    outputs = ["out.nc"] if workload.command.startswith("crf") else ["-o", f"{name}-{method_name}"]
    words = "-m", "stickbreak", *workload.command.split(), workload.file, *outputs, *flags
    row["command"] = _python(
        *words,
        JAX_ENABLE_COMPILATION_CACHE="true",
        JAX_COMPILATION_CACHE_DIR=cache,
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.2",
    )
    return row | {"peak_gb": peak_gigabytes()}


def stages() -> Iterator[Row]:
    """Seconds for each stage, at the usual size and at ten times it, with the iterations fixed."""
    importing = _python("-c", "from stickbreak import fit")
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            write_files(Path(folder), times)
            for name, workload in WORKLOADS.items():
                for method in workload.methods:
                    place = {"model": name, "method": method, "size": times, "import": importing}
                    yield place | fresh(_stages, folder, name, method)


BENCHMARKS = (stages,)
