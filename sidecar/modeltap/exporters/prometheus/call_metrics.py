"""Prometheus metrics of calls: volume, errors, speed, tokens, shape and signals."""

import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from modeltap.config.settings import Settings
from modeltap.exporters.prometheus.cardinality import CardinalityLimiter
from modeltap.features.signals import Ratio, add_signal_ratios
from modeltap.features.statistics import STATISTICS
from modeltap.pipeline.context import Context
from modeltap.records import Call, Observation, Usage

# OpenTelemetry's buckets end at 82 s. Reasoning models need three more.
BUCKET_SECONDS = [0.01 * 2**power for power in range(17)]
BOUNDS = [*map(floatToGoString, BUCKET_SECONDS), "+Inf"]
# Label sets that have only failed have their own limit, so that a flood of invalid model names
# cannot displace a valid one.
MAX_ANSWERED, MAX_FAILED = 400, 50
MAX_FINGERPRINTS = 200
OTHER = "other"
LABELS = ["environment", "service", "upstream", "request_model", "response_model", "route"]
# The lengths of the prefixes of LABELS that end with each model.
REQUEST_PREFIX, RESPONSE_PREFIX = 4, 5

type Labels = tuple[str, ...]


@asynccontextmanager
async def create(settings: Settings, context: Context) -> AsyncIterator[None]:
    metrics = CallMetrics()

    def count_call(call: Call, observation: Observation) -> Observation:
        metrics.record_call(call, observation)
        return observation

    context.registry.register(metrics)
    context.add_call_exporter(count_call)
    yield


class LatencyHistogram:
    def __init__(self) -> None:
        self.counts, self.sum = [0] * len(BOUNDS), 0.0

    def add(self, seconds: float | None) -> None:
        if seconds is not None:
            self.counts[bisect_left(BUCKET_SECONDS, seconds)] += 1
            self.sum += seconds


class Totals:
    """Counters of one label set. Plain numbers are far cheaper than fifty client metrics."""

    def __init__(self) -> None:
        self.requests = 0
        self.errors: Counter[str] = Counter()
        self.tokens: Counter[str] = Counter()
        self.shape = [[0.0, 0.0] for _ in STATISTICS]
        self.signals: dict[str, Ratio] = {}


