"""Whether a pin is in effect: whether a stream's calls go to a snapshot instead of its alias."""

from msgspec import field

from modeltap.detectors.base import Detector, DetectorSpec, Verdicts, get_example_trace_ids
from modeltap.records import Change, MetricDelta, Observation

MIN_UNPINNED_RUN = 25  # consecutive unpinned calls after which the pin counts as removed
BACKOFF_FACTOR, MAX_REQUIRED_RUN = 6, 250


class Pinning(Detector):
    """If some calls bypass the pin, as in a rollout, `required_run_length` backs off."""

    spec = DetectorSpec(name="pinning", kind="model_id", scope="pin")

    snapshot: str = ""  # of the latest pinned call, until the pin is removed
    response_model: str = field(default="", name="answered_by")
    run_length: int = field(default=0, name="run")  # negative for consecutive unpinned calls
    required_run_length: int = field(default=1, name="needed")

    @property
    def effective_snapshot(self) -> str:
        """The snapshot if all calls go to it, or else ""."""
        return self.snapshot if self.run_length >= self.required_run_length else ""

    def update_state(self, observation: Observation, alarm_rate: float) -> Verdicts:
        if not observation.pinned_to:
            backoff = min(BACKOFF_FACTOR * self.run_length, MAX_REQUIRED_RUN)
            self.required_run_length = max(self.required_run_length, backoff)
            self.run_length = min(self.run_length, 0) - 1
            if -self.run_length >= max(self.required_run_length, MIN_UNPINNED_RUN):
                self.snapshot, self.required_run_length = "", 1
            return
        is_new = not self.snapshot
        self.snapshot, self.response_model = observation.pinned_to, observation.response_model
        self.run_length = max(self.run_length, 0) + 1
        if is_new:
            yield Change(
                cause="app",
                began=observation.time,
                responses=1,
                what=f"a pin sends the calls to {observation.pinned_to}",
                moved=(
                    MetricDelta("request_model", observation.stream.model, observation.pinned_to),
                ),
                examples=get_example_trace_ids(observation),
            )
            yield "learned"

    def reset_baseline(self) -> None:
        """Do nothing: a finding closes on the call that opens it."""
