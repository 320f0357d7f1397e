"""The history that is stored outside snapshots: each stream's 30 days, and closed findings' bins.

A stream's completed periods are appended in the transaction that journals their calls, so the
replay of a journal must not append them again.
"""

import threading
from collections import deque
from collections.abc import Iterable
from compression import zstd
from contextlib import suppress
from itertools import islice

from msgspec import DecodeError, Raw, json, msgpack
from xxhash import xxh3_64_hexdigest

from modeltap.pipeline.monitor.detector_sets import Stream, TrackedStream
from modeltap.pipeline.monitor.history import LAYOUT, Bin, Episode, group_bins
from modeltap.pipeline.store import Store
from modeltap.records import Finding, StreamKey

RETENTION_SECONDS = 30 * 86400
COMPACTED_SECONDS = 3600  # the resolution after compaction
# One day of a continuous stream stays in periods. Older ones are compacted 6 hours at a time.
RETAINED_PERIODS, COMPACTED_PERIODS = 288, 72
MAX_COMPACTED_ROWS = 121  # 30 days of a continuous stream, whatever its timestamps say
MAX_STREAMS_PER_COMPACTION = (
    20  # periods end on all streams at once, and a checkpoint must be short
)
MAX_UNSAVED_PERIODS, MAX_UNSAVED_EPISODES = 20_000, 1000  # while the store is unwritable or absent


def compute_stream_id(key: StreamKey) -> str:
    return xxh3_64_hexdigest(json.encode(key))


class HistoryArchive:
    """A checkpoint participant. `lock` is the monitor's: the `load_` methods acquire it."""

    def __init__(self, store: Store | None, lock: threading.RLock) -> None:
        self._store, self._lock = store, lock
        self._unsaved_periods: deque[tuple[str, float, float, bytes]] = deque(
            maxlen=MAX_UNSAVED_PERIODS if store else 0
        )
        self._unsaved_episodes: dict[str, bytes] = {}  # by finding ID
        self._removed_streams: set[str] = set()
        self._compaction_queue: dict[str, None] = {}  # streams with new periods, oldest first

    def collect_history(self, stream: Stream) -> None:
        """Move what `stream` has completed out of its snapshot. Call it after `save_evidence`."""
        history = stream.history
        if history.completed and self._store:
            stream_id = compute_stream_id(stream.key)
            self._unsaved_periods.extend(
                (stream_id, period.first, period.last, _encode_record([period]))
                for period in history.completed
            )
        history.completed = ()
        if history.closed_episodes and not stream.open:  # a shared finding outlasts its detectors
            history.closed_episodes = {}

    def save_evidence(self, finding: Finding, stream: TrackedStream) -> None:
        episode = stream.get_history().get_episode(finding.change.began)
        self._unsaved_episodes[finding.id] = _encode_record(episode)
        if len(self._unsaved_episodes) > MAX_UNSAVED_EPISODES:
            del self._unsaved_episodes[next(iter(self._unsaved_episodes))]

    def remove_stream(self, stream: TrackedStream) -> None:
        if self._store and stream.get_history().period:  # otherwise it has no rows
            self._removed_streams.add(stream_id := compute_stream_id(stream.key))
            retained = [row for row in self._unsaved_periods if row[0] != stream_id]
            self._unsaved_periods = deque(retained, MAX_UNSAVED_PERIODS)

    def load_evidence(self, finding_id: str) -> Episode | None:
        """Return the bins of a finding as they were when it closed."""
        with self._lock:
            blob = self._unsaved_episodes.get(finding_id)
            if not blob and self._store:
                blob = self._store.load_evidence(finding_id)
        return _decode_record(blob, Episode) if blob else None

    def load_periods(self, key: StreamKey, start: float, end: float) -> list[Bin]:
        """Return the completed periods of the rows that overlap `start` to `end`."""
        stream_id = compute_stream_id(key)
        with self._lock:
            blobs = [row[-1] for row in self._unsaved_periods if row[0] == stream_id]
            if self._store and stream_id not in self._removed_streams:
                blobs += self._store.load_history(stream_id, start, end)
        return _decode_bins(blobs)

    def write(self) -> None:
        assert self._store
        for stream_id in self._removed_streams:
            self._store.delete_history(stream_id)
        for stream_id, first, last, blob in self._unsaved_periods:
            self._store.append_history(stream_id, first, last, blob, is_compacted=False)
            self._compaction_queue[stream_id] = None
        for finding_id, blob in self._unsaved_episodes.items():
            self._store.put_evidence(finding_id, blob)
        for stream_id in [*islice(self._compaction_queue, MAX_STREAMS_PER_COMPACTION)]:
            del self._compaction_queue[stream_id]
            _compact_history(self._store, stream_id)

    def mark_written(self) -> None:
        self._unsaved_periods.clear()
        self._unsaved_episodes.clear()
        self._removed_streams.clear()


def _compact_history(store: Store, stream_id: str) -> None:
    while store.count_history_periods(stream_id) >= RETAINED_PERIODS + COMPACTED_PERIODS:
        periods = _decode_bins(store.pop_history_periods(stream_id, COMPACTED_PERIODS))
        if hours := [*group_bins(periods, COMPACTED_SECONDS).values()]:
            first, last = min(hour.first for hour in hours), max(hour.last for hour in hours)
            store.append_history(stream_id, first, last, _encode_record(hours), is_compacted=True)
            store.prune_history(stream_id, first - RETENTION_SECONDS, MAX_COMPACTED_ROWS)


def _encode_record(record: Episode | list[Bin]) -> bytes:
    return zstd.compress(msgpack.encode((LAYOUT, record)), level=1)


def _decode_record[T](blob: bytes, record_type: type[T]) -> T | None:
    """Return None if `blob` is corrupt, or was stored with a different set of statistics."""
    with suppress(DecodeError, zstd.ZstdError):
        layout, record = msgpack.decode(zstd.decompress(blob), type=tuple[int, Raw])
        if layout == LAYOUT:
            return msgpack.decode(record, type=record_type)
    return None


def _decode_bins(blobs: Iterable[bytes]) -> list[Bin]:
    return [time_bin for blob in blobs for time_bin in _decode_record(blob, list[Bin]) or ()]
