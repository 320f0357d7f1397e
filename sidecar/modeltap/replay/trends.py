"""Time series of each finding's changed metrics, computed in a second pass over the timeline."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import structs

from modeltap.pipeline.monitor import StreamStatus
from modeltap.records import Finding, Observation, StreamKey
from modeltap.reporting.plots.drawing import Series
from modeltap.reporting.plots.trends import Trend, build_change_trends

CONTEXT_CALLS = 600  # approximate minimum number of calls plotted on each side of a finding


def compute_trends(
    findings: Iterable[Finding],
    streams: Iterable[StreamStatus],
    observations: Iterable[Observation],
) -> dict[str, list[tuple[Trend, Series]]]:
    """Return the trends and their series by finding ID."""
    mean_intervals = {s.stream: (s.last_seen - s.first_seen) / s.calls for s in streams}
    trends: dict[str, list[tuple[Trend, Series]]] = {}
    windows: dict[StreamKey, list[tuple[float, float, Trend, Series]]] = defaultdict(list)
    for finding in findings:
        change = finding.change
        span = finding.updated - change.began
        margin = max(3 * span, CONTEXT_CALLS * mean_intervals.get(finding.stream, 0))
        start, end = change.began - margin, (finding.closed or finding.updated) + margin
        is_route_change = any(delta.name == "request_model" for delta in change.moved)
        trends[finding.id] = [(trend, Series()) for trend in build_change_trends(finding)]
        key = _get_route_key(finding.stream) if is_route_change else finding.stream
        windows[key] += [(start, end, *plot) for plot in trends[finding.id]]

    for observation in observations if windows else ():
        for key in observation.stream, _get_route_key(observation.stream):
            for start, end, trend, series in windows.get(key, ()):
                if start <= observation.time <= end and (
                    ratio := trend.measure_observation(observation)
                ):
                    series.add_sample(observation.time, *ratio)
    return trends


def _get_route_key(stream: StreamKey) -> StreamKey:
    return structs.replace(stream, model="")
