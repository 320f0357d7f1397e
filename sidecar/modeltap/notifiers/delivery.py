"""Delivers one destination's events in order, with retries."""

import asyncio
import logging
import time

from modeltap.notifiers.base import DeliveryError
from modeltap.notifiers.registry import Destination
from modeltap.records.incident_event import IncidentEvent
from modeltap.util.error_reporter import format_error_location
lazy from modeltap.pipeline.outbox import EventQueue

log = logging.getLogger(__name__)

RETRY_DELAYS_SECONDS = (2, 5, 15, 30, 60)  # the last one repeats
MAX_RETRY_AFTER_SECONDS = 3600
# An event whose payload is rejected this often is dropped, so that it cannot block later events.
MAX_PAYLOAD_ERRORS = 5


async def attempt_delivery(destination: Destination, event: IncidentEvent) -> DeliveryError | None:
    try:
        await destination.notifier.send_event(event)
    except DeliveryError as error:
        return error
    except Exception as error:  # its message may quote the URL
        return DeliveryError(f"internal error: {format_error_location(error)}")
    return None


class DeliveryWorker:
    def __init__(self, destination: Destination, queue: EventQueue) -> None:
        self.destination, self.queue = destination, queue
        self.failure_count = 0
        self.last_error = ""
        self.next_attempt_time: float | None = None  # None unless the last attempt failed
        self._wakeup, self._is_stopping = asyncio.Event(), False

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        self.queue.on_release = lambda: loop.call_soon_threadsafe(self._wakeup.set)
        while True:
            self._wakeup.clear()
            if event := self.queue.get_oldest_event():
                await self._deliver_event(event)
            elif self._is_stopping:
                return
            else:
                await self._wakeup.wait()

    def request_stop(self) -> None:
        """Make `run` return once the queue is empty."""
        self._is_stopping = True
        self._wakeup.set()

    async def _deliver_event(self, event: IncidentEvent) -> None:
        name, attempt_index, payload_error_count = self.destination.name, 0, 0
        while error := await attempt_delivery(self.destination, event):
            self.failure_count += 1
            if not attempt_index or str(error) != self.last_error:
                log.warning("notification to %s failed and will be retried: %s", name, error)
            self.last_error = str(error)
            payload_error_count += error.is_payload_error
            if payload_error_count == MAX_PAYLOAD_ERRORS:
                log.error("notification %s to %s is dropped: %s", event.id, name, error)
                break
            backoff = RETRY_DELAYS_SECONDS[min(attempt_index, len(RETRY_DELAYS_SECONDS) - 1)]
            delay = max(backoff, min(error.retry_after_seconds, MAX_RETRY_AFTER_SECONDS))
            self.next_attempt_time = time.time() + delay
            await asyncio.sleep(delay)
            attempt_index += 1
        if attempt_index and not error:
            log.info("notification to %s was delivered at attempt %d", name, attempt_index + 1)
        self.next_attempt_time = None
        self.queue.remove_event(event, is_delivered=not error)
