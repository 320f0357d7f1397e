"""What notifiers send."""

from typing import Literal

from msgspec import Struct

from modeltap.records.finding import Finding, Outcome
from modeltap.records.observation import StreamKey

type EventType = Literal["opened", "updated", "closed"]
# `reattributed`: the incident's last open finding no longer has the cause `provider`.
type IncidentOutcome = Outcome | Literal["reattributed"]


class IncidentEvent(Struct, frozen=True, kw_only=True):
    """A transition of an incident, or a notice of an `unclear` finding."""

    id: str  # constant across retries and restarts
    type: EventType
    time: float
    incident: str  # "" for a notice
    began: float
    findings: tuple[Finding, ...]  # one per kind, the lead finding first
    streams: tuple[StreamKey, ...]  # the first of `stream_count` affected streams
    stream_count: int
    is_mitigated: bool = False
    changes: tuple[str, ...] = ()  # of `updated`: evidence names, "mitigated" or "unmitigated"
    outcome: IncidentOutcome | None = None
    is_test: bool = False

    @property
    def lead(self) -> Finding:
        return self.findings[0]
