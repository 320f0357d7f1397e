"""A comparison as JSON and as plain text, which the terminal and the page each escape."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import msgspec

from modeltap.evals.records import Run
from modeltap.evals.runner import summarize_run
from modeltap.extensions.canary.migration.comparison import ModelComparison
from modeltap.extensions.canary.migration.verdict import Estimate, Judgement
from modeltap.util.text import format_count, format_timestamp

VERSION = 1
RATE_COLUMNS = "", "Verdict", "Cases", "Old", "New", "Change"
USAGE_COLUMNS = "", "Old", "New"
# The label, the field of `Usage`, its scale and its format.
USAGE_ROWS = (
    ("Input tokens per answer", "input_tokens", 1, "{:,.1f}"),
    ("Output tokens per answer", "output_tokens", 1, "{:,.1f}"),
    ("Cost per 1,000 answers", "cost", 1000, "{:,.4f}"),
    ("Latency, median", "median_seconds", 1, "{:,.2f} s"),
    ("Latency, 95th percentile", "p95_seconds", 1, "{:,.2f} s"),
)


def build_document(comparison: ModelComparison) -> dict[str, Any]:
    """Return the JSON summary, which contains no prompt or answer."""
    judgement = comparison.judgement
    old, new = (
        msgspec.to_builtins(summarize_run(run)) | {"per_answer": asdict(usage)}
        for run, usage in zip(comparison.runs, comparison.usage, strict=True)
    )
    return {
        "version": VERSION,
        "verdict": judgement.verdict,
        "summary": format_summary(judgement),
        **asdict(judgement),
        "old": old,
        "new": new,
        "regressed": [regression.case.id for regression in comparison.regressions],
        "improved": comparison.improved_ids,
        "excluded": comparison.excluded_count,
    }


def format_summary(judgement: Judgement) -> str:
    overall, margin = judgement.overall, f"the margin of {judgement.margin * 100:g} points"
    if overall.old is None:
        return "No case with checks was answered by both models."
    exceeds = "exceeds" if overall.upper < -judgement.margin else "may exceed"
    conclusions = {
        "BETTER": "The new model passes more often.",
        "EQUIVALENT": f"Any drop is within {margin}.",
        "WORSE": f"The new model passes less often, and the drop {exceeds} {margin}.",
        "INCONCLUSIVE": f"A drop beyond {margin} is neither shown nor excluded: "
        + ("unanswered cases widen the interval." if overall.unanswered else "add cases."),
    }
    conclusion = conclusions[overall.verdict]
    if judgement.worse_tags and overall.verdict != "WORSE":
        conclusion = f"The new model is worse on cases tagged {', '.join(judgement.worse_tags)}."
    return (
        f"The pass rate went from {overall.old:.0%} to {overall.new:.0%} on "
        f"{format_count(overall.cases - overall.unanswered, 'case')} "
        f"(95% interval of the change: {_format_interval(overall)} points). {conclusion}"
    )


def build_rate_rows(judgement: Judgement) -> Iterator[list[str]]:
    for label, estimate in [("All with checks", judgement.overall), *judgement.tags.items()]:
        rates = ("-" if rate is None else f"{rate:.0%}" for rate in (estimate.old, estimate.new))
        yield [label, estimate.verdict, f"{estimate.cases:,}", *rates, _format_interval(estimate)]


def build_usage_rows(comparison: ModelComparison) -> Iterator[list[str]]:
    headers = [run.header for run in comparison.runs]
    yield ["Model", *(header.model for header in headers)]
    yield ["Answered by", *(", ".join(header.resolved_models) or "-" for header in headers)]
    yield ["Run", *(header.id for header in headers)]
    yield ["Started", *(format_timestamp(header.started) for header in headers)]
    for label, field, scale, template in USAGE_ROWS:
        values = (getattr(usage, field) for usage in comparison.usage)
        yield [
            label,
            *("-" if value is None else template.format(value * scale) for value in values),
        ]


def list_notes(comparison: ModelComparison) -> Iterator[str]:
    regressed = format_count(len(comparison.regressions), "case")
    yield f"{regressed} regressed, and {len(comparison.improved_ids):,} improved."
    if comparison.excluded_count:
        excluded = format_count(comparison.excluded_count, "case")
        yield f"Excluded: {excluded} with no checks, or not the same in both runs."
    for run in comparison.runs:
        yield from _describe_incomplete_answers(run)
    old, new = (run.header for run in comparison.runs)
    if old.model != new.model and old.resolved_models == new.resolved_models != ():
        yield "Both names were answered by the same model ID: the endpoint may ignore the name."


def _describe_incomplete_answers(run: Run) -> Iterator[str]:
    model = run.header.model
    messages = {r.failure.cause: f" ({r.failure.message})" for r in run.results if r.failure}
    for cause, count in summarize_run(run).failed.items():
        calls = format_count(count, "call")
        yield f"{model} did not answer {calls}: {cause}{messages.get(cause, '')}."
    if count := sum(result.answer.truncated for result in run.results if result.answer):
        yield f"{model} reached the output token limit in {format_count(count, 'answer')}."


def _format_interval(estimate: Estimate) -> str:
    return f"{estimate.lower * 100:+.1f} to {estimate.upper * 100:+.1f}"
