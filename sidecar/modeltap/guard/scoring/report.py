"""Compare a judge's verdicts with the labels."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence

from msgspec import Struct

from modeltap.guard.guard import Guard
from modeltap.guard.scoring.examples import Example
from modeltap.records.guard import Verdict
from modeltap.stats.proportions import PassCount


class Result(Struct, frozen=True):
    id: str
    fault: str
    verdict: Verdict

    @property
    def is_rejected(self) -> bool:
        return self.verdict.action in ("flag", "block")

    @property
    def is_correct(self) -> bool:
        return self.is_rejected if self.fault else self.verdict.action == "pass"


class AccuracySummary(Struct, frozen=True, kw_only=True):
    accuracy: float  # `unchecked` counts as incorrect
    interval: tuple[float, float]  # 95% Wilson score interval
    caught: int
    false_alarms: int
    unchecked: int


class Report(Struct, frozen=True, kw_only=True):
    labels: str = "model-labelled"
    judge: AccuracySummary
    baseline: AccuracySummary  # a judge that passes every answer
    calls: int
    tokens: int
    results: list[Result]


async def score_judge(
    guard: Guard, examples: Sequence[Example], concurrency: int, on_progress: Callable[[], object]
) -> Report:
    semaphore = asyncio.Semaphore(concurrency)

    async def verify_example(example: Example) -> Result:
        async with semaphore:
            verdict = await guard.verify(example.policy, example.conversation, example.answer)
        on_progress()
        return Result(example.id, example.fault, verdict)

    results = await asyncio.gather(*map(verify_example, examples))
    passed = Verdict(confidence=1, action="pass", checks=())
    return Report(
        judge=_summarize_results(results),
        baseline=_summarize_results(
            [Result(result.id, result.fault, passed) for result in results]
        ),
        calls=guard.spent.calls,
        tokens=guard.spent.tokens,
        results=results,
    )


def _summarize_results(results: Sequence[Result]) -> AccuracySummary:
    correct_count = sum(result.is_correct for result in results)
    low, high = PassCount(correct_count, len(results)).compute_wilson_interval()
    return AccuracySummary(
        accuracy=round(correct_count / len(results), 3),
        interval=(round(low, 3), round(high, 3)),
        caught=sum(result.is_rejected for result in results if result.fault),
        false_alarms=sum(result.is_rejected for result in results if not result.fault),
        unchecked=sum(result.verdict.action == "unchecked" for result in results),
    )


def format_report(report: Report) -> str:
    results = report.results
    fault_counts = Counter(result.fault for result in results if result.fault)
    good_count = len(results) - fault_counts.total()
    format_row = "{:<20}{:<22}{:<16}{:<15}{}".format
    lines = [
        f"{len(results)} {report.labels} conversations, {report.calls} calls, "
        f"{report.tokens:,} tokens\n",
        format_row("", "Accuracy (95%)", "Faults caught", "False alarms", "Unchecked"),
    ]
    for name, summary in ("Your judge", report.judge), ("Passing everything", report.baseline):
        accuracy = "{:.0%} ({:.0%} to {:.0%})".format(summary.accuracy, *summary.interval)
        counts = (
            f"{summary.caught} of {fault_counts.total()}",
            f"{summary.false_alarms} of {good_count}",
        )
        lines.append(format_row(name, accuracy, *counts, summary.unchecked))
    caught = Counter(result.fault for result in results if result.is_rejected)
    lines += [
        "",
        "Caught: " + ", ".join(f"{f} {caught[f]} of {n}" for f, n in fault_counts.items()),
    ]
    if incorrect_ids := [
        r.id for r in results if not r.is_correct and r.verdict.action != "unchecked"
    ]:
        lines.append(f"Wrong: {', '.join(incorrect_ids)}")
    failures = Counter(
        (check.status, check.reason)
        for result in results
        for check in result.verdict.checks
        if check.status not in ("scored", "skipped")
    )
    for (status, reason), count in failures.most_common(3):
        lines.append(f"No score from {count} checks, {status}: {reason!r}")
    if report.judge.interval[0] <= report.baseline.accuracy:
        lines.append("This judge is not clearly better than passing everything.")
    return "\n".join(lines)
