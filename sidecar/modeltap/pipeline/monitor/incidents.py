"""Group findings into incidents.

An incident is the paging findings on one upstream and model that are open at the same time, with
the `fingerprint` and `service` findings of that time as evidence. Its ID is that of its first
finding. Membership is each finding's `incident` field, so it is saved with the findings.
"""

from collections.abc import Iterable, Iterator

from msgspec import structs

from modeltap.records import Finding

SUPPORTING_KINDS = {"fingerprint", "service"}


def assign_incident(finding: Finding, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Yield `finding` with its incident set, then the supporting findings that join it."""
    name = finding.stream.model, finding.stream.upstream
    others = [
        other
        for other in findings
        if (other.stream.model, other.stream.upstream) == name and other.id != finding.id
    ]
    # Include one that closed at this instant, as it does when this finding supersedes it.
    paging = [other for other in others if other.pages and _is_open_at(other, finding.updated)]
    ongoing = min(paging, key=lambda other: other.closed is not None).incident if paging else ""
    if not finding.pages:
        yield structs.replace(finding, incident=ongoing if finding.kind in SUPPORTING_KINDS else "")
        return
    incident = ongoing or finding.id
    yield structs.replace(finding, incident=incident)
    for other in others:
        is_assignable = other.closed is None or not other.incident  # closed ones are not reassigned
        overlaps = other.kind in SUPPORTING_KINDS and _is_open_at(other, finding.change.began)
        if is_assignable and overlaps and other.incident != incident:
            yield structs.replace(other, incident=incident)


def get_lead_findings(findings: Iterable[Finding]) -> dict[str, Finding]:
    """Return each incident's oldest open paging finding, or else its last closed one."""
    leads: dict[str, Finding] = {}
    for finding in sorted(findings, key=get_sort_key):
        if finding.pages:
            leads.setdefault(finding.incident, finding)
    return leads


def get_sort_key(finding: Finding) -> tuple[bool, bool, float]:
    """Order an incident's findings so that its lead finding is first."""
    is_closed = finding.closed is not None
    time = finding.raised if finding.closed is None else -finding.closed
    return not finding.pages, is_closed, time


def is_mitigated(findings: Iterable[Finding]) -> bool:
    """Return whether a pin is in effect for each of an incident's open paging findings."""
    return all(f.pinned_to for f in findings if f.pages and f.closed is None)


def _is_open_at(finding: Finding, time: float) -> bool:
    return finding.closed is None or finding.closed >= time
