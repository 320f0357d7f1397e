"""The bounded table of streams, and of their routes."""

import math
from collections import Counter, OrderedDict

from msgspec import structs

from modeltap.detectors.shape.detector import LEARNING_CALLS
from modeltap.detectors.shares.tracker import BASELINE_CALLS
from modeltap.pipeline.monitor.detector_sets import (
    MIN_STALE_SECONDS,
    DetectorSet,
    Route,
    StoredRoute,
    Stream,
    TrackedStream,
)
from modeltap.records import StreamKey

EXPIRY_SECONDS = 30 * 86400  # idle time after which even a stream with an open finding is evicted
MAX_GHOST_ENTRIES = 10_000


class StreamTable:
    def __init__(self, limit: int) -> None:
        self.streams: dict[StreamKey, TrackedStream] = {}
        self.loaded: dict[StreamKey, Stream] = {}  # in the order of loading
        self.established: set[StreamKey] = set()  # those with LEARNING_CALLS
        self._limit = limit
        self._routes: dict[StreamKey, Route] = {}
        self._routes_by_stream: dict[StreamKey, Route] = {}
        self._route_reference_counts: Counter[StreamKey] = Counter()  # streams per route
        self._single_call_streams: OrderedDict[StreamKey, None] = OrderedDict()  # oldest first
        # The call time of each evicted single-call stream, as in the 2Q cache policy. A stream that
        # returns resumes from it, so two new streams cannot keep evicting each other.
        self._ghost_entries: OrderedDict[StreamKey, float] = OrderedDict()
        self._next_search_time = -math.inf  # so that a full table is not searched on each call

    @property
    def is_full(self) -> bool:
        return len(self.streams) >= self._limit

    def get_route(self, key: StreamKey) -> Route:
        return self._routes_by_stream[key]

    def find_detector_set(self, other: DetectorSet) -> DetectorSet | None:
        """Return the stream or route that has the key of `other`."""
        return (self._routes if isinstance(other, Route) else self.streams).get(other.key)

    def get_detector_sets(self) -> list[DetectorSet]:
        return [*self.streams.values(), *self._routes.values()]

    def restore_route(self, route: Route) -> None:
        """Call this before adding the route's streams."""
        self._routes[route.key] = route

    def finish_restore(self) -> None:
        """Restore the order of the streams, and drop the routes that have none."""
        self.streams = dict(sorted(self.streams.items(), key=lambda item: item[1].first_seen))
        for key in filter(self._single_call_streams.__contains__, self.streams):
            self._single_call_streams.move_to_end(key)
        self._routes = {key: self._routes[key] for key in self._route_reference_counts}

    def add(self, stream: TrackedStream) -> None:
        if (call_time := self._ghost_entries.pop(stream.key, None)) is not None:
            stream.count_call(call_time)
        self._single_call_streams[stream.key] = None
        self.replace_stream(stream)
        key = structs.replace(stream.key, model="")
        route = self._routes.get(key) or StoredRoute(key)
        self._routes_by_stream[stream.key] = self._routes[key] = route
        self._route_reference_counts[key] += 1

    def replace_stream(self, stream: TrackedStream) -> None:
        """Replace a stream with its loaded or unloaded form."""
        self.streams[stream.key] = stream
        if isinstance(stream, Stream):
            self.loaded[stream.key] = stream
        else:
            self.loaded.pop(stream.key, None)

    def update_indexes(self, stream: TrackedStream) -> None:
        """Update the indexes after `stream` has counted a call."""
        if stream.calls > 1:
            self._single_call_streams.pop(stream.key, None)
        if stream.calls >= LEARNING_CALLS:
            self.established.add(stream.key)

    def evict_stream(self, now: float) -> list[DetectorSet]:
        """Evict a single-call stream, or else an idle one. Return the evicted detector sets."""
        if self._single_call_streams:
            stream = self.streams[self._single_call_streams.popitem(last=False)[0]]
            self._ghost_entries[stream.key] = stream.last_seen
            if len(self._ghost_entries) > MAX_GHOST_ENTRIES:
                self._ghost_entries.popitem(last=False)
        elif idle_stream := self._find_idle_stream(now):
            stream = idle_stream
        else:
            return []
        del self.streams[stream.key]
        self.loaded.pop(stream.key, None)
        self.established.discard(stream.key)
        route = self._routes_by_stream.pop(stream.key)
        self._route_reference_counts[route.key] -= 1
        if self._route_reference_counts[route.key]:
            return [stream]
        del self._route_reference_counts[route.key], self._routes[route.key]
        return [stream, route]

    def reset_eviction_timer(self) -> None:
        """Call this when a stream may have become evictable without receiving a call."""
        self._next_search_time = -math.inf

    def _find_idle_stream(self, now: float) -> TrackedStream | None:
        if now <= self._next_search_time:
            return None
        streams = self.streams.values()
        if idle := [stream for stream in streams if now > _get_idle_time(stream)]:
            return min(idle, key=_get_retention_rank)
        self._next_search_time = min([now + MIN_STALE_SECONDS, *map(_get_idle_time, streams)])
        return None


def _get_idle_time(stream: TrackedStream) -> float:
    expiry_time = stream.last_seen + EXPIRY_SECONDS
    if stream.open or stream.backlog_length:
        return expiry_time
    return min(stream.stale_after, expiry_time)


def _get_retention_rank(stream: TrackedStream) -> tuple[bool, bool, float, StreamKey]:
    return bool(stream.open), stream.calls >= BASELINE_CALLS, stream.last_seen, stream.key
