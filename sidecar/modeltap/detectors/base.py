"""The interface of a detector."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from msgspec import Struct

from modeltap.records import Change, Kind, Observation, Outcome

type Verdicts = Iterator[Change | Outcome]

MAX_EXAMPLES = 3


@dataclass(frozen=True, kw_only=True)
class DetectorSpec:
    name: str  # stored: it keys the detector's state and open finding, and is hashed into its IDs
    kind: Kind
    state_version: int = 1  # to raise it, implement `migrate_state`
    scope: Literal["stream", "route", "pin"] = "stream"  # a route's detector spans its models
    # Pinned calls say nothing of the alias. `separate` gives them an instance of their own.
    pinned_calls: Literal["skip", "include", "separate"] = "skip"
    mitigated_by_pin: bool = False
    reads_errors: bool = False  # whether it receives failed calls
    reads_embeddings: bool = True
    # If set, a `provider` change is checked as it opens against the requests that the shape
    # detector holds. If an edit or a shift in traffic explains it, it is reported so and learned.
    checked_against_requests: bool = False
    onset_error_rows: int = 8  # how far the onset can be from the edit that caused the change
    # The signals that any shift in requests can explain, not only a new kind, up to what value.
    subject_limits: Mapping[str, float] = frozendict()
    tool_result_signals: frozenset[str] = frozenset()  # which a change in tool results can explain
    leads_shared_finding: bool = False  # its description replaces those of the others
    alarm_share: float = 0  # of the false-alarm budget

    @property
    def shares_finding(self) -> bool:
        """Several detectors test the answers' distribution, and one change is one finding."""
        return self.kind == "shape"


class Detector(Struct):
    """An online detector. It is its own state, does no I/O and reads no clock."""

    spec: ClassVar[DetectorSpec]

    @classmethod
    def migrate_state(cls, version: int, state: dict[str, Any]) -> dict[str, Any]:
        """Convert the fields stored under an older `state_version`. Omitted ones get defaults."""
        raise NotImplementedError

    def get_exclusion_reason(self, observation: Observation) -> str:
        """Return why the call is not to be judged, or "". Called once, before `update_state`."""
        return ""

    def update_state(self, observation: Observation, alarm_rate: float) -> Verdicts:
        """Yield a `Change` to open or update the finding, and an `Outcome` to close it.

        `alarm_rate` is this detector's allowed number of false alarms per second.
        """
        raise NotImplementedError

    def reset_baseline(self) -> None:
        """Make the behaviour of the open finding the baseline."""
        raise NotImplementedError

    def discard_history(self, before: float) -> None:
        """Relearn from `before` on: another detector's finding, which began then, was accepted."""
        self.reset_baseline()


def get_example_trace_ids(observation: Observation) -> tuple[str, ...]:
    return (observation.trace_id,) if observation.trace_id else ()
