"""Document-term counts, held in memory or on disk."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Int
from scipy import sparse

from stickbreak.models.base import InputError, NDArray

MAX_WORDS = 10_000_000
MAX_DOCUMENT_TOKENS = 10_000_000
BLOCK_DOCUMENTS = 1024


def checked_counts(matrix: Any, first: int = 0) -> sparse.csr_array:
    """A copy with whole, positive counts in sorted columns. Its first row is document number `first`."""
    matrix = matrix if sparse.issparse(matrix) else np.asarray(matrix)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(f"counts must be numbers, documents by words, not {matrix.dtype} of shape {matrix.shape}")
    if matrix.shape[1] > MAX_WORDS:
        raise InputError(f"there are {matrix.shape[1]:,} word numbers, and the limit is {MAX_WORDS:,}")
    counts = sparse.csr_array(matrix, dtype=float, copy=True)
    if (bad := ~np.isfinite(counts.data) | (counts.data < 0) | (counts.data != np.floor(counts.data))).any():
        at = int(bad.argmax())
        raise InputError(
            f"document {first + np.searchsorted(counts.indptr, at, 'right') - 1}, word {counts.indices[at]}: "
            f"{counts.data[at]:g} is not a count. A topic model needs whole numbers of tokens, not TF-IDF or other "
            "weights"
        )
    if (long := counts.sum(1) > MAX_DOCUMENT_TOKENS).any():
        raise InputError(f"document {first + long.argmax()} is over the limit of {MAX_DOCUMENT_TOKENS:,} tokens")
    counts.sum_duplicates()
    counts.eliminate_zeros()
    return counts.astype(np.int32)


def bag_counts(bags: Sequence[Sequence[tuple[int, float]]]) -> sparse.csr_array:
    """A matrix, yet to be checked, from each document's (word number, count) pairs."""
    try:
        words, counts = np.array([(word, count) for bag in bags for word, count in bag], float).reshape(-1, 2).T
    except TypeError, ValueError:
        raise InputError("counts must be a matrix, or (word number, count) pairs for each document") from None
    if not np.all((words >= 0) & (words < MAX_WORDS) & (words == np.floor(words))):
        raise InputError(f"words must be whole numbers below {MAX_WORDS:,}")
    shape = len(bags), int(words.max(initial=-1)) + 1
    return sparse.csr_array((counts, words.astype(int), np.cumsum([0, *map(len, bags)])), shape)


class Spool:
    """Counts in a temporary file, from which any documents can be read."""

    def __init__(self, blocks: Iterable[sparse.csr_array]) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        sizes, width = [np.zeros(1, int)], 0
        for block in blocks:
            self._file.write(np.stack([block.indices, block.data], 1).astype(np.int32).tobytes())
            sizes.append(np.diff(block.indptr))
            width = max(width, block.shape[1])
        self._starts = np.cumsum(np.concatenate(sizes))
        self.shape = len(self._starts) - 1, width

    def __getitem__(self, documents: Int[NDArray, "n"]) -> sparse.csr_array:
        sizes, parts = self._starts[documents + 1] - self._starts[documents], []
        with self._lock:
            for start, size in zip(self._starts[documents].tolist(), sizes.tolist(), strict=True):
                self._file.seek(8 * start)
                parts.append(self._file.read(8 * size))
        words, counts = np.frombuffer(b"".join(parts), np.int32).reshape(-1, 2).T.copy()
        return sparse.csr_array((counts, words, np.r_[0, np.cumsum(sizes)]), (len(documents), self.shape[1]))


def gather(blocks: Iterable[sparse.csr_array], on_disk: bool) -> Any:
    """Blocks of documents as one matrix, as wide as the widest."""
    if on_disk:
        return Spool(blocks)
    listed = list(blocks) or [sparse.csr_array((0, 0), dtype=np.int32)]
    width = max(block.shape[1] for block in listed)
    for block in listed:
        block.resize((block.shape[0], width))
    return sparse.vstack(listed, "csr")


