"""Fisher's exact test and Wilson's interval for pass counts, and false discovery rate control."""

from collections.abc import Sequence
from math import comb, lgamma, sqrt
from typing import NamedTuple

Z_95 = 1.959964  # the two-sided 95% quantile of the normal distribution


class PassCount(NamedTuple):
    passed: int = 0
    calls: int = 0  # answered calls only

    def compute_one_sided_p_value(self, other: PassCount) -> float:
        """Return the p-value for this pass rate being lower than `other`'s.

        >>> PassCount(1, 4).compute_one_sided_p_value(PassCount(3, 4)) == 17 / 70
        True
        """
        weights = self._compute_weights(other)
        return sum(weights[: self.passed + 1]) / sum(weights)

    def compute_two_sided_p_value(self, other: PassCount) -> float:
        """Return the p-value for the two pass rates being different.

        >>> PassCount(1, 4).compute_two_sided_p_value(PassCount(3, 4)) == 34 / 70
        True
        """
        weights = self._compute_weights(other)
        return sum(weight for weight in weights if weight <= weights[self.passed]) / sum(weights)

    def compute_log_combinations(self) -> float:
        """Return the logarithm of the number of ways to choose the calls that passed.

        >>> round(PassCount(2, 4).compute_log_combinations(), 4)  # log(6)
        1.7918
        """
        failed = self.calls - self.passed
        return lgamma(self.calls + 1) - lgamma(self.passed + 1) - lgamma(failed + 1)

    def compute_wilson_interval(self) -> tuple[float, float]:
        """Return the 95% score interval for the pass rate (Wilson, 1927).

        >>> [round(bound, 4) for bound in PassCount(81, 263).compute_wilson_interval()]
        [0.2553, 0.3662]
        """
        variance = self.passed * (self.calls - self.passed) / self.calls
        center, radius = self.passed + Z_95**2 / 2, Z_95 * sqrt(variance + Z_95**2 / 4)
        total = self.calls + Z_95**2
        return max((center - radius) / total, 0.0), min((center + radius) / total, 1.0)

    def _compute_weights(self, other: PassCount) -> list[int]:
        """Return the hypergeometric weights of 0, 1, 2... passes in this sample."""
        passes, calls = sum_counts([self, other])
        possible = range(min(passes, self.calls) + 1)
        return [comb(passes, n) * comb(calls - passes, self.calls - n) for n in possible]

    def __str__(self) -> str:
        return f"{self.passed:,} of {self.calls:,}" if self.calls else "-"


def sum_counts(counts: Sequence[PassCount]) -> PassCount:
    return PassCount(*map(sum, zip(*counts, strict=True)))


def find_discoveries(p_values: Sequence[float], alpha: float) -> list[int]:
    """Return the indexes that the Benjamini-Hochberg procedure selects, by ascending p-value.

    >>> find_discoveries([0.03, 0.5, 0.02], 0.05), find_discoveries([0.04, 0.5, 0.02], 0.05)
    ([2, 0], [])
    """
    order = sorted(range(len(p_values)), key=p_values.__getitem__)
    ranks = [
        rank
        for rank, index in enumerate(order, 1)
        if p_values[index] <= alpha * rank / len(p_values)
    ]
    return order[: max(ranks, default=0)]
