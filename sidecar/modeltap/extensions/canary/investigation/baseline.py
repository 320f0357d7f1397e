"""Selects the last good run. The newest run is often already affected by the change."""

from collections.abc import Sequence

from modeltap.config.phrases import Phrases
from modeltap.evals.diff import compare_runs
from modeltap.evals.diff.pairs import OutputReader, group_answered_results
from modeltap.evals.records import Run


def find_last_good_run(past: Sequence[Run], today: Run, phrases: Phrases) -> Run:
    """Return the newest run before the latest change. `past` is newest first.

    Earlier changes are tested against the newest past run, so `today` is an independent test.
    """
    max_overlap = max(len(group_answered_results(run).keys() & today.cases.keys()) for run in past)
    runs = [
        run
        for run in past
        if 2 * len(group_answered_results(run).keys() & today.cases.keys()) >= max_overlap
    ]

    def has_drift(before: Run, after: Run) -> bool:
        return compare_runs(before, after, phrases=phrases, with_edited=True).verdict == "DRIFT"

    if has_drift(runs[0], today):
        return runs[0]
    if candidate := next((run for run in runs[1:] if has_drift(run, runs[0])), None):
        return candidate

    # No run shows drift, but individual checks may have regressed.
    reader = OutputReader(phrases)
    failing = reader.find_failures(today)

    def count_passing_cases(run: Run) -> int:
        results = group_answered_results(run)
        outputs = (
            reader.read_outputs(today.cases[name], results.get(name, [])) for name in failing
        )
        return sum(
            bool(case_outputs) and not any(output.failures for output in case_outputs)
            for case_outputs in outputs
        )

    return max(runs, key=count_passing_cases)
