"""What each command does."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import jax
import platformdirs

from stickbreak import models
from stickbreak.cli import language, mixtures, printing, queries, taggers, topics
from stickbreak.cli.jobs import Job, with_results
from stickbreak.cli.kinds import kind_named, kind_of
from stickbreak.cli.outputs import check_outputs, note, write_outputs, write_report
from stickbreak.comparison import compare
from stickbreak.fitting import fit
from stickbreak.inference.methods import METHODS, Method
from stickbreak.io import tagged
from stickbreak.io.checkpoints import Checkpoints
from stickbreak.io.export import TABLE_ENDINGS, write_table, write_text
from stickbreak.io.fits import load
from stickbreak.io.tables import Table
from stickbreak.language_fit import LanguageFit
from stickbreak.models.base import InputError
from stickbreak.tagger_fit import TaggerFit

_METHOD_OPTIONS = ("chains", "draws", "warmup", "steps", "batch_size", "guide", "restarts", "tolerance", "threads")


def run(options: Namespace) -> None:
    _keep_compiled_code()
    commands = {"fit": _fit, "predict": _predict, "compare": _compare, "report": _report, "demo": _demo}
    (
        commands
        | {"learn": _learn, "test": _test, "perplexity": _perplexity, "generate": _generate, "network": queries.run}
    )[options.command](options)


def _keep_compiled_code() -> None:
    """A later run on data of the same shape then starts sooner. JAX's own variables take precedence."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with suppress(OSError):
            folder = platformdirs.user_cache_path("stickbreak", ensure_exists=True) / "compiled"
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _fit(options: Namespace) -> None:
    kind = kind_named(options.model)
    check_outputs(options.output, _inputs(options), (".nc", ".html", *TABLE_ENDINGS), kind.TABLES)
    if len(set(options.method)) > 1 and any(path.suffix.lower() == ".nc" for path in options.output):
        raise InputError("a .nc file holds one fit; give a folder to save several methods")
    layout = _layout(options)
    job = kind.job(options)
    methods = _methods(options, options.method or [job.default_method.name])
    for method in methods:
        job.check_method(method)
    chosen = options.method or _method_options(options)
    _fit_and_show(job, methods if chosen else [None], options.seed, options.output, options.json, layout)


def _inputs(options: Namespace) -> list[Path]:
    return [
        Path(path)
        for name in ("file", "fit", "words", "stop_words", "structure")
        if (path := getattr(options, name, None))
    ]


def _layout(options: Namespace) -> str:
    if layout := getattr(options, "map", None):
        from stickbreak.plots.topics import require_layout

        require_layout(layout)
    return layout or "tsne"


def _fit_and_show(job: Job, methods: Sequence[Any], seed: int, outputs: list[Path], json: bool, layout: str) -> None:
    with ExitStack() as afterwards, _checkpoints(outputs) as checkpoint:
        fits = [fit(job.model, job.data, method, seed=seed, checkpoint=checkpoint) for method in methods]
        comparison = compare(*fits) if len(fits) > 1 else None
        afterwards.callback(printing.show_fits, fits, comparison, json)  # even if a write fails
        write_outputs(outputs, job.rows, fits, comparison, layout)


@contextmanager
def _checkpoints(outputs: Sequence[Path]) -> Iterator[Checkpoints | None]:
    """Beside the first output, until all outputs are written."""
    folder = Checkpoints(f"{outputs[0].resolve()}.checkpoint", keep=True) if outputs else None
    yield folder
    if folder:
        folder.clear()


def _method_options(options: Namespace) -> dict[str, Any]:
    return {name: value for name in _METHOD_OPTIONS if (value := getattr(options, name, None)) is not None}


def _methods(options: Namespace, names: list[str]) -> list[Method]:
    given = _method_options(options)
    kinds = {METHODS[name]: [field.name for field in fields(METHODS[name])] for name in names}
    if unused := [name for name in given if not any(name in known for known in kinds.values())]:
        raise InputError(
            f"--{unused[0].replace('_', '-')} does not apply to {' or '.join(names)}; choose one with --method"
        )
    return [kind(**{name: value for name, value in given.items() if name in known}) for kind, known in kinds.items()]


