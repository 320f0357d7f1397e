"""Joins spans to the log records that hold their content, whichever arrives first."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from modeltap.importers.spans import SpanEvent, is_output_event

RECORD_SECONDS = 300  # a prompt's record is emitted when the call starts, and its span at the end
MAX_TABLE_BYTES = 64 << 20
ENTRY_OVERHEAD_BYTES = 1024
# A Collector that routes by service overwrites the trace ID, and moves the real one here.
TRACE_ID_ATTRIBUTE = "modeltap.trace_id"

type SpanKey = tuple[str, str]  # the trace ID and the span ID


class ContentRecord(NamedTuple):
    key: SpanKey
    time_ns: int
    event: SpanEvent


class ExpiringTable[T]:
    """An entry is dropped after `lifetime_seconds`, or earlier if the table is full."""

    def __init__(self, lifetime_seconds: float) -> None:
        self._lifetime_seconds, self._byte_count = lifetime_seconds, 0
        self._entries: OrderedDict[SpanKey, tuple[T, float, int]] = OrderedDict()

    def get_value(self, key: SpanKey) -> T | None:
        return entry[0] if (entry := self._entries.get(key)) else None

    def set_default(self, key: SpanKey, default: T, added_bytes: int, now: float) -> T:
        """Like `dict.setdefault`. It also adds `added_bytes` to the size of the entry."""
        added_bytes += ENTRY_OVERHEAD_BYTES
        value, deadline, size = self._entries.get(key, (default, now + self._lifetime_seconds, 0))
        self._entries[key] = value, deadline, size + added_bytes
        self._byte_count += added_bytes
        self.remove_expired(now)
        return value

    def remove_entry(self, key: SpanKey) -> None:
        if entry := self._entries.pop(key, None):
            self._byte_count -= entry[2]

    def remove_expired(self, now: float) -> None:
        while self._entries:
            key, (_, deadline, _) = next(iter(self._entries.items()))
            if now < deadline and self._byte_count <= MAX_TABLE_BYTES:
                return
            self.remove_entry(key)


class ContentRecords(ExpiringTable[dict[tuple[int, int], SpanEvent]]):
    """A span's records are keyed by their time and hash, so a resent one is stored once."""

    def __init__(self) -> None:
        super().__init__(RECORD_SECONDS)

    def add_records(self, records: Iterable[ContentRecord], now: float) -> None:
        for key, time_ns, event in records:
            text = repr(event)
            self.set_default(key, {}, len(text), now)[time_ns, hash(text)] = event

    def get_events(self, key: SpanKey) -> list[SpanEvent]:
        """Return the events in the order of their emission, or none until the answer is there."""
        events = self.get_value(key)
        if not (events and any(map(is_output_event, events.values()))):
            return []
        return [events[event_key] for event_key in sorted(events, key=lambda pair: pair[0])]
