"""Prometheus metrics of findings and incidents, used by alerts and annotations."""

from collections.abc import Iterator, Sequence

from msgspec import structs
from prometheus_client.core import GaugeMetricFamily, Metric

from modeltap.pipeline.monitor.incidents import get_lead_findings
from modeltap.records import Finding

STREAM_LABELS = ["environment", "service", "upstream", "request_model", "route"]
# The rules treat a missing incident as a hub outage, so a closed one is exported as 0.
LINGER_SECONDS = 3600
MAX_SUMMARY_LENGTH = 500


class FindingMetrics:
    def __init__(self) -> None:
        self._summaries: dict[tuple[str, str], str] = {}

    def collect(self, findings: Sequence[Finding], now: float) -> Iterator[Metric]:
        recent = [f for f in findings if f.closed is None or now - f.closed < LINGER_SECONDS]
        # Keep the first summary: it changes with each response, and each would be a new series.
        summaries = self._summaries = {
            _get_summary_key(f): self._summaries.get(_get_summary_key(f)) or _format_summary(f)
            for f in recent
        }

        names = [*STREAM_LABELS, "id", "kind", "cause"]
        opened = GaugeMetricFamily(
            "modeltap_finding_open",
            "1 for each open finding",
            labels=[*names, "incident", "worse"],
        )
        start_times = GaugeMetricFamily(
            "modeltap_finding_began_timestamp_seconds",
            "When the change began, for findings that are open or closed in the last hour",
            labels=[*names, "what"],
        )
        for finding in recent:
            labels = (
                *structs.astuple(finding.stream),
                finding.id,
                finding.kind,
                finding.change.cause,
            )
            start_times.add_metric(
                [*labels, summaries[_get_summary_key(finding)]], finding.change.began
            )
            if finding.closed is None:
                opened.add_metric([*labels, finding.incident, _get_degraded_signal(finding)], 1)

        ongoing = GaugeMetricFamily(
            "modeltap_incident_open",
            "1 for each open incident, and 0 for an hour after it closes",
            labels=["upstream", "request_model", "incident", "kind", "what"],
        )
        mitigated = GaugeMetricFamily(
            "modeltap_incident_mitigated",
            "For each open incident, 1 if a pin keeps all of its streams from the change, or 0",
            labels=["upstream", "request_model", "incident"],
        )
        unmitigated = {
            f.incident for f in recent if f.pages and f.closed is None and not f.pinned_to
        }
        for incident, lead in get_lead_findings(recent).items():
            labels = (
                lead.stream.upstream,
                lead.stream.model,
                incident,
                lead.kind,
                summaries[_get_summary_key(lead)],
            )
            ongoing.add_metric(labels, lead.closed is None)
            if lead.closed is None:
                mitigated.add_metric(labels[:3], incident not in unmitigated)
        yield from (opened, start_times, ongoing, mitigated)


def _get_summary_key(finding: Finding) -> tuple[str, str]:
    return finding.id, finding.change.cause


def _format_summary(finding: Finding) -> str:
    """Summaries contain untrusted names, which must not add lines to a notification."""
    return "".join(c if c.isprintable() else " " for c in finding.change.what[:MAX_SUMMARY_LENGTH])


def _get_degraded_signal(finding: Finding) -> str:
    """Return the signal that increased in a `service` finding. A decrease needs no alert."""
    moved = finding.change.moved if finding.kind == "service" else ()
    return next((delta.name for delta in moved if float(delta.after) > float(delta.before)), "")