def _predict(options: Namespace) -> None:
    check_outputs(options.output, _inputs(options), TABLE_ENDINGS)
    fitted = load(options.fit)
    rows, results = kind_of(fitted).predict(fitted, options)
    labelled = with_results(rows, results)
    for path in options.output:
        write_table(labelled, path)
        note(path)
    if options.json:
        printing.show_json(results)
    elif not options.output:
        write_text(labelled, sys.stdout)


def _perplexity(options: Namespace) -> None:
    fitted = load(options.fit)
    if (kind := kind_of(fitted)) not in (language, topics):
        raise InputError(f"{options.fit} is not a language or topic model")
    found = kind.perplexity(fitted, options)
    if options.json:
        printing.show_json(found)
    else:
        print("Perplexity {perplexity:.2f} over {tokens:,} tokens; {unseen:,} unseen ones left out".format(**found))


def _generate(options: Namespace) -> None:
    if not isinstance(fitted := load(options.fit), LanguageFit):
        raise InputError(f"{options.fit} is not a language model")
    sentences = fitted.generate(options.count, options.prefix, seed=options.seed, max_tokens=options.max_tokens)
    if options.json:
        printing.show_json({"sentences": sentences})
    else:
        print(*sentences, sep="\n")


def _learn(options: Namespace) -> None:
    check_outputs([options.model], [options.template, options.train], None)
    taggers.refuse_to_replace_data(options.model)
    options.threads = options.threads or None
    model, (method,) = taggers.model(options), _methods(options, [options.method])
    with _checkpoints([options.model]) as checkpoint:
        fitted = fit(model, taggers.training_sentences(options), method, seed=options.seed, checkpoint=checkpoint)
        note(fitted.save(options.model))
    printing.show_fits([fitted], None, options.json)


def _test(options: Namespace) -> None:
    files = [None if str(path) == "-" else path for path in options.files] or [None]
    inputs, scoring = [options.model, *filter(None, files)], options.evaluate or options.json or options.report
    options.output = None if str(options.output) == "-" else options.output
    check_outputs([options.output] if options.output else [], inputs, None)
    check_outputs([options.report] if options.report else [], inputs, (".html",))
    if scoring and (len(files) > 1 or options.output or options.verbose or options.nbest):
        raise InputError("--evaluate, --json and --report take a single file, and no -o, -v or -n")
    if len(files) > 1 and taggers.writes_conllu(options):
        raise InputError("CoNLL-U is written for one input file at a time")
    fitted = load(options.model)
    if not isinstance(fitted, TaggerFit):
        raise InputError(f"{options.model} is not a tagger; use stickbreak predict")
    if not scoring:
        pieces = (piece for file in files for piece in taggers.tagged(fitted, file, options))
        tagged.write(pieces, options.output, options.encoding)
        return
    sentences = taggers.held_out(fitted, files[0], options)
    printing.show_evaluation(fitted.evaluate(sentences), options.json)
    if options.report:
        note(fitted.report(options.report, sentences))


def _compare(options: Namespace) -> None:
    check_outputs(options.output, options.fits, (".html",))
    fits = list(map(load, options.fits))
    comparison = compare(*fits, held_out=options.held_out and taggers.held_out(fits[0], options.held_out, options))
    for path in options.output:
        note(comparison.report(path))
    printing.show_comparison(comparison, options.json)


def _report(options: Namespace) -> None:
    outputs = options.output or [options.fits[0].with_suffix(".html")]
    check_outputs(outputs, options.fits, (".html",))
    fits = list(map(load, options.fits))
    subject = compare(*fits) if len(fits) > 1 else fits[0]
    for path in outputs:
        note(write_report(subject, path, _layout(options)))


def _demo(options: Namespace) -> None:
    from stickbreak.examples import example

    outputs = options.output or [Path("stickbreak-demo.html")]
    check_outputs(outputs, [], (".html", *TABLE_ENDINGS), mixtures.TABLES)
    data = example(options.data)
    job = mixtures.job_of(models.DPMixture(), Table(data, data))
    _fit_and_show(job, ["nuts", "svi"], 0, outputs, options.json, _layout(options))
