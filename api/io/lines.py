"""Text files, compressed or not."""

import csv
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from stickbreak.models.base import InputError


def open_text(file: Path, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.input_stream(str(file)), encoding)  # decompresses by the file's ending


@contextmanager
def reading(file: object, encoding: str = "utf-8") -> Iterator[None]:
    """Whatever goes wrong becomes one error that names the file."""
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{file} is not {encoding.removesuffix('-sig')} text; name its encoding with --encoding"
        ) from None
    except (ValueError, LookupError, OSError, csv.Error, zipfile.BadZipFile, pa.ArrowException) as error:
        raise InputError(str(error) if str(error).startswith(str(file)) else f"{file}: {error}") from None


def lines(file: Path, encoding: str) -> Iterator[str]:
    """Every line but the blank ones at the end."""
    blanks = 0
    with reading(file, encoding), open_text(file, encoding) as stream:
        for line in stream:
            if "\0" in line:
                raise UnicodeError
            if line.strip():
                yield from ["\n"] * blanks + [line]
            blanks = 0 if line.strip() else blanks + 1
