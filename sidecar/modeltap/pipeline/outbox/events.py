"""Derives events by comparing the current findings with what a destination has been told."""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from modeltap.pipeline.monitor import incidents
from modeltap.records import Finding
from modeltap.records.incident_event import EventType, IncidentEvent, IncidentOutcome

MAX_EVENT_STREAMS = 50
# One change reaches a model's streams at different times. Findings this close share one notice.
NOTICE_WINDOW_SECONDS = 3600
NOTICE_PREFIX = "notice:"


class Announcement(Struct, frozen=True):
    """What a destination knows of an open incident or notice."""

    lead: Finding
    evidence: frozenset[str] = frozenset()  # only grows, so intermittent evidence is sent once
    is_mitigated: bool = False


# (incident ID or notice key, its new announcement or None to delete it, the event to send)
type Transition = tuple[str, Announcement | None, IncidentEvent | None]


def derive_transitions(
    findings: Sequence[Finding], announcements: Mapping[str, Announcement], now: float
) -> Iterator[Transition]:
    """Yield closures first, so that a model's previous incident closes before its next opens."""
    members = defaultdict(list)
    for finding in findings:
        members[finding.incident].append(finding)
    open_findings = [finding for finding in findings if finding.closed is None]
    leads = incidents.get_lead_findings(open_findings)
    notices = {
        NOTICE_PREFIX + finding.id: finding
        for finding in sorted(open_findings, key=lambda finding: finding.raised)
        if finding.change.cause == "unclear" and not finding.pages
    }
    for key in announcements.keys() - leads.keys() - notices.keys():
        if key.startswith(NOTICE_PREFIX):
            yield key, None, None
        else:
            announced = announcements[key].lead
            lead = next((f for f in findings if f.id == announced.id), announced)
            outcome = _get_outcome(lead)
            yield key, None, _build_event("closed", key, lead, members[key], now, outcome=outcome)
    for incident, lead in leads.items():
        open_members = [finding for finding in members[incident] if finding.closed is None]
        yield from _derive_open_incident(lead, open_members, announcements.get(incident), now)
    known = [*leads.values(), *(f for key, f in notices.items() if key in announcements)]
    for key, finding in notices.items():
        if key not in announcements:
            is_repeat = any(_covers_notice(other, finding) for other in known)
            event = None if is_repeat else _build_event("opened", "", finding, [], now)
            yield key, Announcement(finding), event
            known.append(finding)


def _derive_open_incident(
    lead: Finding, members: Sequence[Finding], previous: Announcement | None, now: float
) -> Iterator[Transition]:
    evidence = frozenset(name for finding in members for name in _list_evidence(finding))
    is_mitigated = incidents.is_mitigated(members)
    changes = []
    if previous:
        changes = sorted(evidence - previous.evidence)
        if is_mitigated != previous.is_mitigated:
            changes.append("mitigated" if is_mitigated else "unmitigated")
        evidence |= previous.evidence
    announcement = Announcement(lead, evidence, is_mitigated)
    if changes or not previous:
        event_type: EventType = "updated" if previous else "opened"
        fields = {"is_mitigated": is_mitigated, "changes": tuple(changes)}
        event = _build_event(event_type, lead.incident, lead, members, now, **fields)
        yield lead.incident, announcement, event
    elif previous.lead.id != lead.id:  # the last lead gives the incident its outcome
        yield lead.incident, announcement, None


def _list_evidence(finding: Finding) -> Iterator[str]:
    yield finding.kind
    if finding.proof and finding.proof.verdict != "INCONCLUSIVE":
        yield f"canary_{finding.proof.verdict.lower()}"
    if finding.elsewhere and finding.elsewhere.alert:
        yield "board_alert"


def _get_outcome(lead: Finding) -> IncidentOutcome:
    return (lead.outcome or "expired") if lead.pages else "reattributed"


def _covers_notice(known: Finding, finding: Finding) -> bool:
    is_recent = abs(finding.raised - known.raised) < NOTICE_WINDOW_SECONDS
    return (known.pages or is_recent) and (
        (known.stream.upstream, known.stream.model)
        == (finding.stream.upstream, finding.stream.model)
    )


def _build_event(
    event_type: EventType,
    incident: str,
    lead: Finding,
    members: Sequence[Finding],
    now: float,
    **fields: Any,
) -> IncidentEvent:
    by_kind = {lead.kind: lead}
    for finding in sorted(members, key=lambda finding: (not finding.pages, not finding.proof)):
        by_kind.setdefault(finding.kind, finding)
    affected = [lead, *(finding for finding in members if finding.pages)]
    streams = sorted({finding.stream for finding in affected})
    return IncidentEvent(
        id=str(uuid.uuid7()),
        type=event_type,
        time=now,
        incident=incident,
        began=min(finding.change.began for finding in affected),
        findings=tuple(by_kind.values()),
        streams=tuple(streams[:MAX_EVENT_STREAMS]),
        stream_count=len(streams),
        **fields,
    )
