"""Builds the history of one model's runs, recomputing all statistics from the stored text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from modeltap.config.phrases import Phrases
from modeltap.evals.diff import compare_runs
from modeltap.evals.diff.pairs import (
    NO_CHECKS,
    OutputReader,
    count_passes,
    find_edited_fields,
    group_answered_results,
)
from modeltap.evals.records import Case, Header, Run
from modeltap.extensions.canary.history import steps
from modeltap.stats.proportions import PassCount
from modeltap.util.text import format_count, format_timestamp


class Entry(Struct, frozen=True, kw_only=True):
    run: str
    started: str
    resolved_models: tuple[str, ...]
    fingerprints: tuple[str, ...]
    scheduled: int
    answered: int
    verdict: str  # against the previous comparable run; empty if there is none
    passes: dict[str, PassCount]  # by ID, for cases that have checks


class Change(Struct, frozen=True, kw_only=True):
    """A change between the runs that started at `after` and `by`."""

    after: str
    by: str
    run: str  # the first run that shows the change
    kind: str  # "model_id", "fingerprint", "answers", "case" or "ours"
    case: str = ""
    description: str = field(name="what")


class History(Struct, frozen=True, kw_only=True):
    version: int = 1
    model: str
    runs: list[Entry]
    changes: list[Change]


def build_history(runs: Iterable[Run], cases: dict[str, Case], phrases: Phrases) -> History:
    """`runs` is non-empty and oldest first. The checks in `cases` are applied to every run."""
    reader, entries, changes = OutputReader(phrases), [], list[Change]()
    checked = {name: case for name, case in cases.items() if case.checks != NO_CHECKS}
    since_edit: dict[str, list[tuple[Header, PassCount]]] = defaultdict(list)
    last_requests: dict[str, tuple[object, ...]] = {}
    before: Run | None = None  # the last run with answers
    reference: Run | None = None  # the last run with enough answers to compare with
    fingerprints: set[str] = set()
    for run in runs:
        header, results, passes, verdict = run.header, group_answered_results(run), {}, ""
        for name in filter(results.__contains__, checked):
            passes[name] = count_passes(reader.read_outputs(checked[name], results[name]))
            if last_requests.get(name) != (request := _get_request_key(run.cases[name])):
                last_requests[name], since_edit[name] = request, []
            since_edit[name].append((header, passes[name]))
        if before and results:
            differences = _find_header_changes(before, run, fingerprints)
            changes += [
                _build_change(before.header, header, kind, description)
                for kind, description in differences
            ]
        if reference and results:
            comparison = compare_runs(reference, run, phrases=phrases)
            if (verdict := comparison.verdict) == "DRIFT":
                changes.append(
                    _build_change(reference.header, header, "answers", comparison.judgement.summary)
                )
        if results:
            before, fingerprints = run, fingerprints | set(header.fingerprints)
            if not reference or 2 * len(results) > min(
                len(group_answered_results(reference)), len(cases)
            ):
                reference = run
        entries.append(_build_entry(run, verdict, passes))
    for name, point in steps.find_change_points(
        {n: [c for _, c in e] for n, e in since_edit.items()}
    ).items():
        (old, _), (new, _) = since_edit[name][point.split_index - 1 : point.split_index + 1]
        changes.append(
            _build_change(
                old, new, "case", f"{name} passed {point.before}, then {point.after}.", name
            )
        )
    order = {entry.run: index for index, entry in enumerate(entries)}
    changes.sort(key=lambda change: order[change.run])
    return History(model=header.model, runs=entries, changes=changes)


def _build_entry(run: Run, verdict: str, passes: dict[str, PassCount]) -> Entry:
    return Entry(
        run=run.header.id,
        started=format_timestamp(run.header.started),
        resolved_models=run.header.resolved_models,
        fingerprints=run.header.fingerprints,
        scheduled=len(run.cases) * run.header.samples,
        answered=sum(bool(result.answer) for result in run.results),
        verdict=verdict,
        passes=passes,
    )


def _find_header_changes(
    before: Run, after: Run, known_fingerprints: set[str]
) -> Iterator[tuple[str, str]]:
    old, new = before.header, after.header
    if old.resolved_models != new.resolved_models:
        old_ids, new_ids = (", ".join(header.resolved_models) or "none" for header in (old, new))
        yield "model_id", f"The model ID went from {old_ids} to {new_ids}."
    if (
        known_fingerprints and new.fingerprints and known_fingerprints.isdisjoint(new.fingerprints)
    ):  # fingerprints also rotate
        yield "fingerprint", f"Every fingerprint is new: {', '.join(new.fingerprints)}."
    edited_fields = [
        part
        for part in ("endpoint", "region", "fixtures")
        if getattr(old, part) != getattr(new, part)
    ]
    if edited := sum(
        bool(find_edited_fields(name, before, after)) for name in before.cases.keys() & after.cases
    ):
        edited_fields.append(f"request of {format_count(edited, 'case')}")
    if edited_fields:
        yield "ours", f"We changed the {' and the '.join(edited_fields)}."


def _get_request_key(case: Case) -> tuple[object, ...]:
    return case.system, case.prompt, case.messages, case.tools, case.parameters


def _build_change(old: Header, new: Header, kind: str, description: str, case: str = "") -> Change:
    after, by = format_timestamp(old.started), format_timestamp(new.started)
    return Change(after=after, by=by, run=new.id, kind=kind, case=case, description=description)
