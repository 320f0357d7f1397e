"""Prints a history to standard output."""

from itertools import groupby

from modeltap.evals.diff.terminal import build_grid, create_console
from modeltap.extensions.canary.history.timeline import Entry, History
from modeltap.stats.proportions import PassCount, sum_counts
from modeltap.util.text import escape_unprintable, format_count

RUN_COLUMNS = "run", "model ID", "fingerprints", "answered", "passed", "against the last"
LEGEND = "oldest first: + passed, x failed, ~ both, . no answer"


def print_history(history: History, case: str | None) -> None:
    """If `case` is set, the pass counts cover only that case."""
    console, runs = create_console(), history.runs
    console.print(
        escape_unprintable(f"{history.model}: {format_count(len(runs), 'run')}"), end="\n\n"
    )
    console.print(build_grid(RUN_COLUMNS, (_format_cells(entry, case) for entry in runs)), "")
    names = dict.fromkeys(name for entry in runs for name in entry.passes if case in (None, name))
    if names:
        counts = {name: [entry.passes.get(name, PassCount()) for entry in runs] for name in names}
        rows = (
            [name, str(sum_counts(c)), "".join(map(_get_symbol, c))] for name, c in counts.items()
        )
        console.print(build_grid(["case", "passed", LEGEND], rows), "")
    changes = [change for change in history.changes if not case or change.case in ("", case)]
    for (after, by, run), group in groupby(changes, lambda c: (c.after, c.by, c.run)):
        console.print(f"Between {after} and {by} (first in {run}):", style="bold")
        console.print(
            *(escape_unprintable(f"  {change.description}") for change in group), sep="\n"
        )
    if not changes:
        console.print("No change stands out." if len(runs) > 1 else "One run can show no change.")


def _format_cells(entry: Entry, case: str | None) -> list[str]:
    passes = sum_counts([count for name, count in entry.passes.items() if case in (None, name)])
    return [
        entry.run,
        ", ".join(entry.resolved_models) or "-",
        ", ".join(entry.fingerprints) or "-",
        str(PassCount(entry.answered, entry.scheduled)),
        str(passes),
        entry.verdict,
    ]


def _get_symbol(count: PassCount) -> str:
    if not count.calls:
        return "."
    return "+" if count.passed == count.calls else "~" if count.passed else "x"
