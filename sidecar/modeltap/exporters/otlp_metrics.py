"""The `gen_ai.client.*` metrics of OpenTelemetry's GenAI conventions, exported over OTLP."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from opentelemetry.metrics import Histogram, Meter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

from modeltap.config.settings import Settings
from modeltap.pipeline.context import Context
from modeltap.records import Call, Observation
from modeltap.records.errors import InputError
from modeltap.util.otlp.resource import create_resource
from modeltap.util.otlp.sdk import create_metric_exporter, shut_down_provider

PREFIX = "gen_ai.client.inference"
BUCKETS = {"s": [0.01 * 2**power for power in range(14)], "{token}": [4**n for n in range(14)]}
USAGE_NAMES = {  # by field of `Usage`
    "input": "input",
    "output": "output",
    "cache_read": "cache_read.input",
    "cache_write": "cache_write.input",
    "reasoning": "reasoning.output",
}
# The SDK never evicts a series. Failed calls have their own limit, so that invalid model names
# cannot displace valid ones.
MAX_ATTRIBUTE_SETS = 400
OVERFLOW_ATTRIBUTES = {"otel.metric.overflow": True}


@asynccontextmanager
async def create(settings: Settings, context: Context) -> AsyncIterator[None]:
    exporter = create_metric_exporter()
    assert exporter
    try:
        reader = PeriodicExportingMetricReader(exporter)
    except ValueError as error:
        raise InputError(f"bad OTEL_METRIC_EXPORT_INTERVAL: {error}") from None
    provider = MeterProvider([reader], create_resource(), shutdown_on_exit=False)
    context.add_call_exporter(MetricRecorder(provider.get_meter("modeltap")).record_call)
    try:
        yield
    finally:
        await asyncio.to_thread(shut_down_provider, provider)


class MetricRecorder:
    def __init__(self, meter: Meter) -> None:
        def create_histogram(name: str, unit: str) -> Histogram:
            return meter.create_histogram(
                f"{PREFIX}.{name}", unit, explicit_bucket_boundaries_advisory=BUCKETS[unit]
            )

        self._duration = create_histogram("duration", "s")
        self._time_to_first_chunk = create_histogram("time_to_first_chunk", "s")
        self._token_histograms = {
            field: create_histogram(f"operation.{field}_tokens", "{token}")
            for field in ("input", "output")
        }
        self._token_counters = {
            field: meter.create_counter(f"{PREFIX}.usage.{name}_tokens", "{token}")
            for field, name in USAGE_NAMES.items()
        }
        self._successful_keys: set[tuple[Any, ...]] = set()
        self._failed_keys: set[tuple[Any, ...]] = set()

    def record_call(self, call: Call, observation: Observation) -> Observation:
        """A value that is unknown is omitted, not recorded as 0."""
        if not call.operation:
            return observation
        attributes = self._build_attributes(call)
        if call.duration is not None:
            self._duration.record(call.duration, attributes)
        if call.time_to_first_chunk is not None:
            self._time_to_first_chunk.record(call.time_to_first_chunk, attributes)
        for field, histogram in self._token_histograms.items():
            if (count := getattr(call.answer.usage, field)) is not None:
                histogram.record(count, attributes)
        attributes = attributes | {"gen_ai.token.modality": "unknown"}
        for field, counter in self._token_counters.items():
            if count := getattr(call.answer.usage, field):
                counter.add(count, attributes)
        return observation

    def _build_attributes(self, call: Call) -> dict[str, Any]:
        values = {
            "gen_ai.operation.name": call.operation,
            "gen_ai.provider.name": call.provider,
            "gen_ai.request.model": call.prompt.model,
            "gen_ai.response.model": call.answer.model,
            "server.address": call.server.host,
            "server.port": call.server.port,
            "error.type": call.error,
        }
        keys = self._failed_keys if call.error else self._successful_keys
        if (key := tuple(values.values())) not in keys and len(keys) >= MAX_ATTRIBUTE_SETS:
            return OVERFLOW_ATTRIBUTES
        keys.add(key)
        return {name: value for name, value in values.items() if value}
