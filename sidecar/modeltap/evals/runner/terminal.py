"""Prints a run's progress to standard error, and formats its outcome."""

import sys
from collections import Counter
from collections.abc import Iterator

from modeltap.config.phrases import Phrases
from modeltap.evals.diff.pairs import OutputReader
from modeltap.evals.records import Checks, Run
from modeltap.evals.runner.summary import summarize_run
from modeltap.util.text import escape_unprintable, format_count

MAX_LISTED = 10


def print_progress(run: Run) -> None:
    """Update one line on a terminal. Otherwise print a line at every 10%."""
    done, planned = len(run.results), len(run.cases) * run.header.samples
    line = f"{run.header.id}: {done:,} of {planned:,}"
    if sys.stderr.isatty():
        print(f"{line}\r" if done < planned else "\x1b[K", end="", file=sys.stderr, flush=True)
    elif done * 10 // planned != (done - 1) * 10 // planned:
        print(line, file=sys.stderr, flush=True)


def format_outcome(run: Run, phrases: Phrases) -> str:
    return "\n".join(
        map(
            escape_unprintable,
            [*_format_checks(run, phrases), *_format_failures(run), *_format_totals(run)],
        )
    )


def _format_checks(run: Run, phrases: Phrases) -> Iterator[str]:
    cases, reader = run.cases, OutputReader(phrases)
    checked = [
        output
        for result in run.results
        if cases[result.case].checks != Checks()
        for output in reader.read_outputs(cases[result.case], [result])
    ]
    failed = [f"  {o.result.case}: {'; '.join(o.failures)}" for o in checked if o.failures]
    if checked:
        passed = len(checked) - len(failed)
        yield f"Passed their checks: {passed:,} of {format_count(len(checked), 'answer')}"
        distinct = list(dict.fromkeys(failed))
        yield from distinct[:MAX_LISTED]
        if len(distinct) > MAX_LISTED:
            yield f"  and {len(distinct) - MAX_LISTED:,} more"
    if truncated_count := sum(result.answer.truncated for result in run.results if result.answer):
        yield f"Truncated by the output token limit: {format_count(truncated_count, 'answer')}"


def _format_failures(run: Run) -> Iterator[str]:
    failures = [result.failure for result in run.results if result.failure]
    examples = {failure.cause: failure for failure in failures}
    for cause, count in Counter(failure.cause for failure in failures).most_common():
        status = f" ({examples[cause].status})" if examples[cause].status else ""
        yield f"No answer to {count:,}, {cause}{status}: {examples[cause].message}"


def _format_totals(run: Run) -> Iterator[str]:
    summary = summarize_run(run)
    spent, models = summary.spent, ", ".join(summary.resolved_models)
    money = f", cost {spent.money:.4f}" if spent.money else ""
    yield (
        f"Run {summary.run}: {summary.completed:,} of {summary.scheduled:,} answered"
        f"{f' by {models}' if models else ''} "
        f"({format_count(spent.calls, 'call')}, {format_count(spent.tokens, 'token')}{money})."
    )
    if summary.failed:
        cap_hint = " and a higher cap" * ("spending_cap" in summary.failed)
        yield f"To finish it, run again with --resume {summary.run}{cap_hint}"
