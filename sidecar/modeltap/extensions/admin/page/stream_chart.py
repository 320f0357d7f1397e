"""A stream's history as rows on one time axis."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from modeltap.extensions.admin.page.time_range import TimeRange
from modeltap.extensions.admin.page.view import PageView
from modeltap.features.statistics import format_percent
from modeltap.pipeline.monitor import Bin, StreamStatus
from modeltap.pipeline.monitor.deploys import Deploy
from modeltap.pipeline.monitor.history import PERIOD_SECONDS, group_bins
from modeltap.pipeline.monitor.history_archive import COMPACTED_SECONDS, HistoryArchive
from modeltap.records import Finding
from modeltap.reporting.plots import timeline, trends
from modeltap.reporting.plots.drawing import DAY, HOUR, MINUTE

STEPS = (1, 2, 5, 15, 30, *(MINUTE * n for n in (1, 5, 10, 15, 30)))
STEPS_OF_HOURS = tuple(HOUR * n for n in (1, 2, 3, 6, 12))
MIN_COLUMNS, MAX_COLUMNS = 12, 125
MIN_COLUMN_CALLS = 16  # on average; with fewer, a line is mostly noise
IDLE_MARGIN = 0.25  # the longest idle time shown after a stream's last call, relative to its age
MAX_NAME_ROWS = 6  # per kind
NAME_TITLES = {
    "response_model": "Model IDs",
    "fingerprints": "Fingerprints",
    "backend": "Hosts",
    "pinned_to": "Pinned to",
}
SUMMARY_TRENDS = {"length", "duration", "error_rate"}  # with those that a finding reports


@dataclass
class Row:
    label: str
    summary: str  # the value over the whole range
    readouts: list[str]  # the value of each column
    svg: str
    is_name: bool = False


@dataclass
class RowGroup:
    title: str
    rows: list[Row]
    zero_labels: Sequence[str] = ()  # metrics that have no row, since they are always 0


class StreamChart:
    """With `is_summary`, only the principal metrics have rows."""

    def __init__(
        self,
        status: StreamStatus,
        view: PageView,
        time_range: TimeRange,
        *,
        is_summary: bool = False,
    ) -> None:
        self._is_summary = is_summary
        end = min(time_range.end, max(view.now, status.last_seen))
        if time_range.start <= status.first_seen:  # fit the axis to the stream's lifetime
            end = min(end, status.last_seen + IDLE_MARGIN * (status.last_seen - status.first_seen))
        start = min(max(time_range.start, status.first_seen), end)
        self.axis, bins = _select_bins(status, view.monitor.archive, start, end)
        if time_range.start > end:  # it begins after the last call, and `start` was clamped
            bins = []
        groups, first_index = group_bins(bins, self.axis.step), self.axis.first_index
        self._columns = [groups.get(first_index + i) for i in range(self.axis.column_count)]
        self._bins = [*filter(None, self._columns)]
        self.call_count = sum(column.calls for column in self._bins)
        start, end = self.axis.start, self.axis.end
        findings = (finding for finding in view.findings if finding.stream == status.stream)
        self.findings = [
            f for f in findings if f.change.began <= end and (f.closed or end) >= start
        ]
        self.deploys = [d for d in status.history.deploy_tracker.deploys if start <= d.time <= end]

    @cached_property
    def findings_by_kind(self) -> dict[str, list[Finding]]:
        groups: dict[str, list[Finding]] = defaultdict(list)
        for finding in reversed(self.findings):
            groups["pin" if is_pin_finding(finding) else finding.kind].append(finding)
        return groups

    @property
    def events(self) -> list[tuple[float, Finding | None, Deploy | None]]:
        """Findings and deploys, newest first."""
        events: list[tuple[float, Finding | None, Deploy | None]] = [
            *((finding.change.began, finding, None) for finding in self.findings),
            *((deploy.time, None, deploy) for deploy in self.deploys),
        ]
        return sorted(events, key=lambda event: -event[0])

    def build_groups(self) -> Iterator[RowGroup]:
        for kind, title in NAME_TITLES.items():
            if rows := self._build_name_rows(kind):
                yield RowGroup(title, rows)
        *latencies, error_rate = trends.build_service_trends()
        groups = [
            self._build_group("Shape of answers", trends.build_shape_trends()),
            self._build_group("Signals", trends.build_signal_trends()),
            self._build_group("Tokens", trends.build_token_trends()),
            self._build_group("Latency", latencies),
            self._build_group("Errors", [replace(error_rate, format_value=format_percent)]),
            RowGroup("Traffic", [self._build_call_row()]),
        ]
        if self._is_summary:
            yield RowGroup("Metrics", [row for group in groups for row in group.rows])
            return
        groups[-2].rows += self._build_name_rows("error")
        yield from (group for group in groups if group.rows or group.zero_labels)

    def _build_group(self, title: str, candidates: Iterable[trends.Trend]) -> RowGroup:
        reported = {delta.name for finding in self.findings for delta in finding.change.moved}
        rows, zero_labels = [], []
        for trend in sorted(candidates, key=lambda trend: trend.name not in reported):
            is_principal = trend.name in SUMMARY_TRENDS | reported
            if (total := trend.compute_value(self._bins)) is None:
                continue
            if is_principal or (total and not self._is_summary):
                values = [trend.compute_value(filter(None, [column])) for column in self._columns]
                readouts = ["" if value is None else trend.format_value(value) for value in values]
                svg = timeline.render_line_row(values, trend.format_value)
                rows.append(Row(trend.label, trend.format_value(total), readouts, svg))
            elif not total:
                zero_labels.append(trend.label)
        return RowGroup(title, rows, zero_labels)

    def _build_call_row(self) -> Row:
        counts = [column.calls if column else 0 for column in self._columns]
        # The first and last columns are incomplete, and would look like an outage.
        svg = timeline.render_line_row([None, *counts[1:-1], None] if counts[2:] else counts, str)
        return Row("calls", f"{self.call_count:,}", [f"{count:,}" for count in counts], svg)

    def _build_name_rows(self, kind: str) -> list[Row]:
        """Return the most common names, in the order of their first appearance, then the rest."""
        totals = count_names(self._bins, kind)
        common = {name for name, _ in totals.most_common(MAX_NAME_ROWS)}
        rows = [self._build_name_row(name, kind, {name}) for name in totals if name in common]
        if others := totals.keys() - common:
            rows.append(self._build_name_row(f"{len(others):,} more", kind, others))
        return rows

    def _build_name_row(self, label: str, kind: str, names: set[str]) -> Row:
        def compute_share(bins: Sequence[Bin]) -> float:
            count = sum(count for name, count in count_names(bins, kind).items() if name in names)
            return count / sum(time_bin.calls for time_bin in bins)

        shares = [compute_share([column]) if column else None for column in self._columns]
        readouts = ["" if share is None else format_percent(share) for share in shares]
        summary = format_percent(compute_share(self._bins))
        return Row(label, summary, readouts, timeline.render_share_row(shares), is_name=True)


def count_names(bins: Iterable[Bin], kind: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for time_bin in bins:
        counts.update(time_bin.names.get(kind, {}))
    return counts


def is_pin_finding(finding: Finding) -> bool:
    """Only the finding that announces a pin changes the model of its own stream."""
    return any(
        delta.name == "request_model" and delta.before == finding.stream.model
        for delta in finding.change.moved
    )


def _select_bins(
    status: StreamStatus, archive: HistoryArchive, start: float, end: float
) -> tuple[timeline.TimeAxis, list[Bin]]:
    """Use the bins that are sized by call count if they cover the range and resolve it better."""
    call_bins = status.history.get_call_bins()
    is_covered = bool(call_bins) and call_bins[0].first <= start
    bins = [b for b in call_bins if start <= b.last <= end]
    resolution = max((b.last - b.first for b in bins), default=0)
    if not is_covered or resolution >= PERIOD_SECONDS:
        bins = archive.load_periods(status.stream, start - DAY, end + DAY)
        bins += status.history.get_open_periods()
        spans = (b.last - b.first for b in bins if b.last >= start and b.first <= end)
        # Late calls can stretch a period a little.
        is_compacted = max(spans, default=0) > 3 * PERIOD_SECONDS
        resolution = COMPACTED_SECONDS if is_compacted else PERIOD_SECONDS
    else:
        bins = call_bins
    call_count = sum(b.calls for b in bins if start <= b.last <= end)
    column_count = min(max(call_count / MIN_COLUMN_CALLS, MIN_COLUMNS), MAX_COLUMNS)
    min_step = max((end - start) / column_count, resolution)
    steps = (step for step in (*STEPS, *STEPS_OF_HOURS) if step >= min_step)
    step = next(steps, -int(-min_step // DAY) * DAY)
    first_index = int(start // step)
    return timeline.TimeAxis(step, first_index, int(end // step) - first_index + 1), bins
