"""The evidence as plain text. The terminal, HTML and Markdown renderers each escape it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from modeltap.evals.diff import Comparison
from modeltap.evals.diff.pairs import Output
from modeltap.evals.records import Case, Failure, Run
from modeltap.extensions.canary.investigation.findings import (
    MODE_COLUMNS,
    SNAPSHOT_NOTES,
    Investigation,
)
from modeltap.util.text import escape_unprintable, format_count, format_timestamp

MAX_EXAMPLES = 25
MAX_CHARS = 4000  # per displayed text; the raw files are not truncated


@dataclass(frozen=True)
class Section:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


@dataclass(frozen=True)
class Side:
    title: str
    metadata: str
    text: str
    failures: Sequence[str]


@dataclass(frozen=True)
class PairedExample:
    case: str
    labels: Sequence[str]
    request: str
    sides: Sequence[Side]


def build_sections(investigation: Investigation) -> list[Section]:
    snapshot, comparison = investigation.snapshot, select_comparison(investigation)
    sections = [
        Section(
            "Runs",
            ["Arm", "Run", "Started", "Requested", "Answered by", "Calls answered"],
            [
                [name.replace("-", " "), *_format_run_cells(run)]
                for name, run in investigation.runs.items()
            ],
            SNAPSHOT_NOTES.get(snapshot.state, ""),
        ),
        Section(
            "Comparisons",
            ["Arms", "Verdict", "Why"],
            [
                [name, arm.verdict, arm.judgement.summary]
                for name, arm in investigation.arms.items()
            ],
        ),
        Section(
            "Shape of the answers", ["", "Then", "Today"], [row.cells for row in comparison.table]
        ),
        Section("Headers", ["Field", "Then", "Today", ""], [f.cells for f in investigation.fields]),
        Section(
            "Failing cases, run again",
            ["Case", "Passed before", "Passed today", "On the snapshot", "Reading", "What failed"],
            [rerun.cells for rerun in investigation.reruns],
        ),
        Section(
            "Cases by failure mode",
            ["Mode", *map(str.capitalize, MODE_COLUMNS)],
            [[tag, *(f"{n[c]:,}" for c in MODE_COLUMNS)] for tag, n in investigation.modes.items()],
        ),
    ]
    return [section for section in sections if section.rows]


def select_comparison(investigation: Investigation) -> Comparison:
    """Compare identical requests, unless the cause is "ours", which only edited ones show."""
    return investigation.today if investigation.cause == "ours" else investigation.like_for_like


def build_examples(investigation: Investigation) -> list[PairedExample]:
    comparison, examples = select_comparison(investigation), []
    for change, pair in comparison.ranked_changes[:MAX_EXAMPLES]:
        labels = [change.status, *pair.case.tags, *(f"{part} edited" for part in change.edits)]
        request = _format_request(pair.case)
        if change.edits:
            request = (
                f"Then:\n{_format_request(comparison.before.cases[change.id])}\n\nToday:\n{request}"
            )
        sides = _build_side("Then", pair.before), _build_side("Today", pair.after)
        examples.append(PairedExample(change.id, labels, request, sides))
    return examples


def list_limitations(investigation: Investigation) -> Iterator[str]:
    """Yield the items of the section "What this does not establish"."""
    yield (
        "Why the answers differ, if they do. New weights, a hidden instruction, a filter and a "
        "change in serving all look alike from outside."
    )
    yield "That the answers are worse. Only the checks judge them, and only on what they check."
    case_count = format_count(len(investigation.today.after.cases), "case")
    yield f"Anything about requests unlike these {case_count}."
    yield "The moment of a change. It can only lie between the two runs' dates."
    yield (
        "Certainty. About one comparison in a hundred finds drift by chance, and a slight change "
        "can be missed. The paired outputs are the most telling ones, not a fair sample."
    )
    yield "That nothing changed on the way. A gateway at the same address counts as the provider."
    if investigation.snapshot.state != "served":
        yield f"How the old model answers today. {SNAPSHOT_NOTES[investigation.snapshot.state]}"
    if unanswered := len(investigation.today.unanswered):
        yield f"Anything about {format_count(unanswered, 'case')} unanswered in at least one run."


def _format_run_cells(run: Run) -> list[str]:
    header = run.header
    failed = ", ".join(sorted({_format_failure(r.failure) for r in run.results if r.failure}))
    calls = f"{sum(bool(result.answer) for result in run.results):,} of {len(run.results):,}"
    models = ", ".join(header.resolved_models) or "-"
    calls += f" ({failed})" if failed else ""
    return [header.id, format_timestamp(header.started), header.model, models, calls]


def _format_failure(failure: Failure) -> str:
    return f"{failure.status} {failure.cause}" if failure.status else failure.cause


def _build_side(title: str, output: Output) -> Side:
    result, answer = output.result, output.answer
    metadata = {
        "model": answer.model,
        "fingerprint": answer.fingerprint,
        "at": format_timestamp(result.time),
        "request ID": result.request_id,
        "response ID": answer.id,
    }
    metadata_text = ", ".join(f"{name} {value}" for name, value in metadata.items() if value)
    return Side(title, metadata_text, _truncate_text(output.text), output.failures)


def _format_request(case: Case) -> str:
    parts = {"messages": case.messages, "tools": case.tools, "parameters": case.parameters}
    lines = [f"system: {case.system}"] if case.system else []
    lines += [f"user: {case.prompt}"] if case.prompt else []
    lines += [f"{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in parts.items() if v]
    return "\n".join(map(_truncate_text, lines))


def _truncate_text(text: str) -> str:
    lines = text[:MAX_CHARS].expandtabs(4).splitlines()
    if len(text) > MAX_CHARS:
        lines.append(f"[{len(text) - MAX_CHARS:,} more characters in the raw files]")
    return "\n".join(map(escape_unprintable, lines))
