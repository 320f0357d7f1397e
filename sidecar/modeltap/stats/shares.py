"""A sequential test for an increase in the share of any value of a categorical variable.

It is the generalised likelihood ratio (GLR) test for a change in a Bernoulli parameter that is
unknown on both sides. The best change point is a vertex of the convex hull of the cumulative
count, so only about log(n) candidates are stored. That is FOCuS: Ward, Romano, Eckley and
Fearnhead, "A constant-per-iteration likelihood ratio test for online changepoint detection for
exponential family models", Statistics and Computing 34 (2024).
"""

from math import ceil, log
from typing import NamedTuple, Self

from msgspec import Struct

MIN_ODDS_RATIO, MIN_SHARE_INCREASE = 2, 0.01  # an increase must exceed both
# A value's first occurrence is one candidate in the life of a baseline, not one per sample, so its
# threshold does not depend on the sample rate. 5 samples of 5 reach it after 0 of 25.
FIRST_OCCURRENCE_THRESHOLD = 13.5
MIN_ALPHA = 1e-15
MAX_VALUES, MAX_CANDIDATES = 100, 32


class Proportion(NamedTuple):
    hits: int
    total: int

    @property
    def share(self) -> float:
        return self.hits / self.total


def compute_tolerated_share(share: float) -> float:
    """Return the upper limit of the indifference zone above `share`.

    >>> [round(compute_tolerated_share(share), 2) for share in (0, 0.1, 0.5)]
    [0.01, 0.18, 0.67]
    """
    scaled = MIN_ODDS_RATIO * share
    return max(share + MIN_SHARE_INCREASE, scaled / (scaled + 1 - share))


def compute_log_likelihood_ratio(before: Proportion, after: Proportion) -> float:
    """Return the smaller of the ratios against equal shares and against a tolerated increase.

    >>> round(compute_log_likelihood_ratio(Proportion(0, 25), Proportion(5, 5)), 2)
    13.52
    >>> compute_log_likelihood_ratio(Proportion(50_000, 100_000), Proportion(60_000, 100_000))
    0.0
    """
    tolerated_share = compute_tolerated_share(before.share)
    if after.share <= tolerated_share:
        return 0.0
    pooled_share = (before.hits + after.hits) / (before.total + after.total)
    return min(
        _compute_divergence(before, pooled_share) + _compute_divergence(after, pooled_share),
        _compute_divergence(after, tolerated_share),
    )


def _compute_divergence(sample: Proportion, share: float) -> float:
    cells = (sample.hits, share), (sample.total - sample.hits, 1 - share)
    return sum(count * log(count / sample.total / expected) for count, expected in cells if count)


class ChangePoint(Struct, frozen=True, array_like=True, gc=False):
    """An occurrence of a value, with the counts that precede it."""

    hits: int
    samples: int
    calls: int  # includes those that were not sampled
    time: float


class ValueCounter(Struct):
    hits: int = 0
    first_sample: int = 0  # the index of the value's first occurrence
    candidates: list[ChangePoint] = []  # the lower convex hull of (samples, hits)

    def add_candidate(self, point: ChangePoint) -> None:
        hull = self.candidates
        while len(hull) > 1 and not _is_convex(hull[-2], hull[-1], point):
            hull.pop()
        hull.append(point)
        if len(hull) > MAX_CANDIDATES:
            del hull[1]


def _is_convex(left: ChangePoint, middle: ChangePoint, right: ChangePoint) -> bool:
    left_slope = (middle.hits - left.hits) * (right.samples - middle.samples)
    return left_slope < (right.hits - middle.hits) * (middle.samples - left.samples)


class ShareTest(Struct):
    """The counts of each value since the baseline began.

    >>> test = ShareTest.from_counts({"a": 25})
    >>> for time in range(5):
    ...     test.add_sample("b", time, is_candidate=True)
    >>> test.find_change_point("b", alpha=1e-9)
    ChangePoint(hits=0, samples=25, calls=25, time=0)
    """

    counters: dict[str, ValueCounter] = {}  # least recently used first
    sample_count: int = 0
    call_count: int = 0

    @classmethod
    def from_counts(cls, counts: dict[str, int]) -> Self:
        total = sum(counts.values())
        return cls({value: ValueCounter(hits) for value, hits in counts.items()}, total, total)

    def get_counts(self) -> dict[str, int]:
        return {value: counter.hits for value, counter in self.counters.items()}

    def add_sample(self, value: str, time: float, *, is_candidate: bool) -> None:
        counter = self.counters.pop(value, None) or ValueCounter(first_sample=self.sample_count)
        if is_candidate and counter.hits < self.sample_count:
            point = ChangePoint(counter.hits, self.sample_count, self.call_count, time)
            counter.add_candidate(point)
        counter.hits += 1
        self.sample_count += 1
        self.call_count += 1
        self.counters[value] = counter
        if len(self.counters) > MAX_VALUES:
            del self.counters[next(iter(self.counters))]

    def find_change_point(self, value: str, alpha: float) -> ChangePoint | None:
        """Return where the share of `value` rose. `alpha` is this sample's false-alarm level."""
        counter, best_point, best_margin = self.counters[value], None, 0.0
        for point in counter.candidates:
            tolerated_share = compute_tolerated_share(point.hits / point.samples)
            if counter.hits - point.hits <= tolerated_share * (self.sample_count - point.samples):
                continue  # the ratio is 0; this shortcut is the common case
            before = Proportion(point.hits, point.samples)
            ratio = compute_log_likelihood_ratio(before, self.count_since(value, point))
            if ratio < FIRST_OCCURRENCE_THRESHOLD:
                continue
            margin = ratio + log(max(alpha, MIN_ALPHA)) if point.hits else ratio
            if margin > best_margin:
                best_point, best_margin = point, margin
        return best_point

    def count_since(self, value: str, point: ChangePoint) -> Proportion:
        return Proportion(self.counters[value].hits - point.hits, self.sample_count - point.samples)

    def estimate_counts_before(self, value: str, point: ChangePoint) -> dict[str, int]:
        """The count of `value` is exact. The other values keep their overall ratios."""
        others = {
            other: counter.hits
            for other, counter in self.counters.items()
            if other != value and counter.first_sample < point.samples
        }
        counts = scale_counts(others, point.samples - point.hits)
        return counts | {value: point.hits} if point.hits else counts


def scale_counts(counts: dict[str, int], total: int) -> dict[str, int]:
    """Scale `counts` to sum to `total`, rounding each one up."""
    current_total = sum(counts.values())
    return {value: ceil(count * total / current_total) for value, count in counts.items()}
