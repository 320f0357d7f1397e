"""The stored summary of each run, and aggregates over the runs in a time window."""

import math
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from modeltap.extensions.board.feed_state import FeedState
from modeltap.extensions.board.report import Report
from modeltap.extensions.board.status import Figure, Window
from modeltap.features.statistics import STATISTICS

CHECKS = "checks_passed"


class RatioSum(Struct, frozen=True, array_like=True, gc=False):
    numerator: float
    denominator: float
    noise: float = 0  # standard deviation of the numerator's noise


class RunSummary(Struct, frozen=True, kw_only=True, array_like=True):
    started: float
    scheduled: int
    attempted: int
    completed: int
    failures: dict[str, int]
    sums: dict[str, RatioSum]


def summarize_report(report: Report) -> RunSummary:
    count = report.completed
    sums = {s.name: RatioSum(s.value * count, count, s.noise * count) for s in report.statistics}
    if report.readings:
        sums[CHECKS] = RatioSum(sum(reading.passed for reading in report.readings), count)
        for statistic in STATISTICS:
            ratios = [statistic.ratio(reading.shape) for reading in report.readings]
            sums[statistic.name] = RatioSum(*map(sum, zip(*ratios, strict=True)))
    return RunSummary(
        started=report.started,
        scheduled=report.scheduled,
        attempted=report.attempted,
        completed=count,
        failures={
            cause: failure_count
            for cause, failure_count in report.failures.items()
            if failure_count
        },
        sums=sums,
    )


def build_window(feed: FeedState, runs: Sequence[RunSummary], start: float, end: float) -> Window:
    due_count = int(max(end - max(start, feed.first_run), 0) / feed.cadence) + (
        feed.first_run >= start
    )
    missing = max(due_count - len(runs), 0)
    censored = Counter({"no_report": missing * feed.scheduled})
    for run in runs:
        censored.update(run.failures)
    received = sum(run.completed for run in runs)
    return Window(
        start=start,
        end=end,
        runs_expected=len(runs) + missing,
        runs_received=len(runs),
        samples_expected=received + censored.total(),
        samples_attempted=sum(run.attempted for run in runs),
        samples_received=received,
        censored=dict((+censored).most_common()),
    )


def merge_windows(windows: Sequence[Window], start: float, end: float) -> Window:
    return Window(
        start=start,
        end=end,
        runs_expected=sum(window.runs_expected for window in windows),
        runs_received=sum(window.runs_received for window in windows),
        samples_expected=sum(window.samples_expected for window in windows),
        samples_attempted=sum(window.samples_attempted for window in windows),
        samples_received=sum(window.samples_received for window in windows),
        censored=dict(sum((Counter(w.censored) for w in windows), Counter[str]()).most_common()),
    )


def compute_figures(runs: Sequence[RunSummary]) -> tuple[Figure, ...]:
    """Compute the figures of the latest non-empty run only, which bounds a feed's figure names."""
    names = next((run.sums for run in reversed(runs) if run.sums), {})
    return tuple(filter(None, (_compute_figure(name, runs) for name in names)))


def _compute_figure(name: str, runs: Sequence[RunSummary]) -> Figure | None:
    numerator = denominator = variance = count = 0.0
    for run in runs:
        if (ratio := run.sums.get(name)) and (size := ratio.denominator):
            numerator += ratio.numerator
            denominator += size
            variance += ratio.noise * ratio.noise
            count += size if size < run.completed else run.completed
    if not denominator:
        return None
    noise = math.sqrt(variance) / denominator
    return Figure(name=name, value=numerator / denominator, count=int(count), noise=noise)
