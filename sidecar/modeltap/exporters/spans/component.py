"""Records a span for each call, and sets its observation's `trace_id`."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from modeltap.config.settings import Settings
from modeltap.exporters.spans.sampling import Sampler, parse_traceparent
from modeltap.pipeline.context import Context
from modeltap.records import Call, Observation
from modeltap.util.otlp import environment
from modeltap.util.otlp.resource import create_resource
lazy from modeltap.exporters.spans.exporter import SpanExporter

HTTP_PATH = "/v1/traces"
GRPC_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


@asynccontextmanager
async def create(settings: Settings, context: Context) -> AsyncIterator[None]:
    endpoint = environment.get_endpoint("TRACES", HTTP_PATH, GRPC_METHOD)
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    exporter = SpanExporter(endpoint, create_resource()) if endpoint and not is_disabled else None
    context.add_call_exporter(SpanRecorder(exporter).record_call)
    try:
        yield
    finally:
        if exporter:
            await asyncio.to_thread(exporter.close)


class SpanRecorder:
    def __init__(self, exporter: SpanExporter | None) -> None:
        self._exporter, self._sampler = exporter, Sampler()

    def record_call(self, call: Call, observation: Observation) -> Observation:
        """Without an exporter, the observation still cites the application's own trace."""
        parent = parse_traceparent(call.traceparent)
        span = self._sampler.create_span_context(parent) if self._exporter or parent else None
        if call.on_span:
            call.on_span(span.format_traceparent() if span else "")
        if not (span and span.is_sampled):
            return observation
        if self._exporter:
            shape = observation.reply.shape if observation.reply else None
            self._exporter.export_span(span, parent, call, shape)
        return replace(observation, trace_id=span.trace_id.hex())
