"""The progress bar that every long job shows."""

import contextlib
import time
from collections.abc import Callable, Iterator

from rich import progress
from rich.console import Console

SECONDS_BETWEEN_LOG_LINES = 30


@contextlib.contextmanager
def progress_bar(title: str, total: int, done: int = 0) -> Iterator[Callable[[int, str], None]]:
    """Yields `report(done, note)`. Into a file or a pipe it writes a line now and then, since a bar can't redraw."""
    console = Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.fields[note]}", markup=False),
    )
    last_line = time.monotonic()
    with progress.Progress(*columns, console=console, refresh_per_second=2) as bar:
        task = bar.add_task(title, total=total, completed=done, note="")

        def report(done: int, note: str) -> None:
            nonlocal last_line
            bar.update(task, completed=done, note=note)
            if not console.is_terminal and time.monotonic() - last_line > SECONDS_BETWEEN_LOG_LINES:
                console.out(f"{title} {done}/{total} {note}", highlight=False)
                last_line = time.monotonic()

        yield report
