"""Prometheus metrics of findings and streams."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from itertools import product
from typing import get_args

from msgspec import structs
from prometheus_client import CollectorRegistry, Counter
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from modeltap.config.settings import Settings
from modeltap.exporters.prometheus.finding_metrics import STREAM_LABELS, FindingMetrics
from modeltap.pipeline.context import Context
from modeltap.pipeline.monitor import Monitor, StreamStatus
from modeltap.records import Cause, Finding, Kind

MIN_CALLS = 5  # some servers accept any model name, and a typo must not create a series


@asynccontextmanager
async def create(settings: Settings, context: Context) -> AsyncIterator[None]:
    assert context.monitor
    counter = FindingCounter(context.registry)
    for finding in context.monitor.get_findings():
        if finding.closed is None:
            counter.mark_counted(finding)
    context.add_finding_listener(counter.count_finding)
    context.registry.register(MonitorMetrics(context.monitor))
    yield


class FindingCounter:
    def __init__(self, registry: CollectorRegistry) -> None:
        documentation = "Findings that opened, or changed to this cause"
        self._raised = Counter(
            "modeltap_findings", documentation, ["kind", "cause"], registry=registry
        )
        self._causes: dict[str, Cause] = {}  # of each open finding
        for labels in product(get_args(Kind.__value__), get_args(Cause.__value__)):
            self._raised.labels(*labels)  # increase() misses a series that starts at 1

    def count_finding(self, finding: Finding) -> None:
        previous_cause = self._causes.pop(finding.id, None)
        if finding.closed is None:
            self._causes[finding.id] = cause = finding.change.cause
            if cause != previous_cause:
                self._raised.labels(finding.kind, cause).inc()

    def mark_counted(self, finding: Finding) -> None:
        self._causes[finding.id] = finding.change.cause


class MonitorMetrics(Collector):
    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._findings = monitor, FindingMetrics()

    def describe(self) -> Iterator[Metric]:
        """Return empty families, from which a restricted registry learns the metric names."""
        return _build_families(FindingMetrics(), [], [], 0)

    def collect(self) -> Iterator[Metric]:
        now = time.time()
        return _build_families(
            self._findings,
            self._monitor.get_findings(),
            self._monitor.get_stream_statuses(now),
            now,
        )


def _build_families(
    finding_metrics: FindingMetrics,
    findings: list[Finding],
    statuses: list[StreamStatus],
    now: float,
) -> Iterator[Metric]:
    yield from finding_metrics.collect(findings, now)

    states = _create_gauge("stream_state", "1 for learning, watching or stale", "state")
    calls = _create_counter("stream_calls", "Calls in a stream since it was first seen")
    excluded = _create_counter("stream_left_out", "Calls excluded from shape detection", "reason")
    for status in statuses:
        if status.calls >= MIN_CALLS:
            labels = structs.astuple(status.stream)
            states.add_metric([*labels, status.state], 1)
            calls.add_metric(labels, status.calls)
            for reason, count in status.left_out.items():
                excluded.add_metric([*labels, reason], count)
    yield from (states, calls, excluded)


def _create_gauge(name: str, documentation: str, *extra_labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(
        f"modeltap_{name}", documentation, labels=[*STREAM_LABELS, *extra_labels]
    )


def _create_counter(name: str, documentation: str, *extra_labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(
        f"modeltap_{name}", documentation, labels=[*STREAM_LABELS, *extra_labels]
    )
