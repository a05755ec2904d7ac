"""What each command does."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import jax
import pandas as pd
import platformdirs

from stickbreak import models
from stickbreak.cli import printing
from stickbreak.cli.outputs import check_outputs, note, with_results, write_outputs
from stickbreak.comparison import compare
from stickbreak.fitting import fit
from stickbreak.inference.methods import METHODS, Method
from stickbreak.inference.mixture.run import check_method, default_method
from stickbreak.io.export import TABLE_ENDINGS, write_table, write_text
from stickbreak.io.fits import load
from stickbreak.io.tables import Table, read
from stickbreak.mixture_fit import MixtureFit
from stickbreak.models.base import InputError
from stickbreak.models.table import Schema, require_columns

_FAMILIES: dict[str, Any] = {
    "gaussian": models.Gaussian,
    "diagonal": partial(models.Gaussian, "diagonal"),
    "student-t": models.StudentT,
    "poisson": models.Poisson,
    "negative-binomial": models.NegativeBinomial,
    "bernoulli": models.Bernoulli,
    "categorical": models.Categorical,
    "multinomial": models.Multinomial,
}
_METHOD_OPTIONS = ("chains", "draws", "warmup", "steps", "batch_size", "guide")


def run(options: Namespace) -> None:
    _keep_compiled_code()
    {"fit": _fit, "predict": _predict, "compare": _compare, "report": _report, "demo": _demo}[options.command](options)


def _keep_compiled_code() -> None:
    """A later run on data of the same shape then starts sooner. JAX's own variables take precedence."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with suppress(OSError):
            folder = platformdirs.user_cache_path("stickbreak", ensure_exists=True) / "compiled"
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _read(options: Namespace) -> Table:
    return read(options.file, options.delimiter, options.decimal, options.header, options.sheet, options.encoding)


def _fit(options: Namespace) -> None:
    check_outputs(options.output, [options.file], (".nc", ".html", *TABLE_ENDINGS), folders=True)
    if len(set(options.method)) > 1 and any(path.suffix.lower() == ".nc" for path in options.output):
        raise InputError("a .nc file holds one fit; give a folder to save several methods")
    table = _read(options)
    model = _mixture(options, table.parsed)
    prepared = model.prepare(table.parsed)
    methods = _methods(options, options.method or [default_method(prepared).name])
    for method in methods:
        check_method(prepared, method)
    del prepared
    chosen = options.method or any(getattr(options, name) is not None for name in _METHOD_OPTIONS)
    _fit_and_show(model, table, methods if chosen else [None], options.seed, options.output, options.json)


def _fit_and_show(
    model: models.DPMixture, table: Table, methods: Sequence[Any], seed: int, outputs: list[Path], json: bool
) -> None:
    fits = [fit(model, table.parsed, method, seed=seed) for method in methods]
    comparison = compare(*fits) if len(fits) > 1 else None
    try:
        write_outputs(outputs, table.for_export(fits[0].columns), fits, comparison)
    finally:  # a failed write should not cost the results too
        printing.show_fits(fits, comparison, json)


def _mixture(options: Namespace, table: pd.DataFrame) -> models.DPMixture:
    def names(given: list[str]) -> list[str]:
        listed = [name.strip() for text in given for name in ([text] if text in table else text.split(","))]
        require_columns(table, listed)
        return list(dict.fromkeys(listed))

    family, excluded = _FAMILIES[options.family or "gaussian"](), names(options.exclude)
    extra = {tuple(names(options.categorical)): models.Categorical(), tuple(names(options.counts)): models.Poisson()}
    claimed = [*excluded, *(name for group in extra for name in group)]
    suited = (name for name, reason in Schema.reasons_to_skip(table, family).items() if not reason)
    columns = tuple(name for name in names(options.columns) or suited if name not in claimed)
    cells = table[list(columns)]
    if not options.family and columns and (cells.isin([0, 1]) | cells.isna()).all(axis=None):
        family = models.Bernoulli()
    if any(extra):
        family = models.Product({group: part for group, part in ({columns: family} | extra).items() if group})
    elif claimed and not columns:
        raise InputError("no column is left to model")
    chosen = columns if (claimed or options.columns) and not any(extra) else None
    prior = options.concentration, options.discount, options.truncation, options.expected_clusters
    return models.DPMixture(family, *prior, chosen)


def _methods(options: Namespace, names: list[str]) -> list[Method]:
    given = {name: getattr(options, name) for name in _METHOD_OPTIONS if getattr(options, name) is not None}
    kinds = {METHODS[name]: [field.name for field in fields(METHODS[name])] for name in names}
    if unused := [name for name in given if not any(name in known for known in kinds.values())]:
        raise InputError(
            f"--{unused[0].replace('_', '-')} does not apply to {' or '.join(names)}; choose one with --method"
        )
    return [kind(**{name: value for name, value in given.items() if name in known}) for kind, known in kinds.items()]


def _predict(options: Namespace) -> None:
    check_outputs(options.output, [options.file, options.fit], TABLE_ENDINGS)
    fitted, table = load(options.fit), _read(options)
    if not isinstance(fitted, MixtureFit):
        raise InputError(f"{options.fit} is a fit of your own function, which only Python can predict from")
    chances = fitted.predict_proba(table.parsed)
    results = {
        "cluster": chances.argmax(1),
        "uncertainty": (1 - chances.max(1)).clip(0),
        "log_density": fitted.log_predictive(table.parsed),
    }
    labelled = with_results(table.for_export(fitted.columns), results)
    for path in options.output:
        write_table(labelled, path)
        note(path)
    if options.json:
        printing.show_json(results)
    elif not options.output:
        write_text(labelled, sys.stdout)


def _compare(options: Namespace) -> None:
    check_outputs(options.output, options.fits, (".html",))
    comparison = compare(*map(load, options.fits))
    for path in options.output:
        note(comparison.report(path))
    printing.show_comparison(comparison, options.json)


def _report(options: Namespace) -> None:
    outputs = options.output or [options.fits[0].with_suffix(".html")]
    check_outputs(outputs, options.fits, (".html",))
    fits = list(map(load, options.fits))
    subject = compare(*fits) if len(fits) > 1 else fits[0]
    for path in outputs:
        note(subject.report(path))


def _demo(options: Namespace) -> None:
    from stickbreak.examples import example

    outputs = options.output or [Path("stickbreak-demo.html")]
    check_outputs(outputs, [], (".html", *TABLE_ENDINGS), folders=True)
    data = example(options.data)
    _fit_and_show(models.DPMixture(), Table(data, data), ["nuts", "svi"], 0, outputs, options.json)
