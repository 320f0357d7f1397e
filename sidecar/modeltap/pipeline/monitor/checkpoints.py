"""Saves detector sets and findings in the store.

A snapshot is large, so between two snapshots a stream's observations go to a journal, which is
replayed when it is next loaded. A finding is always written with the snapshot that references it.
An unloaded stream also has a summary, which says where in the journal its backlog starts.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Protocol

from msgspec import DecodeError, Struct, json, msgpack

from modeltap.pipeline.monitor.detector_sets import DetectorSet, Route, Stream
from modeltap.pipeline.monitor.snapshots import decode_snapshot, encode_snapshot, get_snapshot_size
from modeltap.pipeline.monitor.unloading import UnloadedStream
from modeltap.pipeline.store import Store
from modeltap.records import Finding, Observation, StreamKey

log = logging.getLogger(__name__)

MAX_JOURNAL_ENTRIES = 500  # beyond this, a snapshot replaces the journal
MAX_UNLOADED_ENTRIES = 64  # a shorter journal costs less to replay than a snapshot does to write

type SnapshotKey = tuple[str, StreamKey]  # a stream that names no model has its route's key


class JournalEntry(Struct, array_like=True):
    observation: Observation
    alarm_rate: float


class StoredSize(Struct):
    byte_count: int  # of the uncompressed snapshot and the journal
    journal_length: int


class PendingWrite(Struct):
    """Encoded journal entries to append or, if `entries` is None, a snapshot to write."""

    detector_set: DetectorSet | None  # None if it is to be removed
    entries: list[bytes] | None = None


class CheckpointParticipant(Protocol):
    """Other state in the same store, which must be saved in the monitor's transaction."""

    def write(self) -> None: ...
    def mark_written(self) -> None: ...


