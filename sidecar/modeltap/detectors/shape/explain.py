"""Describes a change: which statistics moved, for whom, and in which traces."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from modeltap.detectors.base import MAX_EXAMPLES
from modeltap.detectors.shape.evidence import compute_combined_scores
from modeltap.detectors.shape.labels import find_label_shift
from modeltap.detectors.shape.row import TOOL_RESULT, Row, Turn
from modeltap.detectors.shape.vectors import Blocks
from modeltap.features.signals import TOOL_USE_SIGNALS
from modeltap.features.sketch import FAMILIES, FAMILY_BITS
from modeltap.features.statistics import STATISTICS, format_percent
from modeltap.records import Cause, Change, MetricDelta

MIN_Z = 3
MAX_DELTAS, MAX_GROUPS = 3, 12
MIN_GROUP_ROWS = 8
MIN_STRUCTURE_SHIFT = 0.6  # the share of answers that gained or lost one layout hash


class _Shift(NamedTuple):
    rank: float
    delta: MetricDelta
    description: str


def explain_change(
    new: Sequence[Row], old: Sequence[Row], scores: np.ndarray, cause: Cause, leading: str
) -> Change:
    """`scores` give each row's similarity to the new rows: first those of `new`, then `old`."""
    shifts = sorted(_find_shifts(new, old), key=lambda shift: -shift.rank)[:MAX_DELTAS]
    is_tool_shift = any(shift.delta.name.startswith("tool:") for shift in shifts)
    if not is_tool_shift and (label := find_label_shift([*new, *old], len(new))):
        # Lengths and the like differ by label, so they would only repeat it.
        shifts = [_Shift(label.z, label.delta, label.description)]
    clauses = [shift.description for shift in shifts]
    if not is_tool_shift:
        clauses = [*_describe_structure_change(new, old), *clauses]
    clauses = clauses or [f"the {leading} of answers changed"]
    traced = [index for index in np.argsort(-scores[: len(new)]) if new[index].trace_id]
    typical = traced[len(traced) // 4 :]  # clearly of the new kind, but not outliers
    return Change(
        cause=cause,
        began=min(row.time for row in new),
        responses=sum(row.call_count for row in new),
        what=" and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]])),
        moved=tuple(shift.delta for shift in shifts),
        examples=tuple(new[index].trace_id for index in typical[:MAX_EXAMPLES]),
        affected=tuple(_find_affected_groups([*new, *old], scores, len(new))),
    )


def explain_newest(
    rows: Sequence[Row], answers: Blocks, changed: int, cause: Cause, leading: str
) -> Change:
    is_new = np.arange(len(rows)) < changed
    scores = compute_combined_scores(answers, is_new, ~is_new)
    return explain_change(rows[:changed], rows[changed:], scores, cause, leading)


def _find_shifts(new: Sequence[Row], old: Sequence[Row]) -> Iterator[_Shift]:
    """Ratios are summed within a conversation, so that the standard error allows for clustering."""
    rows = [*new, *old]
    turns = [turn for row in rows for turn in row.turns]
    weights = np.array([weight for row in rows for weight in (1, *[row.stride] * len(row.later))])
    starts = np.cumsum([0, *(1 + len(row.later) for row in rows[:-1])])
    for name, label, format_value, ratios in _measure_turns(turns):
        pairs = np.add.reduceat(np.array(ratios, float) * weights[:, None], starts)
        sides = pairs[len(new) :], pairs[: len(new)]
        if not all(side[:, 1].any() for side in sides):
            continue
        before, after = (float(side[:, 0].sum() / side[:, 1].sum()) for side in sides)
        overall = pairs[:, 0].sum() / pairs[:, 1].sum()
        spread = np.std(pairs[:, 0] - overall * pairs[:, 1]) / pairs[:, 1].mean()
        z = abs(after - before) / (spread * np.sqrt(1 / len(new) + 1 / len(old)) + 1e-9)
        exceeds_one_outlier = abs(after - before) * sides[1][:, 1].sum() >= 1.5 * pairs[:, 0].max()
        if z >= MIN_Z and exceeds_one_outlier and format_value(before) != format_value(after):
            description = f"{label} went from {format_value(before)} to {format_value(after)}"
            rank = np.inf if name == "turns_per_run" else z  # it is what an agent's owner pays for
            yield _Shift(rank, MetricDelta(name, before, after), description)


def _measure_turns(
    turns: Sequence[Turn],
) -> Iterator[tuple[str, str, Callable[[float], str], list[tuple[float, float]]]]:
    """Yield each statistic's name, label and format, and each turn's numerator and denominator."""
    shapes = [turn.shape for turn in turns]
    for statistic in STATISTICS:
        yield statistic.name, statistic.label, statistic.format, [*map(statistic.ratio, shapes)]
    follows_tool = [turn.role == TOOL_RESULT for turn in turns]
    for signal, measure in TOOL_USE_SIGNALS.items():
        yield (
            signal.name,
            signal.label,
            signal.format,
            [*map(measure, follows_tool, shapes, strict=True)],
        )
    for tool, _ in Counter(tool for turn in turns for tool in turn.tools).most_common(MAX_GROUPS):
        uses: list[tuple[float, float]] = [(tool in turn.tools, 1) for turn in turns]
        yield f"tool:{tool}", f"answers that call {tool}", format_percent, uses


def _describe_structure_change(new: Sequence[Row], old: Sequence[Row]) -> Iterator[str]:
    """Keys are the model's own text, so only their hashes are kept, in the layout family."""
    for flag, name in ("tool_calls", "tool calls"), ("json_valid", "JSON answers"):
        sides = [
            [turn.answer for row in rows for turn in row.turns if getattr(turn.shape, flag)]
            for rows in (new, old)
        ]
        if min(map(len, sides)) >= MIN_GROUP_ROWS:
            after, before = map(_compute_layout_shares, sides)
            if abs(after - before).max() > MIN_STRUCTURE_SHIFT:
                yield f"the keys or structure of {name} changed"


def _compute_layout_shares(sketches: Sequence[bytes]) -> np.ndarray:
    hashes = np.frombuffer(b"".join(sketches), "<u2")
    counts = np.bincount(hashes, minlength=1 << 16).reshape(-1, 1 << FAMILY_BITS)
    return np.asarray(counts[FAMILIES.index("layout")] / len(sketches))


def _find_affected_groups(rows: Sequence[Row], scores: np.ndarray, changed: int) -> Iterator[str]:
    """For each way of grouping rows, yield the group that shifted far more than the others."""
    median_size = float(np.median([row.question_chars for row in rows]))
    groupings: list[Callable[[Row], str]] = [
        lambda row: row.segment and f"segment {row.segment}",
        lambda row: row.language and f"questions in {row.language}",
        lambda row: (
            f"questions of {'over' if row.question_chars > median_size else 'up to'} "
            f"{median_size:,.0f} characters"
        ),
    ]
    is_new = np.arange(len(rows)) < changed
    for get_group in groupings:
        labels = np.array([get_group(row) for row in rows])
        excess_shifts = {}
        for label, count in Counter(labels[:changed].tolist()).most_common(MAX_GROUPS):
            member = labels == label
            cells = [
                scores[group & age] for group in (member, ~member) for age in (is_new, ~is_new)
            ]
            if label and min(count, *map(len, cells)) >= MIN_GROUP_ROWS:
                inside, outside = (cells[i].mean() - cells[i + 1].mean() for i in (0, 2))
                error = np.sqrt(sum(cell.var(ddof=1) / len(cell) for cell in cells))
                if outside < inside / 3 and inside - outside > MIN_Z * error:
                    excess_shifts[label] = inside - outside
        if excess_shifts:
            yield max(excess_shifts, key=excess_shifts.__getitem__)
