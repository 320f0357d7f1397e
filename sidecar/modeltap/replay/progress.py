"""A progress bar on standard error, if that is a terminal."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

lazy from rich import progress
lazy from rich.console import Console

from modeltap.util.text import escape_unprintable

UPDATE_SECONDS = 0.2


@contextmanager
def track_progress[T](
    items: Iterable[T], title: str, total: int | None, position: Callable[[], int] | None = None
) -> Iterator[Iterable[T]]:
    """Yield `items` with a progress bar. `total` is in rows, or in the unit of `position`."""
    if not sys.stderr.isatty():
        yield items
        return

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[rows]:,} rows"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        auto_refresh=False,  # it would start a thread, which is unsafe before a fork
        redirect_stdout=sys.stdout.isatty(),  # prints above the bar; terminals only
    )
    task = bar.add_task(escape_unprintable(title), total=total, rows=0)

    def iterate_items() -> Iterator[T]:
        next_update = 0.0
        for rows, item in enumerate(items):
            if (now := time.monotonic()) >= next_update:
                next_update = now + UPDATE_SECONDS
                completed = position() if position else rows
                bar.update(task, completed=completed, rows=rows, refresh=True)
            yield item

    with bar:
        yield iterate_items()
