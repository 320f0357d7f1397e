"""Change point detection on each case's pass rate."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from modeltap.stats.proportions import PassCount, find_discoveries, sum_counts

FALSE_DISCOVERY_RATE = 0.05


class ChangePoint(NamedTuple):
    p: float
    split_index: int  # the index of the first count after the change
    before: PassCount
    after: PassCount


def find_change_points(cases: Mapping[str, Sequence[PassCount]]) -> dict[str, ChangePoint]:
    """Return each case's best split, if it is significant after correction for the case count."""
    points = [
        (name, point) for name, counts in cases.items() if (point := _find_best_split(counts))
    ]
    return dict(
        points[index]
        for index in find_discoveries([point.p for _, point in points], FALSE_DISCOVERY_RATE)
    )


def _find_best_split(counts: Sequence[PassCount]) -> ChangePoint | None:
    total = sum_counts(counts)
    if total.passed in (0, total.calls) or len(counts) < 2:
        return None
    splits = [
        (index, old, PassCount(total.passed - old.passed, total.calls - old.calls))
        for index, old in enumerate(accumulate(counts[:-1], lambda *pair: sum_counts(pair)), 1)
    ]

    def compute_log_probability(split: tuple[int, PassCount, PassCount]) -> float:
        _, old, new = split
        arrangements = old.compute_log_combinations() + new.compute_log_combinations()
        return arrangements - total.compute_log_combinations()

    # Only the least probable split is tested: an exact test of each would take quadratic time.
    index, old, new = min(splits, key=compute_log_probability)
    return ChangePoint(new.compute_two_sided_p_value(old) * len(splits), index, old, new)
