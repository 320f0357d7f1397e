"""A finding's evidence: the model IDs and the figures before and after its change.

What the finding reports is captioned with the finding's own numbers, so they match its sentence.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from modeltap.extensions.admin.page.stream_chart import count_names
from modeltap.extensions.admin.page.view import PageView
from modeltap.features.statistics import format_percent
from modeltap.pipeline.monitor import Bin, Episode
from modeltap.records import Finding, MetricDelta
from modeltap.reporting.plots import trends
from modeltap.reporting.plots.drawing import format_short_duration
from modeltap.util.text import format_count

MAX_LISTED_MODELS = 6
MAX_LEVEL_DEVIATION = 0.25  # of the plotted calls from the reported levels, relative to the change
DEVIATION_NOTE = "Lines: the calls that the finding compares. Dots: all calls."


@dataclass
class Figure:
    label: str
    before: str
    after: str
    note: str = ""
    svg: str = ""


class FindingEvidence:
    """An open finding's bins are in its stream's history, and a closed one's in the archive."""

    def __init__(self, view: PageView, finding: Finding) -> None:
        self._finding, began = finding, finding.change.began
        episode = None
        if finding.closed is not None:
            episode = view.monitor.archive.load_evidence(finding.id)
        elif status := view.status_by_stream.get(finding.stream):
            episode = status.history.get_episode(began)
        self.episode = episode or Episode(began, (), ())
        self.ended = trends.estimate_end(finding, episode)

    def list_models(self, bins: Sequence[Bin]) -> list[tuple[str, str]]:
        """Return each model ID, with its share if there are several and the sentence gives none."""
        counts = count_names(bins, "response_model")
        has_shares = len(counts) > 1 and self._finding.kind != "model_id"
        return [
            (name, format_percent(count / counts.total()) if has_shares else "")
            for name, count in counts.most_common(MAX_LISTED_MODELS)
        ]

    def build_change_figures(self) -> Iterator[Figure]:
        trends_by_name = {trend.name: trend for trend in trends.build_change_trends(self._finding)}
        for delta in self._finding.change.moved:
            yield self._build_reported_figure(delta, trends_by_name.get(delta.name))

    def build_context_figures(self, findings: Iterable[Finding]) -> Iterator[Figure]:
        """Yield length, latency and errors, other than those that one of `findings` reports."""
        reported = {delta.name for finding in findings for delta in finding.change.moved}
        sides = self.episode.before, self._get_changed_bins()
        for trend in trends.build_shape_trends()[0], *trends.build_service_trends():
            before, after = map(trend.compute_value, sides)
            if trend.name not in reported and before is not None and after is not None:
                yield Figure(
                    trend.label,
                    trend.format_value(before),
                    trend.format_value(after),
                    " → ".join(map(_describe_sample, sides)),
                    self._render_plot(replace(trend, levels=(before, after))),
                )

    def _build_reported_figure(self, delta: MetricDelta, trend: trends.Trend | None) -> Figure:
        if not trend:
            is_share = delta.name.endswith("_share")
            before, after = (
                v if isinstance(v, str) else format_percent(v) if is_share else f"{v:.3g}"
                for v in (delta.before, delta.after)
            )
            return Figure(delta.name.replace("_", " "), before, after)
        if not trend.levels:
            return Figure(
                trend.label, str(delta.before), str(delta.after), svg=self._render_plot(trend)
            )
        before, after = map(trend.format_value, trend.levels)
        note = "" if self._matches_levels(trend, trend.levels) else DEVIATION_NOTE
        return Figure(trend.label, before, after, note, self._render_plot(trend))

    def _matches_levels(self, trend: trends.Trend, levels: tuple[float, float]) -> bool:
        tolerance = MAX_LEVEL_DEVIATION * abs(levels[1] - levels[0])
        values = map(trend.compute_value, (self.episode.before, self._get_changed_bins()))
        return all(
            value is None or abs(value - level) <= tolerance
            for value, level in zip(values, levels, strict=True)
        )

    def _get_changed_bins(self) -> Sequence[Bin]:
        return [b for b in self.episode.after if not self.ended or b.first <= self.ended]

    def _render_plot(self, trend: trends.Trend) -> str:
        sums = ((b, *trend.measure_bin(b)) for b in (*self.episode.before, *self.episode.after))
        points = [
            ((b.first + b.last) / 2, numerator / denominator)
            for b, numerator, denominator in sums
            if denominator
        ]
        return trend.render_plot(points, self._finding, self.ended) if points else ""


def _describe_sample(bins: Sequence[Bin]) -> str:
    count = format_count(sum(time_bin.calls for time_bin in bins), "call")
    return f"{count} in {format_short_duration(bins[-1].last - bins[0].first)}"
