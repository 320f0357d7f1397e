"""Formats incidents as the JSON of the admin API."""

from typing import Any

from msgspec import structs

from modeltap.records.incident import Incident, TimelineEntry
from modeltap.reporting import findings
from modeltap.util.text import format_timestamp


def build_summary(incident: Incident) -> dict[str, Any]:
    record, lead = incident.record, incident.lead
    paging = [finding for finding in incident.findings if finding.pages] or [lead]
    return {
        "id": record.id,
        "status": record.outcome or "open",
        "upstream": lead.stream.upstream,
        "model": lead.stream.model,
        "summary": findings.format_summary(lead),
        "began": format_timestamp(min(finding.change.began for finding in paging)),
        "opened": format_timestamp(record.opened),
        "closed": None if record.closed is None else format_timestamp(record.closed),
        "mitigated": record.is_mitigated,
        "acknowledgement": record.acknowledgement and _build_entry(record.acknowledgement),
        "finding_ids": [finding.id for finding in incident.findings],
    }


def build_document(incident: Incident) -> dict[str, Any]:
    return build_summary(incident) | {
        "findings": [*map(findings.build_document, incident.findings)],
        "timeline": [*map(_build_entry, incident.record.timeline)],
    }


def _build_entry(entry: TimelineEntry) -> dict[str, Any]:
    return structs.asdict(entry) | {"time": format_timestamp(entry.time)}
