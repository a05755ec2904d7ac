"""Files of sentences: CRF++'s columns, CoNLL-U, and text whose words are parted by spaces. Also templates."""

import io
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from stickbreak.io.lines import open_text, reading
from stickbreak.models.base import InputError, NDArray
from stickbreak.models.tagging.attributes import factorise
from stickbreak.models.tagging.sentences import Sentences, objects
from stickbreak.models.tagging.templates import Template
from stickbreak.results import FilePath

FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_CONLLU_OPENING = re.compile(r"\s*(#[^\n]*\n)*1(-\d+)?(\t[^\t\n]*){5}\t(\d+|_)(\t[^\t\n]*){3}\n")
_ID = re.compile(r"[0-9]+([-.][0-9]+)?")


@dataclass(frozen=True)
class Text:
    name: str
    content: str

    @classmethod
    def read(cls, path: FilePath | None, encoding: str = "utf-8-sig") -> Self:
        """Without a path, standard input."""
        name = "standard input" if path is None else str(path)
        if path is not None and not Path(path).expanduser().exists():
            raise InputError(f"{path}: no such file")
        with reading(name, encoding):
            if path is None:
                stream: TextIO = io.TextIOWrapper(io.BytesIO(sys.stdin.buffer.read()), encoding)
            else:  # Arrow decompresses, but cannot read a pipe
                file = Path(path).expanduser()
                stream = open_text(file, encoding) if file.is_file() else file.open(encoding=encoding)
            with stream:
                content = stream.read()
            if "\0" in content:
                raise UnicodeError
        return cls(name, content.removeprefix("\ufeff"))

    @cached_property
    def lines(self) -> list[str]:
        return self.content.removesuffix("\n").split("\n") if self.content else []

    @property
    def looks_like_conllu(self) -> bool:
        return ".conllu" in Path(self.name.lower()).suffixes or bool(_CONLLU_OPENING.match(self.content))

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {line + 1}: {problem}")

    def columns(self) -> Sentences:
        """Every column as text. Only spaces and tabs part them, so any other character can be a token."""
        trimmed = pc.ascii_trim_whitespace(pc.split_pattern(pa.array([self.content], pa.large_string()), "\n").values)
        filled = np.flatnonzero(pc.binary_length(trimmed).to_numpy())
        rows = pc.ascii_split_whitespace(trimmed.take(filled))
        widths = pc.list_value_length(rows).to_numpy()
        usual = int(np.bincount(widths, minlength=2)[1:].argmax()) + 1
        if len(wrong := np.flatnonzero(widths != usual)):
            line, width = filled[wrong[0]], widths[wrong[0]]
            raise self.error(
                line,
                f"{width} column{'s' * int(width > 1)}, where most lines have {usual}: {self.lines[line][:60]!r}. "
                "Spaces and tabs part columns, and a blank line ends a sentence",
            )
        cells = pc.dictionary_encode(pc.list_flatten(rows))
        table = objects(cells.dictionary.to_pylist())[cells.indices.to_numpy().reshape(-1, usual).T]
        return Sentences(tuple(table), None, _lengths(np.diff(filled, prepend=-2) > 1))

    def _conllu_rows(self) -> Iterator[tuple[int, list[str]]]:
        for number, line in enumerate(self.lines):
            if line.strip() and not line.startswith("#"):
                row = line.strip().split("\t")
                if len(row) != len(FIELDS) or not all(row) or not _ID.fullmatch(row[0]):
                    raise self.error(
                        number, f"CoNLL-U has a number and 9 more fields parted by tabs, not {line[:60]!r}"
                    )
                yield number, row

    @cached_property
    def word_rows(self) -> dict[int, list[str]]:
        """The CoNLL-U words by line, without multiword ranges and empty nodes."""
        rows, earlier = {number: row for number, row in self._conllu_rows() if row[0].isdigit()}, 0
        for number, row in rows.items():
            if int(row[0]) not in (1, earlier + 1):
                raise self.error(number, f"word {row[0]} follows word {earlier}, so a line is missing or out of place")
            earlier = int(row[0])
        return rows

    def conllu(self, fields: Sequence[str]) -> Sentences:
        if unknown := [name for name in fields if name not in FIELDS]:
            raise InputError(f"CoNLL-U has no field {unknown[0]!r}; it has {', '.join(FIELDS)}")
        rows = self.word_rows.values()
        columns = tuple(objects(row[at] for row in rows) for at in map(FIELDS.index, fields))
        return Sentences(columns, None, _lengths(np.array([row[0] == "1" for row in rows], bool)), fields=tuple(fields))

    def surface_words(self) -> list[list[str]]:
        """The CoNLL-U tokens as they stand in the text, with the spaces between them."""
        sentences: list[list[str]] = []
        if not self.word_rows:  # which also checks their order
            return sentences
        covered = opened = 0
        for _, (number, form, *_, misc) in self._conllu_rows():
            first, _, last = number.partition("-")
            if first == "1" and not opened:
                sentences.append([])
                covered = 0
            if "." not in number and int(first) > covered:
                sentences[-1] += [form] if "SpaceAfter=No" in misc.split("|") else [form, " "]
                covered = int(last or first)
            opened = bool(last)
        return [words[:-1] if words[-1] == " " else words for words in sentences]

    def with_field(self, field: str, values: Sequence[object]) -> str:
        """The CoNLL-U file with one field of its words replaced."""
        lines, at = list(self.lines), FIELDS.index(field)
        for (number, row), value in zip(self.word_rows.items(), values, strict=True):
            lines[number] = "\t".join([*row[:at], str(value), *row[at + 1 :]])
        return "".join(f"{line}\n" for line in lines)


