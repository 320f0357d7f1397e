"""What remains in memory of a stream whose detectors are in the store, and which streams those are.

Loading a stream costs as much as judging a hundred of its observations. So while the loaded
streams fill their budget, an unloaded stream's observations only go to its journal. That backlog
is judged later, in one run.
"""

from collections.abc import Callable, Collection
from typing import Self

from msgspec import structs

from modeltap.pipeline.monitor.detector_sets import Stream, TrackedStream
from modeltap.pipeline.monitor.history import History
from modeltap.pipeline.monitor.stream_status import StreamStatus

IDLE_SECONDS = 600


class UnloadedStream(TrackedStream, kw_only=True):
    status: StreamStatus  # from before the backlog
    journal_length: int  # the entries that have been judged. The rest are the backlog

    @classmethod
    def from_stream(cls, stream: Stream, journal_length: int) -> Self:
        status = stream.get_status(stream.last_seen)
        status.history_state = stream.history.encode_compressed()
        fields = {name: getattr(stream, name) for name in TrackedStream.__struct_fields__}
        return cls(**fields, status=status, journal_length=journal_length)

    @property
    def backlog_length(self) -> int:
        return self.calls - self.status.calls

    def get_history(self) -> History:
        return self.status.history

    def get_status(self, now: float) -> StreamStatus:
        state = "stale" if now > self.stale_after else self.status.state
        return structs.replace(self.status, state=state, calls=self.calls, last_seen=self.last_seen)


def select_streams_to_unload(
    streams: Collection[Stream], get_size: Callable[[Stream], int], budget_bytes: int
) -> list[Stream]:
    """Select idle streams, then the latest loaded. `streams` is in the order of loading.

    If all streams are active, unloading the least recently used would write two snapshots for each
    backlog instead of one. The rest still fill the budget, or the next call would load a stream.
    """
    excess_bytes, selected = sum(map(get_size, streams)) - budget_bytes, []
    idle_time = max((stream.last_seen for stream in streams), default=0) - IDLE_SECONDS
    latest_first = [*streams][::-1]
    for stream in sorted(latest_first, key=lambda stream: min(stream.last_seen, idle_time)):
        if (excess_bytes := excess_bytes - get_size(stream)) < 0:
            break
        selected.append(stream)
    return selected
