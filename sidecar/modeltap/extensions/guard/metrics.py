"""The guard's Prometheus metrics. `route` is a settings key, so label cardinality is bounded."""

from collections import Counter as LabelCounts
from collections import defaultdict
from collections.abc import Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram

from modeltap.extensions.guard.report import Delivered, GuardReport
from modeltap.records.guard import Action

# The reasons why a call on a guarded route gets no verdict, with their status page descriptions.
UNCHECKED_REASONS = {
    "not_sampled": "not in the sample",
    "queue_full": "the judge had fallen behind",
    "other_api": "an API that the guard does not read",
    "websocket": "a WebSocket",
    "provider_error": "the provider failed",
    "client_left": "the client left",
    "too_large": "too large",
    "unreadable": "unreadable",
    "refused": "refused by the provider",
    "no_text": "no text and no tool call",
    "partial_answer": "only a part of an answer",
    "several_choices": "several choices",
    "internal_error": "a fault in modeltap",
}
ACTIONS = (*get_args(Action.__value__), "unchecked")
SCORE_BUCKETS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
DURATION_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 3, 5, 7.5, 10, 15, 30)


class GuardMetrics:
    def __init__(self, registry: CollectorRegistry, modes: Mapping[str, str]) -> None:
        """`modes` maps each route to its mode."""

        def create_counter(name: str, documentation: str, *labels: str) -> Counter:
            full_name = f"modeltap_guard_{name}"
            return Counter(full_name, documentation, ["route", *labels], registry=registry)

        def create_histogram(
            name: str, documentation: str, buckets: tuple[float, ...]
        ) -> Histogram:
            full_name = f"modeltap_guard_{name}"
            return Histogram(full_name, documentation, ["mode"], registry=registry, buckets=buckets)

        self._verdicts = create_counter(
            "verdicts", "Verdicts on providers' answers", "mode", "action"
        )
        self._unchecked = create_counter(
            "unchecked", "Guarded calls that were not judged", "reason"
        )
        self._answers = create_counter("answers", "Answers delivered in enforce mode", "answer")
        self._checks = create_counter("checks", "Checks, by status", "check", "status")
        self._scores = create_counter(
            "check_score", "The sum of the scored checks' scores", "check"
        )
        self._attempts = create_counter("attempts", "Attempts at a correction", "layer", "action")
        self._confidence = create_histogram(
            "confidence", "Confidence in providers' answers", SCORE_BUCKETS
        )
        self._duration = create_histogram(
            "duration_seconds", "Time to judge, and to correct", DURATION_BUCKETS
        )
        for route, mode in modes.items():  # increase() misses a series that starts at 1
            for action in ACTIONS:
                self._verdicts.labels(route, mode, action)
            for reason in UNCHECKED_REASONS:
                self._unchecked.labels(route, reason)
            for answer in get_args(Delivered.__value__) if mode == "enforce" else ():
                self._answers.labels(route, answer)

    def record_unchecked(self, route: str, reason: str) -> None:
        self._unchecked.labels(route, reason).inc()

    def record_report(self, report: GuardReport) -> None:
        route, verdict = report.route, report.verdict
        self._verdicts.labels(route, report.mode, verdict.action).inc()
        self._duration.labels(report.mode).observe(report.seconds)
        if verdict.confidence is not None:
            self._confidence.labels(report.mode).observe(verdict.confidence)
        for check in verdict.checks:
            self._checks.labels(route, check.name, check.status).inc()
            if check.score is not None:
                self._scores.labels(route, check.name).inc(check.score)
        if report.outcome:
            self._answers.labels(route, report.delivered).inc()
            for attempt in report.outcome.attempts:
                action = attempt.verdict.action if attempt.verdict else "no_answer"
                self._attempts.labels(route, attempt.layer, action).inc()

    def collect_counts(self) -> dict[str, LabelCounts[str]]:
        """Return each route's call counts by action, delivered answer and unchecked reason."""
        counts: dict[str, LabelCounts[str]] = defaultdict(LabelCounts)
        counters = {"action": self._verdicts, "answer": self._answers, "reason": self._unchecked}
        for label, counter in counters.items():
            for sample in (s for metric in counter.collect() for s in metric.samples):
                if sample.name.endswith("_total"):
                    counts[sample.labels["route"]][sample.labels[label]] += int(sample.value)
        return counts
