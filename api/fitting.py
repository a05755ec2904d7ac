"""The front door: `fit`."""

import reprlib
import time
from collections.abc import Callable
from typing import Any, overload

from stickbreak.function_fit import FunctionFit
from stickbreak.inference.function import Function, Invariants
from stickbreak.inference.methods import NUTS, Method, require_count, resolve
from stickbreak.inference.mixture import run
from stickbreak.mixture_fit import MixtureFit
from stickbreak.models.base import InputError
from stickbreak.models.mixture import DPMixture
from stickbreak.progress import progress_bar
from stickbreak.results import Fit, Run, fingerprint


@overload
def fit(
    model: DPMixture, data: Any, method: Method | str | None = None, *, seed: int = 0, progress: bool = True
) -> MixtureFit: ...
@overload
def fit(
    model: Callable[..., Any],
    data: Any = None,
    method: Method | str | None = None,
    *,
    seed: int = 0,
    progress: bool = True,
    invariants: Invariants = None,
) -> Fit: ...
def fit(
    model: Callable[..., Any],
    data: Any = None,
    method: Method | str | None = None,
    *,
    seed: int = 0,
    progress: bool = True,
    invariants: Invariants = None,
) -> Fit:
    """Infer a model's posterior.

    Args:
        model: one of `stickbreak.models`, or any NumPyro function, which is called as `model(data)`.
        data: for a mixture, an array or data frame with NaN in missing cells.
        method: "nuts", "svi" or "gibbs", or `NUTS(...)`, `SVI(...)` or `Gibbs(...)` with options. Left out,
            the model chooses.
        seed: fixes the result.
        progress: whether to show progress on standard error.
        invariants: for your own function, the quantities to diagnose and compare: site names, or a function
            from one draw's sites to a dictionary. Left out, all its sites.
    """
    started = time.perf_counter()
    require_count("seed", seed, 0)
    chosen = None if method is None else resolve(method)
    if isinstance(model, DPMixture):
        if invariants is not None:
            raise InputError("a DPMixture names its own invariants")
        prepared = model.prepare(data)
        with progress_bar(type(chosen or model).__name__, progress) as bar:
            if chosen is None:
                chosen, posterior = run.fit_by_default(model, prepared, seed, bar)
            else:
                posterior = run.fit(model, prepared, chosen, seed, bar)
        record = Run(
            posterior, chosen, int(seed), time.perf_counter() - started, repr(model), fingerprint(prepared.values)
        )
        return MixtureFit(record, prepared.schema, prepared.values, model, prepared)
    if isinstance(model, type) or not callable(model):
        raise InputError(
            f"model must be an instance such as DPMixture(), or a NumPyro function, not {reprlib.repr(model)}"
        )
    function, chosen = Function(model, () if data is None else (data,), invariants), chosen or NUTS()
    with progress_bar(type(chosen).__name__, progress) as bar:
        posterior = function.fit(chosen, seed, bar)
    name, digest = getattr(model, "__name__", type(model).__name__), fingerprint((data, function.observed))
    return FunctionFit(
        Run(posterior, chosen, int(seed), time.perf_counter() - started, name, digest), function.observed, function
    )
