"""Queues encoded spans, and exports them to the collector in batches."""

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.resources import Resource

from modeltap.exporters.spans.encoding import SpanEncoder, convert_value
from modeltap.exporters.spans.sampling import SpanContext
from modeltap.records import Call, Shape
from modeltap.records.errors import InputError
from modeltap.util.otlp.batching import BatchExporter, BatchSettings
from modeltap.util.otlp.endpoint import Endpoint
from modeltap.util.otlp.environment import get_number
from modeltap.util.otlp.transports import create_transport

SCOPE = "modeltap"
BATCH_SPANS, QUEUE_SPANS = 256, 8192
QUEUE_BYTES_PER_SPAN = 512  # on average, after compression
DELAY_MILLISECONDS = 5000
FLUSH_SECONDS = 5


class SpanExporter(BatchExporter):
    record_name, receiver_name = "spans", "the collector"
    credential_name = "the credentials in OTEL_EXPORTER_OTLP_HEADERS"

    def __init__(self, endpoint: Endpoint, resource: Resource) -> None:
        self._encoder, settings = SpanEncoder(), _get_batch_settings()
        request = ExportTraceServiceRequest()
        resource_spans = request.resource_spans.add(schema_url=resource.schema_url)
        for name, value in resource.attributes.items():
            resource_spans.resource.attributes.add(key=name, value=convert_value(value))
        resource_spans.scope_spans.add().scope.name = SCOPE
        self._empty_request = request.SerializeToString()
        super().__init__(create_transport(endpoint), settings)

    def export_span(
        self, context: SpanContext, parent: SpanContext | None, call: Call, shape: Shape | None
    ) -> None:
        self.enqueue_record(self._encoder.encode_span(context, parent, call, shape))

    def _send_batch(self, records: list[bytes]) -> tuple[int, str]:
        request = ExportTraceServiceRequest.FromString(self._empty_request)
        spans = request.resource_spans[0].scope_spans[0].spans
        for record in records:
            spans.add().MergeFromString(record)
        body = self._transport.export(request.SerializeToString())
        try:
            partial_success = ExportTraceServiceResponse.FromString(body).partial_success
        except DecodeError:  # some backends accept protobuf and respond in JSON
            return 0, ""
        return partial_success.rejected_spans, partial_success.error_message


def _get_batch_settings() -> BatchSettings:
    queue_size = get_number("OTEL_BSP_MAX_QUEUE_SIZE", int, QUEUE_SPANS)
    batch_size = get_number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", int, min(BATCH_SPANS, queue_size))
    delay_milliseconds = get_number("OTEL_BSP_SCHEDULE_DELAY", int, DELAY_MILLISECONDS)
    if not 0 < batch_size <= queue_size:
        raise InputError(
            f"OTEL_BSP_MAX_EXPORT_BATCH_SIZE ({batch_size}) must be from 1 to "
            f"OTEL_BSP_MAX_QUEUE_SIZE ({queue_size})"
        )
    if delay_milliseconds < 0:
        raise InputError(f"OTEL_BSP_SCHEDULE_DELAY ({delay_milliseconds}) must not be negative")
    return BatchSettings(
        max_queued=queue_size,
        max_queued_bytes=max(queue_size, QUEUE_SPANS) * QUEUE_BYTES_PER_SPAN,
        batch_size=batch_size,
        delay_seconds=delay_milliseconds / 1000,
        flush_seconds=FLUSH_SECONDS,
    )
