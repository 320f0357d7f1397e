"""A test for an event that has come to affect most calls, and for longer than a burst does.

It is Page's CUSUM (1954). A stream whose baseline has bursts needs a longer run.
"""

from msgspec import Struct

MIN_SCORE = 20  # so at least this many independent trials are affected
# The excess of flagged over clean calls must reach MIN_EXCESS, plus BURST_FACTOR times the largest
# excess of an earlier burst.
MIN_EXCESS, BURST_FACTOR = 80, 2


class OutageTest(Struct, array_like=True, gc=False):
    score: float = 0  # positive during a burst
    excess: int = 0  # in this burst
    peak_excess: int = 0  # in this burst, while `score` was at least MIN_SCORE
    baseline_excess: int = 0  # the largest `peak_excess` of earlier bursts

    def add_call(self, baseline_rate: float, *, is_flagged: bool, is_trial: bool) -> bool:
        """Return whether the current burst is an outage."""
        step = 1 if is_flagged else -1
        self.excess += step
        if is_trial:
            self.score += step - baseline_rate
        if self.score <= 0:
            self.baseline_excess = max(self.baseline_excess, self.peak_excess)
            self.discard_burst()
        elif self.score >= MIN_SCORE:
            self.peak_excess = max(self.peak_excess, self.excess)
        return self.peak_excess >= MIN_EXCESS + BURST_FACTOR * self.baseline_excess

    def discard_burst(self) -> None:
        self.score = self.excess = self.peak_excess = 0

    def decay_baseline(self) -> None:
        self.baseline_excess //= 2
