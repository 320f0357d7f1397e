"""External sort of observations from any number of files, by time.

A log's order is only known after its last row, so all observations are spooled first. The spool
files are unlinked, so they cannot be left behind. Observations contain no text.
"""

import math
import os
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

from msgspec import Struct, msgpack, structs

from modeltap.importers.duplicates import CallDeduplicator, CallIdentity
from modeltap.records import Observation

MAX_DUPLICATE_KEYS = 50_000  # reports are sorted by end time, so those of one call are close

_decode_observation = msgpack.Decoder(Observation).decode


class Entry(Struct, array_like=True, gc=False):
    """One call: its encoded observation, and the fields by which it is sorted and deduplicated."""

    line: int
    time: float
    is_unread: bool
    identity: CallIdentity | None
    observation: bytes
    offset: int = 0  # in the spool; set by the timeline


def decode_observation(data: bytes, index: int) -> Observation:
    """Finding IDs derive from `sequence`, so it is the call's `index` in the sorted timeline."""
    return structs.replace(_decode_observation(data), sequence=index)


@dataclass
class Source:
    """Statistics of one log file, updated as it is read."""

    name: str
    index: int
    format_names: list[str] = field(default_factory=list)
    call_count: int = 0
    duplicate_count: int = 0
    bad_row_count: int = 0
    ascending_count: int = 0  # rows with a later time than the previous row
    descending_count: int = 0
    earliest: float = math.inf
    _previous: float = 0

    def record_call(self, time: float) -> None:
        if not self.call_count:
            self._previous = time
        self.call_count += 1
        self.ascending_count += time > self._previous
        self.descending_count += time < self._previous
        self.earliest, self._previous = min(self.earliest, time), time

    @property
    def is_newest_first(self) -> bool:
        """Tolerates a few ascending rows, since an export may be sorted by end time."""
        return self.descending_count > 10 * self.ascending_count


class Timeline:
    def __init__(self, spool: IO[bytes]) -> None:
        self.sources: list[Source] = []
        self._spool, self._size = spool, 0
        self._index = sqlite3.connect("")  # "" opens a temporary on-disk database
        self._index.execute(
            "CREATE TABLE calls (time, source, line, start, size, is_unread, end_time, identity)"
        )
        self._index.execute(
            "CREATE TABLE sources (source INTEGER PRIMARY KEY, earliest, direction)"
        )
        self._encode = msgpack.Encoder().encode

    def add_source(self, name: str) -> Source:
        self.sources.append(Source(name, len(self.sources)))
        return self.sources[-1]

    def add_entries(self, source: Source, entries: list[Entry]) -> None:
        rows: list[tuple[object, ...]] = []
        for entry in entries:
            source.record_call(entry.time)
            entry.offset, size = self._size, len(entry.observation)
            self._size += size
            row = entry.time, source.index, entry.line, entry.offset, size, entry.is_unread
            if identity := entry.identity:
                rows.append((*row, identity.end_time, self._encode(identity)))
            else:
                rows.append((*row, None, None))
        self._spool.writelines([entry.observation for entry in entries])
        self._spool.flush()
        self._index.executemany("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def remove_duplicates(self) -> None:
        """Of one call's reports, keep the innermost span, then one with content, then the last."""
        deduplicator = CallDeduplicator(MAX_DUPLICATE_KEYS)
        decode = msgpack.Decoder(CallIdentity).decode
        reports = self._index.execute(
            "SELECT rowid, source, identity FROM calls WHERE identity IS NOT NULL"
            " ORDER BY end_time, time DESC, is_unread, rowid DESC"
        )
        for row_id, source, identity in reports:  # the sort has already read every row
            if deduplicator.is_duplicate(decode(identity)):
                self._index.execute("DELETE FROM calls WHERE rowid = ?", (row_id,))
                self.sources[source].call_count -= 1
                self.sources[source].duplicate_count += 1

    def __len__(self) -> int:
        return sum(source.call_count for source in self.sources)

    def read_observations(self, start_index: int = 0) -> Iterator[tuple[Source, int, Observation]]:
        """Yield each call's source, line and observation, in order."""
        spool, locations = self._spool.fileno(), self._sort_calls(start_index)
        for index, (source, line, start, size) in enumerate(locations, start_index):
            observation = decode_observation(os.pread(spool, size, start), index)
            yield self.sources[source], line, observation

    def read_offsets(self) -> Iterator[int]:
        """Yield each call's `Entry.offset`, in order."""
        return (start for _, _, start, _ in self._sort_calls(0))

    def close(self) -> None:
        self._index.close()

    def _sort_calls(self, start_index: int) -> sqlite3.Cursor:
        """Sort by time. Ties keep their logged order: by file, then by row."""
        self._index.executemany(
            "REPLACE INTO sources VALUES (?, ?, ?)",
            [(s.index, s.earliest, -1 if s.is_newest_first else 1) for s in self.sources],
        )
        return self._index.execute(
            "SELECT source, line, start, size FROM calls JOIN sources USING (source)"
            " ORDER BY time, earliest, source, start * direction LIMIT -1 OFFSET ?",
            (start_index,),
        )
