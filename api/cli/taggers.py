"""`crf learn` and `crf test`, which take CRF++'s files and flags, and what is printed of a tagger."""

import codecs
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa

from stickbreak import wording
from stickbreak.inference.tagging.predictive import Predictive
from stickbreak.io import columns
from stickbreak.io.atomic import replacing
from stickbreak.models import HMMTagger, LinearChainCRF, Sentences
from stickbreak.models.base import InputError, NDArray, require_positive
from stickbreak.models.tagging.sentences import DICTIONARIES, objects
from stickbreak.models.tagging.templates import BUILT_IN
from stickbreak.tagger_fit import TaggerFit, require_paths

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


def refuse_to_replace_text(path: Path) -> None:
    """A slip in the order of three file names should not cost a corpus."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if b"\0" not in file.read(1024) or path.suffix.lower() in (".gz", ".bz2", ".zst"):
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
    if sentences.num_tokens and not fit.index.columns_used <= len(sentences.columns) <= len(
        fit.fitted.sentences.columns
    ):
        raise _width_error(fit, text, len(sentences.columns) + 1, 1)
    return sentences


def _width_error(fit: TaggerFit, text: columns.Text, width: int, extra: int) -> InputError:
    line = next(number for number, line in enumerate(text.lines) if line.strip())
    needs = f"{len(fit.fitted.sentences.columns)} and {'then' if extra else 'perhaps'} a label"
    return text.error(line, f"{width} column{'s' * (width > 1)}, but the model takes {needs}")


def _features(fit: TaggerFit, text: columns.Text, table: Sentences) -> Sentences:
    """The columns without any label at their end."""
    like, width = fit.fitted.sentences.columns, len(table.columns)
    if table.num_tokens and not fit.index.columns_used <= width <= len(like) + 1:
        raise _width_error(fit, text, width, 0)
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
        rows = map("\t".join, zip(*table.columns, strict=True))
        if fit.segments_words:  # a space would be lost among the columns
            rows = map(lambda character: "\N{OPEN BOX}" if character.isspace() else character, rows)  # noqa: C417
        for part in fit.predictives(sentences):
            own = objects(islice(rows, part.sentences.num_tokens)) + "\t"
            yield "".join(_layout(part, own, objects(map(str, fit.labels)), options.verbose, options.nbest))


def _layout(part: Predictive, rows: NDArray, names: NDArray, verbose: int, nbest: int) -> Iterator[str]:
    split = part.sentences.split
    if not verbose and not nbest:
        yield from (
            "".join(lines) + "\n" for lines in split((rows + (names + "\n")[part.best_path()]).tolist()) if lines
        )
        return
    marginals = part.marginals() if verbose else np.zeros((len(rows), 1))
    every = "".join(f"\t{name.replace('%', '%%')}/%f" for name in names)
    for own, chances, paths in zip(split(rows), split(marginals), part.best_paths(nbest or 1), strict=True):
        ends = [every % tuple(row) for row in chances.tolist()] if verbose > 1 else [""] * len(own)
        for rank, (path, probability) in enumerate(paths if len(own) else []):
            yield f"# {rank} {probability:f}\n" if nbest else f"# {probability:f}\n"
            for row, label, token, end in zip(own, path, chances, ends, strict=True):
                yield f"{row}{names[label]}/{token[label]:f}{end}\n" if verbose else f"{row}{names[label]}\n"
            yield "\n"


def write(pieces: Iterable[str], path: Path | None, encoding: str) -> None:
    """In the encoding of the input."""
    encoded = codecs.iterencode(pieces, codecs.lookup(encoding).name.removesuffix("-sig"))
    if path is None:
        sys.stdout.buffer.writelines(encoded)
        return
    with replacing(path) as scratch, pa.output_stream(str(scratch)) as file:  # compresses by the file's ending
        for piece in encoded:
            file.write(piece)


def predict(fit: TaggerFit, options: Namespace) -> NoReturn:
    raise InputError(f"this is a tagger: use stickbreak crf test -m {options.fit} {options.file}")


def findings(fit: TaggerFit) -> list[str | pd.DataFrame]:
    return [f"Labels: {' '.join(map(str, fit.labels))}", wording.prior_scale(fit)]


def data_json(fit: TaggerFit) -> dict[str, Any]:
    return {"sentences": fit.fitted.num_sentences, "tokens": fit.fitted.num_tokens, "labels": fit.labels}


def fit_json(fit: TaggerFit) -> dict[str, Any]:
    return {"weights": fit.index.size}
