"""What a long job shows of itself: a progress bar, and lines from host 0."""

import contextlib
import datetime
import math
import sys
import time
from collections.abc import Iterator
from typing import Protocol

from rich import progress
from rich.console import Console
from rich.table import Column

from parallel import hosts

SECONDS_BETWEEN_LINES = 30


class Report(Protocol):
    def __call__(self, done: int, note: str, total: int = ...) -> None: ...


def say(message: str) -> None:
    if hosts.index() == 0:
        print(message, file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress_bar(title: str, total: int, done: int = 0, *, quiet: bool = False) -> Iterator[Report]:
    """Yields `report(done, note)`. Into a file or a pipe it writes a line now and then, since a bar can't redraw."""
    console = Console(stderr=True, quiet=quiet)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.fields[note]}", markup=False, table_column=Column(no_wrap=False)),
    )
    first, began, last_line, is_warm = done, time.monotonic(), -math.inf, False
    with progress.Progress(*columns, console=console, refresh_per_second=2, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=total, completed=done, note="")

        def report(done: int, note: str, total: int = total) -> None:
            nonlocal first, began, last_line, is_warm
            bar.update(task, completed=done, total=total, note=note)
            now = time.monotonic()
            if not console.is_terminal and done > first and (done == total or now - last_line > SECONDS_BETWEEN_LINES):
                left = datetime.timedelta(seconds=round((now - began) * (total - done) / (done - first)))
                parts = f"{title} {done}/{total}", f"{left} left" * is_warm, note
                console.out(", ".join(filter(None, parts)), highlight=False)
                last_line = now
            # The first piece of work also compiles, or fills queues, and tells nothing of the rest.
            if not is_warm and done > first:
                first, began, is_warm = done, now, True

        yield report
