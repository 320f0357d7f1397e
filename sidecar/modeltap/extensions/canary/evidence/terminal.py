"""Prints an investigation to standard output."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.text import Text

from modeltap.evals.diff.terminal import COLOURS, MAX_LISTED, build_grid, create_console
from modeltap.evals.records import Run
from modeltap.evals.runner import ProgressCallback
from modeltap.extensions.canary.evidence import content
from modeltap.extensions.canary.investigation import Investigation
from modeltap.util.text import escape_unprintable


@contextmanager
def report_progress() -> Iterator[ProgressCallback]:
    """Show progress on standard error, if it is a terminal."""
    with Console(stderr=True).status("Reading the archive") as status:

        def update(run: Run) -> None:
            calls = f"{len(run.results):,} of {len(run.cases) * run.header.samples:,} calls"
            status.update(Text(escape_unprintable(f"Running {run.header.model}: {calls}")))

        yield update


def print_investigation(
    investigation: Investigation, directory: Path, pin_flags: Sequence[str]
) -> None:
    console = create_console()
    for section in content.build_sections(investigation):
        console.print(section.title, style="bold underline")
        console.print(build_grid(section.columns, section.rows[:MAX_LISTED]))
        if len(section.rows) > MAX_LISTED:
            console.print(f"and {len(section.rows) - MAX_LISTED:,} more in the evidence")
        console.print(f"{section.note}\n" if section.note else "")
    console.print(f"{investigation.headline}.", style=f"bold {COLOURS[investigation.exit_code]}")
    console.print(escape_unprintable(investigation.reason))
    if investigation.pin:
        alias = investigation.today.after.header.model
        command = shlex.join(["modeltap", "pin", alias, investigation.pin, *pin_flags])
        message = escape_unprintable(f"To bring the old answers back: {command}")
        console.print(message, soft_wrap=True)  # a line break would cut off the flags when pasted
    console.print(
        escape_unprintable(f"The evidence is in {directory}. It holds prompts and answers.")
    )
