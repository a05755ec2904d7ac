"""What the commands do for a language model."""

import sys
from argparse import Namespace
from functools import partial
from typing import Any

import pandas as pd

from stickbreak import models
from stickbreak.cli.jobs import Job, refuse_options
from stickbreak.cli.topics import read_documents
from stickbreak.inference.language.engine import LanguageEngine
from stickbreak.inference.methods import Gibbs
from stickbreak.inference.sweeping.run import check_method
from stickbreak.io.corpora import names_table
from stickbreak.language_fit import LanguageFit
from stickbreak.models.base import InputError

TABLES = ("levels.csv",)


def read_sentences(options: Namespace, fitted_column: str | None = None) -> tuple[pd.Series, pd.DataFrame]:
    """The lines or cells that are not blank, and what an exported table says of each besides the results."""
    refuse_options(options, ["words"], "a language model")
    options.words = None
    if options.format not in (None, "lines", "table") or options.file.expanduser().is_dir():
        raise InputError("a language model reads one file: a sentence a line, or a column of a table")
    # Lines of numbers are sentences too, not counts.
    options.format = options.format or ("table" if options.column or names_table(options.file) else "lines")
    texts, rows = read_documents(options, False, fitted_column)
    texts = texts.fillna("").astype(str).str.strip()
    if options.format == "lines":
        rows.insert(0, "line", rows.index + 1)
    if not (filled := (texts != "").to_numpy()).any():
        raise InputError(f"{options.file} has no sentences")
    return texts[filled], rows[filled]


def job(options: Namespace) -> Job:
    settings = options.order, options.discount, options.strength
    model = models.PitmanYorLM(*settings, unit=options.unit, min_count=options.min_count)
    ngrams = model.prepare(read_sentences(options)[0])
    return Job(model, ngrams, pd.DataFrame(), Gibbs(), partial(check_method, LanguageEngine(model.program(), ngrams)))


def tables(fit: LanguageFit, rows: pd.DataFrame) -> list[pd.DataFrame]:
    return [fit.level_table().reset_index()]


def predict(fit: LanguageFit, options: Namespace) -> tuple[pd.DataFrame, dict[str, Any]]:
    sentences, rows = read_sentences(options, fit.ngrams.column)
    table = fit.sentence_table(sentences)
    if unseen := table["unseen"].sum():
        print(f"{unseen:,} tokens are unseen in the fit, and were left out", file=sys.stderr)
    return rows, {name: table[name].to_numpy() for name in table}


def perplexity(fit: LanguageFit, options: Namespace) -> dict[str, Any]:
    table = fit.sentence_table(read_sentences(options, fit.ngrams.column)[0])
    return {"perplexity": fit.perplexity_of(table), "tokens": table["tokens"].sum(), "unseen": table["unseen"].sum()}


def findings(fit: LanguageFit) -> list[str | pd.DataFrame]:
    return ["By the number of tokens in a context:", fit.level_table().round(3).reset_index()]


def data_json(fit: LanguageFit) -> dict[str, Any]:
    return fit.sizes


def fit_json(fit: LanguageFit) -> dict[str, Any]:
    return {"levels": fit.level_table().reset_index().to_dict("records")}
