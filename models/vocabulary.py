"""From documents in any form to a corpus: which words count, and how new documents are matched to them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import islice
from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int
from scipy import sparse

from stickbreak.models import text
from stickbreak.models.base import InputError, NDArray, require_count
from stickbreak.models.corpus import BLOCK_DOCUMENTS, MAX_WORDS, Corpus, bag_counts, checked_counts, gather

_EXCERPT = 160


@dataclass(frozen=True)
class Stream:
    """Documents that are read once into a temporary file, and never all held in memory.

    Args:
        documents: an iterable, or a function that returns one, of documents or of sparse blocks of them.
        words: the word of each number, where the documents hold numbers.
    """

    documents: Iterable[Any] | Callable[[], Iterable[Any]]
    words: Sequence[str] | Mapping[int, str] | None = None


@dataclass(frozen=True, repr=False)
class Vocabulary:
    """Which words a topic model uses.

    Args:
        stop_words: "english" or a collection of words. Left out, raw text loses English function words and
            numbers, and token lists and counts lose nothing. `()` keeps everything.
        min_docs: drop words that are in fewer documents.
        max_share: drop words that are in more than this share of the documents.
        max_words: keep only this many of the most frequent.
        lowercase: whether raw text is put in lower case before it is cut into words.
        tokeniser: a function from a text to its words.
    """

    stop_words: str | Collection[str] | None = None
    min_docs: int = 0
    max_share: float = 1.0
    max_words: int | None = None
    lowercase: bool = True
    tokeniser: Callable[[str], Iterable[str]] | None = None

    def __post_init__(self) -> None:
        require_count("min_docs", self.min_docs, 0)
        require_count("max_words", self.max_words)
        if not 0 < self.max_share <= 1:
            raise InputError(f"max_share must be above 0 and at most 1, not {self.max_share}")
        if isinstance(self.stop_words, str):
            if self.stop_words != "english":
                raise InputError(f"stop_words must be 'english' or a collection of words, not {self.stop_words!r}")
        elif self.stop_words is not None:
            object.__setattr__(self, "stop_words", tuple(sorted(self.stop_words)))
        if not (self.tokeniser is None or callable(self.tokeniser)):
            raise InputError("tokeniser must be a function from a text to its words")

    def __repr__(self) -> str:
        given = {item.name: getattr(self, item.name) for item in fields(self)}
        given = {item.name: given[item.name] for item in fields(self) if given[item.name] != item.default}
        if isinstance(self.stop_words, tuple):
            given["stop_words"] = f"<{len(self.stop_words)} words>"
        if self.tokeniser:
            given["tokeniser"] = "<own>"
        return f"Vocabulary({', '.join(f'{name}={value}' for name, value in given.items())})"

    def build(self, data: Any) -> Corpus:
        """The corpus to fit. Columns of counts keep their numbers unless an option drops some."""
        if isinstance(data, str):
            raise InputError("give a list of documents, not one text; read a file with stickbreak.read_corpus")
        corpus, reader = self._read(data)
        if not len(corpus):
            raise InputError("the corpus is empty: it has no documents")
        kept, dropped = np.ones(len(corpus.words), bool), dict(corpus.dropped)
        for reason, unwanted in self._unwanted(corpus, reader.from_text, kept):
            if tokens := int(corpus.frequencies[kept & unwanted].sum()):
                dropped[reason] = tokens
            kept &= ~unwanted
        if not corpus.frequencies[kept].any():
            causes = ", ".join(f"{tokens:,} dropped as {reason}" for reason, tokens in dropped.items())
            raise InputError(f"the corpus is empty: its documents have no tokens{f' ({causes})' * bool(causes)}")
        if kept.all() and not reader.numbers:
            return corpus
        columns = np.flatnonzero(kept).tolist()
        if reader.numbers:
            columns.sort(key=corpus.words.__getitem__)
        mapping = np.full(len(kept), -1)
        mapping[columns] = np.arange(len(columns))
        built = _renumbered(corpus, mapping, [corpus.words[column] for column in columns])
        built.named, built.dropped, built.column = corpus.named, dropped, corpus.column
        return built

    def encode(self, data: Any, words: Sequence[str], named: bool, seen: Bool[NDArray, "V"]) -> tuple[Corpus, NDArray]:
        """New documents over a fit's `words`, and how many tokens of each the fit has not seen."""
        corpus, reader = self._read([data] if isinstance(data, str) else data)
        if not len(corpus):
            raise InputError("there are no documents")
        if corpus.named and not named and not all(word.isdecimal() for word in corpus.words):
            raise InputError("the fit knows its words only by number, so new documents must be counts too")
        if not corpus.named and named:
            if reader.is_matrix and len(corpus.words) != len(words):
                raise InputError(f"the counts have {len(corpus.words):,} columns, and the fit has {len(words):,} words")
            if (width := len(corpus.words)) > len(words):
                raise InputError(
                    f"word number {width - 1} is beyond the fit's {len(words):,} words; name the words, with "
                    "Corpus(counts, words) or --words"
                )
            mapping = np.arange(width)
        elif corpus.words == list(words):
            mapping = np.arange(len(words))
        else:
            numbers = {word: number for number, word in enumerate(words)}
            mapping = np.array([numbers.get(word, -1) for word in corpus.words], int)
        mapping = np.where(seen[mapping], mapping, -1)
        unknown = (mapping < 0) & ~self._stopped(corpus.words, reader.from_text)
        unseen = np.concatenate([block @ unknown.astype(int) for block in corpus.blocks()])
        return _renumbered(corpus, mapping, words), unseen

    def _stopped(self, words: Sequence[str], from_text: bool) -> Bool[NDArray, "V"]:
        if self.stop_words is None and not from_text:
            return np.zeros(len(words), bool)
        own = isinstance(self.stop_words, tuple)
        listed = {word.lower() for word in self.stop_words or ()} if own else text.english_stop_words()
        return np.array(
            [word.lower() in listed or (self.stop_words is None and word.isdigit()) for word in words], bool
        )

    def _unwanted(self, corpus: Corpus, from_text: bool, kept: Bool[NDArray, "V"]) -> Iterator[tuple[str, NDArray]]:
        yield "stop words", self._stopped(corpus.words, from_text)
        if self.min_docs or self.max_share < 1:
            spread = sum(np.bincount(block.indices, minlength=len(kept)) for block in corpus.blocks())
            yield "too rare", np.asarray(spread) < self.min_docs
            yield "too common", np.asarray(spread) > self.max_share * len(corpus)
        if self.max_words:
            ranks = np.argsort(np.argsort(-corpus.frequencies * kept, kind="stable"))
            yield "beyond max_words", ranks >= self.max_words

    def _read(self, data: Any) -> tuple[Corpus, "_Reader"]:
        reader = _Reader(self, keep_titles=not isinstance(data, Stream))
        if isinstance(data, PathLike):
            raise InputError(f"the data must be documents, not a path; use stickbreak.read_corpus({str(data)!r})")
        if isinstance(data, Corpus):
            return data, reader
        if isinstance(data, np.ndarray) and data.shape[1:] == (1,) and data.dtype.kind in "OU":
            data = data[:, 0]  # a frame's column of texts, not documents of one word
        if isinstance(data, pd.DataFrame):
            if all(dtype.kind in "biuf" for dtype in data.dtypes):
                return Corpus(data.to_numpy(float), list(data.columns)), reader
            if data.shape[1] > 1:
                raise InputError(f"choose the column that holds the text: {', '.join(map(repr, data.columns))}")
            data = data.iloc[:, 0]
        if sparse.issparse(data) or (
            hasattr(data, "ndim") and np.dtype(getattr(data.dtype, "type", data.dtype)).kind in "biuf"
        ):
            reader.is_matrix = True
            return Corpus(data), reader
        source, words = (data.documents, data.words) if isinstance(data, Stream) else (data, None)
        documents = source() if callable(source) else source
        if not isinstance(documents, Iterable) or isinstance(documents, Mapping):
            raise InputError(f"the data must be a list of documents or a matrix of counts, not {type(data).__name__}")
        counts = gather(reader.blocks(documents), isinstance(data, Stream))
        titles = reader.titles if reader.from_text and reader.keep_titles else None
        if titles and isinstance(data, pd.Series) and data.index.dtype.kind == "O":
            titles = [f"{name}: {title}" for name, title in zip(data.index, titles, strict=True)]
        corpus = Corpus(counts, list(reader.numbers) if reader.numbers or reader.from_text else words, titles)
        if isinstance(documents, pd.Series) and isinstance(documents.name, str):
            corpus.column = documents.name
        if reader.from_text and not self.tokeniser:
            text.require_segmented(dict(zip(corpus.words, corpus.frequencies.tolist(), strict=True)))
        return corpus, reader


