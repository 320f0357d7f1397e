"""The board status as Prometheus metrics. They expose nothing beyond the public page."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import get_args

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from modeltap.extensions.board.status import AlertKind, BoardStatus, FeedStatus, Model, ModelStatus


@dataclass(frozen=True)
class BoardCollector:
    board_status: BoardStatus
    reports: Mapping[str, int]  # by outcome

    def collect(self) -> Iterator[Metric]:
        reports = CounterMetricFamily(
            "modeltap_board_reports", "Reports accepted, or rejected by reason.", labels=["outcome"]
        )
        for outcome, count in self.reports.items():
            reports.add_metric([outcome], count)
        yield reports
        for name, label, description in GAUGES:
            gauge = GaugeMetricFamily(
                f"modeltap_board_{name}", description, labels=["provider", "model", label]
            )
            for model in self.board_status.models:
                for value, count in _compute_gauge_values(model)[name].items():
                    gauge.add_metric([model.provider, model.model, value], count)
            yield gauge


GAUGES = (
    ("status", "status", "1 for the model's status."),
    ("alerts", "kind", "Open alerts."),
    ("organisations", "state", "Organisations that are live, watching, changed or failing."),
    ("feeds", "state", "Feeds, by state."),
    ("samples", "stage", "The public suite's samples: expected, attempted or received."),
    ("censored_samples", "cause", "Samples of the public suite that were lost in the window."),
)


def _compute_gauge_values(model: Model) -> dict[str, Mapping[str, int]]:
    window, states = model.window, Counter(feed.state for feed in model.feeds)
    return {
        "status": {
            status: int(status == model.status) for status in get_args(ModelStatus.__value__)
        },
        "alerts": {
            kind: sum(a.kind == kind for a in model.alerts)
            for kind in get_args(AlertKind.__value__)
        },
        "organisations": {
            "live": model.live,
            "watching": model.watching,
            "changed": len(model.changed),
            "failing": len(model.failing),
        },
        "feeds": {state: states[state] for state in get_args(FeedStatus.__value__)},
        "samples": {
            "expected": window.samples_expected,
            "attempted": window.samples_attempted,
            "received": window.samples_received,
        },
        "censored_samples": window.censored,
    }
