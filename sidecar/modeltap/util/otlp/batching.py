"""The thread that exports encoded records in batches, with retries."""

import logging
import random
import threading
import time
from abc import ABC, abstractmethod
from typing import ClassVar

from msgspec import Struct

from modeltap.util.error_reporter import format_error_location
from modeltap.util.otlp.observations import MAX_BACKOFF_SECONDS
from modeltap.util.otlp.record_queue import RecordQueue
from modeltap.util.otlp.transports import (
    REFUSED,
    RETRY,
    TIMED_OUT,
    UNAUTHORISED,
    ExportError,
    Transport,
)

log = logging.getLogger(__name__)

INITIAL_BACKOFF_SECONDS = 1.0
MAX_RETRY_AFTER_SECONDS = 60  # caps the delay that a receiver requests
LOG_INTERVAL_SECONDS = 300
QUEUE_FULL, SHUTDOWN = "queue_full", "shutdown"
DROP_REASONS = (QUEUE_FULL, REFUSED, UNAUTHORISED, SHUTDOWN)


class BatchSettings(Struct, frozen=True, kw_only=True):
    max_queued: int
    max_queued_bytes: int  # after compression
    batch_size: int
    delay_seconds: float  # the longest that a record waits for its batch to fill
    flush_seconds: float  # the longest that `close` waits for the receiver


class BatchExporter(ABC):
    """A batch is retried until it is accepted or rejected, while later records are queued."""

    record_name: ClassVar[str]  # these three are for log messages
    receiver_name: ClassVar[str]
    credential_name: ClassVar[str]

    def __init__(self, transport: Transport, settings: BatchSettings) -> None:
        self._transport, self._settings = transport, settings
        self._queue = RecordQueue(
            settings.batch_size, settings.max_queued, settings.max_queued_bytes
        )
        self._batch: list[bytes] = []
        self._lock = threading.Lock()
        self._next_log_times: dict[str, float] = {}
        self._batch_ready, self._stopping = threading.Event(), threading.Event()
        self._flush_expired = False
        self._thread = threading.Thread(
            target=self._run_export_loop, name=self.record_name, daemon=True
        )
        self._thread.start()

    def enqueue_record(self, record: bytes) -> None:
        with self._lock:
            dropped_count = self._queue.add_record(record)
        if dropped_count:
            self._drop_records(dropped_count, QUEUE_FULL, f"{len(self._queue)} remain")
        if len(self._queue) >= self._settings.batch_size or not self._settings.delay_seconds:
            self._batch_ready.set()

    def count_unsent(self) -> int:
        with self._lock:
            return len(self._queue) + len(self._batch)

    def close(self) -> None:
        self._stopping.set()
        self._batch_ready.set()
        self._thread.join(self._settings.flush_seconds)
        self._flush_expired = True
        if unsent := self.count_unsent():
            self._count_dropped(unsent, SHUTDOWN)
            names = self.record_name, self.receiver_name
            log.warning("stopping with %d %s not exported to %s", unsent, *names)

    @abstractmethod
    def _send_batch(self, records: list[bytes]) -> tuple[int, str]:
        """Return the count of rejected records and the receiver's reason, or raise ExportError."""

    def _count_sent(self, count: int) -> None:  # noqa: B027 - optional
        """Called with the number of records that the receiver accepted."""

    def _count_dropped(self, count: int, reason: str) -> None:  # noqa: B027 - optional
        """`reason` is one of DROP_REASONS, or TIMED_OUT unless the endpoint retries timeouts."""

    def _run_export_loop(self) -> None:
        while not self._stopping.is_set():
            self._batch_ready.wait(self._settings.delay_seconds or None)
            self._batch_ready.clear()
            backoff = INITIAL_BACKOFF_SECONDS
            while (min_delay := self._export_queue()) is not None and not self._stopping.wait(
                max(min_delay, backoff * random.uniform(0.5, 1))
            ):
                backoff = min(2 * backoff, MAX_BACKOFF_SECONDS)
        while self._export_queue() is not None and not self._flush_expired:
            time.sleep(INITIAL_BACKOFF_SECONDS / 2)
        self._transport.close()

    def _export_queue(self) -> float | None:
        """Export the queue. If a batch needs a retry, return the minimum delay in seconds."""
        remaining_count = self.count_unsent()  # later arrivals wait for their own batch to fill
        while remaining_count > 0:
            with self._lock:
                self._batch = self._batch or self._queue.pop_batch()
            if not self._batch:
                break
            try:
                self._export_batch()
            except ExportError as error:
                if error.retry_policy == RETRY:
                    self._log_failure(RETRY, str(error))
                    return min(error.wait, MAX_RETRY_AFTER_SECONDS)
                self._drop_records(len(self._batch), error.retry_policy, str(error))
            except Exception as error:  # such as an invalid header. Its text could quote a key
                self._drop_records(len(self._batch), REFUSED, format_error_location(error))
            remaining_count -= len(self._batch)
            self._batch = []
        return None

    def _export_batch(self) -> None:
        rejected_count, reason = self._send_batch(self._batch)
        rejected_count = min(max(rejected_count, 0), len(self._batch))
        self._count_sent(len(self._batch) - rejected_count)
        if rejected_count:
            self._drop_records(rejected_count, REFUSED, repr(reason[:200]))
        if self._next_log_times.pop(RETRY, None):
            log.info("export to %s has recovered", self.receiver_name)

    def _drop_records(self, count: int, reason: str, detail: str) -> None:
        self._count_dropped(count, reason)
        self._log_failure(reason, detail)

    def _log_failure(self, reason: str, detail: str) -> None:
        if time.monotonic() >= self._next_log_times.get(reason, 0):
            self._next_log_times[reason] = time.monotonic() + LOG_INTERVAL_SECONDS
            receiver, dropped = self.receiver_name, f"{self.record_name} are dropped"
            messages = {
                RETRY: f"export to {receiver} failed and will be retried",
                TIMED_OUT: f"{self.record_name} may be lost: the export to {receiver} timed out",
                QUEUE_FULL: f"{dropped}: the queue for {receiver} is full",
                UNAUTHORISED: f"{dropped}: {receiver} rejected {self.credential_name}",
                REFUSED: f"{dropped}: {receiver} rejected them",
            }
            log.warning("%s (%s). Calls are not affected", messages[reason], detail)
