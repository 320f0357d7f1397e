"""Plots of a model's public-suite runs, with one series per organisation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median_low

from modeltap.extensions.board.aggregates import CHECKS, RatioSum, RunSummary
from modeltap.extensions.board.evaluator import RETENTION_SECONDS, ReportEvaluator
from modeltap.extensions.board.status import Alert, Figure, Model
from modeltap.features.statistics import STATISTICS, format_percent
from modeltap.reporting.plots import drawing

LOST = "lost"
PLOTTED_MEASURES = "length", CHECKS, LOST, "refusals", "list_items", "direct_openings"
COLOUR_COUNT = 8  # in page.css
# Y-axis limit over the median peak, so that one outlier cannot flatten the other series.
MAX_PEAK_RATIO = 4
MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    CHECKS: ("answers that pass their checks", format_percent),
    LOST: ("samples lost from reported runs", format_percent),
    **{statistic.name: (statistic.label, statistic.format) for statistic in STATISTICS},
}


@dataclass(frozen=True)
class HistoryPlots:
    start: float
    runs: int
    answers: int
    scheduled: int
    observers: list[str]  # in colour order
    plots: dict[str, str]  # SVG, by label


def build_plots(
    evaluator: ReportEvaluator, model: Model, alerts: Sequence[Alert], now: float
) -> HistoryPlots | None:
    feeds = sorted(
        evaluator.db.list_feeds(model.provider, model.model), key=lambda feed: feed.last_run
    )
    latest = {evaluator.get_pseudonym(feed): feed for feed in feeds if feed.source == "public"}
    # Prefer feeds that are not stale, and among them those with a change.
    order = sorted(model.feeds, key=lambda f: (f.state == "STALE", f.state != "CHANGED"))
    names = sorted(
        [*dict.fromkeys(f.observer for f in order if f.observer in latest)][:COLOUR_COUNT]
    )
    lines = [evaluator.db.list_runs(latest[name].id, now - RETENTION_SECONDS) for name in names]
    if not (runs := [run for line in lines for run in line]):
        return None
    start = min(now - 60, *(run.started for run in runs))
    spans = [(a.began, a.ended or now) for a in alerts if (a.ended or now) > start]
    plots = {}
    for name in PLOTTED_MEASURES:
        label, format_value = MEASURES[name]
        series = {f"var(--line-{n})": _compute_points(line, name) for n, line in enumerate(lines)}
        peaks = [max(value for _, value in points) for points in series.values() if points] or [0]
        highest = min(
            max(peaks),
            1 if format_value is format_percent else MAX_PEAK_RATIO * median_low(peaks) + 1,
        )
        plots[label] = drawing.render_line_plot(
            series,
            spans,
            start=start,
            end=now,
            max_value=highest,
            label=label,
            format_value=format_value,
        )
    answers, scheduled = sum(run.completed for run in runs), sum(run.scheduled for run in runs)
    return HistoryPlots(start, len(runs), answers, scheduled, names, plots)


def format_figure(figure: Figure) -> tuple[str, str]:
    """Return the figure's label and formatted value."""
    if figure.noise or figure.name not in MEASURES:
        return figure.name, f"{figure.value:,.3g} ± {figure.noise:,.2g}"
    label, format_value = MEASURES[figure.name]
    return label, format_value(figure.value)


def _compute_points(runs: Sequence[RunSummary], name: str) -> list[tuple[float, float]]:
    series = drawing.Series(calls_per_bin=1)
    for run in runs:
        lost = RatioSum(run.scheduled - run.completed, run.scheduled)
        if ratio := lost if name == LOST else run.sums.get(name):
            series.add_sample(run.started, ratio.numerator, ratio.denominator)
    return series.get_points()
