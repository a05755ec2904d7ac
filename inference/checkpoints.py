"""How long loops save their state, and take it up again.

A resumed fit runs from its start with the same seed. Each long loop finds its file by what it has computed so far,
and leaps to the saved state. So no loop needs to know of another, and a file from other code or data is never found.
"""

import hashlib
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from stickbreak.models.base import NDArray

_WORTH_KEEPING = 1 / 60
"""Finished work is saved if it took this share of the time between checkpoints."""


class Store(ABC):
    """Named lists of arrays, for one fit."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.started = seconds, time.monotonic()

    @abstractmethod
    def read(self, name: str) -> list[NDArray] | None: ...

    @abstractmethod
    def write(self, name: str, arrays: list[NDArray]) -> None: ...

    def wants_result(self, since: float) -> bool:
        now = time.monotonic()
        return now - self.started >= self.seconds and now - since >= _WORTH_KEEPING * self.seconds


def _arrays(tree: Any) -> list[NDArray]:
    return [
        np.asarray(json.dumps(leaf.bit_generator.state) if isinstance(leaf, np.random.Generator) else leaf)
        for leaf in jax.tree.leaves(tree)
    ]


def _rebuilt[Tree](like: Tree, arrays: list[NDArray]) -> Tree:
    """Leaves keep their kind but may change shape. A random generator is set in place."""

    def leaf(old: Any, array: NDArray) -> Any:
        if isinstance(old, np.random.Generator):
            old.bit_generator.state = json.loads(array.item())
            return old
        return array[()] if isinstance(old, np.generic) else array.item() if isinstance(old, int | float) else array

    leaves, layout = jax.tree.flatten(like)
    rebuilt: Tree = jax.tree.unflatten(layout, [leaf(*pair) for pair in zip(leaves, arrays, strict=True)])
    return rebuilt


def _name(tree: Any) -> str:
    digest = hashlib.sha256()
    for path, _ in jax.tree.leaves_with_path(tree):
        digest.update(jax.tree_util.keystr(path).encode())
    for array in _arrays(tree):
        digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:32]


class Loop[Tree]:
    """`snapshot` gives all that changes from one turn to the next, and `context` whatever else decides the end."""

    def __init__(self, store: Store | None, snapshot: Callable[[], Tree], *context: Any) -> None:
        self._store, self._snapshot, self._context = store, snapshot, context
        self._name, self._saved = "", time.monotonic()

    def turn(self, last: bool = False) -> Tree | None:
        """Call it after each turn. After the first, it returns the state to go on from, if one was saved."""
        if not (store := self._store):
            return None
        if not self._name:
            first = self._snapshot()
            self._name = _name((first, self._context))
            if (arrays := store.read(self._name)) is not None:
                return _rebuilt(first, arrays)
        if time.monotonic() - self._saved >= store.seconds or (last and store.wants_result(self._saved)):
            store.write(self._name, _arrays(self._snapshot()))
            self._saved = time.monotonic()
        return None


def remembered[Tree](store: Store | None, compute: Callable[[], Tree], like: Callable[[], Tree], inputs: Any) -> Tree:
    """The saved result for these inputs, or a new one."""
    if not store:
        return compute()
    name, started = _name(inputs), time.monotonic()
    if (arrays := store.read(name)) is not None:
        return _rebuilt(like(), arrays)
    result = compute()
    if store.wants_result(started):
        store.write(name, _arrays(result))
    return result
