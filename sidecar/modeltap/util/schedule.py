"""Due time, retry backoff and staleness of a recurring job."""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace

INITIAL_BACKOFF_SECONDS = 300  # doubled after each failure
GRACE_SECONDS = 3600  # time allowed for a run to finish or be retried


class Schedule(Struct, frozen=True, kw_only=True):
    """Persistent, clock-free job state. `interval` is the time between runs, in seconds.

    >>> schedule = Schedule(since=0).record_attempt(0).record_success(10)
    >>> schedule.get_due_time(7200)
    7210
    >>> schedule.is_stale(7200, now=10_000), schedule.is_stale(7200, now=11_000)
    (False, True)
    >>> schedule.record_attempt(7210).record_attempt(7510).get_due_time(7200)
    8110
    """

    since: float  # when the job was enabled
    succeeded: float | None = None
    attempted: float = 0
    failures: int = 0  # consecutive

    def record_attempt(self, now: float) -> Self:
        """Count the attempt as failed until `record_success`, so that a crash loop backs off."""
        return replace(self, attempted=now, failures=self.failures + 1)

    def record_success(self, now: float) -> Self:
        return replace(self, succeeded=now, failures=0)

    def get_earliest_attempt(self, interval: float) -> float:
        """Return the earliest time at which backoff allows an attempt, scheduled or not."""
        if not self.failures:
            return self.attempted
        return self.attempted + min(INITIAL_BACKOFF_SECONDS << min(self.failures - 1, 16), interval)

    def get_due_time(self, interval: float) -> float:
        return max(self._get_expected_time(interval), self.get_earliest_attempt(interval))

    def is_stale(self, interval: float, now: float) -> bool:
        return now > self._get_expected_time(interval) + min(interval, GRACE_SECONDS)

    def _get_expected_time(self, interval: float) -> float:
        return self.since if self.succeeded is None else self.succeeded + interval
