"""Plots of one metric over time, as inline SVG that needs no script and no style sheet.

A page may set the colours: `--plot-before`, `--plot-after` and `--plot-alarm`.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from html import escape

from modeltap.records import Finding

MAX_BINS = 48
MIN_SIDE_FRACTION = 0.3  # minimum share of the plot's width on each side of the change
WIDTH, HEIGHT = 360, 200
LEFT, RIGHT, TOP, BOTTOM = 50, 348, 26, 176  # edges of the plot area
BEFORE, AFTER = "var(--plot-before, #64748b)", "var(--plot-after, #2563eb)"
ALARM = "var(--plot-alarm, #dc2626)"
MINUTE, HOUR, DAY = 60, 3600, 86400
TIME_STEPS = (1, 5, 15, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR)


@dataclass(slots=True)
class Bin:
    calls: int = 0
    time_sum: float = 0
    numerator: float = 0
    denominator: float = 0

    def merge_bin(self, other: Bin) -> Bin:
        self.calls += other.calls
        self.time_sum += other.time_sum
        self.numerator += other.numerator
        self.denominator += other.denominator
        return self


@dataclass
class Series:
    """A ratio of sums over time. Bins have equal call counts, and merge in pairs at MAX_BINS.

    >>> series = Series(calls_per_bin=2)
    >>> for time in range(4):
    ...     series.add_sample(time, 10 * time, 1)
    >>> series.get_points()
    [(0.5, 5.0), (2.5, 25.0)]
    """

    calls_per_bin: int = 8
    bins: list[Bin] = field(default_factory=list)

    def add_sample(self, time: float, numerator: float, denominator: float) -> None:
        if not self.bins or self.bins[-1].calls >= self.calls_per_bin:
            if len(self.bins) == MAX_BINS:
                self.bins = [
                    a.merge_bin(b) for a, b in zip(self.bins[::2], self.bins[1::2], strict=True)
                ]
                self.calls_per_bin *= 2
            self.bins.append(Bin())
        self.bins[-1].merge_bin(Bin(1, time, numerator, denominator))

    def get_points(self) -> list[tuple[float, float]]:
        """Return (time, value) per bin. A last bin under half full is too noisy and is omitted."""
        full = [b for b in self.bins if 2 * b.calls >= self.calls_per_bin] or self.bins
        return [(b.time_sum / b.calls, b.numerator / b.denominator) for b in full if b.denominator]


def render_finding_plot(
    points: list[tuple[float, float]],
    finding: Finding,
    *,
    label: str,
    format_value: Callable[[float], str],
    levels: tuple[float, float] | None = None,
    ended: float | None = None,
) -> str:
    """`points` are (time, value) pairs. `levels` are the values before and after the change."""
    began = finding.change.began
    times = [time for time, _ in points] + [began, finding.raised, ended or began]
    start, end = min(times), max(max(times), min(times) + 1)
    ticks = compute_value_ticks(max([value for _, value in points] + list(levels or [0])))

    linear_share = (began - start) / (end - start)
    share = min(max(linear_share, MIN_SIDE_FRACTION), 1 - MIN_SIDE_FRACTION) if start < began else 0

    def scale_x(time: float) -> float:
        if time < began:
            fraction = share * (time - start) / (began - start)
        else:
            fraction = share + (1 - share) * (time - began) / (end - began or 1)
        return round(LEFT + 6 + fraction * (RIGHT - LEFT - 12), 1)

    def scale_y(value: float) -> float:
        return _scale_value(value, ticks)

    onset, finish = scale_x(began), scale_x(ended) if ended else RIGHT
    parts = [f'<path d="M{onset} {TOP}H{finish}V{BOTTOM}H{onset}z" fill="{AFTER}" opacity=".08"/>']
    parts += _render_grid(ticks, format_value)
    if share == linear_share:
        parts += [
            _render_text(scale_x(time), BOTTOM + 16, text)
            for time, text in compute_time_ticks(start, end)
        ]
    else:  # each side has its own time scale, so label it with its duration
        for low, high, side in (start, began, "before"), (began, end, "after"):
            middle = ((LEFT if side == "before" else RIGHT) + onset) / 2
            parts.append(
                _render_text(middle, BOTTOM + 16, f"{format_short_duration(high - low)} {side}")
            )
    if points:
        path = "M" + "L".join(f"{scale_x(time)} {scale_y(value)}" for time, value in points)
        parts.append(_render_line(path, BEFORE, 'opacity=".45"'))
    if levels:
        parts.append(
            _render_line(f"M{LEFT} {scale_y(levels[0])}H{onset}", BEFORE, 'stroke-width="2"')
        )
        parts.append(
            _render_line(f"M{onset} {scale_y(levels[1])}H{finish}", AFTER, 'stroke-width="2"')
        )
    for time, value in points:
        colour = AFTER if began <= time <= (ended or end) else BEFORE
        title = f"{_format_time(time, '%Y-%m-%d %H:%M UTC')}: {escape(format_value(value))}"
        dot = f'<circle cx="{scale_x(time)}" cy="{scale_y(value)}" r="2.6" fill="{colour}">'
        parts.append(f"{dot}<title>{title}</title></circle>")
    # The two labels are at different heights, since their markers are often close.
    for mark, text, colour, height in (
        (scale_x(finding.raised), "raised", ALARM, 10),
        (onset, "began", AFTER, 21),
    ):
        parts.append(
            _render_line(f"M{mark} {height - 8}V{BOTTOM}", colour, 'stroke-dasharray="3 3"')
        )
        parts.append(_render_text(mark - 4, height, text, "end", colour))
    return _render_svg(parts, label)


def render_line_plot(
    series: Mapping[str, list[tuple[float, float]]],
    spans: Iterable[tuple[float, float]],
    *,
    start: float,
    end: float,
    max_value: float,
    label: str,
    format_value: Callable[[float], str],
) -> str:
    """Plot one line of (time, value) points per colour in `series`, and shade `spans`."""
    ticks = compute_value_ticks(max_value)

    def scale_x(time: float) -> float:
        fraction = min(max((time - start) / (end - start), 0), 1)
        return round(LEFT + 6 + fraction * (RIGHT - LEFT - 12), 1)

    parts = [
        f'<path d="M{scale_x(a)} {TOP}H{scale_x(b) + 1}V{BOTTOM}H{scale_x(a)}z" '
        f'fill="{ALARM}" opacity=".12"/>'
        for a, b in spans
    ]
    parts += _render_grid(ticks, format_value)
    parts += [
        _render_text(scale_x(time), BOTTOM + 16, text)
        for time, text in compute_time_ticks(start, end)
    ]
    for colour, points in series.items():
        coordinates = [
            f"{scale_x(time)} {_scale_value(min(value, ticks[-1]), ticks)}"
            for time, value in points
        ]
        if coordinates:  # a single point renders as a dot
            path = f"M{coordinates[0]}L{'L'.join(coordinates)}"
            parts.append(_render_line(path, colour, 'stroke-width="1.5" stroke-linecap="round"'))
    return _render_svg(parts, label)


def _scale_value(value: float, ticks: list[float]) -> float:
    return round(BOTTOM - value / ticks[-1] * (BOTTOM - TOP), 1)


def _render_grid(ticks: list[float], format_value: Callable[[float], str]) -> Iterator[str]:
    for tick in ticks:
        height = _scale_value(tick, ticks)
        yield _render_line(f"M{LEFT} {height}H{RIGHT}", "currentColor", 'opacity=".13"')
        yield _render_text(LEFT - 5, height + 4, format_tick(tick, ticks[-1], format_value), "end")


def format_tick(tick: float, max_tick: float, format_value: Callable[[float], str]) -> str:
    """Return a short label, in the unit of `format_value` if that is percent or seconds.

    >>> [format_tick(0.05, max_tick, "{} s".format) for max_tick in (0.1, 1)]
    ['50 ms', '0.05 s']
    """
    if (unit := format_value(1)).endswith("%"):
        return f"{tick * 100:g}%"
    if unit.endswith(" s"):
        return f"{tick * 1000:g} ms" if max_tick < 1 else f"{tick:g} s"
    return f"{tick / 1000:,g}k" if tick and max_tick >= 10_000 else f"{tick:,g}"


def _render_svg(parts: list[str], label: str) -> str:
    return (
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" font-size="11" '
        f'aria-label="{escape(label)} over time">{"".join(parts)}</svg>'
    )


def format_short_duration(seconds: float) -> str:
    """
    >>> [format_short_duration(seconds) for seconds in (0.2, 100, 9000, 1e6)]
    ['1 s', '100 s', '2 h', '12 days']
    """
    for unit, length in ("days", DAY), ("h", HOUR), ("min", MINUTE):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def _render_line(path: str, colour: str, style: str) -> str:
    return f'<path d="{path}" fill="none" stroke="{colour}" {style}/>'


def _render_text(
    x: float, y: float, text: str, anchor: str = "middle", colour: str = BEFORE
) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{text}</text>'


def compute_value_ticks(max_value: float) -> list[float]:
    """Return round tick values that start at 0, so that a small change is not exaggerated.

    >>> compute_value_ticks(1730)
    [0, 500, 1000, 1500, 2000]
    """
    max_value = max_value or 1
    unit = 10 ** math.floor(math.log10(max_value / 4))
    step = next(unit * factor for factor in (1, 2, 2.5, 5, 10) if unit * factor * 4 >= max_value)
    return [step * index for index in range(math.ceil(max_value / step) + 1)]


def compute_time_ticks(start: float, end: float) -> Iterator[tuple[float, str]]:
    min_step = (end - start) / 5
    step = next((step for step in TIME_STEPS if step >= min_step), math.ceil(min_step / DAY) * DAY)
    for time in range(math.ceil(start / step) * step, math.floor(end) + 1, step):
        pattern = "%H:%M" if step >= MINUTE else "%H:%M:%S"
        yield time, _format_time(time, pattern if time % DAY else "%b %d")


def _format_time(time: float, pattern: str) -> str:
    return datetime.fromtimestamp(time, UTC).strftime(pattern)