def _lengths(starts: NDArray) -> Int[NDArray, "S"]:
    return np.diff(np.flatnonzero(starts), append=len(starts))


def last_as_label(sentences: Sentences, name: str, unknown: str | None) -> Sentences:
    """`unknown` is the mark of a missing label."""
    if len(sentences.columns) < 2 and sentences.num_tokens:
        raise InputError(f"{name} has one column, so no labels; spaces or tabs must part a token from its label")
    codes, names = factorise(sentences.columns[-1])
    labels = objects(None if label == unknown else unicodedata.normalize("NFC", label) for label in names)[codes]
    return replace(sentences, columns=sentences.columns[:-1] or sentences.columns, labels=labels)


def parse(
    text: Text, conllu: bool, labelled: bool, fields: Sequence[str], segment: bool, unknown: str | None
) -> Sentences:
    if not text.content or text.content.isspace():
        raise InputError(f"{text.name} has no sentences")
    if segment and conllu:
        return Sentences.of_words(text.surface_words())
    if segment:
        return (
            Sentences.of_words(filter(None, map(str.split, text.lines))) if labelled else Sentences.of_texts(text.lines)
        )
    if conllu:
        return last_as_label(text.conllu(fields), text.name, unknown or "_") if labelled else text.conllu(fields[:-1])
    return last_as_label(text.columns(), text.name, unknown) if labelled else text.columns()


def is_conllu(text: Text, format: str | None) -> bool:
    if format not in (None, "columns", "conllu"):
        raise InputError(f"format must be 'columns' or 'conllu', not {format!r}")
    return format == "conllu" if format else text.looks_like_conllu


def conllu_fields(columns: Sequence[str] | str | None, label: str | None) -> tuple[str, ...]:
    names = [name.lower() for name in ([columns] if isinstance(columns, str) else columns or ["form"])]
    if (label := (label or "upos").lower()) in names:
        raise InputError(f"{label} is the label, so it cannot also be a column")
    return *names, label


def read_sentences(
    path: FilePath,
    *,
    labelled: bool = True,
    segment: bool = False,
    unknown: str | None = None,
    columns: Sequence[str] | None = None,
    label: str | None = None,
    format: str | None = None,
    encoding: str = "utf-8-sig",
) -> Sentences:
    """Read a CRF++ column file or CoNLL-U, compressed or not.

    Args:
        labelled: whether the last column is the label.
        segment: give characters labelled by their place in a word, from CoNLL-U or from a sentence a line with spaces
            between its words.
        unknown: the mark of a missing label. In CoNLL-U it is "_".
        columns, label: the CoNLL-U fields of a token (default: "form") and of its label (default: "upos").
        format: "columns" or "conllu". Left out, it is CoNLL-U if named so or if it opens as CoNLL-U does.
    """
    text = Text.read(path, encoding)
    conllu = is_conllu(text, format)
    if (columns or label) and not conllu:
        raise InputError(f"columns and label name fields of CoNLL-U, which {path} is not; a template chooses columns")
    return parse(text, conllu, labelled, conllu_fields(columns, label), segment, unknown)


def read_template(path: FilePath, encoding: str = "utf-8-sig") -> Template:
    """Read a CRF++ template."""
    return Template(Text.read(path, encoding).content, str(path))
