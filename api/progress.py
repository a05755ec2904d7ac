"""The progress bar, on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich import progress as widgets
from rich.console import Console

from stickbreak.inference.workers import Progress

_SECONDS_BETWEEN_LINES = 10


class _Bar(Progress):
    def __init__(self, title: str, display: widgets.Progress) -> None:
        super().__init__()
        self._title, self._display = title, display
        self._task = display.add_task(title, total=None)
        self._last_line = time.monotonic()

    def begin(self, stage: str, total: int | None = None) -> None:
        self._display.remove_task(self._task)
        self._task = self._display.add_task(f"{self._title}: {stage}", total=total)

    def advance(self, steps: int = 1) -> None:
        super().advance(steps)
        self._display.advance(self._task, steps)
        if self._display.disable and time.monotonic() > self._last_line + _SECONDS_BETWEEN_LINES:
            self._last_line, task = time.monotonic(), self._display.tasks[0]
            done = f"{task.percentage:.0f}%" if task.total else f"{task.completed:.0f} steps"
            self._display.console.print(f"{task.description}, {done}", highlight=False)


@contextmanager
def progress_bar(title: str, show: bool) -> Iterator[Progress]:
    """A bar on a terminal or in a notebook, and an occasional line in a log."""
    if not show:
        yield Progress()
        return
    console = Console(stderr=True)
    live = console.is_terminal or console.is_jupyter
    columns = (*widgets.Progress.get_default_columns()[:3], widgets.TimeElapsedColumn())
    display = widgets.Progress(*columns, console=console, transient=True, disable=not live, redirect_stdout=False)
    with display if live else nullcontext():
        yield _Bar(title, display)
