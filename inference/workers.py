"""Running chains or restarts side by side, with progress and prompt interruption."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import wraps

import jax
from threadpoolctl import threadpool_limits

from stickbreak.inference.checkpoints import Store
from stickbreak.models.sharding import is_sharded

_HANDLER_LOCK = threading.RLock()


def uses_handlers[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """NumPyro has one handler stack for all threads, so they take turns. Under `jax.jit` only tracing waits."""

    @wraps(function)
    def exclusive(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with _HANDLER_LOCK:
            return function(*args, **kwargs)

    return exclusive


class Progress:
    """Hears how far the work has come. This one shows nothing; subclasses draw a bar."""

    def __init__(self) -> None:
        self.cancelled = threading.Event()
        self.checkpoints: Store | None = None

    def begin(self, stage: str, total: int | None = None) -> None:
        """Start a stage of `total` steps, or of unknown length."""

    def advance(self, steps: int = 1) -> None:
        if self.cancelled.is_set():
            raise CancelledError


def in_parallel[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], progress: Progress
) -> list[Result]:
    """Apply `work` on threads, since compiled code releases the interpreter. Results keep their order."""
    if is_sharded():  # all devices must meet the sums in one order
        return list(map(work, items))
    wide = jax.enable_x64.value

    def run(item: Item) -> Result:
        with jax.enable_x64(wide):  # the setting is per thread
            return work(item)

    # Idle BLAS threads spin, and would take the cores from the chains.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(len(items), os.cpu_count() or 1)) as pool:
        try:
            return list(pool.map(run, items))
        except BaseException:
            progress.cancelled.set()
            raise
