"""The subprocess that executes a run, so that the server never imports an SDK."""

import time
from pathlib import Path

from modeltap.evals import runner
from modeltap.evals.archive import Archive
from modeltap.evals.diff import compare_runs
from modeltap.evals.diff.verdict import MIN_PAIR_COUNT
from modeltap.evals.jobs import serve_job
from modeltap.evals.records import Run
from modeltap.extensions.canary.scheduled.job_messages import JobReport, JobRequest, RunComparison
from modeltap.records import CanaryResult

MIN_ANSWERED_FRACTION = 0.8  # for a run to count as complete
RETAINED_RUN_COUNT = 120  # 30 days at the default interval
ROUTE_FIELDS = "model", "api", "endpoint", "region"


def execute_job(request: JobRequest) -> JobReport:
    with Archive(Path(request.archive)) as archive:
        run = runner.run_suite(request.suite, archive, purpose=request.purpose)
        summary, problem = runner.summarize_run(run), ""
        if summary.completed < MIN_ANSWERED_FRACTION * summary.scheduled:
            causes = ", ".join(f"{count:,} {cause}" for cause, count in summary.failed.items())
            problem = (
                f"{summary.completed:,} of {summary.scheduled:,} calls were answered ({causes})"
            )
        _prune_archive(archive, request.retained_ids)
        archived_ids = {run.id for run in archive.list_runs()}
        comparisons = {
            name: _compare_with_run(request, archive.load(name), run, problem)
            for name in request.reference_ids
            if name in archived_ids
        }
    return JobReport(run=summary.run, spent=summary.spent, problem=problem, comparisons=comparisons)


def _prune_archive(archive: Archive, retained_ids: list[str]) -> None:
    """Delete old scheduled runs. Manual runs are never deleted."""
    scheduled_ids = [
        run.id for run in archive.list_runs() if run.purpose in ("schedule", "finding")
    ]
    archive.delete_runs(set(scheduled_ids[:-RETAINED_RUN_COUNT]).difference(retained_ids))


def _compare_with_run(request: JobRequest, before: Run, run: Run, problem: str) -> RunComparison:
    def has_same_fields(*fields: str) -> bool:
        return all(getattr(before.header, name) == getattr(run.header, name) for name in fields)

    comparison = compare_runs(before, run, phrases=request.phrases)
    verdict, summary = comparison.verdict, comparison.judgement.summary
    if problem and verdict != "DRIFT":  # the failed calls might have shown drift
        verdict, summary = "INCONCLUSIVE", f"Only {problem}."
    same_suite = has_same_fields(*ROUTE_FIELDS, "suite_hash", "fixtures")
    result = CanaryResult(
        canary=request.canary,
        verdict=verdict,
        summary=summary,
        time=time.time(),
        run=run.header.id,
        against=before.header.id,
        same_suite=same_suite,
    )
    has_enough_pairs = len(comparison.pairs) >= MIN_PAIR_COUNT
    return RunComparison(
        proof=result, comparable=same_suite or (has_same_fields(*ROUTE_FIELDS) and has_enough_pairs)
    )


if __name__ == "__main__":
    serve_job(execute_job, JobRequest, JobReport)
