"""Sorts items by event time, however long their pipeline delays them.

An item is held for a fixed time after it arrives, and leaves together with every earlier item of
its partition. It is late if a later item has left before it: its partition's watermark has passed.
"""

import heapq
import itertools
import math
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator

MAX_WATERMARKS = 10_000


class WatermarkBuffer[T]:
    def __init__(self, hold_seconds: float, max_held: int) -> None:
        self._hold_seconds, self._max_held = hold_seconds, max_held
        self._heaps: dict[Hashable, list[tuple[float, int, T]]] = {}
        self._arrivals: deque[tuple[float, Hashable, tuple[float, int]]] = deque()
        self._watermarks: OrderedDict[Hashable, float] = OrderedDict()
        self._arrival_numbers, self._item_count = itertools.count(), 0

    def __len__(self) -> int:
        return self._item_count

    def add_item(self, item: T, partition: Hashable, event_time: float, now: float) -> None:
        rank = event_time, next(self._arrival_numbers)
        heapq.heappush(self._heaps.setdefault(partition, []), (*rank, item))
        self._arrivals.append((now + self._hold_seconds, partition, rank))
        self._item_count += 1

    def pop_due_items(self, now: float) -> Iterator[tuple[T, bool]]:
        """Yield each item and whether it is late. Above `max_held`, the oldest are due early."""
        while self._arrivals and (self._arrivals[0][0] <= now or len(self) > self._max_held):
            _, partition, rank = self._arrivals.popleft()
            heap, watermark = self._heaps.get(partition), self._watermarks.pop(partition, -math.inf)
            self._watermarks[partition] = max(watermark, rank[0])
            if len(self._watermarks) > MAX_WATERMARKS:
                self._watermarks.popitem(last=False)
            while heap and heap[0][:2] <= rank:
                event_time, _, item = heapq.heappop(heap)
                self._item_count -= 1
                yield item, event_time < watermark
            if not heap:
                self._heaps.pop(partition, None)
