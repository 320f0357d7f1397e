"""Runs each stream's detectors on observations, and turns their verdicts into findings."""

import logging
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice

from modeltap.dialects.codes import METADATA_ONLY_CODES
from modeltap.pipeline.monitor import canary_results
from modeltap.pipeline.monitor.checkpoints import (
    MAX_JOURNAL_ENTRIES,
    MAX_UNLOADED_ENTRIES,
    CheckpointParticipant,
    Checkpoints,
    JournalEntry,
)
from modeltap.pipeline.monitor.detector_sets import (
    DetectorSet,
    Route,
    StoredStream,
    Stream,
    TrackedStream,
)
from modeltap.pipeline.monitor.finding_repository import FindingRepository
from modeltap.pipeline.monitor.history_archive import HistoryArchive
from modeltap.pipeline.monitor.incident_log import IncidentLog
from modeltap.pipeline.monitor.stream_status import StreamStatus
from modeltap.pipeline.monitor.stream_table import StreamTable
from modeltap.pipeline.monitor.undo_log import UndoLog
from modeltap.pipeline.monitor.unloading import UnloadedStream, select_streams_to_unload
from modeltap.pipeline.monitor.verdicts import apply_entry
from modeltap.pipeline.store import Store
from modeltap.records import (
    BoardCorroboration,
    CanaryResult,
    Change,
    Finding,
    Observation,
    Outcome,
    StreamKey,
)
from modeltap.records.errors import ConflictError
from modeltap.records.incident import TimelineEntry
from modeltap.util.error_reporter import format_error_location

log = logging.getLogger(__name__)

YEAR_SECONDS = 365 * 86400
MAX_EXCESS_BYTES = 48 << 20  # of loaded streams over their budget, before a checkpoint is due


def _log_error(error: Exception) -> None:
    log.error("a call in the journal could not be judged: %s", format_error_location(error))


