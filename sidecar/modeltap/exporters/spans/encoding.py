"""Encodes a call as an OTLP `Span` message."""

import os
from functools import lru_cache
from itertools import islice, starmap
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags, Status
lazy from opentelemetry.trace import TraceState

from modeltap.exporters.spans.attributes import build_attributes
from modeltap.exporters.spans.sampling import SpanContext
from modeltap.records import Call, Shape
from modeltap.records.errors import InputError

MAX_CACHED_ATTRIBUTES = 1024
ROOT_FLAGS = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
REMOTE_PARENT_FLAGS = ROOT_FLAGS | SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK


class SpanEncoder:
    """Concatenated protobuf messages decode as their merge, so each attribute is encoded alone.

    Most attributes repeat from call to call, and their encodings are cached.
    """

    def __init__(self) -> None:
        self._max_attribute_count = _get_limit("ATTRIBUTE_COUNT_LIMIT")
        self._max_value_length = _get_limit("ATTRIBUTE_VALUE_LENGTH_LIMIT")
        self._encode_cached = lru_cache(MAX_CACHED_ATTRIBUTES, typed=True)(self._encode_attribute)

    def encode_span(
        self, context: SpanContext, parent: SpanContext | None, call: Call, shape: Shape | None
    ) -> bytes:
        start_time = round(call.time * 1e9)
        span = Span(
            trace_id=context.trace_id,
            span_id=context.span_id,
            flags=REMOTE_PARENT_FLAGS if parent else ROOT_FLAGS,
            name=f"{call.operation} {call.prompt.model}".strip() or "relay",
            kind=Span.SPAN_KIND_CLIENT,
            start_time_unix_nano=start_time,
            end_time_unix_nano=start_time + round((call.duration or 0) * 1e9),
        )
        if parent:
            span.parent_span_id = parent.span_id
            if call.tracestate:
                span.trace_state = TraceState.from_header([call.tracestate]).to_header()
        if call.error:
            span.status.code = Status.STATUS_CODE_ERROR
        attributes = build_attributes(call, shape)
        if (limit := self._max_attribute_count) is not None and len(attributes) > limit:
            span.dropped_attributes_count = len(attributes) - limit
            attributes = dict(islice(attributes.items(), limit))
        encoded_attributes = starmap(self._encode_cached, attributes.items())
        return b"".join([span.SerializeToString(), *encoded_attributes])

    def _encode_attribute(self, name: str, value: Any) -> bytes:
        span = Span()
        try:
            span.attributes.add(key=name, value=convert_value(value, self._max_value_length))
        except ValueError:  # an integer beyond 64 bits, or a lone surrogate
            return b""
        return span.SerializeToString()


def convert_value(value: Any, max_length: int | None = None) -> AnyValue:
    """Convert a scalar or a tuple of scalars. Strings are truncated to `max_length`."""
    match value:
        case str():
            return AnyValue(string_value=value[:max_length])
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
    values = [convert_value(item, max_length) for item in value]
    return AnyValue(array_value=ArrayValue(values=values))


def _get_limit(name: str) -> int | None:
    for variable in f"OTEL_SPAN_{name}", f"OTEL_{name}":
        if text := os.environ.get(variable, "").strip():
            if not text.isdecimal():
                raise InputError(f"{variable} must be a non-negative integer, not {text!r}")
            return int(text)
    return None