class CallMetrics(Collector):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._totals: dict[Labels, Totals] = {}
        self._histograms: dict[
            Labels, tuple[LatencyHistogram, LatencyHistogram]
        ] = {}  # keyed without the route
        self._fingerprints: Counter[Labels] = Counter()
        self._answered = CardinalityLimiter[Labels](MAX_ANSWERED, self._evict_labels)
        self._failed = CardinalityLimiter[Labels](MAX_FAILED, self._evict_labels)
        self._fingerprint_limiter = CardinalityLimiter[Labels](
            MAX_FINGERPRINTS, self._fingerprints.__delitem__
        )
        self._valid_models: set[Labels] = set()  # request prefixes with a successful call

    def record_call(self, call: Call, observation: Observation) -> None:
        with self._lock:
            labels = self._admit_labels(call, observation)
            totals = self._totals.get(labels) or self._totals.setdefault(labels, Totals())
            totals.requests += 1
            if call.error:
                totals.errors[call.error] += 1
            elif call.dialect or observation.source:
                histograms = self._histograms.get(labels[:RESPONSE_PREFIX]) or (
                    LatencyHistogram(),
                    LatencyHistogram(),
                )
                self._histograms[labels[:RESPONSE_PREFIX]] = histograms
                histograms[0].add(call.duration)
                histograms[1].add(call.time_to_first_chunk)
            for kind in Usage.__struct_fields__:
                if count := getattr(call.answer.usage, kind):
                    totals.tokens[kind] += count
            add_signal_ratios(totals.signals, observation)
            if observation.reply:
                for sums, statistic in zip(totals.shape, STATISTICS, strict=True):
                    numerator, denominator = statistic.ratio(observation.reply.shape)
                    sums[0] += numerator
                    sums[1] += denominator
            if call.answer.fingerprint:
                key = *labels[:REQUEST_PREFIX], call.answer.fingerprint
                admitted = self._fingerprint_limiter.admit_key(key, call.time)
                overflow_key = OTHER, OTHER, _get_overflow_upstream(observation), OTHER, OTHER
                self._fingerprints[key if admitted else overflow_key] += 1

    def describe(self) -> Iterator[Metric]:
        """Return empty families, from which a restricted registry learns the metric names."""
        return CallMetrics().collect()

    def collect(self) -> Iterator[Metric]:
        requests = _create_counter("requests", "Calls relayed or reported, failed ones included")
        errors = _create_counter("errors", "Calls that failed", "error_type")
        tokens = _create_counter(
            "tokens",
            "Tokens: input, output, cache_read, cache_write or reasoning",
            "type",
        )
        numerators = _create_counter("shape_numerator", "A statistic's sum", "statistic")
        denominators = _create_counter(
            "shape_denominator", "A statistic's sample size", "statistic"
        )
        signal_numerators = _create_counter("signal_numerator", "A signal's sum", "signal")
        signal_denominators = _create_counter(
            "signal_denominator", "A signal's sample size", "signal"
        )
        durations = _create_histogram(
            "request_duration", "Time to the last byte of successful calls"
        )
        first_chunks = _create_histogram(
            "time_to_first_chunk", "Time to the first output of a stream"
        )
        fingerprints = CounterMetricFamily(
            "modeltap_fingerprints",
            "Answers by fingerprint",
            labels=[*LABELS[:REQUEST_PREFIX], "fingerprint"],
        )
        with self._lock:
            for labels, totals in self._totals.items():
                requests.add_metric(labels, totals.requests)
                for error, count in totals.errors.items():
                    errors.add_metric([*labels, error], count)
                for kind, count in totals.tokens.items():
                    tokens.add_metric([*labels, kind], count)
                for (numerator, denominator), statistic in zip(
                    totals.shape, STATISTICS, strict=True
                ):
                    if denominator:
                        numerators.add_metric([*labels, statistic.name], numerator)
                        denominators.add_metric([*labels, statistic.name], denominator)
                for name, (numerator, denominator) in totals.signals.items():
                    signal_numerators.add_metric([*labels, name], numerator)
                    signal_denominators.add_metric([*labels, name], denominator)
            for labels, pair in self._histograms.items():
                for family, histograms in zip((durations, first_chunks), pair, strict=True):
                    if any(histograms.counts):
                        buckets = list(zip(BOUNDS, accumulate(histograms.counts), strict=True))
                        family.add_metric(labels, buckets, histograms.sum)
            for labels, count in self._fingerprints.items():
                fingerprints.add_metric(labels, count)
        yield from (requests, errors, tokens, durations, first_chunks)
        yield from (numerators, denominators, signal_numerators, signal_denominators, fingerprints)

    def _admit_labels(self, call: Call, observation: Observation) -> Labels:
        source = observation.stream.environment, observation.stream.service, call.server.name
        labels = *source, call.prompt.model, call.answer.model, call.route
        is_unverified = labels in self._failed or (
            call.error and labels[:REQUEST_PREFIX] not in self._valid_models
        )
        if not (self._failed if is_unverified else self._answered).admit_key(labels, call.time):
            return OTHER, OTHER, _get_overflow_upstream(observation), OTHER, OTHER, OTHER
        if not call.error:
            self._valid_models.add(labels[:REQUEST_PREFIX])
        return labels

    def _evict_labels(self, labels: Labels) -> None:
        del self._totals[labels]
        if not any(
            retained[:RESPONSE_PREFIX] == labels[:RESPONSE_PREFIX] for retained in self._totals
        ):
            self._histograms.pop(labels[:RESPONSE_PREFIX], None)
        if not any(
            retained[:REQUEST_PREFIX] == labels[:REQUEST_PREFIX] for retained in self._totals
        ):
            self._valid_models.discard(labels[:REQUEST_PREFIX])


def _get_overflow_upstream(observation: Observation) -> str:
    """A sidecar's upstreams are few. A span can name any."""
    return OTHER if observation.source else observation.stream.upstream


def _create_counter(name: str, documentation: str, *extra_labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"modeltap_{name}", documentation, labels=[*LABELS, *extra_labels])


def _create_histogram(name: str, documentation: str) -> HistogramMetricFamily:
    return HistogramMetricFamily(
        f"modeltap_{name}_seconds", documentation, labels=LABELS[:RESPONSE_PREFIX]
    )
