"""Prints the result to standard output."""

import json

lazy from rich.console import Console
lazy from rich.padding import Padding
lazy from rich.table import Table

from modeltap.replay import formatting
from modeltap.replay.result import (
    EXIT_DRIFT,
    EXIT_INCONCLUSIVE,
    EXIT_NO_DRIFT,
    LocatedFinding,
    ReplayResult,
    count_answers,
)
from modeltap.reporting import findings
from modeltap.util.text import escape_unprintable

COLOURS = {EXIT_NO_DRIFT: "green", EXIT_DRIFT: "red", EXIT_INCONCLUSIVE: "yellow"}


def print_json(entry: LocatedFinding) -> None:
    location = {"row": entry.row, "file": entry.file}
    print(json.dumps(findings.build_document(entry.finding) | location), flush=True)


def print_summary(result: ReplayResult) -> None:
    """Print streams, findings and then the verdict, so that it stays on screen."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # disables line wrapping
    if result.streams:
        console.print(_build_stream_table(result), "")
    for entry in result.findings.values():
        finding = entry.finding
        name = formatting.format_stream_name(finding.stream)
        title = f"{finding.kind} finding ({finding.change.cause}) on {name}"
        console.print(escape_unprintable(title), style="bold red" if finding.pages else "bold")
        location = (
            f"Raised at {entry.file}, line {entry.row}. {formatting.format_finding_status(entry)}"
        )
        for text in findings.format_summary(finding), location:
            console.print(Padding(escape_unprintable(text), (0, 0, 0, 2), expand=False))
        console.print()
    console.print(
        f"{formatting.format_verdict(result)}.", style=f"bold {COLOURS[result.exit_code]}"
    )
    console.print(formatting.format_scope(result))


def _build_stream_table(result: ReplayResult) -> Table:
    table = Table(box=None, pad_edge=False)
    for title in "Stream", "Answers", "State", "Left out":
        table.add_column(title, justify="right" if title == "Answers" else "left", overflow="fold")
    for status in result.streams:
        name = escape_unprintable(formatting.format_stream_name(status.stream))
        table.add_row(
            name,
            f"{count_answers(status):,}",
            formatting.format_state(status),
            formatting.format_exclusions(status),
        )
    return table
