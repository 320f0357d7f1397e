"""Turns the shifts of one or more trackers into one finding."""

from collections import Counter
from typing import ClassVar

from modeltap.detectors.base import MAX_EXAMPLES, Detector, Verdicts, get_example_trace_ids
from modeltap.detectors.shares.shift import Shift
from modeltap.detectors.shares.tracker import BASELINE_CALLS, ShareTracker
from modeltap.records import Cause, Change, MetricDelta, Observation, Outcome

MAX_DEPLOYMENTS = 32
MAX_LISTED_VALUES = 3
CAUSE_PRECEDENCE: tuple[Cause, ...] = "provider", "app", "gateway", "unclear"


class ShareDetector(Detector):
    """Each deployment is compared only with itself."""

    metric_name: ClassVar[str]
    subject: ClassVar[str]
    learns_shifts: ClassVar[bool] = False  # otherwise only those that the application requested

    trackers: dict[str, ShareTracker] = {}  # by deployment, least recently used first
    open_cause: Cause | None = None
    examples: tuple[str, ...] = ()

    def get_cause(self, shift: Shift) -> Cause | None:
        """Return None if `shift` is not to be reported."""
        raise NotImplementedError

    def format_value(self, value: str) -> str:
        return value

    def get_shifts(self) -> list[Shift]:
        shifts = (tracker.shift for tracker in self.trackers.values() if tracker.shift)
        return sorted(shifts, key=lambda shift: shift.began)

    def reset_baseline(self) -> None:
        """This also covers the calls and deployments that a rollout has yet to reach."""
        values = _list_values([shift for shift in self.get_shifts() if shift.is_confirmed])
        for tracker in self.trackers.values():
            tracker.learn_shift()
            tracker.accepted = values.copy()
        self.open_cause, self.examples = None, ()

    def track_value(
        self, value: str, observation: Observation, alarm_rate: float, deployment: str = ""
    ) -> Verdicts:
        if not (tracker := self._get_tracker(deployment)):
            return
        value = tracker.resolve_value(value)
        outcome = tracker.add_call(value, observation, alarm_rate / len(self.trackers))
        shift = tracker.shift
        if outcome == "superseded":  # once, however many deployments change
            if sum(value in other.values for other in self.get_shifts()) == 1:
                yield from self._close_finding(outcome)
        elif outcome:
            yield from self._close_resolved_finding(outcome)
        if not shift:
            return
        if is_hit := value in shift.values:
            self.examples = (self.examples + get_example_trace_ids(observation))[:MAX_EXAMPLES]
        causes = list(map(self.get_cause, self.get_shifts()))
        cause = next((cause for cause in CAUSE_PRECEDENCE if cause in causes), None)
        if cause and (is_hit or cause != self.open_cause):
            self.open_cause = cause
            yield self._build_change(cause)
        if shift.hit_count >= BASELINE_CALLS and (self.learns_shifts or shift.is_requested):
            tracker.learn_shift()
            yield from self._close_resolved_finding("learned")

    def _get_tracker(self, deployment: str) -> ShareTracker | None:
        """At MAX_DEPLOYMENTS, evict the least recently used tracker that has no shift."""
        trackers = self.trackers
        if deployment not in trackers and len(trackers) >= MAX_DEPLOYMENTS:
            evicted = next((key for key, tracker in trackers.items() if not tracker.shift), None)
            if evicted is None:
                return None
            del trackers[evicted]
        tracker = trackers.pop(deployment) if deployment in trackers else ShareTracker()
        trackers[deployment] = tracker
        return tracker

    def _close_resolved_finding(self, outcome: Outcome) -> Verdicts:
        if not (self.open_cause and self.open_cause in map(self.get_cause, self.get_shifts())):
            yield from self._close_finding(outcome)

    def _close_finding(self, outcome: Outcome) -> Verdicts:
        was_open, self.open_cause, self.examples = self.open_cause, None, ()
        if was_open:
            yield outcome

    def _build_change(self, cause: Cause) -> Change:
        shifts = [shift for shift in self.get_shifts() if self.get_cause(shift) == cause]
        first = shifts[0]
        baseline_values = [value for value, _ in Counter(first.baseline).most_common()]
        before, after = map(self._format_values, (baseline_values, _list_values(shifts)))
        summary = f"{self.subject} went from {before} to {after}"
        if len(baseline_values) > 1 and (first.baseline_share or first.proportion.share < 1):
            shares = f"{first.baseline_share:.1%} to {first.proportion.share:.1%}"
            summary = f"the share of calls where {self.subject} is {after} went from {shares}"
        return Change(
            cause=cause,
            began=first.began,
            responses=sum(shift.hit_count for shift in shifts),
            what=summary,
            moved=(MetricDelta(self.metric_name, before, after),),
            examples=self.examples,
        )

    def _format_values(self, values: list[str]) -> str:
        return ", ".join(map(self.format_value, values[:MAX_LISTED_VALUES]))


def _list_values(shifts: list[Shift]) -> list[str]:
    return list(dict.fromkeys(value for shift in shifts for value in shift.values))
