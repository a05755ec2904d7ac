"""What the commands do for a topic model."""

import sys
from argparse import Namespace
from functools import partial
from typing import Any

import pandas as pd

from stickbreak import models, wording
from stickbreak.cli.jobs import Job, read_table, refuse_options, with_results
from stickbreak.corpus_fit import CorpusFit
from stickbreak.inference.methods import Gibbs
from stickbreak.inference.nested.engine import TreeEngine
from stickbreak.inference.sweeping import run as sweeping
from stickbreak.inference.topics.run import check_method, default_method
from stickbreak.io.corpora import find_format, folder_files, read_corpus, text_column
from stickbreak.io.lines import lines
from stickbreak.topic_fit import TopicFit
from stickbreak.tree_fit import TreeFit

TABLES = ("documents.csv", "topics.csv")
_PRINTED_TOPICS, _PRINTED_WORDS = 20, 8


def read_documents(options: Namespace, stream: bool, fitted_column: str | None = None) -> tuple[Any, pd.DataFrame]:
    """The documents, and what an exported table says of each besides the results."""
    file = options.file.expanduser()
    if find_format(file, options.format, options.column, options.encoding) == "table":
        options.header = options.header is not False
        table = read_table(options)
        column = options.column or (fitted_column if fitted_column in table.typed else None)
        texts = text_column(table, column)
        if column is None:
            print(f"Reading the texts from the column {texts.name!r}", file=sys.stderr)
        return models.Stream(texts) if stream else texts, table.for_export([]).reset_index(drop=True)
    refuse_options(options, ("delimiter", "decimal", "header", "sheet"), "a file that is not a table")
    data = read_corpus(file, format=options.format, words=options.words, stream=stream, encoding=options.encoding)
    if file.is_dir():
        return data, pd.DataFrame({"file": list(folder_files(file))})
    return data, pd.DataFrame({"text": data} if isinstance(data, pd.Series) else {})


def job(options: Namespace) -> Job:
    stop_words = options.stop_words
    if stop_words not in (None, "english"):
        stop_words = () if stop_words == "none" else " ".join(lines(stop_words, options.encoding)).split()
    limits = options.min_docs, options.max_share, options.max_words
    shared = {
        "doc_concentration": options.doc_concentration,
        "smoothing": options.smoothing,
        "vocabulary": models.Vocabulary(stop_words, *limits, lowercase=not options.keep_case),
    }
    if options.model == "hlda":
        depth = None if options.depth == "auto" else options.depth
        tree = models.HLDA(
            depth, options.concentration, max_depth=options.max_depth, branches=options.branches, **shared
        )
        data, rows = read_documents(options, stream=False)
        corpus = tree.prepare(data)
        return Job(tree, corpus, rows, Gibbs(), partial(sweeping.check_method, TreeEngine(tree, corpus)))
    model = (
        models.LDA(options.topics, **shared)
        if options.model == "lda"
        else models.HDP(options.concentration, truncation=options.truncation, **shared)
    )
    data, rows = read_documents(options, options.stream)
    corpus = model.prepare(data)
    return Job(model, corpus, rows, default_method(corpus), partial(check_method, model, corpus))


def _numbered(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    return rows if len(rows.columns) else pd.DataFrame({"document": range(count)})


def tables(fit: CorpusFit[Any, Any], rows: pd.DataFrame) -> list[pd.DataFrame]:
    documents = fit.document_table()
    results = {name: documents[name].to_numpy() for name in documents}
    return [with_results(_numbered(rows, len(documents)), results), fit.topic_table().reset_index()]


def predict(fit: CorpusFit[Any, Any], options: Namespace) -> tuple[pd.DataFrame, dict[str, Any]]:
    data, rows = read_documents(options, False, fit.lexicon.column)
    documents = fit.document_table(data)
    if unseen := documents["unseen"].sum():
        print(f"{unseen:,} tokens are of words unseen in the fit, and were left out", file=sys.stderr)
    return _numbered(rows, len(documents)), {name: documents[name].to_numpy() for name in documents}


def perplexity(fit: CorpusFit[Any, Any], options: Namespace) -> dict[str, Any]:
    found = fit.perplexity(read_documents(options, False, fit.lexicon.column)[0])
    return {"perplexity": found.per_token, "tokens": found.tokens, "unseen": found.unseen}


def findings(fit: TopicFit | TreeFit) -> list[str | pd.DataFrame]:
    table = fit.topic_table(_PRINTED_WORDS)
    if isinstance(fit, TreeFit):
        table["words"] = [". " * level + words for level, words in zip(table["level"], table["words"], strict=True)]
        heading, shown = wording.tree_size(fit), table[["documents", "stability", "words"]].iloc[fit.outline()]
    else:
        heading = wording.topic_count(fit)
        shown = table[["weight", "stability", "words"]].iloc[fit.stable_first[:_PRINTED_TOPICS]]
    shown = shown.reset_index()
    shown["words"] = shown["words"].str.ljust(shown["words"].str.len().max())
    left = fit.num_topics - len(shown)
    note = f"{left:,} lighter or unstable topics are in topics.csv of an output folder."
    return [heading, shown.round({"weight": 4, "stability": 2}), *[note] * (left > 0)]


def data_json(fit: CorpusFit[Any, Any]) -> dict[str, Any]:
    own = fit.lexicon
    return {
        "documents": own.num_documents,
        "tokens": own.frequencies.sum(),
        "words": len(own.words),
        "dropped": own.dropped,
    }


def fit_json(fit: CorpusFit[Any, Any]) -> dict[str, Any]:
    return {
        "num_topics": fit.num_topics,
        "topics": fit.topic_table().assign(words=fit.top_words()).reset_index().to_dict("records"),
        "documents": fit.document_table().to_dict("list"),
    }