class _Reader:
    """Turns texts, token lists and (word, count) pairs into blocks of counts, numbering words as they come."""

    def __init__(self, options: Vocabulary, keep_titles: bool) -> None:
        self.options, self.keep_titles = options, keep_titles
        self.numbers: dict[str, int] = {}
        self.titles: list[str] = []
        self.from_text = self.is_matrix = self._numbered = False
        self._count = 0

    def blocks(self, documents: Iterable[Any]) -> Iterator[sparse.csr_array]:
        remaining = iter(documents)
        for first in remaining:
            start = self._count
            if sparse.issparse(first):
                self._count += first.shape[0]
                yield checked_counts(first, start)
                continue
            bags = [self._bag(first), *map(self._bag, islice(remaining, BLOCK_DOCUMENTS - 1))]
            yield checked_counts(bag_counts(bags), start)

    def _bag(self, document: Any) -> list[tuple[int, float]]:
        place, self._count = f"document {self._count}", self._count + 1
        if self.keep_titles:
            start = " ".join(document[: 2 * _EXCERPT].split()) if isinstance(document, str) else ""
            self.titles.append(start[:_EXCERPT] + "\N{HORIZONTAL ELLIPSIS}" * (len(start) > _EXCERPT))
        if isinstance(document, str):
            self.from_text = True
            cut = self.options.tokeniser or text.tokenise
            document = cut(document.lower() if self.options.lowercase else document)
        elif pd.api.types.is_scalar(document) and pd.isna(document):
            return []
        if isinstance(document, str | bytes) or not isinstance(document, Iterable):
            raise InputError(
                f"{place} is {type(document).__name__}, not a text, a list of words or (word, count) pairs"
            )
        items = list(document.items() if isinstance(document, Mapping) else document)
        if all(isinstance(item, str) for item in items):
            items = list(Counter(items).items())
        elif not all(isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[1], Real) for item in items):
            raise InputError(
                f"{place} must hold words as text, or (word, count) pairs; give a table of counts as a NumPy array"
            )
        return [(self._number(word, place), count) for word, count in items]

    def _number(self, word: Any, place: str) -> int:
        if isinstance(word, str) and not self._numbered:
            return self.numbers.setdefault(word, len(self.numbers))
        if not isinstance(word, Integral) or self.numbers or not 0 <= int(word) < MAX_WORDS:
            raise InputError(f"{place}: words must all be text, or all numbers below {MAX_WORDS:,}, unlike {word!r}")
        self._numbered = True
        return int(word)


def _renumbered(corpus: Corpus, mapping: Int[NDArray, "V"], words: Sequence[str]) -> Corpus:
    """Columns that map to -1 are left out."""
    kept = np.flatnonzero(mapping >= 0)
    move = sparse.csr_array((np.ones(len(kept), np.int32), (kept, mapping[kept])), (len(mapping), len(words)))
    blocks = ((block @ move).sorted_indices() for block in corpus.blocks())
    return Corpus(gather(blocks, corpus.streamed), words, corpus.titles)
