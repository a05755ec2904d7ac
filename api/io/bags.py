"""Bags of words as LDA-C, UCI and Matrix Market files. Each reader yields sparse blocks of documents."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from scipy import sparse

from stickbreak.io.lines import lines, reading
from stickbreak.models.base import InputError, NDArray
from stickbreak.models.corpus import BLOCK_DOCUMENTS, MAX_WORDS

MAX_DOCUMENTS = 100_000_000
_BLOCK_LINES = 100_000


def _filled(file: Path, encoding: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(lines(file, encoding), 1) if line.strip())


def _numbers(text: str) -> NDArray:
    try:
        return np.array(text.split(), float)
    except ValueError:
        return np.zeros(0)


def _whole(values: NDArray, least: int, most: float) -> NDArray:
    return np.asarray((values >= least) & (values <= most) & (values == np.floor(values)))


def _refusal(entry: tuple[int, str], expected: str) -> InputError:
    return InputError(f"line {entry[0]} is not {expected}: {entry[1].strip()[:60]!r}")


def ldac(file: Path, encoding: str, words: list[str] | None, streaming: bool) -> Iterator[sparse.csr_array]:
    """A document a line: its number of distinct words, then word:count pairs with words numbered from 0."""
    entries, limit = _filled(file, encoding), len(words) if words else MAX_WORDS
    with reading(file):
        while block := list(islice(entries, BLOCK_DOCUMENTS)):
            bags = [_numbers(line.replace(":", " ")) for _, line in block]
            for entry, bag in zip(block, bags, strict=True):
                if not (len(bag) and len(bag) == 1 + 2 * bag[0] and bag[0] == entry[1].count(":")):
                    raise _refusal(entry, "a number N followed by N pairs like 12:3")
                if not _whole(bag[1::2], 0, limit - 1).all():
                    raise _refusal(entry, f"made of word numbers from 0 to {limit - 1}")
            numbers, counts = np.concatenate([bag[1:] for bag in bags]).reshape(-1, 2).T
            starts = np.cumsum([0, *(len(bag) // 2 for bag in bags)])
            yield sparse.csr_array((counts, numbers.astype(int), starts), (len(bags), int(numbers.max(initial=-1)) + 1))


def triplets(file: Path, encoding: str, words: list[str] | None, streaming: bool) -> Iterator[sparse.csr_array]:
    """Three sizes, then a line for each entry: document, word and count, numbered from 1."""
    entries = _filled(file, encoding)
    with reading(file):
        documents, width, expected = _sizes(entries)
        if words is not None and not width <= len(words) <= 1.01 * width + 1:
            hint = "; documents must be the rows" * (len(words) == documents)
            raise InputError(f"it has {width:,} words, but the list of words has {len(words):,}{hint}")
        waiting, done, found = [np.zeros((0, 3))], 0, 0

        def block(cells: NDArray, end: int) -> sparse.csr_array:
            rows, columns = (cells[:, :2].astype(int) - [done + 1, 1]).T
            return sparse.csr_array((cells[:, 2], (rows, columns)), (end - done, width))

        while chunk := list(islice(entries, _BLOCK_LINES)):
            waiting.append(_cells(chunk, documents, width))
            found += len(chunk)
            if streaming:
                cells = np.vstack(waiting)
                if np.any(np.diff(cells[:, 0]) < 0):
                    raise InputError("its entries are not in order of document, so it cannot be streamed")
                last = int(cells[-1, 0])
                yield block(cells[cells[:, 0] < last], last - 1)
                waiting, done = [cells[cells[:, 0] == last]], last - 1
        if found != expected:
            raise InputError(f"its header promises {expected:,} entries, but it has {found:,}; is it complete?")
        yield block(np.vstack(waiting), documents)


def _sizes(entries: Iterator[tuple[int, str]]) -> list[int]:
    sizes: list[float] = []
    for entry in entries:
        fields = entry[1].lower().split()
        if fields[0] == "%%matrixmarket" and fields[2:] not in (
            ["coordinate", kind, "general"] for kind in ("real", "integer")
        ):
            raise _refusal(entry, "a general coordinate matrix of real or integer values")
        if not fields[0].startswith("%"):
            values = _numbers(entry[1])
            sizes.extend(values)
            if len(values) not in (1, 3) or len(sizes) > 3 or not _whole(values, 0, 1e15).all():
                raise _refusal(entry, "part of a header with the numbers of documents, words and entries")
            if len(sizes) == 3:
                if sizes[0] > MAX_DOCUMENTS or sizes[1] > MAX_WORDS:
                    raise InputError(f"the limits are {MAX_DOCUMENTS:,} documents and {MAX_WORDS:,} words")
                return list(map(int, sizes))
    raise InputError("it ends before the numbers of documents, words and entries")


def _cells(chunk: list[tuple[int, str]], documents: int, width: int) -> NDArray:
    cells = _numbers(" ".join(line for _, line in chunk))
    if len(cells) != 3 * len(chunk):
        raise _refusal(next(entry for entry in chunk if len(_numbers(entry[1])) != 3), "a document, a word and a count")
    cells = cells.reshape(-1, 3)
    if not (inside := _whole(cells[:, 0], 1, documents) & _whole(cells[:, 1], 1, width)).all():
        raise _refusal(chunk[inside.argmin()], f"within the header's documents 1 to {documents} and words 1 to {width}")
    return cells


READERS = {"ldac": ldac, "uci": triplets, "mm": triplets}
