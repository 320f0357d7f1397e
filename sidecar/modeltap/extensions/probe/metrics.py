"""Prometheus metrics of the probes."""

import time
from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from modeltap.evals.probe.records import Verdict
from modeltap.extensions.probe.scheduler import ProbeScheduler
from modeltap.extensions.probe.status import list_statuses
from modeltap.records import StreamKey

LABELS = ["upstream", "request_model"]


class ProbeCollector(Collector):
    def __init__(self, scheduler: ProbeScheduler) -> None:
        self._scheduler = scheduler

    def collect(self) -> Iterator[Metric]:
        def build_gauge(name: str, documentation: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"modeltap_probe_{name}", documentation, labels=LABELS)

        score = build_gauge("score", "The last round's shift, divided by its threshold")
        stale = build_gauge("stale", "1 while a round has been missed")
        used = build_gauge("budget_used_ratio", "The share of today's budget that is spent")
        rounds = CounterMetricFamily(
            "modeltap_probe_rounds", "Rounds, by verdict", labels=[*LABELS, "verdict"]
        )
        for status in list_statuses(self._scheduler, time.time()):
            labels = [status.upstream, status.model]
            key = StreamKey(upstream=status.upstream, model=status.model)
            score.add_metric(labels, status.score)
            stale.add_metric(labels, status.stale)
            used.add_metric(labels, status.budget_used)
            for verdict in get_args(Verdict.__value__):
                rounds.add_metric([*labels, verdict], self._scheduler.round_counts[key, verdict])
        yield from (score, stale, used, rounds)