class Checkpoints:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._encode = msgpack.Encoder().encode
        self._decode_entry = msgpack.Decoder(JournalEntry).decode
        self._sizes: dict[SnapshotKey, StoredSize] = {}
        self._pending_writes: dict[SnapshotKey, PendingWrite] = {}
        self._unreadable: list[bytes] = []

    def get_size(self, stream: Stream) -> int:
        """Return the stream's size in bytes at the last checkpoint, without compression."""
        size = self._sizes.get(_get_snapshot_key(stream))
        return size.byte_count if size else 0

    def load_findings(self) -> list[Finding]:
        return self._decode_all(self._store.load_findings(), json.Decoder(Finding).decode)

    def load_detector_sets(self) -> Iterator[tuple[DetectorSet, list[JournalEntry]]]:
        """Yield the routes and then the streams, each with its journal or, if unloaded, backlog."""
        for row_key in self._store.list_snapshot_keys():
            journal = self._store.load_journal(row_key)
            if stream := self._load_summary(row_key):
                self._sizes[_get_snapshot_key(stream)] = StoredSize(0, len(journal))
                backlog: list[JournalEntry] = []
                for blob in journal[stream.journal_length :]:
                    with suppress(DecodeError):  # `load_stream` quarantines it
                        backlog.append(self._decode_entry(blob))
                yield stream, backlog
            elif detector_set := self._load_snapshot(row_key, journal):
                yield detector_set, self._decode_journal(detector_set, journal)

    def load_stream(
        self, unloaded: UnloadedStream
    ) -> tuple[Stream | None, list[JournalEntry], list[JournalEntry]]:
        """Return the stream, or None if it is unreadable, with its journal and its backlog."""
        key = _get_snapshot_key(unloaded)
        journal = self._store.load_journal(row_key := _format_row_key(key))
        stream = self._load_snapshot(row_key, journal)
        pending = self._pending_writes.get(key)
        entries = (pending and pending.entries) or []
        self._pending_writes[key] = PendingWrite(stream, entries if stream else None)
        return (
            stream if isinstance(stream, Stream) else None,
            self._decode_journal(stream, journal[: unloaded.journal_length]),
            self._decode_journal(stream, journal[unloaded.journal_length :] + entries),
        )

    def queue_journal_entry(self, detector_set: DetectorSet, entry: JournalEntry) -> None:
        key = _get_snapshot_key(detector_set)
        if not (pending := self._pending_writes.get(key)):
            # A route is smaller than an entry.
            has_journal = key in self._sizes and not isinstance(detector_set, Route)
            pending = PendingWrite(detector_set, [] if has_journal else None)
            self._pending_writes[key] = pending
        pending.detector_set = detector_set
        if pending.entries is not None:
            pending.entries.append(self._encode(entry))
            if isinstance(detector_set, Stream):
                self._compact_journal(detector_set, key, MAX_JOURNAL_ENTRIES)

    def queue_snapshot(self, detector_set: DetectorSet) -> None:
        self._pending_writes[_get_snapshot_key(detector_set)] = PendingWrite(detector_set)

    def queue_removal(self, detector_set: DetectorSet) -> None:
        if (key := _get_snapshot_key(detector_set)) in self._sizes:
            self._pending_writes[key] = PendingWrite(None)
        else:
            self._pending_writes.pop(key, None)

    def write(
        self,
        findings: Iterable[Finding],
        participants: Sequence[CheckpointParticipant],
        streams_to_unload: Sequence[Stream] = (),
        max_unloaded_entries: int = MAX_UNLOADED_ENTRIES,
    ) -> list[UnloadedStream]:
        """Return `streams_to_unload` as unloaded. On an error, every write stays pending."""
        for stream in streams_to_unload:
            self._compact_journal(stream, _get_snapshot_key(stream), max_unloaded_entries)
        try:
            with self._store.transaction():
                sizes = self._sizes | self._write_pending(findings)
                unloaded = [self._write_summary(stream, sizes) for stream in streams_to_unload]
                for participant in participants:
                    participant.write()
        except Exception:
            for pending in self._pending_writes.values():
                if not isinstance(pending.detector_set, UnloadedStream):
                    pending.entries = None  # a snapshot takes no memory while it waits
            raise
        for key, pending in self._pending_writes.items():
            if not pending.detector_set:
                del sizes[key]
        self._sizes, self._pending_writes, self._unreadable = sizes, {}, []
        for participant in participants:
            participant.mark_written()
        return unloaded

    def _compact_journal(self, stream: Stream, key: SnapshotKey, max_entries: int) -> None:
        pending, size = self._pending_writes.get(key), self._sizes.get(key)
        pending_count = len(pending.entries or ()) if pending else 0
        if not size or size.journal_length + pending_count > max_entries:
            self.queue_snapshot(stream)

    def _write_pending(self, findings: Iterable[Finding]) -> dict[SnapshotKey, StoredSize]:
        """Return the sizes that changed."""
        for blob in self._unreadable:
            self._store.quarantine_blob(blob)
        for finding in findings:
            self._store.put_finding(finding.id, json.encode(finding))
        sizes = {}
        for key, pending in self._pending_writes.items():
            row_key, entries = _format_row_key(key), pending.entries
            if entries is None:
                snapshot = encode_snapshot(pending.detector_set) if pending.detector_set else b""
                self._store.put_snapshot(row_key, snapshot)
                sizes[key] = StoredSize(get_snapshot_size(snapshot), 0)
                continue
            if isinstance(pending.detector_set, Stream):  # it may have been loaded since
                self._store.put_summary(row_key, None)
            self._store.append_journal(row_key, entries)
            size = self._sizes[key]
            byte_count = size.byte_count + sum(map(len, entries))
            sizes[key] = StoredSize(byte_count, size.journal_length + len(entries))
        return sizes

    def _write_summary(
        self, stream: Stream, sizes: dict[SnapshotKey, StoredSize]
    ) -> UnloadedStream:
        key = _get_snapshot_key(stream)
        unloaded = UnloadedStream.from_stream(stream, sizes[key].journal_length)
        self._store.put_summary(_format_row_key(key), self._encode(unloaded))
        return unloaded

    def _load_summary(self, row_key: str) -> UnloadedStream | None:
        with suppress(DecodeError):  # the stream is then loaded instead
            return msgpack.decode(self._store.load_summary(row_key) or b"", type=UnloadedStream)
        return None

    def _load_snapshot(self, row_key: str, journal: list[bytes]) -> DetectorSet | None:
        snapshot = self._store.load_snapshot(row_key) or b""
        for detector_set in self._decode_all([snapshot], decode_snapshot):
            byte_count = get_snapshot_size(snapshot) + sum(map(len, journal))
            self._sizes[_get_snapshot_key(detector_set)] = StoredSize(byte_count, len(journal))
            return detector_set
        return None

    def _decode_journal(
        self, detector_set: DetectorSet | None, blobs: list[bytes]
    ) -> list[JournalEntry]:
        entries = self._decode_all(blobs, self._decode_entry)
        if detector_set and len(entries) < len(blobs):
            self.queue_snapshot(detector_set)
        return entries

    def _decode_all[T](self, blobs: Iterable[bytes], decode: Callable[[bytes], T]) -> list[T]:
        """Quarantine what `decode` rejects: refusing to start would stop the application."""
        records, previous_count = [], len(self._unreadable)
        for blob in blobs:
            try:
                records.append(decode(blob))
            except Exception:
                self._unreadable.append(blob)
        if count := len(self._unreadable) - previous_count:
            message = "%s holds %d unreadable records: they go to its table `unreadable`"
            log.error(message, self._store.path, count)
        return records


def _get_snapshot_key(detector_set: DetectorSet) -> SnapshotKey:
    return "Route" if isinstance(detector_set, Route) else "Stream", detector_set.key


def _format_row_key(key: SnapshotKey) -> str:
    return json.encode(key).decode()
