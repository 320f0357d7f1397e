"""The detectors' state from before each accept. It is held in the store, not in memory."""

from compression import zstd

from msgspec import DecodeError, Struct

from modeltap.pipeline.monitor.detector_sets import DetectorSet
from modeltap.pipeline.monitor.snapshots import decode_snapshot, encode_snapshot
from modeltap.pipeline.store import Store
from modeltap.records.errors import ConflictError

RETENTION_DAYS = 7
MAX_TOTAL_BYTES = 64 << 20  # beyond it, the oldest snapshot is deleted


class IndexEntry(Struct, frozen=True):
    deadline: float
    size: int


class UndoLog:
    """A checkpoint participant. Its methods are for one thread at a time."""

    def __init__(self, store: Store | None) -> None:
        self._store = store
        rows = store.load_undo_index() if store else []
        # By finding ID, oldest first.
        self._index = {key: IndexEntry(deadline, size) for key, deadline, size in rows}
        self._unsaved: dict[str, bytes] = {}
        self._deleted: set[str] = set()

    def get_deadline(self, finding_id: str, now: float) -> float | None:
        entry = self._index.get(finding_id)
        return entry.deadline if entry and now < entry.deadline else None

    def save_state(self, finding_id: str, detector_set: DetectorSet, now: float) -> None:
        self._unsaved[finding_id] = snapshot = encode_snapshot(detector_set)
        self._index[finding_id] = IndexEntry(now + RETENTION_DAYS * 86400, len(snapshot))
        while sum(entry.size for entry in self._index.values()) > MAX_TOTAL_BYTES:
            self.delete_state(next(iter(self._index)))

    def load_state(self, finding_id: str, now: float) -> DetectorSet:
        if self.get_deadline(finding_id, now) is None:
            raise ConflictError(
                f"the previous baseline is no longer held: the limit is {RETENTION_DAYS} days"
            )
        snapshot = self._unsaved.get(finding_id)
        if not snapshot and self._store:
            snapshot = self._store.load_undo_snapshot(finding_id)
        try:
            return decode_snapshot(snapshot or b"")
        except DecodeError, zstd.ZstdError:
            raise ConflictError("the stored previous baseline is unreadable") from None

    def delete_state(self, finding_id: str) -> None:
        del self._index[finding_id]
        self._unsaved.pop(finding_id, None)
        self._deleted.add(finding_id)

    def delete_expired_states(self, now: float) -> None:
        while self._index and self.get_deadline(oldest := next(iter(self._index)), now) is None:
            self.delete_state(oldest)

    def write(self) -> None:
        assert self._store
        for finding_id in self._deleted:
            self._store.delete_undo_snapshot(finding_id)
        for finding_id, snapshot in self._unsaved.items():
            self._store.put_undo_snapshot(finding_id, self._index[finding_id].deadline, snapshot)

    def mark_written(self) -> None:
        self._unsaved.clear()
        self._deleted.clear()
