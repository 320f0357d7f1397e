"""Runs and compares the arms of an investigation."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

from modeltap.config.phrases import Phrases
from modeltap.evals.diff import Comparison, compare_runs
from modeltap.evals.diff.pairs import (
    Output,
    OutputReader,
    count_passes,
    find_edited_fields,
    group_answered_results,
)
from modeltap.evals.records import Case, Run
from modeltap.extensions.canary.investigation import headers
from modeltap.extensions.canary.investigation.findings import Investigation, Snapshot
from modeltap.extensions.canary.investigation.reruns import Rerun
from modeltap.stats.proportions import PassCount

# Takes the cases, the model and the sample count, and executes a run.
type RunCases = Callable[[Sequence[Case], str, int], Run]
type CompareRuns = Callable[..., Comparison]

UNKNOWN_MODEL_STATUSES = 400, 404, 410, 422  # returned for an unknown model name


def run_arms(
    good: Run,
    today: Run,
    run_cases: RunCases,
    *,
    snapshot: str,
    history: Iterable[Run],
    runs_tried: int,
    reruns: int,
    phrases: Phrases,
) -> Investigation:
    """`history` contains `good` and the runs before it."""
    compare = partial(compare_runs, phrases=phrases)
    shared = [case for name, case in good.cases.items() if name in today.cases]
    rerouted = good.header.model != today.header.model
    edited = {case.id for case in shared if rerouted or find_edited_fields(case.id, good, today)}
    replay = (
        run_cases(shared, good.header.model, good.header.samples)
        if edited and group_answered_results(today)
        else None
    )

    pinned = _run_snapshot_arm(snapshot, good, replay or today, run_cases, compare)
    like_for_like = compare(good, replay or today, _select_control(pinned.since_good))
    since_good = like_for_like
    if replay:
        since_good = compare(good, today, _select_control(like_for_like), with_edited=True)

    reader = OutputReader(phrases)

    def rerun_cases(cases: Sequence[Case], model: str) -> tuple[Run | None, dict[str, PassCount]]:
        run = run_cases(cases, model, reruns) if cases else None
        results = group_answered_results(run) if run else {}
        return run, {
            c.id: count_passes(reader.read_outputs(c, results.get(c.id, []))) for c in cases
        }

    failing = reader.find_failures(today)
    past_outputs = _collect_past_outputs(history, good, today, failing, reader)
    # No pass rate is lower than zero, so reruns of these cases could not show a change.
    never_passed = [name for name in failing if not count_passes(past_outputs[name]).passed]
    for name in never_passed:
        del failing[name]
    alias_rerun, alias_counts = rerun_cases(
        [today.cases[name] for name in failing], today.header.model
    )
    case_reruns = [
        Rerun(
            today.cases[name],
            failure,
            count_passes(past_outputs[name]),
            alias_counts[name],
            name in edited,
        )
        for name, failure in failing.items()
    ]
    # A short history has little statistical power, so these cases are rerun on the snapshot too.
    unresolved_cases = [r.case for r in case_reruns if r.classification != "noise" and not r.edited]
    snapshot_rerun, snapshot_counts = rerun_cases(
        unresolved_cases if pinned.state == "served" else [], pinned.model
    )
    return Investigation(
        today=since_good,
        replayed=like_for_like if replay else None,
        our_edits=compare(replay, today, with_edited=True) if replay else None,
        snapshot=replace(pinned, rerun=snapshot_rerun),
        fields=headers.compare_headers(good.header, today.header),
        reruns=[
            replace(r, snapshot=snapshot_counts.get(r.case.id, r.snapshot)) for r in case_reruns
        ],
        rerun=alias_rerun,
        never_passed=never_passed,
        runs_tried=runs_tried,
    )


def _run_snapshot_arm(
    model: str, good: Run, alias: Run, run_cases: RunCases, compare: CompareRuns
) -> Snapshot:
    """Probe the snapshot with one call before running the full suite on it."""
    if not model or model == good.header.model:
        return Snapshot(model, "none")
    cases = [good.cases[name] for name in group_answered_results(alias) if name in good.cases]
    if not cases:
        return Snapshot(model, "unreachable")
    run = run_cases(cases[:1], model, 1)
    # Some servers accept any model name and serve their default model.
    expected = {model, *good.header.resolved_models}
    if (set(run.header.resolved_models) - expected) & set(alias.header.resolved_models):
        return Snapshot(model, "substituted", run)
    if group_answered_results(run):
        run = run_cases(cases, model, good.header.samples)
    if not group_answered_results(run):
        rejected = any(
            r.failure and r.failure.status in UNKNOWN_MODEL_STATUSES for r in run.results
        )
        return Snapshot(model, "retired" if rejected else "unreachable", run)
    since_good = compare(good, run)
    if since_good.verdict != "STABLE" and not expected.issuperset(run.header.resolved_models):
        return Snapshot(model, "substituted", run)
    return Snapshot(model, "served", run, since_good, compare(run, alias))


def _select_control(arm: Comparison | None) -> Run | None:
    """A STABLE, fully answered arm measures the model's sampling noise."""
    return arm.after if arm and arm.verdict == "STABLE" and not arm.unanswered else None


def _collect_past_outputs(
    history: Iterable[Run], good: Run, today: Run, names: Collection[str], reader: OutputReader
) -> dict[str, list[Output]]:
    """Return past outputs for the requests in `good`, evaluated with today's checks."""
    outputs = defaultdict[str, list[Output]](list)
    for run in history if names else ():
        results = group_answered_results(run)
        for name in names:
            if name in results and name in good.cases and not find_edited_fields(name, run, good):
                outputs[name] += reader.read_outputs(today.cases[name], results[name])
    return outputs
