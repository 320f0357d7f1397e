"""The transactional outbox: each destination's undelivered events, saved with the findings."""

import hmac
import logging
import threading
from collections.abc import Callable, Sequence

from msgspec import DecodeError, json

from modeltap.pipeline.outbox.events import Announcement, derive_transitions
from modeltap.pipeline.store import Store
from modeltap.records import Finding
from modeltap.records.incident_event import IncidentEvent

log = logging.getLogger(__name__)

MAX_PENDING_EVENTS = 1000  # per destination; beyond it, the oldest is dropped

type Record = Announcement | IncidentEvent
type RowKey = tuple[str, str, str]  # destination ID, record type, record key
RECORD_TYPES: dict[str, type[Record]] = {"announcement": Announcement, "event": IncidentEvent}


class EventQueue:
    """One destination's events, oldest first. Thread-safe.

    Announcements are per destination, so a new or corrected URL receives the open incidents.
    """

    def __init__(self, destination_id: str) -> None:
        self.on_release: Callable[[], object] = lambda: None  # runs on the analysis thread
        self.dropped_count = 0
        self._destination_id = destination_id
        self._lock = threading.Lock()  # never held during I/O: the event loop acquires it
        self._announcements: dict[str, Announcement] = {}
        self._staged: list[IncidentEvent] = []
        self._events: dict[str, IncidentEvent] = {}
        self._unsaved: dict[RowKey, Record | None] = {}  # None deletes the row

    def __len__(self) -> int:
        return len(self._events)

    def get_oldest_event(self) -> IncidentEvent | None:
        with self._lock:
            return next(iter(self._events.values()), None)

    def remove_event(self, event: IncidentEvent, *, is_delivered: bool) -> None:
        with self._lock:
            if self._events.pop(event.id, None):
                self._unsaved[self._destination_id, "event", event.id] = None
                self.dropped_count += not is_delivered

    def restore_record(self, key: str, record: Record) -> None:
        if isinstance(record, Announcement):
            self._announcements[key] = record
        else:
            self._events[key] = record

    def stage_events(self, findings: Sequence[Finding], now: float) -> None:
        transitions = list(derive_transitions(findings, self._announcements, now))
        with self._lock:
            for key, announcement, event in transitions:
                self._unsaved[self._destination_id, "announcement", key] = announcement
                if announcement:
                    self._announcements[key] = announcement
                else:
                    del self._announcements[key]
                if event:
                    self._unsaved[self._destination_id, "event", event.id] = event
                    self._staged.append(event)

    def release_events(self) -> None:
        if not self._staged:
            return
        with self._lock:
            self._events.update((event.id, event) for event in self._staged)
            self._staged.clear()
            overflow = list(self._events.values())[:-MAX_PENDING_EVENTS]
        for event in overflow:
            self.remove_event(event, is_delivered=False)
        self.on_release()

    def pop_unsaved_rows(self) -> dict[RowKey, Record | None]:
        with self._lock:
            rows, self._unsaved = self._unsaved, {}
        return rows


class Outbox:
    """A checkpoint participant. Its methods are for one thread at a time."""

    def __init__(self, store: Store, urls: Sequence[str]) -> None:
        self._store = store
        # URLs are secrets, so only a keyed hash is stored.
        ids = [hmac.digest(store.key.encode(), url.encode(), "sha256")[:16].hex() for url in urls]
        self.queues = [EventQueue(destination_id) for destination_id in ids]  # in `urls` order
        self._unsaved: dict[RowKey, Record | None] = {}
        self._restore_queues(dict(zip(ids, self.queues, strict=True)))

    def stage_events(self, findings: Sequence[Finding], now: float) -> None:
        """Derive the events for the next checkpoint to write. They are not yet deliverable."""
        for queue in self.queues:
            queue.stage_events(findings, now)

    def release_events(self) -> None:
        for queue in self.queues:
            queue.release_events()

    def write(self) -> None:
        for queue in self.queues:
            self._unsaved |= queue.pop_unsaved_rows()
        for row_key, record in self._unsaved.items():
            self._store.put_outbox_row(row_key, json.encode(record) if record else None)

    def mark_written(self) -> None:
        self._unsaved.clear()

    def _restore_queues(self, queues: dict[str, EventQueue]) -> None:
        for destination_id, record_type, key, blob in self._store.load_outbox_rows():
            try:
                record = json.decode(blob, type=RECORD_TYPES[record_type])
                queues[destination_id].restore_record(key, record)
            except KeyError, DecodeError:
                self._unsaved[destination_id, record_type, key] = None
        if count := sum(record_type == "event" for _, record_type, _ in self._unsaved):
            log.warning("dropped %d notifications: unreadable, or for a removed notify URL", count)
