"""Plans a run, executes its calls concurrently and archives the results."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator
from typing import TypedDict, Unpack

from msgspec.structs import replace

from modeltap.config.yaml_file import format_suggestion
from modeltap.evals.archive import Archive
from modeltap.evals.client import Client
from modeltap.evals.records import Case, Cost, Result, Run
from modeltap.evals.runner import header
from modeltap.evals.runner.caller import CaseExecutor
from modeltap.evals.runner.summary import summarize_run
from modeltap.evals.suite import Limits, Suite
from modeltap.records.errors import InputError

MAX_RESULTS = 200_000  # cases times samples

# Called with the partial run: at the start, and after each result is archived.
type ProgressCallback = Callable[[Run], object]


class RunOptions(TypedDict, total=False):
    model: str | None  # `model`, `samples` and `limits` override the suite's
    samples: int | None
    limits: Limits | None
    only: Collection[str] | None  # IDs or tags of the cases to run
    purpose: str
    resume: str | None  # name of a run whose unanswered calls are retried
    spent: Cost  # already spent by other runs under the same cap
    progress: ProgressCallback | None


def run_suite(suite: Suite, archive: Archive, **options: Unpack[RunOptions]) -> Run:
    """Run `suite`. Failed calls are recorded as results; only invalid input raises."""
    return asyncio.run(run_suite_async(suite, archive, **options))


async def run_suite_async(suite: Suite, archive: Archive, **options: Unpack[RunOptions]) -> Run:
    resume, progress = options.get("resume"), options.get("progress") or (lambda _: None)
    previous = archive.load(archive.resolve_run_id(resume, suite=suite.name)) if resume else None
    suite = replace(
        suite,
        model=options.get("model") or (previous.header if previous else suite).model,
        samples=previous.header.samples if previous else options.get("samples") or suite.samples,
        limits=options.get("limits") or suite.limits,
    )
    cases = list(previous.cases.values()) if previous else _select_cases(suite, options.get("only"))
    if len(cases) * suite.samples > MAX_RESULTS:
        raise InputError(f"a run has at most {MAX_RESULTS:,} calls: reduce `samples`")
    async with _create_client(suite) as client:
        spent = summarize_run(previous).spent if previous else options.get("spent", Cost())
        executor = CaseExecutor(suite, client, spent)
        new_header = header.build_header(
            suite, cases, options.get("purpose", "manual"), client.sdk_versions
        )
        run = Run(header=new_header, cases={case.id: case for case in cases})
        if previous:
            run.header = header.resume_header(previous.header, new_header)
            archive.add_results(run.header.id, header=run.header)
            run.results = [result for result in previous.results if result.answer]
        else:
            archive.create_run(run)
        progress(run)
        failed = [result for result in previous.results if result.failure] if previous else []
        await _execute_pending(run, failed, executor, archive, suite.limits.concurrency, progress)
    return archive.load(run.header.id)


def probe_model(suite: Suite) -> Result:
    """Execute only the first case, without archiving the result."""

    async def execute_first_case() -> Result:
        async with _create_client(suite) as client:
            executor, case = CaseExecutor(suite, client, Cost()), suite.cases[0]
            return await executor.execute_case(case, 0) or Result(
                case=case.id, failure=executor.stop_reason
            )

    return asyncio.run(execute_first_case())


def _create_client(suite: Suite) -> Client:
    return Client(suite.api, suite.endpoint, suite.key_env, timeout=suite.limits.timeout)


async def _execute_pending(
    run: Run,
    failed: list[Result],
    executor: CaseExecutor,
    archive: Archive,
    concurrency: int,
    progress: ProgressCallback,
) -> None:
    previous_failures = {(result.case, result.sample): result for result in failed}
    pending = _find_pending(run)

    async def run_worker() -> None:
        for case, sample in pending:
            if not (result := await executor.execute_case(case, sample)):
                return
            if old := previous_failures.get((case.id, sample)):
                result = replace(result, spent=old.spent + result.spent)
            updated_header = header.merge_result(run.header, result)
            archive.add_results(
                updated_header.id,
                result,
                header=updated_header if updated_header != run.header else None,
            )
            run.header = updated_header
            run.results.append(result)
            progress(run)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(concurrency):
                workers.create_task(run_worker())
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    now = time.time()
    skipped = [
        Result(case=case.id, sample=sample, time=now, failure=executor.stop_reason)
        for case, sample in _find_pending(run)
        if (case.id, sample) not in previous_failures
    ]
    archive.add_results(run.header.id, *skipped, header=replace(run.header, finished=now))


def _find_pending(run: Run) -> Iterator[tuple[Case, int]]:
    """Order by sample index first, so that an interrupted run still covers most cases."""
    done = {(result.case, result.sample) for result in run.results}
    samples, cases = range(run.header.samples), run.cases.values()
    return ((case, n) for n in samples for case in cases if (case.id, n) not in done)


def _select_cases(suite: Suite, only: Collection[str] | None) -> list[Case]:
    if not only:
        return list(suite.cases)
    requested, known = set(only), {name for case in suite.cases for name in (case.id, *case.tags)}
    if unknown := sorted(requested - known):
        raise InputError(
            f"no case has the ID or tag {unknown[0]!r}{format_suggestion(unknown[0], known)}"
        )
    return [case for case in suite.cases if not requested.isdisjoint((case.id, *case.tags))]
