"""The folder in which a long fit keeps its checkpoints."""

import hashlib
import re
import shutil
import sys
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np

from stickbreak.inference.checkpoints import Store
from stickbreak.io.atomic import replacing
from stickbreak.models.base import InputError, NDArray

_PREFIX, _DIGITS = "fit-", 24


@dataclass(frozen=True)
class Checkpoints:
    """Where a fit saves its state, and how many `seconds` apart. Running the same fit again takes it up from there.

    A fit removes its own files once it has finished, unless `keep` is set.
    """

    folder: str | PathLike[str]
    seconds: float = 60.0
    keep: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.folder, str | PathLike):
            raise InputError(f"checkpoint must be a folder or Checkpoints(folder), not {self.folder!r}")
        if not (isinstance(self.seconds, Real) and self.seconds >= 0):
            raise InputError(f"seconds must be a number of at least 0, not {self.seconds!r}")
        if not next(place for place in (self._path, *self._path.parents) if place.exists()).is_dir():
            raise InputError(f"cannot keep checkpoints in {self.folder}: it is not a folder")

    @property
    def _path(self) -> Path:
        return Path(self.folder).expanduser().absolute()

    def clear(self, pattern: str = _PREFIX + "[0-9a-f]" * _DIGITS) -> None:
        """Remove the checkpoints of all fits, and the folder if nothing else is in it."""
        found = list(self._path.glob(pattern))
        for own in found:
            shutil.rmtree(own, ignore_errors=True)
        if found:
            with suppress(OSError):
                self._path.rmdir()

    @contextmanager
    def of_fit(self, identity: Any, progress: bool) -> Iterator[Store]:
        if jax.process_count() > 1:
            raise InputError(
                "a fit over several processes cannot keep checkpoints: they would leap to different places"
            )
        text = re.sub(r" at 0x[0-9a-fA-F]+", "", repr((version("stickbreak"), identity)))
        own = self._path / (_PREFIX + hashlib.sha256(text.encode()).hexdigest()[:_DIGITS])
        yield _Folder(own, self.seconds, f"Resuming from {self.folder}\n" * progress)
        if not self.keep:
            self.clear(own.name)


class _Folder(Store):
    """A checkpoint that cannot be read or written costs time, and must not cost the fit."""

    def __init__(self, path: Path, seconds: float, notice: str) -> None:
        """`notice` is shown once a checkpoint has been read."""
        super().__init__(seconds)
        self._path, self._notice, self._warned = path, notice, False

    def read(self, name: str) -> list[NDArray] | None:
        try:
            with (self._path / f"{name}.npz").open("rb") as file, np.load(file) as arrays:
                found = list(arrays.values())
        except OSError, ValueError, EOFError, zipfile.BadZipFile:
            return None
        notice, self._notice = self._notice, ""
        sys.stderr.write(notice)
        return found

    def write(self, name: str, arrays: list[NDArray]) -> None:
        try:
            with replacing(self._path / f"{name}.npz") as scratch:
                np.savez(scratch, *arrays)
        except OSError as error:
            if not self._warned:
                warnings.warn(f"the fit goes on without a checkpoint: {error}", stacklevel=1)
            self._warned = True
