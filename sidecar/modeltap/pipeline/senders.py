"""Track each sender's sequence numbers, to detect duplicates and losses."""

from collections.abc import Callable
from contextlib import suppress

from msgspec import DecodeError, Struct, msgpack, structs

from modeltap.pipeline.store import Store

MAX_SENDERS = 20_000  # each sidecar start is a new sender; the least recently active is evicted
MAX_GAPS = 256  # per sender; beyond it, late arrivals in the oldest gap count as duplicates
LATE_SECONDS = 120  # time allowed for a Collector's retry before a gap counts as a loss


class Gap(Struct, array_like=True):
    start: int
    stop: int
    since: float | None  # None once it is counted


class Sender(Struct, array_like=True):
    expected: int = 0
    gaps: list[Gap] = []


class SenderTable:
    """Saved in the monitor's transaction, so that both are consistent after a crash."""

    def __init__(self, store: Store, on_missing: Callable[[int], None]) -> None:
        self._store, self._on_missing = store, on_missing
        self._senders: dict[str, Sender] = {}  # least recently active first
        for name, blob in store.load_senders():
            with suppress(DecodeError):
                self._senders[name] = msgpack.decode(blob, type=Sender)
        self._stored = set(self._senders)
        self._senders_with_gaps = set(self._senders)  # these may have gaps that are not yet counted
        self._unsaved: set[str] = set()

    def __len__(self) -> int:
        return len(self._senders)

    def is_new(self, name: str, sequence: int, now: float) -> bool:
        """Record `sequence` of the sender `name`. Return False for a duplicate."""
        existing = self._senders.pop(name, None)
        sender = self._senders[name] = existing or Sender()
        self._unsaved.add(name)
        if len(self._senders) > MAX_SENDERS:
            self._evict_sender(next(iter(self._senders)))
        if sequence >= sender.expected:
            if sequence > sender.expected:
                # Numbers before a sender's first are no loss: another hub may have received them.
                sender.gaps.append(Gap(sender.expected, sequence, now if existing else None))
                self._senders_with_gaps.add(name)
            sender.expected = sequence + 1
        elif not _fill_gap(sender.gaps, sequence):
            return False
        if len(sender.gaps) > MAX_GAPS:
            self._count_gap_as_missing(sender.gaps.pop(0))
        return True

    def count_losses(self, now: float) -> None:
        for name in list(self._senders_with_gaps):
            gaps = self._senders[name].gaps
            for gap in gaps:
                if gap.since is not None and now - gap.since >= LATE_SECONDS:
                    self._count_gap_as_missing(gap)
                    self._unsaved.add(name)
            if all(gap.since is None for gap in gaps):
                self._senders_with_gaps.remove(name)

    def write(self) -> None:
        for name in self._unsaved:
            sender = self._senders.get(name)
            self._store.put_sender(name, msgpack.encode(sender) if sender else None)

    def mark_written(self) -> None:
        self._stored -= self._unsaved
        self._stored |= self._unsaved & self._senders.keys()
        self._unsaved.clear()

    def _count_gap_as_missing(self, gap: Gap) -> None:
        if gap.since is not None:
            self._on_missing(gap.stop - gap.start)
            gap.since = None

    def _evict_sender(self, name: str) -> None:
        for gap in self._senders.pop(name).gaps:
            self._count_gap_as_missing(gap)
        self._senders_with_gaps.discard(name)
        if name in self._stored:
            self._unsaved.add(name)
        else:
            self._unsaved.discard(name)


def _fill_gap(gaps: list[Gap], sequence: int) -> bool:
    for index, gap in enumerate(gaps):
        if gap.start <= sequence < gap.stop:
            remainders = (
                structs.replace(gap, stop=sequence),
                structs.replace(gap, start=sequence + 1),
            )
            gaps[index : index + 1] = [
                remainder for remainder in remainders if remainder.start < remainder.stop
            ]
            return True
    return False
