"""Saved fits: a netCDF file of arrays and one JSON text, which ArviZ also opens."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from stickbreak.function_fit import FunctionFit
from stickbreak.inference.function import Invariants
from stickbreak.inference.methods import SVI
from stickbreak.inference.posterior import Arrays, Posterior
from stickbreak.io import specs
from stickbreak.io.atomic import replacing
from stickbreak.io.contents import contents, rebuild, reunite
from stickbreak.models.base import InputError
from stickbreak.results import FilePath, Fit, Run, tree_name

FORMAT_VERSION = 1
_VERSION_ATTRIBUTE = "stickbreak_format"


def save(fit: Fit, path: FilePath) -> Path:
    run, posterior = fit.run, fit.run.posterior
    method = (
        replace(run.method, guide=None) if isinstance(run.method, SVI) and callable(run.method.guide) else run.method
    )
    sites = [*posterior.quantities, *posterior.states, *(fit.observed if isinstance(fit, FunctionFit) else ())]
    header: dict[str, Any] = {
        "method": specs.encode(method),
        "own_guide": method is not run.method,
        "seed": run.seed,
        "seconds": run.seconds,
        "model_name": run.model_name,
        "data_fingerprint": run.data_fingerprint,
        "stride": posterior.stride,
        "info": posterior.info,
        "sites": {tree_name(name): name for name in sites if "/" in name},
    }
    groups = {"states": posterior.states, "resume": {f"leaf{at:04}": leaf for at, leaf in enumerate(posterior.resume)}}
    own_header, own_groups = contents(fit)
    header, groups = header | own_header, groups | own_groups
    datasets = {name: node.to_dataset() for name, node in fit.to_tree().children.items()}
    datasets |= {name: _dataset(arrays) for name, arrays in groups.items()}
    tree = xr.DataTree.from_dict(datasets)
    tree.attrs = {_VERSION_ATTRIBUTE: FORMAT_VERSION, "stickbreak": json.dumps(header)}
    checksums = {
        f"/{group}": {name: {"fletcher32": True} for name, v in data.items() if v.ndim and v.size}
        for group, data in datasets.items()
    }
    with replacing(path) as scratch:
        tree.to_netcdf(scratch, engine="h5netcdf", encoding=checksums)
    return Path(path)


def _dataset(arrays: Arrays) -> xr.Dataset:
    named = {tree_name(name): value for name, value in arrays.items()}
    return xr.Dataset({name: ([f"{name}_{axis}" for axis in range(np.ndim(v))], v) for name, v in named.items()})


def load(path: FilePath, model: Any = None, data: Any = None, invariants: Invariants = None) -> Any:
    """Open a saved fit.

    A fit made with your own family, prior or tokeniser opens for summaries as it is, and predicts when given its
    `model`. A fit of your own function needs `model`, `data` and any `invariants` function to draw more, and
    one of a streamed corpus needs `data` for anything about the fitted documents.
    """
    file = Path(path).expanduser()
    if file.is_dir():
        raise InputError(f"{path} is a folder; name one of the .nc files in it")
    if not file.is_file():
        raise InputError(f"{path}: no such file")
    try:
        with xr.open_datatree(file, engine="h5netcdf", phony_dims="sort", decode_times=False) as tree:
            version = int(tree.attrs[_VERSION_ATTRIBUTE])
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {version}, from a newer stickbreak; this one reads {FORMAT_VERSION}"
                )
            header = json.loads(tree.attrs["stickbreak"])
            groups = {
                group: {header["sites"].get(name, name): value.to_numpy() for name, value in node.data_vars.items()}
                for group, node in tree.children.items()
            }
        fit = _rebuild(header, groups)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(f"{path} is not a stickbreak fit, or it is damaged or incomplete") from error
    return reunite(fit, model, data, invariants)


def _rebuild(header: dict[str, Any], groups: dict[str, Arrays]) -> Fit:
    method = specs.decode(header["method"])
    if header["own_guide"]:
        method = replace(method, guide=_lost_guide)
    resume = [leaf for _, leaf in sorted(groups["resume"].items())]
    drawn = groups["posterior"], groups.get("sample_stats", {}), groups["states"]
    posterior = Posterior(method.name, *drawn, header["stride"], header["info"], resume)
    run = Run(posterior, method, *(header[key] for key in ("seed", "seconds", "model_name", "data_fingerprint")))
    return rebuild(run, header, groups)


def _lost_guide(*_: Any) -> None:
    raise InputError("a saved fit does not hold your own guide, so it cannot be run again; fit anew")
