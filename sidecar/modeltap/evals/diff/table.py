"""The shape table: summary statistics of each run's answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from modeltap.evals.diff.pairs import Output, Pair
from modeltap.features.statistics import STATISTICS, Statistic, format_percent

ALWAYS_SHOWN = "hedges", "refusals", "figures", "direct_openings"
MIN_RELATIVE_CHANGE = 0.25  # other statistics are shown if they change by this fraction


@dataclass(frozen=True)
class Row:
    name: str
    label: str
    before: float | None  # None if the statistic's denominator is 0
    after: float | None
    format: Callable[[float], str]

    @property
    def cells(self) -> list[str]:
        return [
            self.label,
            *("-" if v is None else self.format(v) for v in (self.before, self.after)),
        ]


def build_table(pairs: Sequence[Pair]) -> list[Row]:
    if not pairs:
        return []
    old, new = [pair.before for pair in pairs], [pair.after for pair in pairs]
    rows = {
        s.name: Row(
            s.name, s.label, _compute_statistic(s, old), _compute_statistic(s, new), s.format
        )
        for s in STATISTICS
    }
    format_length = rows.pop("length").format
    lengths = [median(output.shape.chars for output in side) for side in (old, new)]
    checked = [pair for pair in pairs if pair.has_checks]
    pass_rates = (
        _compute_pass_rate([p.before for p in checked]),
        _compute_pass_rate([p.after for p in checked]),
    )
    return [
        Row("median_length", "median length", lengths[0], lengths[1], format_length),
        *(rows.pop(name) for name in ALWAYS_SHOWN),
        Row("checks_passed", "checks passed", *pass_rates, format_percent),
        *filter(_has_changed, rows.values()),
    ]


def _compute_statistic(statistic: Statistic, outputs: Sequence[Output]) -> float | None:
    numerator, denominator = map(
        sum, zip(*(statistic.ratio(o.shape) for o in outputs), strict=True)
    )
    return numerator / denominator if denominator else None


def _compute_pass_rate(outputs: Sequence[Output]) -> float | None:
    return sum(not output.failures for output in outputs) / len(outputs) if outputs else None


def _has_changed(row: Row) -> bool:
    low, high = sorted((row.before or 0, row.after or 0))
    return high - low > max(MIN_RELATIVE_CHANGE * high, 0.05)
