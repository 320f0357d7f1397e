"""Each incident's record and timeline, which outlive its findings' time in memory."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from msgspec import DecodeError, json
from msgspec.structs import replace

from modeltap.pipeline.monitor import incidents
from modeltap.pipeline.monitor.finding_repository import FindingRepository
from modeltap.pipeline.store import Store
from modeltap.records import Finding
from modeltap.records.errors import ConflictError
from modeltap.records.incident import Incident, IncidentRecord, TimelineEntry

MAX_CLOSED_INCIDENTS = 200  # in memory and in the list; the store keeps them all
MAX_NOTES = 100  # per incident
MAX_TIMELINE_ENTRIES = 500  # beyond it, the oldest is dropped, except for notes and the first


class IncidentLog:
    """A checkpoint participant. Thread-safe: `lock` is the monitor's."""

    def __init__(
        self, repository: FindingRepository, store: Store | None, lock: threading.RLock
    ) -> None:
        self._repository, self._store, self._lock = repository, store, lock
        self._records: dict[str, IncidentRecord] = {}
        self._unsaved: dict[str, IncidentRecord] = {}
        for blob in store.load_incidents() if store else ():
            if record := _decode_record(blob, IncidentRecord):
                self._records[record.id] = record
        for incident_id, lead in incidents.get_lead_findings(repository.findings.values()).items():
            if incident_id not in self._records:  # version 1 of the store has no records
                repository.mark_incident_changed(incident_id, lead.closed or lead.updated)
        self._evict_closed_records()

    def list_incidents(self) -> list[Incident]:
        """Return the open incidents, then the latest closed ones, each newest first."""
        with self._lock:
            records = sorted(
                self._records.values(),
                key=lambda record: (record.closed is not None, -record.opened),
            )
            return [*filter(None, map(self._build_incident, records))]

    def get_incident(self, incident_id: str) -> Incident | None:
        with self._lock:
            record = self._get_record(incident_id)
            return self._build_incident(record) if record else None

    def get_finding(self, finding_id: str) -> Finding | None:
        """Return any finding, including one that is only in the store."""
        with self._lock:
            finding = self._repository.findings.get(finding_id)
            if finding or not self._store:
                return finding
            return _decode_record(self._store.load_finding(finding_id), Finding)

    def add_entry(self, incident_id: str, entry: TimelineEntry) -> Incident | None:
        """Append what a user did to the timeline. Return None if `incident_id` is unknown."""
        with self._lock:
            if not (record := self._get_record(incident_id)):
                return None
            if entry.action == "acknowledged":
                if record.closed is not None:
                    raise ConflictError(f"this incident is already closed ({record.outcome})")
                if record.acknowledgement:
                    return self._build_incident(record)
                record = replace(record, acknowledgement=entry)
            note_count = sum(other.action == "noted" for other in record.timeline)
            if entry.action == "noted" and note_count >= MAX_NOTES:
                raise ConflictError(f"this incident has {MAX_NOTES} notes, which is the limit")
            return self._build_incident(self._put_record(record, entry))

    def add_finding_entry(self, finding: Finding, entry: TimelineEntry) -> None:
        """Append `entry` to the timeline of the incident of `finding`, if it has one."""
        with self._lock:
            if record := self._get_record(finding.incident):
                self._put_record(record, replace(entry, finding=finding.id))

    def add_model_entry(self, model: str, entry: TimelineEntry) -> None:
        """Append `entry` to each open incident on `model`."""
        with self._lock:
            findings = self._repository.findings.values()
            for incident_id, lead in incidents.get_lead_findings(findings).items():
                if lead.stream.model == model and lead.closed is None:
                    self.add_entry(incident_id, entry)

    def update_records(self) -> None:
        """Record the transitions of the incidents whose findings have changed."""
        if not (changed := self._repository.changed_incidents):
            return
        members = defaultdict(list)
        for finding in self._repository.findings.values():
            members[finding.incident].append(finding)
        for incident_id, now in changed.items():
            self._update_record(incident_id, members[incident_id], now)
        changed.clear()

    def write(self) -> None:
        assert self._store
        for record in self._unsaved.values():
            self._store.put_incident(record.id, json.encode(record))

    def mark_written(self) -> None:
        self._unsaved.clear()

    def _update_record(self, incident_id: str, members: Sequence[Finding], now: float) -> None:
        lead = incidents.get_lead_findings(members).get(incident_id)
        entries = []
        if not (record := self._get_record(incident_id)):
            if not lead:
                return
            opened = min(finding.raised for finding in members if finding.pages)
            record = IncidentRecord(id=incident_id, opened=opened)
            entries.append(TimelineEntry(time=opened, action="opened"))
        finding_ids = dict.fromkeys([*record.finding_ids, *(finding.id for finding in members)])
        record = replace(record, finding_ids=tuple(finding_ids))
        if lead and lead.closed is None:
            if record.closed is not None:
                record = replace(record, closed=None, outcome=None, acknowledgement=None)
                entries.append(TimelineEntry(time=now, action="reopened"))
            if (is_mitigated := incidents.is_mitigated(members)) != record.is_mitigated:
                record = replace(record, is_mitigated=is_mitigated)
                entries.append(
                    TimelineEntry(time=now, action="mitigated", text=lead.pinned_to)
                    if is_mitigated
                    else TimelineEntry(time=now, action="unmitigated")
                )
        elif record.closed is None:
            # Unless a paging finding has just closed, the last open one lost the cause `provider`.
            if lead and lead.outcome and lead.closed is not None and lead.closed >= now:
                record = replace(record, closed=(now := lead.closed), outcome=lead.outcome)
            else:
                record = replace(record, closed=now, outcome="reattributed")
            entries.append(TimelineEntry(time=now, action="closed", text=str(record.outcome)))
        self._put_record(record, *entries)

    def _put_record(self, record: IncidentRecord, *entries: TimelineEntry) -> IncidentRecord:
        timeline = [*record.timeline, *entries]
        while len(timeline) > MAX_TIMELINE_ENTRIES:
            del timeline[next(i for i, e in enumerate(timeline) if i and e.action != "noted")]
        self._records[record.id] = record = replace(record, timeline=tuple(timeline))
        if self._store:
            self._unsaved[record.id] = record
        self._evict_closed_records()
        return record

    def _evict_closed_records(self) -> None:
        closed = [(r.closed, r.id) for r in self._records.values() if r.closed is not None]
        for _, incident_id in sorted(closed)[:-MAX_CLOSED_INCIDENTS]:
            del self._records[incident_id]

    def _get_record(self, incident_id: str) -> IncidentRecord | None:
        record = self._records.get(incident_id) or self._unsaved.get(incident_id)
        if record or not self._store:
            return record
        return _decode_record(self._store.load_incident(incident_id), IncidentRecord)

    def _build_incident(self, record: IncidentRecord) -> Incident | None:
        findings = sorted(
            filter(None, map(self.get_finding, record.finding_ids)), key=incidents.get_sort_key
        )
        return Incident(record, tuple(findings)) if findings else None


def _decode_record[T](blob: bytes | None, record_type: type[T]) -> T | None:
    with suppress(DecodeError):
        return json.decode(blob or b"", type=record_type)
    return None
