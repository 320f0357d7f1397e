"""`fingerprint`: the shares of the serving hosts, tiers, speeds or regions have changed."""

from modeltap.detectors.base import DetectorSpec, Verdicts
from modeltap.detectors.shares.detector import ShareDetector
from modeltap.detectors.shares.shift import Shift
from modeltap.detectors.shares.tracker import BASELINE_CALLS
from modeltap.records import Cause, Observation


class Backend(ShareDetector):
    spec = DetectorSpec(name="backend", kind="fingerprint")
    metric_name, subject = "backend", "the backend"

    def update_state(self, observation: Observation, alarm_rate: float) -> Verdicts:
        if observation.backend and not observation.fell_back:
            yield from self.track_value(
                observation.backend, observation, alarm_rate, observation.deployment
            )

    def get_cause(self, shift: Shift) -> Cause | None:
        if not shift.is_confirmed or shift.hit_count < BASELINE_CALLS:
            return None
        return "app" if shift.is_requested else "provider"
