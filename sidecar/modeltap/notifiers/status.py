"""Delivery status, as Prometheus metrics and as a section of the status page."""

import time
from collections.abc import Iterator, Sequence
from importlib.resources import files

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from modeltap.notifiers.delivery import DeliveryWorker
from modeltap.pipeline.admin_section import AdminSection

LABELS = ["destination"]


class DeliveryCollector(Collector):
    def __init__(self, workers: Sequence[DeliveryWorker]) -> None:
        self._workers = workers

    def collect(self) -> Iterator[Metric]:
        failures = CounterMetricFamily(
            "modeltap_notification_failures", "Failed delivery attempts", labels=LABELS
        )
        dropped = CounterMetricFamily(
            "modeltap_notifications_dropped", "Events that will not be delivered", labels=LABELS
        )
        pending = GaugeMetricFamily(
            "modeltap_notifications_pending", "Events in the outbox", labels=LABELS
        )
        delay = GaugeMetricFamily(
            "modeltap_notification_delay_seconds", "Age of the oldest pending event", labels=LABELS
        )
        for worker in self._workers:
            labels, oldest = [worker.destination.name], worker.queue.get_oldest_event()
            failures.add_metric(labels, worker.failure_count)
            dropped.add_metric(labels, worker.queue.dropped_count)
            pending.add_metric(labels, len(worker.queue))
            delay.add_metric(labels, time.time() - oldest.time if oldest else 0)
        yield from (failures, dropped, pending, delay)


def build_admin_section(workers: Sequence[DeliveryWorker]) -> AdminSection:
    return AdminSection(
        files(__package__) / "notifications.html",
        get_variables=lambda request: {"workers": workers},
        get_headlines=lambda now: [
            f"Notifications to {worker.destination.name} are failing"
            for worker in workers
            if worker.next_attempt_time
        ],
    )
