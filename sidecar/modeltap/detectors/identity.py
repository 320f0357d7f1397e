"""`model_id`: the shares of the model IDs have changed. Each detector covers one cause."""

from typing import Any

from msgspec import to_builtins

from modeltap.detectors.base import DetectorSpec, Verdicts
from modeltap.detectors.shares.detector import MAX_DEPLOYMENTS, ShareDetector
from modeltap.detectors.shares.migration import list_ids_with_status, migrate_tracker
from modeltap.detectors.shares.shift import Shift
from modeltap.detectors.shares.tracker import is_same_id
from modeltap.records import Cause, Observation
from modeltap.stats.shares import MAX_VALUES, ShareTest

MIN_REPLACEMENT_CALLS, MIN_REPLACEMENT_SHARE = 10, 0.5  # of a newly requested model


class ModelIdDetector(ShareDetector):
    metric_name, subject = "response_model", "the model that answers"

    @classmethod
    def migrate_state(cls, version: int, state: dict[str, Any]) -> dict[str, Any]:
        stored = state["deployments"] if "deployments" in state else {"": state["names"]}
        trackers = {key: migrate_tracker(tracker) for key, tracker in stored.items()}
        detector = cls(trackers=trackers, examples=state["examples"])
        detector.migrate_fields(state)
        causes = {detector.get_cause(shift) for shift in detector.get_shifts()} - {None}
        detector.open_cause = "provider" if "provider" in causes else next(iter(causes), None)
        fields: dict[str, Any] = to_builtins(detector)
        return fields

    def migrate_fields(self, state: dict[str, Any]) -> None:
        """Set the subclass's own fields from the `state` of version 1."""


class ResponseModel(ModelIdDetector):
    """Changes within a deployment, which the provider made unless the request asked for them."""

    spec = DetectorSpec(
        name="answering",
        kind="model_id",
        state_version=2,
        pinned_calls="separate",
        mitigated_by_pin=True,
        alarm_share=0.05,
    )

    def update_state(self, observation: Observation, alarm_rate: float) -> Verdicts:
        if observation.response_model and not observation.fell_back:
            yield from self.track_value(
                observation.response_model, observation, alarm_rate, observation.deployment
            )

    def get_cause(self, shift: Shift) -> Cause | None:
        if shift.is_requested:
            return "app"
        if shift.is_confirmed:
            return "provider"
        # Wait for a baseline ID to recur, so that a repointed alias is never reported as `unclear`.
        return "unclear" if shift.idle_call_count or shift.proportion.share < 1 else None

    def is_current_model(self, model_id: str) -> bool:
        """Return whether the alias has shifted to `model_id`, or else whether it is the main ID."""
        current_ids = [
            value for shift in self.get_shifts() if shift.is_confirmed for value in shift.values
        ] or [
            max(counts, key=counts.__getitem__)
            for tracker in self.trackers.values()
            if (counts := tracker.test.get_counts())
        ]
        return any(is_same_id(model_id, current_id) for current_id in current_ids)


class Rerouting(ModelIdDetector):
    """The gateway fell back, or chose a deployment that has another model.

    A deployment is counted under a constant label, because `ResponseModel` tests changes within it.
    """

    spec = DetectorSpec(name="rerouting", kind="model_id", state_version=2)
    learns_shifts = True

    # Each deployment's label and latest model ID, least recently used first.
    deployments: dict[str, tuple[str, str]] = {}
    latest_model_id: str = ""

    def update_state(self, observation: Observation, alarm_rate: float) -> Verdicts:
        if not (model_id := _get_served_model(observation)):
            return
        self.latest_model_id = model_id
        if observation.fell_back:
            label = self._find_label(model_id)
        else:
            previous = self.deployments.pop(observation.deployment, None)
            label = previous[0] if previous else self._find_label(model_id)
            self.deployments[observation.deployment] = label, model_id
            if len(self.deployments) > MAX_DEPLOYMENTS:
                del self.deployments[next(iter(self.deployments))]
        yield from self.track_value(label, observation, alarm_rate)

    def get_cause(self, shift: Shift) -> Cause | None:
        return "app" if shift.is_requested else "gateway"

    def format_value(self, value: str) -> str:
        return dict(self.deployments.values()).get(value, value)

    def migrate_fields(self, state: dict[str, Any]) -> None:
        self.latest_model_id = state["names"]["latest"]
        self.deployments = {key: (value, value) for key, value in state["answers_as"].items()}
        tracker = self.trackers[""]
        if len(self.deployments) == 1 and not tracker.shift:  # its IDs now share one label
            tracker.test = ShareTest.from_counts(
                dict.fromkeys(state["answers_as"].values(), state["names"]["calls"])
            )

    def _find_label(self, model_id: str) -> str:
        labels = (
            label for label, known in self.deployments.values() if is_same_id(known, model_id)
        )
        return next(labels, model_id)


class RequestedModel(ModelIdDetector):
    """The application asks for another model, such as a library's new default."""

    spec = DetectorSpec(
        name="requested", kind="model_id", state_version=2, scope="route", reads_embeddings=False
    )
    metric_name, subject = "request_model", "the model that is asked for"
    learns_shifts = True

    former_models: list[str] = []  # going back to one is not reported, as batch jobs alternate

    def update_state(self, observation: Observation, alarm_rate: float) -> Verdicts:
        if not observation.stream.model:
            return
        shifts = self.get_shifts()
        for verdict in self.track_value(observation.stream.model, observation, alarm_rate):
            if verdict == "learned" and shifts:
                models = [*self.former_models, *shifts[0].baseline, *shifts[0].values]
                self.former_models = list(dict.fromkeys(models))[-MAX_VALUES:]
            yield verdict

    def get_cause(self, shift: Shift) -> Cause | None:
        is_replacement = (
            shift.is_confirmed
            and not shift.min_idle_call_count  # a recurring batch job is reported once
            and shift.hit_count >= MIN_REPLACEMENT_CALLS
            and shift.proportion.share >= MIN_REPLACEMENT_SHARE
        )
        is_new = shift.values[0] not in self.former_models
        return "app" if self.open_cause or (is_replacement and is_new) else None

    def migrate_fields(self, state: dict[str, Any]) -> None:
        self.former_models = list_ids_with_status(state["names"], "retired")
        self.open_cause = "app" if state["names"]["visit"] else None


def _get_served_model(observation: Observation) -> str:
    """A gateway that echoes the alias still identifies the deployment that answered."""
    if observation.deployment and observation.response_model in ("", observation.stream.model):
        return f"deployment {observation.deployment}"
    return observation.response_model
