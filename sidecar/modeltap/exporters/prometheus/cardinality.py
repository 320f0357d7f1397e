"""A bound on the label values that traffic can put into metrics."""

from collections import OrderedDict
from collections.abc import Callable

IDLE_SECONDS = 3600


class CardinalityLimiter[Key]:
    """Admits up to `limit` keys. A new key can evict only one that is idle for IDLE_SECONDS."""

    def __init__(self, limit: int, on_evict: Callable[[Key], None]) -> None:
        self._limit, self._on_evict = limit, on_evict
        self._last_used: OrderedDict[Key, float] = OrderedDict()

    def __contains__(self, key: Key) -> bool:
        return key in self._last_used

    def admit_key(self, key: Key, now: float) -> bool:
        if key not in self._last_used and len(self._last_used) >= self._limit:
            oldest, used = next(iter(self._last_used.items()))
            if now - used < IDLE_SECONDS:
                return False
            del self._last_used[oldest]
            self._on_evict(oldest)
        self._last_used[key] = now
        self._last_used.move_to_end(key)
        return True
