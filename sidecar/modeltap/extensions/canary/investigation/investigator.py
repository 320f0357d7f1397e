"""Runs an investigation with past runs from the archive and one shared spending cap."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from modeltap.config.phrases import Phrases
from modeltap.evals import runner
from modeltap.evals.archive import AUXILIARY_PURPOSES, INVESTIGATION_PURPOSE, Archive
from modeltap.evals.diff.pairs import group_answered_results
from modeltap.evals.records import Case, Cost, Run
from modeltap.evals.suite import Suite
from modeltap.extensions.canary.investigation import arms, baseline
from modeltap.extensions.canary.investigation.findings import Investigation
from modeltap.extensions.canary.pin_file import Pin
from modeltap.records.errors import InputError

MAX_PAST_RUNS = 30  # bounds the search for the last good run and each case's history


def run_investigation(
    suite: Suite,
    archive: Archive,
    *,
    good: str | None,
    snapshot: str | None,
    pin: Pin | None,
    reruns: int,
    phrases: Phrases,
    progress: runner.ProgressCallback | None = None,
) -> Investigation:
    """`good` defaults to the detected last good run, and `snapshot` to that run's model."""
    good_run_id = archive.resolve_run_id(good, suite=suite.name) if good else None
    past = _load_past_runs(suite, archive, good_run_id, pin)
    spent = Cost()

    def run_cases(cases: Sequence[Case], model: str, samples: int) -> Run:
        nonlocal spent
        arm_suite = replace(suite, cases=tuple(cases), model=model, samples=samples)
        run = runner.run_suite(
            arm_suite, archive, purpose=INVESTIGATION_PURPOSE, spent=spent, progress=progress
        )
        spent += runner.summarize_run(run).spent
        return run

    today = run_cases(suite.cases, suite.model, suite.samples)
    last_good = past[0] if good_run_id else baseline.find_last_good_run(past, today, phrases)
    return arms.run_arms(
        last_good,
        today,
        run_cases,
        snapshot=snapshot or _find_most_common_model(last_good),
        history=past[past.index(last_good) :],
        runs_tried=past.index(last_good) + 1,
        reruns=reruns,
        phrases=phrases,
    )


def _load_past_runs(
    suite: Suite, archive: Archive, good_run_id: str | None, pin: Pin | None
) -> list[Run]:
    """Return runs newest first, from `good_run_id` (if set) back to the pinned run."""
    headers = archive.list_runs()
    if good_run_id:
        headers = headers[: [header.id for header in headers].index(good_run_id) + 1]
    case_ids, ids, past = {case.id for case in suite.cases}, list[str](), []
    adopted = False
    for header in headers:
        if header.id == good_run_id or (
            header.suite == suite.name and header.purpose not in AUXILIARY_PURPOSES
        ):
            if pin and header.id == pin.run:  # changes before the pinned run are accepted
                ids.clear()
            adopted |= header.model == suite.model
            # After the first run of the suite's model, runs of other models are only trials.
            if header.id == good_run_id or header.model == suite.model or not adopted:
                ids.append(header.id)
    for run in map(archive.load, reversed(ids)):
        if not case_ids.isdisjoint(group_answered_results(run)):
            past.append(run)
        elif run.header.id == good_run_id:
            raise InputError(f"run {good_run_id} has no answer to any case of the suite")
        if len(past) == MAX_PAST_RUNS:
            break
    if not past:
        raise InputError(
            f"{archive.path} has no answered run of the suite {suite.name!r} to compare with: "
            "record a baseline with `canary run`. For a scheduled canary, copy the "
            "command from the status page"
        )
    return past


def _find_most_common_model(run: Run) -> str:
    """Return the model ID that produced the most answers in `run`."""
    models = Counter(result.answer.model for result in run.results if result.answer)
    return models.most_common(1)[0][0]
