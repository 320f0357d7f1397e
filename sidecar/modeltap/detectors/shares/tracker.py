"""Runs the share test on a sequence of calls, and opens and closes its shifts."""

from collections import Counter

from msgspec import Struct, field

from modeltap.detectors.requested_backends import RequestedBackends
from modeltap.detectors.shares.shift import STRAY_MAX_CALLS, Shift
from modeltap.records import Observation, Outcome
from modeltap.stats.shares import (
    FIRST_OCCURRENCE_THRESHOLD,
    MAX_VALUES,
    ChangePoint,
    Proportion,
    ShareTest,
    compute_log_likelihood_ratio,
    scale_counts,
)

BASELINE_CALLS = 25  # no change point is earlier than this
# A shift that recurs within FLAP_CALLS must be absent FLAP_FACTOR times as long to return again.
FLAP_CALLS, FLAP_FACTOR = 1000, 6


def is_same_id(first: str, second: str) -> bool:
    """Ignore a vendor prefix that only one of the two has.

    >>> is_same_id("vendor/model-x", "model-x"), is_same_id("vendor/model-x", "other/model-x")
    (True, False)
    """
    return first == second or first.endswith(f"/{second}") or second.endswith(f"/{first}")


class ShareTracker(Struct):
    """A router can keep a conversation on one model, so only its first call is a sample."""

    test: ShareTest = field(default_factory=ShareTest)  # it restarts when a shift is confirmed
    shift: Shift | None = None
    accepted: list[str] = []  # values whose share may rise unreported
    requested_backends: RequestedBackends = field(default_factory=RequestedBackends)
    sample_time: float = 0
    returned_values: list[str] = []  # of the shift whose return restarted `test`
    returned_call_index: int = 0  # the end of that shift, on the scale of `test.call_count`

    def resolve_value(self, value: str) -> str:
        """Return the spelling under which `value` is counted."""
        if value in self.test.counters:
            return value
        shifted = [*self.shift.values, *self.shift.baseline] if self.shift else []
        known_values = *self.test.counters, *shifted, *self.accepted
        return next((known for known in known_values if is_same_id(known, value)), value)

    def add_call(self, value: str, observation: Observation, alarm_rate: float) -> Outcome | None:
        """Return the outcome of the shift that this call closed, if any."""
        self.requested_backends.add_call(observation)
        if is_new := value not in self.test.counters:
            self._add_new_value(value, observation)
        point = None
        if is_new or not observation.turn_index:
            is_candidate = self.test.call_count >= BASELINE_CALLS
            self.test.add_sample(value, observation.time, is_candidate=is_candidate)
            alpha = alarm_rate * (observation.time - self.sample_time)
            self.sample_time = max(self.sample_time, observation.time)
            point = self.test.find_change_point(value, alpha)
        else:
            self.test.call_count += 1
        if self.shift:
            self._update_shift(self.shift, value, observation, is_new=is_new)
            point = point or self._find_switch_point(self.shift, value)
        return self._confirm_shift(value, point) if point else self._close_finished_shift()

    def learn_shift(self) -> None:
        """Make the current shares the baseline, filled up so that the next change is detectable."""
        shift, self.shift = self.shift, None
        missing_count = BASELINE_CALLS - self.test.sample_count
        if shift and shift.is_confirmed and missing_count > 0:
            hit_count = round(missing_count * shift.proportion.share)
            counts = Counter(self.test.get_counts()) + Counter({shift.values[0]: hit_count})
            if hit_count < missing_count:
                counts.update(scale_counts(shift.baseline, missing_count - hit_count))
            self.test = ShareTest.from_counts(counts)

    def _add_new_value(self, value: str, observation: Observation) -> None:
        has_baseline = self.test.call_count >= BASELINE_CALLS
        if self.shift:
            if value not in self.shift.baseline and not (self.shift.is_confirmed and has_baseline):
                self.shift.add_value(value)
        elif has_baseline and value not in self.accepted and len(self.test.counters) < MAX_VALUES:
            self.shift = Shift(
                values=[value],
                baseline=self.test.get_counts(),
                began=observation.time,
                is_requested=self.requested_backends.has_changed(1),
                conversation=observation.conversation,
            )

    def _update_shift(
        self, shift: Shift, value: str, observation: Observation, *, is_new: bool
    ) -> None:
        if observation.turn_index and value in shift.values and value not in shift.baseline:
            is_first_call = is_new and not shift.is_confirmed
            predates_shift = observation.conversation < shift.conversation
            shift.splits_conversation |= is_first_call or predates_shift
        shift.add_call(value, is_sample=not observation.turn_index)
        if shift.is_requested and shift.call_count == BASELINE_CALLS:  # recheck on more calls
            shift.is_requested = self.requested_backends.has_changed(shift.call_count)

    def _find_switch_point(self, shift: Shift, value: str) -> ChangePoint | None:
        """Count every call as a sample if a new value took over in mid-conversation."""
        if shift.is_confirmed or not shift.splits_conversation or shift.proportion.share < 1:
            return None
        before = Proportion(0, self.test.call_count - shift.call_count)
        if compute_log_likelihood_ratio(before, shift.proportion) < FIRST_OCCURRENCE_THRESHOLD:
            return None
        return next(iter(self.test.counters[value].candidates), None)

    def _confirm_shift(self, value: str, point: ChangePoint) -> Outcome | None:
        previous, test = self.shift, self.test
        returned_values, self.returned_values = self.returned_values, []
        self.test = ShareTest()
        baseline = test.estimate_counts_before(value, point)
        is_superseding = False
        if previous and previous.is_confirmed:
            if value in previous.values or value in previous.baseline:
                return None  # the same rollout, or its rollback
            baseline, is_superseding = previous.baseline, True
        elif value in self.accepted:
            self.shift = None
            return "learned" if previous else None

        call_count = test.call_count - point.calls
        hit_count = round(test.count_since(value, point).share * call_count)
        gap = point.calls - self.returned_call_index
        is_flapping = value in returned_values and gap < FLAP_CALLS
        new_values = [
            other
            for other, counter in test.counters.items()
            if other != value and other not in baseline and counter.first_sample >= point.samples
        ]
        hit_count += sum(test.counters[other].hits for other in new_values)
        self.accepted = []
        self.shift = Shift(
            values=[value, *new_values],
            baseline=baseline,
            began=point.time,
            is_confirmed=True,
            is_requested=self.requested_backends.has_changed(call_count),
            conversation=previous.conversation if previous else 0,
            splits_conversation=bool(previous and previous.splits_conversation),
            hit_count=min(hit_count, call_count),
            call_count=call_count,
            min_idle_call_count=FLAP_FACTOR * gap if is_flapping else 0,
        )
        return "superseded" if is_superseding else None

    def _close_finished_shift(self) -> Outcome | None:
        if not (shift := self.shift):
            return None
        if shift.has_returned:
            self.shift = None
            if shift.is_confirmed:
                self.test = ShareTest.from_counts(shift.baseline)
                self.test.call_count += BASELINE_CALLS  # the baseline may be a few conversations
                self.returned_values = [
                    value for value in shift.values if value not in shift.baseline
                ]
                self.returned_call_index = self.test.call_count - shift.idle_call_count
            return "returned"
        if not shift.is_confirmed and shift.call_count >= STRAY_MAX_CALLS:
            self.shift = None
            return "learned"
        return None
