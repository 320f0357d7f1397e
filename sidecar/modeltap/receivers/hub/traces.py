"""OTLP traces. Only the spans of model calls are decoded."""

from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1 import trace_pb2

from modeltap.importers.errors import STRUCTURE_ERRORS
from modeltap.importers.formats import otlp_spans
from modeltap.importers.spans import Span, SpanEvent, is_model_call
from modeltap.receivers.hub import decoding
from modeltap.receivers.hub.content_join import TRACE_ID_ATTRIBUTE
from modeltap.receivers.hub.ingester import CallIngester
from modeltap.receivers.hub.request_handler import Endpoint
from modeltap.receivers.hub.validation import RejectedError
from modeltap.records.observation import Source

MAX_JSON_VALUES = 4_000_000  # commas in text count too
_GENAI_PREFIXES = "gen_ai.", "ai.", "llm.", "openinference."
_SIDECAR_SCOPE = "modeltap"
_AI_SDK_SCOPES = "ai", "gen_ai"
_OPENLLMETRY_ATTRIBUTES = "gen_ai.is_streaming", "llm.is_streaming", "llm.request.type"

type _ScopedSpans = Iterator[tuple[str, Span | None]]  # None for a span that is no model call


class CallEndpoint(Endpoint):
    """Receives calls with their text. A batch of 128 histories of 100,000 tokens fits."""

    max_request_bytes = 64 << 20
    max_concurrent_requests = 2  # their processing is serial

    def __init__(self, ingester: CallIngester) -> None:
        super().__init__()
        self._ingester = ingester


class TracesEndpoint(CallEndpoint):
    http_path, grpc_service = "/v1/traces", "opentelemetry.proto.collector.trace.v1.TraceService"

    def process_request(self, body: bytes, *, is_json: bool = False) -> ExportTraceServiceResponse:
        self._ingester.check_capacity()
        spans, other_count, sidecar_count = [], 0, 0
        for scope, span in _decode_json(body) if is_json else _decode_protobuf(body):
            if not span:
                other_count += 1
            elif scope == _SIDECAR_SCOPE:
                sidecar_count += 1
            else:
                span.trace_id = str(span.attributes.get(TRACE_ID_ATTRIBUTE) or span.trace_id)
                spans.append((span, _detect_source(scope, span)))
        response = ExportTraceServiceResponse()
        if invalid_count := self._ingester.submit_spans(spans):
            response.partial_success.rejected_spans = invalid_count
            response.partial_success.error_message = (
                "a GenAI span needs a model name, valid IDs and a time near the hub's clock"
            )
        self._ingester.count_skipped("other", other_count)
        self._ingester.count_skipped("sidecar", sidecar_count)
        return response


def _detect_source(scope: str, span: Span) -> Source:
    if scope in _AI_SDK_SCOPES or "ai.operationId" in span.attributes:
        return "ai_sdk"
    if "openinference.span.kind" in span.attributes:
        return "openinference"
    is_openllmetry = any(name in span.attributes for name in _OPENLLMETRY_ATTRIBUTES)
    return "openllmetry" if is_openllmetry else "opentelemetry"


def _decode_protobuf(body: bytes) -> _ScopedSpans:
    for group in decoding.parse_protobuf(ExportTraceServiceRequest, body).resource_spans:
        resource = decoding.decode_attributes(group.resource.attributes)
        for scoped in group.scope_spans:
            for span in scoped.spans:
                yield scoped.scope.name, _decode_span(span, resource)


def _decode_span(span: trace_pb2.Span, resource: dict[str, Any]) -> Span | None:
    if not any(pair.key.startswith(_GENAI_PREFIXES) for pair in span.attributes):
        return None
    if not is_model_call(attributes := decoding.decode_attributes(span.attributes)):
        return None
    return Span(
        attributes=attributes,
        resource=resource,
        events=[SpanEvent(e.name, decoding.decode_attributes(e.attributes)) for e in span.events],
        start_time=span.start_time_unix_nano / 1e9,
        end_time=span.end_time_unix_nano / 1e9,
        is_error=span.status.code == trace_pb2.Status.STATUS_CODE_ERROR,
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        parent_span_id=span.parent_span_id.hex(),
    )


def _decode_json(body: bytes) -> _ScopedSpans:
    try:
        for group in decoding.parse_json(body, MAX_JSON_VALUES).get("resourceSpans") or ():
            resource = otlp_spans.decode_resource(group)
            for scoped in group.get("scopeSpans") or ():
                scope = (scoped.get("scope") or {}).get("name", "")
                for fields in scoped.get("spans") or ():
                    yield scope, otlp_spans.decode_span(fields, resource)
    except STRUCTURE_ERRORS:
        raise RejectedError("malformed") from None
