"""`fingerprint`: the baseline set of fingerprints has been replaced.

Providers serve one model from many builds at once, so one new value is no signal. The statistic
is coverage: the share of earlier calls whose fingerprint is still in use.
"""

import sys
from collections import Counter

from msgspec import field

from modeltap.detectors.base import Detector, DetectorSpec, Verdicts, get_example_trace_ids
from modeltap.records import Change, MetricDelta, Observation

RECENT_CALLS = 50
MIN_EARLIER_CALLS, EARLIER_CALLS = 20, 1000
CHECK_INTERVAL = 10
REPLACEMENT_CHECKS = RECENT_CALLS // CHECK_INTERVAL  # a slower decline is rotation
STABLE_COVERAGE = 0.5  # at or above this, the baseline set is stable
REPLACED_COVERAGE = 0.15  # below this, it has been replaced
MAX_LISTED = 3  # fingerprints of each set in a finding's summary


class Fingerprints(Detector):
    spec = DetectorSpec(name="fingerprints", kind="fingerprint")

    recent: list[tuple[str, float]] = []  # with their times
    earlier: list[str] = []
    remaining_checks: int = field(default=0, name="trust")  # in which a replacement is reported
    replaced: list[str] = []  # the baseline set, if a finding is open

    def __post_init__(self) -> None:
        self.earlier = [*map(sys.intern, self.earlier)]

    def update_state(self, observation: Observation, alarm_rate: float) -> Verdicts:
        if not observation.fingerprint:
            return
        # Interned strings take no memory when repeated, and compare by identity.
        self.recent.append((sys.intern(observation.fingerprint), observation.time))
        if len(self.recent) == RECENT_CALLS + CHECK_INTERVAL:
            # A change may have begun in these calls, so this check excludes them.
            boundary = [fingerprint for fingerprint, _ in self.recent[:CHECK_INTERVAL]]
            del self.recent[:CHECK_INTERVAL]
            if len(self.earlier) >= MIN_EARLIER_CALLS:
                yield from self._check_coverage(observation)
            self.earlier += boundary
            del self.earlier[:-EARLIER_CALLS]

    def reset_baseline(self) -> None:
        self.earlier, self.replaced, self.remaining_checks = [], [], 0

    def _check_coverage(self, observation: Observation) -> Verdicts:
        in_use = [fingerprint for fingerprint, _ in self.recent]
        coverage = _compute_coverage(self.earlier, in_use)
        if self.replaced and _compute_coverage(self.replaced, in_use) >= STABLE_COVERAGE:
            self.earlier, self.replaced = self.replaced, []
            yield "returned"
        elif coverage >= STABLE_COVERAGE:
            self.remaining_checks = REPLACEMENT_CHECKS
        elif self.remaining_checks and coverage < REPLACED_COVERAGE:
            if self.replaced:
                yield "superseded"
            # `earlier` is kept, so continuous rotation never becomes stable and is reported once.
            self.replaced, self.remaining_checks = self.earlier.copy(), 0
            before, after = _format_fingerprints(self.replaced), _format_fingerprints(in_use)
            yield Change(
                cause="gateway" if observation.fell_back else "provider",
                began=self.recent[0][1],
                responses=len(in_use),
                what=f"the usual fingerprints went from {before} to {after}",
                moved=(MetricDelta("fingerprints", before, after),),
                examples=get_example_trace_ids(observation),
            )
        elif self.remaining_checks:
            self.remaining_checks -= 1


def _compute_coverage(earlier: list[str], in_use: list[str]) -> float:
    if len(values := set(in_use)) == 1:  # the common case, at a fifth of the cost
        return earlier.count(in_use[0]) / len(earlier)
    return sum(map(values.__contains__, earlier)) / len(earlier)


def _format_fingerprints(fingerprints: list[str]) -> str:
    counts = Counter(fingerprints)
    most_common = ", ".join(fingerprint for fingerprint, _ in counts.most_common(MAX_LISTED))
    return (
        most_common
        if len(counts) <= MAX_LISTED
        else f"{most_common} and {len(counts) - MAX_LISTED} more"
    )
