"""Starts the analysis while workers are still reading, by predicting the timeline's order.

The order is known only after the last row, but most logs are nearly sorted and have no duplicates.
The prediction is verified against the complete timeline, so it affects only the speed.
"""

import heapq
import math
from functools import reduce
from itertools import islice

from modeltap.config.settings import Settings
from modeltap.importers.duplicates import CallDeduplicator
from modeltap.replay.timeline import Entry, Source, Timeline, decode_observation
lazy from modeltap.replay.analysis import Analysis  # the detectors import slowly

# A call is logged when it ends, but sorted by its start. It is held until it is outside both the
# minimum count and the time window, which exceeds the SDKs' timeout, or outside the maximum count.
MIN_HELD_CALLS, MAX_HELD_CALLS = 500, 10_000
HOLD_SECONDS = 900


class SpeculativeAnalysis:
    def __init__(self, timeline: Timeline, settings: Settings) -> None:
        self._timeline, self._settings = timeline, settings
        self._analysis: Analysis | None = None
        self._heap: list[tuple[float, int, Source, Entry]] = []
        self._deduplicator = CallDeduplicator(max_keys=MAX_HELD_CALLS)
        self._watermark = -math.inf  # the time of the last analysed call; infinite once stopped
        self._order_hash = 0  # of the analysed calls' offsets

    def add_entries(self, source: Source, entries: list[Entry]) -> None:
        """Analyse the calls that leave the window. A late call or a duplicate stops this."""
        for entry in entries:
            if entry.time < self._watermark or (
                entry.identity and self._deduplicator.is_duplicate(entry.identity)
            ):
                self._watermark = math.inf
                self._heap.clear()
                return
            heapq.heappush(self._heap, (entry.time, entry.offset, source, entry))
        while entries and self._is_due(entries[-1].time):
            self._watermark, offset, source, entry = heapq.heappop(self._heap)
            self._order_hash = _extend_hash(self._order_hash, offset)
            self._analysis = analysis = self._analysis or Analysis(self._timeline, self._settings)
            observation = decode_observation(entry.observation, analysis.call_count)
            analysis.process_observation(source, entry.line, observation)

    def get_verified_analysis(self) -> Analysis:
        """Return the analysis so far if the complete timeline starts with it, or else a new one."""
        analysis, self._analysis = self._analysis, None
        if analysis:
            offsets = islice(self._timeline.read_offsets(), analysis.call_count)
            if reduce(_extend_hash, offsets, 0) == self._order_hash:
                return analysis
        return Analysis(self._timeline, self._settings)

    def _is_due(self, log_time: float) -> bool:
        """Return whether the earliest held call has left the window."""
        count = len(self._heap)
        return count > MAX_HELD_CALLS or (
            count > MIN_HELD_CALLS and self._heap[0][0] < log_time - HOLD_SECONDS
        )


def _extend_hash(order_hash: int, offset: int) -> int:
    return hash((order_hash, offset))
