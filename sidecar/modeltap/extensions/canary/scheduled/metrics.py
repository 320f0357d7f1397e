"""Prometheus metrics of the canaries."""

import time
from collections.abc import Iterator, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from modeltap.extensions.canary.scheduled.scheduler import Canary
from modeltap.extensions.canary.scheduled.status import CanaryStatus

LABELS = ["canary", "upstream", "request_model"]
RESULTS = "STABLE", "DRIFT", "INCONCLUSIVE", "uncompared", "failed"


class CanaryCollector(Collector):
    def __init__(self, canaries: Sequence[Canary]) -> None:
        self._canaries = canaries

    def collect(self) -> Iterator[Metric]:
        def build_gauge(name: str, documentation: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"modeltap_canary_{name}", documentation, labels=LABELS)

        drift = build_gauge("drift", "1 while the answers differ from the baseline's")
        stale = build_gauge("stale", "1 while a run has been missed")
        last = build_gauge("last_run_timestamp_seconds", "When the last complete run ended")
        used = build_gauge("budget_used_ratio", "The share of today's budget that is spent")
        runs = CounterMetricFamily(
            "modeltap_canary_runs",
            "Runs: stable, drift, inconclusive, uncompared (no baseline) or failed",
            labels=[*LABELS, "result"],
        )
        for canary in self._canaries:
            status = CanaryStatus.from_canary(canary, time.time())
            labels = [status.name, status.upstream, status.model]
            drift.add_metric(labels, status.state == "drift")
            stale.add_metric(labels, status.stale)
            used.add_metric(labels, status.budget_used)
            if status.last_run:
                last.add_metric(labels, status.last_run)
            for result in RESULTS:
                runs.add_metric([*labels, result.lower()], canary.runs[result])
        yield from (drift, stale, last, used, runs)
