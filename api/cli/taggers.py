"""`crf learn` and `crf test`, which take CRF++'s files and flags, and what is printed of a tagger."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from stickbreak import wording
from stickbreak.io import columns
from stickbreak.io.tagged import layout
from stickbreak.models import HMMTagger, LinearChainCRF, Sentences
from stickbreak.models.base import InputError, require_positive
from stickbreak.models.tagging.sentences import DICTIONARIES, objects
from stickbreak.models.tagging.templates import BUILT_IN
from stickbreak.tagger_fit import TaggerFit, require_paths

_MODEL_OPENINGS = (b"\x89HDF", b"d\0\0\0", b"lCRF")  # ours, CRF++'s and CRFsuite's
_CRF_OPTIONS = {"cost": "-c", "freq": "-f", "algorithm": "-a", "pairs": "--pairs"}


def model(options: Namespace) -> LinearChainCRF | HMMTagger:
    name = None if options.template.is_file() else str(options.template)
    if name == "hmm":
        if given := [flag for option, flag in _CRF_OPTIONS.items() if getattr(options, option) is not None]:
            raise InputError(f"{given[0]} does not apply to the hidden Markov tagger")
        return HMMTagger()
    features = name if name in BUILT_IN else columns.read_template(options.template, options.encoding)
    sparse, scale = options.algorithm == "CRF-L1", None
    if options.cost != "auto":
        require_positive("-c", options.cost)
        scale = (options.cost or 1.0) ** (1 if sparse else 0.5)
    prior, least = "laplace" if sparse else "normal", max(options.freq or 1, 1)
    return LinearChainCRF(features, prior, scale, options.pairs or LinearChainCRF.pairs, least)


def training_sentences(options: Namespace) -> Sentences:
    names = {name: getattr(options, name) for name in ("segment", "unknown", "label", "format", "encoding")}
    sentences = columns.read_sentences(options.train, columns=options.columns and options.columns.split(","), **names)
    if str(options.template) == "characters" and np.median(list(map(len, sentences.columns[0])) or 1) > 1:
        raise InputError(f"the tokens of {options.train} are words; to learn to cut text into them, add --segment")
    return sentences


def refuse_to_replace_data(path: Path) -> None:
    """A slip in the order of three file names should not cost a corpus."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if file.read(4) not in _MODEL_OPENINGS:
                raise InputError(f"{path} exists and is not a model; choose another name, or delete it first")


def _read(fit: TaggerFit, path: Path | None, options: Namespace, labelled: bool) -> tuple[columns.Text, Sentences]:
    """Unless they are `labelled`, the sentences keep every column of the file."""
    like, text = fit.fitted.sentences, columns.Text.read(path, options.encoding)
    if like.kind == DICTIONARIES:
        raise InputError("this tagger was fitted on dictionaries of features, which only Python can give it")
    conllu, fields = columns.is_conllu(text, options.format), like.fields or columns.conllu_fields(None, None)
    if conllu and not like.fields and fit.index.columns_used > 1:
        raise InputError(
            f"{text.name} is CoNLL-U, but the model was trained on columns and cannot tell which fields they are"
        )
    if not labelled and not fit.segments_words:
        return text, text.conllu(fields) if conllu else text.columns()
    if not labelled and not conllu:
        return text, Sentences.of_texts(text.lines)
    return text, columns.parse(text, conllu, True, fields, fit.segments_words, options.unknown)


def held_out(fit: Any, path: Path | None, options: Namespace) -> Sentences:
    if not isinstance(fit, TaggerFit):
        raise InputError("--held-out applies to taggers; for other models, use compare(held_out=...) in Python")
    text, sentences = _read(fit, path, options, labelled=True)
    width = len(sentences.columns)
    if sentences.num_tokens and not fit.index.columns_used <= width <= len(fit.fitted.sentences.columns):
        raise _width_error(fit, text, width + 1, "then")
    return sentences


def _width_error(fit: TaggerFit, text: columns.Text, width: int, label: str) -> InputError:
    line = next(number for number, line in enumerate(text.lines) if line.strip())
    needs = f"{len(fit.fitted.sentences.columns)} and {label} a label"
    return text.error(line, f"{width} column{'s' * (width > 1)}, but the model takes {needs}")


def _features(fit: TaggerFit, text: columns.Text, table: Sentences) -> Sentences:
    """The columns without any label at their end."""
    like, width = fit.fitted.sentences.columns, len(table.columns)
    if table.num_tokens and not fit.index.columns_used <= width <= len(like) + 1:
        raise _width_error(fit, text, width, "perhaps")
    labels = set(map(str, fit.labels))
    if 1 < width <= fit.index.columns_used and set(table.columns[-1]) <= labels and labels.isdisjoint(like[width - 1]):
        raise InputError(f"{text.name} has labels in column {width - 1}, where the model expects a feature")
    return replace(table, columns=table.columns[: len(like)])


def writes_conllu(options: Namespace) -> bool:
    return bool(options.output) and ".conllu" in map(str.lower, options.output.suffixes[-2:])


def tagged(fit: TaggerFit, path: Path | None, options: Namespace) -> Iterator[str]:
    """The output for one file, in pieces."""
    text, table = _read(fit, path, options, labelled=False)
    sentences = _features(fit, text, table)
    if options.nbest:
        require_paths("-n", options.nbest)
    if writes_conllu(options):
        if not table.fields or options.verbose or options.nbest:
            raise InputError("CoNLL-U is written only for CoNLL-U input and a tagger of words, and without -v or -n")
        yield text.with_field(table.fields[-1], list(chain.from_iterable(fit.predict(sentences))))
    elif fit.segments_words and not (options.verbose or options.nbest):
        yield "".join(" ".join(words) + "\n" for words in fit.segment(map("".join, sentences.words)))
    else:
        names, start = objects(map(str, fit.labels)), 0
        for part in fit.predictives(sentences):
            end = start + part.sentences.num_tokens
            rows = np.full((end - start, 2 * len(table.columns)), "\t", object)
            rows[:, ::2], start = np.column_stack([column[start:end] for column in table.columns]), end
            if fit.segments_words:  # a space would be lost among the columns
                rows[[character.isspace() for character in rows[:, 0]], 0] = "\N{OPEN BOX}"
            yield "".join(layout(part, rows, names, options.verbose, options.nbest))


def predict(fit: TaggerFit, options: Namespace) -> NoReturn:
    raise InputError(f"this is a tagger: use stickbreak crf test -m {options.fit} {options.file}")


def findings(fit: TaggerFit) -> list[str | pd.DataFrame]:
    return [f"Labels: {' '.join(map(str, fit.labels))}", wording.prior_scale(fit)]


def data_json(fit: TaggerFit) -> dict[str, Any]:
    return {"sentences": fit.fitted.num_sentences, "tokens": fit.fitted.num_tokens, "labels": fit.labels}


def fit_json(fit: TaggerFit) -> dict[str, Any]:
    return {"weights": fit.index.size}
