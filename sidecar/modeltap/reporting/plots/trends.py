"""The metrics to plot for a finding, measured per observation or per history bin."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate

from modeltap.detectors.service import Level
from modeltap.features.signals import SIGNALS, SIGNALS_BY_NAME, TOKEN_SIGNALS, Signal
from modeltap.features.statistics import STATISTICS, Statistic, format_percent
from modeltap.pipeline.monitor.history import LEVELS, USAGE_SIGNALS, Bin, Episode
from modeltap.records import Finding, MetricDelta, Observation
from modeltap.reporting.plots import drawing

DEFAULT_STATISTICS = ("length", "list_items")  # plotted if no named statistic changed

_STATISTICS = {statistic.name: statistic for statistic in STATISTICS}
_LEVELS = {level.name: level for level in LEVELS}
_NAMES: dict[str, tuple[str, Callable[[Observation], str]]] = {
    "response_model": ("answers from", lambda observation: observation.response_model),
    "request_model": ("calls that ask for", lambda observation: observation.stream.model),
    "fingerprints": ("answers with", lambda observation: observation.fingerprint),
    "backend": ("answers from", lambda observation: observation.backend),
}


@dataclass
class Trend:
    """A metric that is a ratio of sums. Measurements are (numerator, denominator)."""

    name: str  # as in a `MetricDelta`
    label: str
    format_value: Callable[[float], str]
    measure_observation: Callable[[Observation], tuple[float, float] | None]  # None if excluded
    measure_bin: Callable[[Bin], tuple[float, float]]
    convert_units: Callable[[float], float] = float
    levels: tuple[float, float] | None = None  # before and after, from the finding

    def compute_value(self, bins: Iterable[Bin]) -> float | None:
        """Return the metric over all of `bins`, or None if it applies to none of their calls."""
        numerator, denominator = map(sum, zip((0, 0), *map(self.measure_bin, bins), strict=True))
        return self.convert_units(numerator / denominator) if denominator else None

    def render_plot(
        self, ratios: Iterable[tuple[float, float]], finding: Finding, ended: float | None
    ) -> str:
        """Render `ratios`, which are (time, ratio) pairs, as SVG."""
        points = [(time, self.convert_units(ratio)) for time, ratio in ratios]
        return drawing.render_finding_plot(
            points,
            finding,
            label=self.label,
            format_value=self.format_value,
            levels=self.levels,
            ended=ended,
        )


def build_change_trends(finding: Finding) -> list[Trend]:
    return [trend for delta in finding.change.moved if (trend := _build_trend(delta))] or [
        _build_statistic_trend(_STATISTICS[name]) for name in DEFAULT_STATISTICS
    ]


def build_service_trends() -> list[Trend]:
    return [*map(_build_level_trend, LEVELS)]


def build_shape_trends() -> list[Trend]:
    return [*map(_build_statistic_trend, STATISTICS)]


def build_signal_trends() -> list[Trend]:
    return [_build_signal_trend(signal) for signal in SIGNALS if signal not in TOKEN_SIGNALS]


def build_token_trends() -> list[Trend]:
    return [*map(_build_signal_trend, (*USAGE_SIGNALS, *TOKEN_SIGNALS))]


def estimate_end(finding: Finding, episode: Episode | None) -> float | None:
    """Return when a change that has `returned` ended, which is before its finding closed."""
    if finding.outcome != "returned":
        return None
    if finding.kind == "model_id":  # each answer with the new ID updates the finding
        return finding.updated
    trend = next((trend for trend in build_change_trends(finding) if trend.levels), None)
    if not (trend and trend.levels and episode and episode.after):
        return finding.closed
    # The cumulative sum peaks at the last bin that is nearer to the new level than to the old.
    before, after = trend.levels
    values = ((trend.compute_value([time_bin]), time_bin.calls) for time_bin in episode.after)
    sums = accumulate(
        0 if value is None else (value - (before + after) / 2) * (after - before) * call_count
        for value, call_count in values
    )
    return max(zip(sums, episode.after, strict=True), key=lambda pair: pair[0])[1].last


def _build_trend(delta: MetricDelta) -> Trend | None:
    if delta.name in _NAMES:
        return _build_name_trend(delta.name, str(delta.after))
    if delta.name in _STATISTICS:
        trend = _build_statistic_trend(_STATISTICS[delta.name])
    elif delta.name in SIGNALS_BY_NAME:
        trend = _build_signal_trend(SIGNALS_BY_NAME[delta.name])
    elif delta.name in _LEVELS:
        trend = _build_level_trend(_LEVELS[delta.name])
    elif delta.name.startswith("tool:"):
        trend = _build_tool_trend(delta.name.removeprefix("tool:"))
    else:
        return None
    trend.levels = float(delta.before), float(delta.after)
    return trend


def _build_statistic_trend(statistic: Statistic) -> Trend:
    return Trend(
        statistic.name,
        statistic.label,
        statistic.format,
        lambda observation: statistic.ratio(observation.reply.shape) if observation.reply else None,
        lambda time_bin: time_bin.get_ratio(statistic.name),
    )


def _build_signal_trend(signal: Signal) -> Trend:
    return Trend(
        signal.name,
        signal.label,
        signal.format,
        lambda observation: ratio if any(ratio := signal.measure(observation)) else None,
        lambda time_bin: time_bin.get_signal_ratio(signal.name),
    )


def _build_tool_trend(tool: str) -> Trend:
    return Trend(
        f"tool:{tool}",
        f"answers that call {tool}",
        format_percent,
        lambda observation: (tool in observation.reply.tools, 1) if observation.reply else None,
        lambda time_bin: (time_bin.names.get("tool", {}).get(tool, 0), time_bin.answers),
    )


def _build_level_trend(level: Level) -> Trend:
    return Trend(
        level.name,
        level.label,
        level.format_value,
        lambda observation: None if (value := level.get_value(observation)) is None else (value, 1),
        lambda time_bin: time_bin.get_ratio(level.name),
        level.convert_to_units,
    )


def _build_name_trend(kind: str, new_names: str) -> Trend:
    label, get_name = _NAMES[kind]

    def is_new(name: str) -> bool:
        return f" {name} ".replace(",", " ") in f" {new_names} ".replace(",", " ")

    def measure_bin(time_bin: Bin) -> tuple[float, float]:
        counts = time_bin.names.get(kind, {})
        new = sum(count for name, count in counts.items() if is_new(name))
        return new, sum(counts.values())

    return Trend(
        kind,
        f"{label} {new_names}",
        format_percent,
        lambda observation: (is_new(name), 1) if (name := get_name(observation)) else None,
        measure_bin,
    )