class Monitor:
    """Thread-safe. `notify` is called when a finding opens, changes cause or closes."""

    def __init__(
        self,
        *,
        notify: Callable[[Finding], None],
        store: Store | None = None,
        max_streams: int = 1000,
        false_alarms_per_year: float = 1,
        loaded_budget_bytes: int = sys.maxsize,
        report_error: Callable[[Exception], None] = _log_error,
        stage_notifications: Callable[[], None] = lambda: None,
    ) -> None:
        """With a `store`, each checkpoint unloads the streams beyond `loaded_budget_bytes`.

        `stage_notifications` is called after each call of a backlog that emits an event, since a
        later call may close the finding before the next checkpoint.
        """
        self.lock = threading.RLock()  # reentrant for `notify`, and for a caller that holds it
        self._notify, self._report_error = notify, report_error
        self._stage_notifications = stage_notifications
        self._alarm_rate = false_alarms_per_year / YEAR_SECONDS
        self._stream_table = StreamTable(max_streams)
        self._checkpoints = Checkpoints(store) if store else None
        self._repository = FindingRepository(
            self._checkpoints.load_findings() if self._checkpoints else ()
        )
        self.incidents = IncidentLog(self._repository, store, self.lock)
        self.archive = HistoryArchive(store, self.lock)
        self._undo_log = UndoLog(store)
        self._loaded_budget_bytes, self._loaded_bytes = loaded_budget_bytes, 0
        self._backlogs: dict[StreamKey, None] = {}  # the streams that have one, oldest first
        self.is_checkpoint_due = False  # `notify` was called, or streams have to be unloaded
        if self._checkpoints:
            self._restore_state(self._checkpoints)

    def process_observation(self, observation: Observation) -> bool:
        """Return whether the call belongs to a tracked stream."""
        with self.lock:
            stream_table = self._stream_table
            if not (
                stream := stream_table.streams.get(observation.stream)
                or self._admit_stream(observation)
            ):
                return False
            self._undo_log.delete_expired_states(observation.time)
            # The streams that can raise an alarm share the false-alarm budget equally. Their count
            # does not depend on the detectors' state, which may have a backlog.
            entry = JournalEntry(
                observation, self._alarm_rate / (len(stream_table.established) or 1)
            )
            if isinstance(stream, UnloadedStream) and (
                self._loaded_bytes < self._loaded_budget_bytes
                or stream.backlog_length >= MAX_JOURNAL_ENTRIES
            ):
                stream = self._load_stream(stream)
            try:
                if isinstance(stream, UnloadedStream):
                    self._extend_backlog(stream, entry)
                    self._get_checkpoints().queue_journal_entry(stream, entry)
                else:
                    self._update_and_journal(stream, entry)
                if not observation.error:
                    self._update_and_journal(stream_table.get_route(stream.key), entry)
            finally:
                stream_table.update_indexes(stream)
                self._emit_events()
                if isinstance(stream, Stream):
                    self.archive.collect_history(stream)
            return True

    @property
    def backlog_count(self) -> int:
        """The number of streams that have a backlog."""
        return len(self._backlogs)

    def process_backlogs(self, max_count: int) -> None:
        """Load the streams with the oldest backlogs, and judge those."""
        with self.lock:
            for key in [*islice(self._backlogs, max_count)]:
                self._backlogs[key] = self._backlogs.pop(key)  # last, in case it cannot be read
                self._load_stream(self._stream_table.streams[key])

    def get_findings(self) -> list[Finding]:
        """Newest first."""
        with self.lock:
            return list(reversed(self._repository.findings.values()))

    def get_stream_statuses(self, now: float) -> list[StreamStatus]:
        with self.lock:
            return [stream.get_status(now) for stream in self._stream_table.streams.values()]

    def accept_finding(self, finding_id: str, now: float, actor: str = "") -> Finding | None:
        """Make the behaviour that an open finding reports the baseline. None if it is unknown."""
        with self.lock:
            if isinstance(owner := self._map_open_findings().get(finding_id), UnloadedStream):
                self._load_stream(owner)  # its backlog may close the finding
            if detector_set := self._map_open_findings().get(finding_id):
                self._undo_log.save_state(finding_id, detector_set, now)
                detector_set.accept_finding(finding_id, self._repository.findings.get(finding_id))
                self._repository.close_finding(finding_id, "accepted", now)
                if finding := self._repository.findings.get(finding_id):
                    entry = TimelineEntry(time=now, action="accepted", actor=actor)
                    self.incidents.add_finding_entry(finding, entry)
                self._stream_table.reset_eviction_timer()
                if self._checkpoints:
                    self._checkpoints.queue_snapshot(detector_set)
                self._emit_events()
            elif (finding := self._repository.findings.get(finding_id)) and finding.closed is None:
                self.report_probe_verdict(finding.stream, "accepted", now)
                entry = TimelineEntry(time=now, action="accepted", actor=actor)
                self.incidents.add_finding_entry(finding, entry)
            return self._repository.findings.get(finding_id)

    def undo_accept(self, finding_id: str, now: float, actor: str = "") -> Finding | None:
        """Restore the previous baseline and reopen the finding, or raise ConflictError."""
        with self.lock:
            if not (finding := self._repository.findings.get(finding_id)):
                return None
            if finding.outcome != "accepted":
                raise ConflictError(f"this finding is not accepted ({finding.outcome or 'open'})")
            if finding.kind == "probe":
                raise ConflictError("accepting a probe finding cannot be undone")
            previous = self._undo_log.load_state(finding_id, now)
            if not (detector_set := self._stream_table.find_detector_set(previous)):
                raise ConflictError("this finding's stream is no longer monitored")
            if isinstance(detector_set, UnloadedStream):
                detector_set = self._load_stream(detector_set)
            detector_set.restore_finding(finding_id, previous)
            self._undo_log.delete_state(finding_id)
            self._repository.reopen_finding(finding_id, now)
            entry = TimelineEntry(time=now, action="accept_undone", actor=actor)
            self.incidents.add_finding_entry(finding, entry)
            if self._checkpoints:
                self._checkpoints.queue_snapshot(detector_set)
            self._emit_events()
            return self._repository.findings[finding_id]

    def get_undo_deadline(self, finding_id: str, now: float) -> float | None:
        """Return until when the baseline from before an accept is held, or None if it is not."""
        with self.lock:
            return self._undo_log.get_deadline(finding_id, now)

    def attach_canary_result(self, finding_id: str, result: CanaryResult) -> None:
        """Attach `result` to a finding, which may change its cause or close it."""
        with self.lock:
            if finding := self._repository.findings.get(finding_id):
                tracked = self._stream_table.streams.get(finding.stream)
                stream = self._load_stream(tracked) if tracked else None
                finding = self._repository.findings.get(finding_id, finding)  # after the backlog
                canary_results.apply_canary_result(result, finding, stream, self._repository)
                if stream and self._checkpoints:
                    self._checkpoints.queue_snapshot(stream)
                self._stream_table.reset_eviction_timer()
                self._emit_events()

    def report_probe_verdict(
        self, stream: StreamKey, verdict: Change | Outcome, now: float, pinned_to: str = ""
    ) -> None:
        """Open or update the `probe` finding of `stream`, or close it if one is open."""
        with self.lock:
            if isinstance(verdict, Change):
                finding_id = self._repository.record_probe_change(stream, verdict, now)
                self._repository.set_mitigation(finding_id, pinned_to, now)
            elif finding := self._repository.find_probe_finding(stream):
                self._repository.close_finding(finding.id, verdict, now)
            self._emit_events()

    def update_corroborations(
        self, get_corroboration: Callable[[Finding], BoardCorroboration | None]
    ) -> None:
        """Record on each open finding what other organisations observe."""
        with self.lock:
            for finding in [
                candidate for candidate in self.get_findings() if candidate.closed is None
            ]:
                self._repository.set_corroboration(finding, get_corroboration(finding))
            self._emit_events()

    def write_checkpoint(
        self, *, final: bool = False, participants: Sequence[CheckpointParticipant] = ()
    ) -> None:
        """Write pending state. A `final` checkpoint writes a snapshot of each loaded stream."""
        with self.lock:
            self.is_checkpoint_due = False
            if checkpoints := self._checkpoints:
                loaded = self._stream_table.loaded.values()
                budget_bytes = 0 if final else self._loaded_budget_bytes
                for stream in checkpoints.write(
                    self._repository.unsaved.values(),
                    [self.incidents, self.archive, self._undo_log, *participants],
                    select_streams_to_unload(loaded, checkpoints.get_size, budget_bytes),
                    0 if final else MAX_UNLOADED_ENTRIES,
                ):
                    self._stream_table.replace_stream(stream)
                self._loaded_bytes = sum(map(checkpoints.get_size, loaded))
            self._repository.unsaved.clear()

    @property
    def _has_excess_bytes(self) -> bool:
        return self._loaded_bytes > self._loaded_budget_bytes + MAX_EXCESS_BYTES

    def _get_checkpoints(self) -> Checkpoints:
        assert self._checkpoints, "only a monitor with a store unloads streams"
        return self._checkpoints

    def _admit_stream(self, observation: Observation) -> TrackedStream | None:
        if not (observation.reply or observation.unread in METADATA_ONLY_CODES):
            return None  # a failed or unparsable call takes no slot
        if self._stream_table.is_full:
            if not (evicted := self._stream_table.evict_stream(observation.time)):
                return None
            for detector_set in evicted:
                for finding_id in detector_set.open.values():
                    self._repository.close_finding(finding_id, "expired", observation.time)
                if isinstance(detector_set, TrackedStream):
                    self._backlogs.pop(detector_set.key, None)
                    for finding in self._repository.pending_events:
                        self.archive.save_evidence(finding, detector_set)
                    self.archive.remove_stream(detector_set)
                if self._checkpoints:
                    self._checkpoints.queue_removal(detector_set)
        self._stream_table.add(stream := StoredStream(observation.stream))
        return stream

    def _extend_backlog(self, stream: UnloadedStream, entry: JournalEntry) -> None:
        stream.count_call(entry.observation.time)
        self._backlogs[stream.key] = None

    def _load_stream(self, tracked: TrackedStream) -> Stream:
        """Return the stream with its detectors in memory and its backlog judged."""
        if not isinstance(tracked, UnloadedStream):
            return self._stream_table.loaded[tracked.key]
        checkpoints = self._get_checkpoints()
        stream, journal, backlog = checkpoints.load_stream(tracked)
        if not stream:
            for finding_id in set(tracked.open.values()):
                self._repository.close_finding(finding_id, "expired", tracked.last_seen)
            checkpoints.queue_snapshot(stream := StoredStream(tracked.key))
            journal = []
        self._stream_table.replace_stream(stream)
        self._stream_table.reset_eviction_timer()
        self._backlogs.pop(stream.key, None)
        self._replay_journal(stream, journal)
        for entry in backlog:
            self._replay_entry(stream, entry)
            self.archive.collect_history(stream)
        return stream

    def _replay_journal(self, stream: Stream, journal: list[JournalEntry]) -> None:
        """Restore the state after entries that were judged before, perhaps by another release."""
        for entry in journal:
            self._replay_entry(stream, entry)
        stream.history.completed = ()  # they were archived with the journal
        self._emit_events()
        self._loaded_bytes += self._get_checkpoints().get_size(stream)
        self.is_checkpoint_due |= self._has_excess_bytes

    def _replay_entry(self, detector_set: DetectorSet, entry: JournalEntry) -> None:
        """If `entry` emits an event or raises, a snapshot replaces it, so that it does so once."""
        try:
            apply_entry(entry, detector_set, self._repository)
        except Exception as error:
            self._report_error(error)
            self._get_checkpoints().queue_snapshot(detector_set)
        if self._repository.pending_events:
            self._get_checkpoints().queue_snapshot(detector_set)
            self._emit_events()
            self._stage_notifications()

    def _update_and_journal(self, detector_set: DetectorSet, entry: JournalEntry) -> None:
        """An entry that emitted an event or raised is not journalled, so replay does neither."""
        event_count, is_replayable = len(self._repository.pending_events), False
        try:
            apply_entry(entry, detector_set, self._repository)
            is_replayable = len(self._repository.pending_events) == event_count
        finally:
            if self._checkpoints and is_replayable:
                self._checkpoints.queue_journal_entry(detector_set, entry)
            elif self._checkpoints:
                self._checkpoints.queue_snapshot(detector_set)

    def _emit_events(self) -> None:
        self.incidents.update_records()
        while self._repository.pending_events:
            self.is_checkpoint_due = True
            finding = self._repository.pending_events.popleft()
            if finding.outcome and (stream := self._stream_table.streams.get(finding.stream)):
                self.archive.save_evidence(finding, stream)
            self._notify(finding)

    def _map_open_findings(self) -> dict[str, DetectorSet]:
        return {
            finding_id: detector_set
            for detector_set in self._stream_table.get_detector_sets()
            for finding_id in detector_set.open.values()
        }

    def _restore_stream(self, stream: TrackedStream, entries: list[JournalEntry]) -> None:
        self._stream_table.add(stream)
        if isinstance(stream, UnloadedStream):
            for entry in entries:
                self._extend_backlog(stream, entry)
        elif isinstance(stream, Stream):
            self._replay_journal(stream, entries)
        self._stream_table.update_indexes(stream)
        if self._has_excess_bytes:  # in version 1 of the store, no stream is unloaded
            with suppress(OSError):  # the next periodic checkpoint reports it
                self.write_checkpoint()

    def _restore_state(self, checkpoints: Checkpoints) -> None:
        for detector_set, entries in checkpoints.load_detector_sets():
            if isinstance(detector_set, Route):
                self._stream_table.restore_route(detector_set)
            elif isinstance(detector_set, TrackedStream):
                self._restore_stream(detector_set, entries)
        self._stream_table.finish_restore()

        owners = self._map_open_findings()
        for finding in self.get_findings():
            is_orphaned = finding.id not in owners and finding.kind != "probe"
            if finding.closed is None and is_orphaned:  # its snapshot was unreadable
                self._repository.close_finding(finding.id, "expired", finding.updated)
        self._emit_events()
