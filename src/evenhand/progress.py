"""Progress on standard error, shown only once a step has taken a second."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

DELAY_SECONDS = 1.0
LOG_INTERVAL_SECONDS = 15.0

_lock = threading.Lock()
_hidden = ContextVar("hidden", default=False)


@cache
def _display() -> "Progress":
    from rich import console, progress

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )


@contextmanager
def as_one_step() -> Iterator[None]:
    """Show nothing of the steps within, where they repeat so often that they would be noise."""
    token = _hidden.set(True)
    try:
        yield
    finally:
        _hidden.reset(token)


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Track a step and yield the function that advances it. Without a total, the bar pulses.

    Where standard error is no terminal, an occasional plain line stands in for the bar.
    """
    done = 0
    finished = threading.Event()

    def advance(amount: int) -> None:
        nonlocal done
        done += amount

    if _hidden.get():
        yield advance
        return

    def draw_bar() -> None:
        with _lock:
            display = _display()
            task = display.add_task(description, total=total, completed=done)
            display.start()
        while not finished.wait(0.1):
            display.update(task, completed=done)
        with _lock:
            if len(display.tasks) == 1:
                display.stop()
            display.remove_task(task)

    def write_lines() -> None:
        while not finished.is_set():
            print(description + (f": {done:,}/{total:,}" if total else "..."), file=sys.stderr)
            finished.wait(LOG_INTERVAL_SECONDS)

    interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    timer = threading.Timer(DELAY_SECONDS, draw_bar if interactive else write_lines)
    timer.daemon = True
    timer.start()
    try:
        yield advance
    finally:
        timer.cancel()
        finished.set()
        timer.join()