class Tokens(NamedTuple):
    """One entry for each occurrence of a word."""

    starts: Int[NDArray, "D+1"]
    words: Int[NDArray, "N"]

    @classmethod
    def of(cls, counts: sparse.csr_array) -> Self:
        starts = np.r_[0, np.cumsum(counts.data, dtype=np.int64)][counts.indptr]
        return cls(starts, np.repeat(counts.indices.astype(np.uint32), counts.data))

    @property
    def documents(self) -> Int[NDArray, "N"]:
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))

    def interleaved(self) -> Self:
        """Each document in an order that looks random but depends only on its own words."""
        documents = self.documents
        scrambled = (np.arange(len(documents)) - self.starts[documents]) * (np.sqrt(5) - 1) / 2 % 1
        return self._replace(words=self.words[np.argsort(documents + scrambled)])

    def positions(self, documents: Int[NDArray, "n"]) -> tuple[Int[NDArray, "n+1"], Int[NDArray, "M"]]:
        """Where the tokens of these documents are, and where each document starts among them."""
        lengths = self.starts[documents + 1] - self.starts[documents]
        starts = np.r_[0, np.cumsum(lengths)]
        return starts, np.arange(starts[-1]) + np.repeat(self.starts[documents] - starts[:-1], lengths)


class Corpus:
    """Document-term counts with their vocabulary.

    Args:
        counts: a SciPy matrix or NumPy array of documents by words, or for each document (number, count) pairs.
        words: the word of each column, as a sequence or a mapping from numbers such as a gensim `Dictionary`.
        titles: a name or excerpt for each document.
    """

    def __init__(
        self, counts: Any, words: Sequence[str] | Mapping[int, str] | None = None, titles: Sequence[str] | None = None
    ) -> None:
        if not isinstance(counts, Spool):
            counts = checked_counts(counts if hasattr(counts, "shape") else bag_counts(list(map(list, counts))))
        if isinstance(words, Mapping):
            words = [words.get(number, str(number)) for number in range(max(words, default=-1) + 1)]
        self.counts, self.named = counts, words is not None
        self.words = list(map(str, range(counts.shape[1]) if words is None else words))
        self.titles = None if titles is None else list(map(str, titles))
        self.dropped: dict[str, int] = {}
        """How many tokens each vocabulary option removed."""
        self.column: str | None = None
        """The column of a table that held the texts."""
        if len(self.words) < counts.shape[1]:
            raise InputError(f"the counts have {counts.shape[1]:,} words, but only {len(self.words):,} are named")
        if self.titles is not None and len(self.titles) != len(self):
            raise InputError(f"there are {len(self):,} documents but {len(self.titles):,} titles")
        if isinstance(counts, Spool):
            counts.shape = len(self), len(self.words)
        else:
            counts.resize((len(self), len(self.words)))

    def __len__(self) -> int:
        return int(self.counts.shape[0])

    def __repr__(self) -> str:
        return f"<Corpus of {len(self):,} documents, {self.num_tokens:,} tokens and {len(self.words):,} words>"

    def __getitem__(self, documents: Any) -> Corpus:
        chosen = np.atleast_1d(np.arange(len(self))[documents])
        return self._with(self.counts[chosen], self.titles and [self.titles[at] for at in chosen])

    def _with(self, counts: sparse.csr_array, titles: list[str] | None) -> Corpus:
        return Corpus(counts, self.words if self.named else None, titles)

    @property
    def streamed(self) -> bool:
        return isinstance(self.counts, Spool)

    def blocks(self) -> Iterator[sparse.csr_array]:
        for start in range(0, len(self), BLOCK_DOCUMENTS):
            yield self.counts[np.arange(start, min(start + BLOCK_DOCUMENTS, len(self)))]

    @cached_property
    def lengths(self) -> Int[NDArray, "D"]:
        return np.concatenate([np.zeros(0, int), *(block.sum(1, dtype=int) for block in self.blocks())])

    @cached_property
    def frequencies(self) -> Int[NDArray, "V"]:
        return sum((block.sum(0, dtype=int) for block in self.blocks()), np.zeros(len(self.words), int))

    @property
    def num_tokens(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens.of(self.counts)

    def split(self, share: float = 0.1, seed: int = 0) -> tuple["Corpus", "Corpus"]:
        """The same documents twice: without, and with only, a random `share` of each one's tokens."""
        if not 0 < share < 1:
            raise InputError(f"share must lie between 0 and 1, not {share}")
        counts, rng = self[:].counts, np.random.default_rng(seed)
        tokens = Tokens.of(counts)
        documents = tokens.documents
        words = tokens.words[np.argsort(documents + rng.random(len(documents)))]
        quota = np.floor(share * self.lengths + rng.random(len(self)))  # rounded at random, for short documents
        chosen = np.arange(len(words)) - tokens.starts[documents] < quota[documents]
        held = sparse.csr_array((chosen.astype(np.int32), (documents, words)), counts.shape)
        return self._with(counts - held, self.titles), self._with(held, self.titles)
