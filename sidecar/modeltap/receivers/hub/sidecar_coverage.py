"""The services and models that sidecars report. Their spans would count each call again."""

import threading
from collections import OrderedDict
from collections.abc import Iterable

from modeltap.records import Observation

COVERAGE_SECONDS = 600  # after a sidecar's latest call
MAX_KEYS = 20_000

type _Key = tuple[
    str, str, str | None
]  # the service, the model, and an environment or None for any


class SidecarCoverage:
    """Thread-safe. If either side names no environment, it matches every environment."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest_times: OrderedDict[_Key, float] = OrderedDict()

    def add_observations(self, observations: Iterable[Observation]) -> None:
        times, latest = self._latest_times, {o.stream: o.time for o in observations}
        with self._lock:
            for stream, call_time in latest.items():
                for environment in stream.environment, None:
                    key = stream.service, stream.model, environment
                    times[key] = max(times.pop(key, 0), call_time)
            while len(times) > MAX_KEYS:
                times.popitem(last=False)

    def covers_call(self, observation: Observation) -> bool:
        stream, times = observation.stream, self._latest_times
        with self._lock:
            latest_time = max(
                times.get((stream.service, stream.model, stream.environment or None), 0),
                times.get((stream.service, stream.model, ""), 0),
            )
        return observation.time < latest_time + COVERAGE_SECONDS
