"""A hub's queue: observations are sorted by the end of their calls before the monitor sees them."""

import heapq
import itertools
import threading
import time
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge

from modeltap.pipeline.persistent_monitor import PersistentMonitor
from modeltap.pipeline.senders import SenderTable
from modeltap.records import Observation
from modeltap.util.error_reporter import ErrorReporter
from modeltap.util.otlp.observations import MAX_BACKOFF_SECONDS

MAX_QUEUED = 20_000  # about 80 MB
BATCH, BATCH_SECONDS = 1000, 0.2
# Sidecars send in batches. In arrival order, one change would appear to begin, end and begin again.
HOLD_SECONDS = 2
# After a restart, wait until every sidecar has retried its buffered observations.
RESTART_GRACE_SECONDS = MAX_BACKOFF_SECONDS + 1


class ReorderBuffer:
    """Call `start` once the finding listeners are registered."""

    def __init__(
        self,
        monitor: PersistentMonitor,
        senders: SenderTable,
        registry: CollectorRegistry,
        errors: ErrorReporter,
    ) -> None:
        self._monitor, self._senders, self._errors = monitor, senders, errors
        self._processed = Counter(
            "modeltap_hub_observations", "Observations given to the monitor", registry=registry
        )
        self._duplicates = Counter(
            "modeltap_hub_repeats", "Observations that were received before", registry=registry
        )
        self._heap: list[tuple[float, int, Observation]] = []
        self._arrival_numbers, self._lock = itertools.count(), threading.RLock()
        queued = Gauge("modeltap_hub_queued", "Observations to process", registry=registry)
        queued.set_function(lambda: len(self._heap))
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="analysis", daemon=True)

    @property
    def busy(self) -> bool:
        return len(self._heap) >= MAX_QUEUED or self._stopping.is_set()

    @property
    def has_spare_capacity(self) -> bool:
        """Whether the hub may add observations of its own. The other half is for sidecars."""
        return len(self._heap) < MAX_QUEUED // 2

    def start(self) -> None:
        self._thread.start()

    def submit_observations(self, observations: Iterable[Observation]) -> bool:
        """Queue all of them, or return False and queue none."""
        with self._lock:
            if self.busy:
                return False
            self.add_observations(observations)
            return True

    def add_observations(self, observations: Iterable[Observation]) -> None:
        """Queue them, even if the buffer is full."""
        now = time.time()
        with self._lock:
            for observation in observations:
                end_time = min(observation.time + (observation.duration or 0), now)
                heapq.heappush(self._heap, (end_time, next(self._arrival_numbers), observation))

    def close(self) -> None:
        """Process what is queued, and stop."""
        with self._lock:
            self._stopping.set()
        self._thread.join()
        while self._process_due_batch():
            pass

    def _run(self) -> None:
        grace_end = time.monotonic() + (RESTART_GRACE_SECONDS if self._senders else 0)
        while not self._stopping.wait(BATCH_SECONDS):
            if self.busy or time.monotonic() >= grace_end:
                while self._process_due_batch():
                    self._monitor.flush_batch()
                self._senders.count_losses(time.time())
            self._monitor.flush_batch()

    def _process_due_batch(self) -> bool:
        """Return whether any observation was due."""
        now, batch = time.time(), list[Observation]()
        with self._lock:
            while self._heap and len(batch) < BATCH:
                # An end time in the future means that this machine's clock was set back.
                if now - HOLD_SECONDS < self._heap[0][0] <= now + HOLD_SECONDS and not self.busy:
                    break
                batch.append(heapq.heappop(self._heap)[2])
        for observation in batch:
            # Observations of spans were deduplicated by their IDs, and have no sender to track.
            if not (
                observation.source
                or self._senders.is_new(observation.sender, observation.sequence, now)
            ):
                self._duplicates.inc()
                continue
            try:
                self._monitor.export_observation(observation)
            except Exception as error:
                self._errors.report_analysis_error(error)
            self._processed.inc()
        return bool(batch)
