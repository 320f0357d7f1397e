"""The status page's view model: a snapshot of the monitor, sorted by severity."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import structs

from modeltap.pipeline.monitor import Monitor, StreamStatus
from modeltap.pipeline.monitor.history_archive import compute_stream_id
from modeltap.records import Finding, StreamKey
from modeltap.records.incident import Incident

_STATES = ("stale", "learning", "watching")


@dataclass
class FindingGroup:
    """The findings of one incident."""

    id: str
    findings: list[Finding]

    def __post_init__(self) -> None:
        self.findings = sorted(
            self.findings, key=lambda f: (not f.pages, f.closed is not None, -f.change.responses)
        )

    @property
    def open_findings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.closed is None]

    @property
    def paging_findings(self) -> list[Finding]:
        """If the incident was reattributed, the finding that used to page."""
        return [finding for finding in self.findings if finding.pages] or self.findings[:1]

    @property
    def primary_finding(self) -> Finding:
        return self.findings[0]

    @property
    def began(self) -> float:
        return min(finding.change.began for finding in self.paging_findings)

    @property
    def services(self) -> list[str]:
        keys = (finding.stream for finding in self.paging_findings)
        names = {
            f"{key.service or 'unnamed'} ({key.environment})" if key.environment else key.service
            for key in keys
        }
        return sorted(names - {""})

    @property
    def one_per_kind(self) -> list[Finding]:
        """The first finding of each kind. The rest mostly repeat it for other services."""
        first: dict[str, Finding] = {}
        for finding in self.findings:
            first.setdefault(finding.kind, finding)
        return list(first.values())


@dataclass
class PageView:
    now: float
    monitor: Monitor
    query: Mapping[str, str]
    base_url: str  # of the admin port, for commands
    lost_calls: Counter[str] = field(default_factory=Counter)  # not analysed, by reason
    refused_requests: Counter[str] = field(default_factory=Counter)  # by a hub, by reason
    checkpoint_failures: int = 0
    section_headlines: list[str] = field(default_factory=list)  # from the extra sections

    def __post_init__(self) -> None:
        with self.monitor.lock:
            self.findings = self.monitor.get_findings()  # newest first
            self.statuses = self.monitor.get_stream_statuses(self.now)

    @property
    def selected_section(self) -> str:
        """The name of the section to show alone and untruncated, or ""."""
        return self.query.get("show", "")

    @property
    def search(self) -> str:
        return self.query.get("q", "").strip()

    def matches_search(self, key: StreamKey, *extra_names: str) -> bool:
        if not (terms := self.search.casefold().split()):
            return True
        names = " ".join([*structs.astuple(key), *extra_names]).casefold()
        return all(term in names for term in terms)

    @cached_property
    def status_by_stream(self) -> dict[StreamKey, StreamStatus]:
        return {status.stream: status for status in self.statuses}

    @cached_property
    def state_counts(self) -> Counter[str]:
        return Counter(status.state for status in self.statuses)

    @cached_property
    def incidents(self) -> list[FindingGroup]:
        """The open incidents, each with its open findings."""
        groups = defaultdict(list)
        for finding in self.findings:
            if finding.closed is None:
                groups[finding.incident or finding.id].append(finding)
        return [
            FindingGroup(incident_id, group)
            for incident_id, group in groups.items()
            if any(finding.pages for finding in group)
        ]

    @cached_property
    def other_findings(self) -> list[Finding]:
        """Open findings that belong to no open incident."""
        incident_finding_ids = {
            finding.id for incident in self.incidents for finding in incident.findings
        }
        return [f for f in self.findings if f.closed is None and f.id not in incident_finding_ids]

    @cached_property
    def closed_findings(self) -> list[Finding]:
        closed_findings = (finding for finding in self.findings if finding.closed is not None)
        return sorted(closed_findings, key=lambda finding: -(finding.closed or 0))

    @cached_property
    def closed_incidents(self) -> list[Incident]:
        incidents = self.monitor.incidents.list_incidents()
        return [incident for incident in incidents if incident.record.closed is not None]

    @cached_property
    def open_findings_by_stream(self) -> dict[StreamKey, list[Finding]]:
        groups = defaultdict(list)
        for finding in self.findings:
            if finding.closed is None:
                groups[finding.stream].append(finding)
        return groups

    @cached_property
    def changed_streams(self) -> set[StreamKey]:
        return {f.stream for f in self.findings if f.pages and f.closed is None}

    @cached_property
    def streams_without_content(self) -> list[StreamStatus]:
        return [s for s in self.statuses if s.missing_detectors and s.state != "stale"]

    @cached_property
    def judged_count(self) -> int:
        """The streams whose answers are being judged, and not only their metadata."""
        return sum(s.state == "watching" and not s.missing_detectors for s in self.statuses)

    @cached_property
    def mostly_excluded_count(self) -> int:
        statuses = (status for status in self.statuses if not status.missing_detectors)
        return sum(2 * sum(status.left_out.values()) > status.calls for status in statuses)

    @cached_property
    def streams(self) -> list[StreamStatus]:
        matches = (
            s for s in self.statuses if self.matches_search(s.stream, *self._list_stream_tags(s))
        )
        return sorted(
            matches,
            key=lambda s: (s.stream not in self.changed_streams, _STATES.index(s.state), -s.calls),
        )

    def filter_findings(self, findings: Iterable[Finding]) -> list[Finding]:
        return [f for f in findings if self.matches_search(f.stream, *_list_finding_tags(f))]

    def find_stream(self, stream_id: str) -> StreamStatus | None:
        return next((s for s in self.statuses if compute_stream_id(s.stream) == stream_id), None)

    def _list_stream_tags(self, status: StreamStatus) -> Iterator[str]:
        yield from (status.state, status.response_model)
        if status.pinned_to:
            yield f"pinned to {status.pinned_to}"
        if status.missing_detectors:
            yield "metadata only"
        for finding in self.open_findings_by_stream.get(status.stream, ()):
            yield from _list_finding_tags(finding)


def _list_finding_tags(finding: Finding) -> Iterator[str]:
    yield from (finding.id, finding.incident, finding.kind, finding.change.cause)
    yield finding.outcome or ("open changed" if finding.pages else "open")
    if finding.proof:
        yield f"canary: {finding.proof.verdict}"
    if finding.elsewhere and finding.elsewhere.organisations:
        yield "board:"
    if finding.pinned_to and not finding.outcome:
        yield "mitigated by a pin"
