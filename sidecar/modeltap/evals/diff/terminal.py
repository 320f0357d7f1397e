"""Prints a comparison to standard output."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table

from modeltap.evals.diff.comparison import CaseChange, Comparison
from modeltap.evals.records import Run
from modeltap.util.text import escape_unprintable, format_count, format_timestamp

COLOURS = {0: "green", 1: "red", 3: "yellow"}
MAX_LISTED = 20


def create_console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # avoids line wrapping in pipes and logs
    return console


def build_grid(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for title in titles:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(escape_unprintable, row))
    return table


def print_comparison(comparison: Comparison, *, list_all: bool) -> None:
    """The verdict is printed last, so that a long case list cannot scroll it off screen."""
    console = create_console()
    console.print(escape_unprintable(f"A  {_format_run(comparison.before)}"))
    console.print(escape_unprintable(f"B  {_format_run(comparison.after)}"), end="\n\n")
    cases = [case for case, _ in comparison.ranked_changes]
    cases += [case for case in comparison.cases if not case.pair]
    cases += [case for case in comparison.cases if list_all and case.status == "IDENTICAL"]
    visible_cases = cases if list_all else cases[:MAX_LISTED]
    if visible_cases:
        lines = [
            escape_unprintable(f"{case.status:<15} {case.id}{_format_notes(case)}")
            for case in visible_cases
        ]
        if len(visible_cases) < len(cases):
            lines.append(f"and {len(cases) - len(visible_cases):,} more (--all lists every case)")
        console.out("\n".join(lines), end="\n\n")
    if comparison.table:
        console.print(build_grid(["", "A", "B"], (row.cells for row in comparison.table)), "")
    console.print(", ".join(f"{n:,} {status}" for status, n in comparison.counts.items() if n))
    if edited := sum(bool(case.edits) for case in comparison.cases):
        console.print(
            f"Excluded: {format_count(edited, 'case')} whose requests differ between the runs."
        )
    if unanswered := len(comparison.unanswered):
        console.print(
            f"Excluded: {format_count(unanswered, 'case')} unanswered in at least one run."
        )
    verdict = f"{comparison.verdict}: {comparison.judgement.summary}"
    console.print(verdict, style=f"bold {COLOURS[comparison.exit_code]}")


def _format_run(run: Run) -> str:
    header = run.header
    parts = header.id, ", ".join(header.resolved_models), format_count(len(run.cases), "case")
    return "  ".join(
        filter(None, [*parts, format_timestamp(header.started) if header.started else ""])
    )


def _format_notes(case: CaseChange) -> str:
    notes = [f"edited: {', '.join(case.edits)}"] if case.edits else []
    if case.pair and case.pair.broken:
        notes += case.pair.after.failures
    if case.pair and case.status == "LENGTH-DRIFT":
        notes.append(f"{len(case.pair.before.text):,} to {len(case.pair.after.text):,} characters")
    return f"  ({'; '.join(notes)})" if notes else ""
