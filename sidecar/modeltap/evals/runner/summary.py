"""Call counts and cost of a run."""

from collections import Counter

from msgspec import Struct

from modeltap.evals.records import Cost, Run


class Summary(Struct, frozen=True, kw_only=True):
    version: int = 1
    run: str
    model: str
    resolved_models: tuple[str, ...]
    fingerprints: tuple[str, ...]
    finished: bool  # False if the run was interrupted
    scheduled: int  # cases times samples
    attempted: int  # sent at least once
    completed: int  # answered
    failed: dict[str, int]  # count by cause; these and `completed` sum to `scheduled`
    spent: Cost


def summarize_run(run: Run) -> Summary:
    header, scheduled = run.header, len(run.cases) * run.header.samples
    failed = Counter(result.failure.cause for result in run.results if result.failure)
    failed += Counter(interrupted=scheduled - len(run.results))
    return Summary(
        run=header.id,
        model=header.model,
        resolved_models=header.resolved_models,
        fingerprints=header.fingerprints,
        finished=header.finished is not None,
        scheduled=scheduled,
        attempted=sum(bool(result.spent.calls) for result in run.results),
        completed=sum(bool(result.answer) for result in run.results),
        failed=dict(failed.most_common()),
        spent=sum((result.spent for result in run.results), Cost()),
    )
