"""The permanent record of an incident."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from modeltap.records.finding import Finding
from modeltap.records.incident_event import IncidentOutcome

MAX_ACTOR_CHARS = 100

type Action = Literal[
    "opened",
    "reopened",
    "closed",
    "mitigated",  # a pin is in effect on all of the incident's streams
    "unmitigated",
    "acknowledged",
    "noted",
    "pinned",
    "unpinned",
    "accepted",
    "accept_undone",
]
# The name that a request states. Tokens are shared, so it is not authenticated.
type Actor = Annotated[str, Meta(max_length=MAX_ACTOR_CHARS)]


class TimelineEntry(Struct, frozen=True, kw_only=True):
    time: float
    action: Action
    actor: str = ""  # "" if modeltap observed it, or the request gave no name
    finding: str = ""  # the ID of the finding, for `accepted` and `accept_undone`
    text: str = ""  # a note, a pin's snapshot, or the outcome of `closed`
    link: str = ""  # a note's http or https URL


class IncidentRecord(Struct, frozen=True, kw_only=True):
    id: str
    opened: float
    closed: float | None = None
    outcome: IncidentOutcome | None = None
    is_mitigated: bool = False
    acknowledgement: TimelineEntry | None = None  # cleared when the incident reopens
    finding_ids: tuple[str, ...] = ()  # every finding that has belonged to it
    timeline: tuple[TimelineEntry, ...] = ()  # oldest first


class Incident(Struct, frozen=True):
    record: IncidentRecord
    findings: tuple[Finding, ...]  # the lead finding first

    @property
    def lead(self) -> Finding:
        return self.findings[0]
