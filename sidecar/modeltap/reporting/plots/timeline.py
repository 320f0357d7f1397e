"""Rows of inline SVG on a shared time axis.

Horizontal positions are percentages, so a row fills any width and its text keeps its size.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from modeltap.reporting.plots import drawing

LINE_HEIGHT, LINE_MARGIN = 56, 7  # in pixels
MIN_SHARE_OPACITY = 0.3  # so that a rare name is visible
MIN_SPAN_PERCENT = 0.5
MAX_JOINED_GAP = 3  # in columns; a line is broken across a longer gap

type Column = float | None  # None if the column has no value


@dataclass(frozen=True)
class TimeAxis:
    """`column_count` intervals of `step` seconds, from `first_index` intervals after the epoch."""

    step: int
    first_index: int
    column_count: int

    @property
    def start(self) -> int:
        return self.first_index * self.step

    @property
    def end(self) -> int:
        return (self.first_index + self.column_count) * self.step

    def scale_time(self, time: float) -> float:
        return round(100 * min(max((time - self.start) / (self.end - self.start), 0), 1), 2)

    def scale_span(self, start: float, end: float) -> tuple[float, float]:
        """Return the position and width, which is at least MIN_SPAN_PERCENT."""
        left = min(self.scale_time(start), 100 - MIN_SPAN_PERCENT)
        return left, round(max(self.scale_time(end) - left, MIN_SPAN_PERCENT), 2)

    def get_ticks(self) -> list[tuple[float, str]]:
        ticks = drawing.compute_time_ticks(self.start, self.end)
        return [(x, text) for time, text in ticks if 2 < (x := self.scale_time(time)) < 97]


def render_line_row(values: Sequence[Column], format_value: Callable[[float], str]) -> str:
    """Return SVG elements for `values`, on a scale from 0."""
    max_tick = drawing.compute_value_ticks(max(filter(None, values), default=0))[-1]
    bottom, height = LINE_HEIGHT - LINE_MARGIN, LINE_HEIGHT - 2 * LINE_MARGIN
    line = area = ""
    for run in _split_runs(values):
        points = [(index + 0.5, round(bottom - height * v / max_tick, 1)) for index, v in run]
        (left, left_y), (right, right_y) = points[0], points[-1]
        points = [(left - 0.5, left_y), *points, (right + 0.5, right_y)]
        path = "L".join(f"{x:g} {y:g}" for x, y in points)
        line += f"M{path}"
        area += f"M{left - 0.5:g} {bottom}L{path}V{bottom}z"
    grid = "".join(
        f'<line class="grid" x2="100%" y1="{y}" y2="{y}"/><text x="-6" y="{y + 4}" '
        f'text-anchor="end">{drawing.format_tick(tick, max_tick, format_value)}</text>'
        for tick, y in ((0, bottom), (max_tick, LINE_MARGIN))
    )
    return (
        f'{grid}<svg viewBox="0 0 {len(values)} {LINE_HEIGHT}" preserveAspectRatio="none">'
        f'<path class="area" d="{area}"/><path class="line" d="{line}"/></svg>'
    )


def render_share_row(shares: Sequence[Column]) -> str:
    """Return SVG elements for `shares`: the higher a column's share, the more opaque it is."""
    paths: dict[float, str] = {}
    for index, share in enumerate(shares):
        if share:
            opacity = MIN_SHARE_OPACITY + (1 - MIN_SHARE_OPACITY) * math.floor(share * 5) / 5
            paths[opacity] = paths.get(opacity, "") + f"M{index} 1h1v3h-1z"
    cells = "".join(f'<path class="cell" opacity="{o:.2f}" d="{d}"/>' for o, d in paths.items())
    return f'<svg viewBox="0 0 {len(shares)} 5" preserveAspectRatio="none">{cells}</svg>'


def _split_runs(values: Iterable[Column]) -> Iterator[list[tuple[int, float]]]:
    run: list[tuple[int, float]] = []
    for index, value in enumerate(values):
        if value is None:
            continue
        if run and index - run[-1][0] > MAX_JOINED_GAP:
            yield run
            run = []
        run.append((index, value))
    if run:
        yield run
