"""What pages, metrics and the API show of a stream."""

from typing import Literal

from msgspec import Struct

from modeltap.pipeline.monitor.history import History
from modeltap.records import StreamKey


class StreamStatus(Struct, kw_only=True):
    stream: StreamKey
    state: Literal["learning", "watching", "stale"]
    response_model: str
    pinned_to: str
    calls: int
    left_out: dict[str, int]  # calls excluded from shape detection, by reason
    first_seen: float
    last_seen: float
    learned: tuple[int, int]  # the shape detector's call count, and how many it needs
    history_state: History | bytes  # compressed, if the stream is unloaded
    missing_detectors: tuple[str, ...] = ()  # those that need the content that the calls lack
    content_setting: str = ""  # the instrumentation's setting that enables them

    @property
    def history(self) -> History:
        state = self.history_state
        return state if isinstance(state, History) else History.decode_compressed(state)
