"""The evidence's sections on the live incident. They omit our services' and routes' names."""

from msgspec import Struct

from modeltap.extensions.canary.evidence.content import Section

SHARE_NOTE = (
    "Each row is one finding on one stream of production calls. For a change of model ID, the "
    "affected calls are those that the new ID answered. For other changes, they are the calls in "
    "which the change was measured, and not each one need differ. Shares are estimates."
)


class LiveFinding(Struct):
    """The fields of a finding in /api/incidents/ID that the evidence shows."""

    pages: bool
    what: str
    began: str
    updated: str
    responses: int
    stream_calls: int | None
    request_ids: list[str]


class LiveIncident(Struct):
    model: str
    status: str
    began: str
    opened: str
    closed: str | None
    findings: list[LiveFinding]


def build_incident_sections(incident: LiveIncident) -> list[Section]:
    findings = sorted(incident.findings, key=lambda finding: not finding.pages)
    closed = f"{incident.closed} ({incident.status})" if incident.closed else "still open"
    return [
        Section(
            "The incident in production",
            ["Model", "Began", "Detected", "Closed"],
            [[incident.model, incident.began, incident.opened, closed]],
        ),
        Section(
            "Production calls affected",
            ["Change", "From", "To", "Calls", "Share", "Request IDs"],
            [*map(_format_finding_cells, findings)],
            SHARE_NOTE,
        ),
    ]


def _format_finding_cells(finding: LiveFinding) -> list[str]:
    total = finding.stream_calls
    share = f"{finding.responses / total:.1%} of {total:,}" if total else "-"
    request_ids = ", ".join(finding.request_ids) or "-"
    return [
        finding.what,
        finding.began,
        finding.updated,
        f"{finding.responses:,}",
        share,
        request_ids,
    ]
