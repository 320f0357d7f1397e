"""Create and update findings from the detectors' verdicts."""

from collections import deque
from collections.abc import Iterable

from msgspec import json, structs
from xxhash import xxh3_64_hexdigest

from modeltap.pipeline.monitor import incidents
from modeltap.pipeline.monitor.detector_sets import PINNED_PREFIX, DetectorSet
from modeltap.pipeline.monitor.request_ids import select_request_ids
from modeltap.records import (
    BoardCorroboration,
    CanaryResult,
    Cause,
    Change,
    Finding,
    Observation,
    Outcome,
    StreamKey,
)

MAX_CLOSED_FINDINGS = 1000  # in memory; the store keeps them all


class FindingRepository:
    def __init__(self, stored: Iterable[Finding]) -> None:
        self.findings = {finding.id: finding for finding in stored}  # oldest first
        self.unsaved: dict[str, Finding] = {}  # a subset of `findings`
        self.pending_events: deque[Finding] = deque()  # opened, closed or notably updated
        self.changed_incidents: dict[str, float] = {}  # the time of each one's last change
        self._closed: deque[str] = deque()
        closed = [finding for finding in self.findings.values() if finding.closed is not None]
        for finding in sorted(closed, key=lambda finding: finding.closed or 0):
            self._track_closed(finding)

    def record_change(
        self, detector_set: DetectorSet, detector: str, change: Change, observation: Observation
    ) -> None:
        if previous := self.findings.get(detector_set.open.get(detector, "")):
            finding = structs.replace(previous, change=change, updated=observation.time)
        else:
            origin = json.encode(
                [observation.stream, detector, observation.time, observation.sequence]
            )
            finding = Finding(
                id=xxh3_64_hexdigest(origin),
                kind=detector_set.get_kind(detector),
                stream=observation.stream,
                change=change,
                raised=observation.time,
                updated=observation.time,
                of_snapshot=detector.startswith(PINNED_PREFIX),
            )
            detector_set.open[detector] = finding.id
        call_count = detector_set.count_episode_calls(detector)
        finding = structs.replace(
            finding,
            request_ids=select_request_ids(finding, observation),
            stream_calls=None if call_count is None else max(call_count, change.responses),
        )
        if previous and previous.change.cause == change.cause:
            self._put_findings(finding)
        else:
            self._assign_incident(finding)

    def record_probe_change(self, stream: StreamKey, change: Change, now: float) -> str:
        """Return the ID of the finding. It belongs to no detector set."""
        if not (previous := self.find_probe_finding(stream)):
            finding_id = xxh3_64_hexdigest(json.encode([stream, "probe", now]))
            self._assign_incident(
                Finding(
                    id=finding_id,
                    kind="probe",
                    stream=stream,
                    change=change,
                    raised=now,
                    updated=now,
                )
            )
            return finding_id
        finding = structs.replace(previous, change=change, updated=now)
        if previous.change.cause != change.cause:
            self._assign_incident(finding)
        elif previous.change != change:
            self._put_findings(finding)
        return finding.id

    def find_probe_finding(self, stream: StreamKey) -> Finding | None:
        open_findings = (f for f in self.findings.values() if f.closed is None)
        return next((f for f in open_findings if (f.kind, f.stream) == ("probe", stream)), None)

    def attach_canary_result(self, finding_id: str, result: CanaryResult) -> None:
        previous = self.findings[finding_id]
        self._put_findings(finding := structs.replace(previous, proof=result))
        is_new = not previous.proof or previous.proof.verdict != result.verdict
        if is_new and finding.closed is None:
            self.pending_events.append(finding)

    def set_corroboration(self, finding: Finding, corroboration: BoardCorroboration | None) -> None:
        """Emit an event only if the number of agreeing organisations increases."""
        if (previous := finding.elsewhere) != corroboration:
            self._put_findings(finding := structs.replace(finding, elsewhere=corroboration))
            if corroboration and corroboration.organisations > (
                previous.organisations if previous else 0
            ):
                self.pending_events.append(finding)

    def set_cause(self, finding_id: str, cause: Cause, result: CanaryResult) -> None:
        """Set the cause. A closed finding that becomes paging is reopened."""
        finding = self.findings[finding_id]
        change = structs.replace(finding.change, cause=cause)
        finding = structs.replace(finding, change=change, proof=result)
        if finding.pages and finding.closed is not None:
            self._closed.remove(finding.id)
            finding = structs.replace(finding, closed=None, outcome=None, updated=result.time)
        if finding.closed is None:
            self._assign_incident(finding)
        else:
            self._put_findings(finding)

    def set_mitigation(self, finding_id: str, pinned_to: str, now: float) -> None:
        if (finding := self.findings.get(finding_id)) and finding.pinned_to != pinned_to:
            finding = structs.replace(finding, pinned_to=pinned_to)
            self._put_findings(finding)
            self.mark_incident_changed(finding.incident, now)
            self.pending_events.append(finding)

    def close_finding(self, finding_id: str, outcome: Outcome, now: float) -> None:
        if finding := self.findings.get(finding_id):
            finding = structs.replace(finding, closed=now, outcome=outcome)
            self._put_findings(finding)
            self.pending_events.append(finding)
            self.mark_incident_changed(finding.incident, now)
            self._track_closed(finding)

    def reopen_finding(self, finding_id: str, now: float) -> None:
        self._closed.remove(finding_id)
        finding = structs.replace(self.findings[finding_id], closed=None, outcome=None)
        self._put_findings(finding)
        self.pending_events.append(finding)
        self.mark_incident_changed(finding.incident, now)

    def mark_incident_changed(self, incident_id: str, now: float) -> None:
        if incident_id:
            self.changed_incidents[incident_id] = now

    def _assign_incident(self, finding: Finding) -> None:
        self.mark_incident_changed(finding.incident, finding.updated)  # it may leave that one
        finding, *evidence = incidents.assign_incident(finding, self.findings.values())
        self.mark_incident_changed(finding.incident, finding.updated)
        self._put_findings(finding, *evidence)
        self.pending_events.append(finding)

    def _put_findings(self, *findings: Finding) -> None:
        for finding in findings:
            self.findings[finding.id] = self.unsaved[finding.id] = finding

    def _track_closed(self, finding: Finding) -> None:
        self._closed.append(finding.id)
        if len(self._closed) > MAX_CLOSED_FINDINGS:
            oldest = self._closed.popleft()
            self.findings.pop(oldest, None)
            self.unsaved.pop(oldest, None)
