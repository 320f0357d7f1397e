"""Imports OTLP JSON: spans from a Collector or from Tempo, and log records with their content."""

import base64
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from msgspec import json

from modeltap.dialects import Unread
from modeltap.importers.cells import JsonObject, get_field, parse_object, parse_objects
from modeltap.importers.errors import STRUCTURE_ERRORS, BadRowError
from modeltap.importers.importer import Calls, Importer, ImportOptions, Record
from modeltap.importers.spans import (
    Span,
    SpanEvent,
    is_content_event,
    is_model_call,
    is_output_event,
    parse_spans,
)
from modeltap.records import Call

MAX_UNJOINED_SPANS = 50_000  # that await their log records, and as many that await their span
MAX_VALUE_DEPTH = 100

_SPAN_GROUPS = ("resourceSpans", "resource_spans", "batches")
_LOG_GROUPS = ("resourceLogs", "resource_logs")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "scopeLogs", "scope_logs")


class OtlpImporter(Importer):
    """A span that precedes its log records is yielded twice. Deduplication keeps the second."""

    name = "OTLP JSON"
    signatures = (*_SPAN_GROUPS, *_LOG_GROUPS)

    def __init__(self, options: ImportOptions) -> None:
        super().__init__(options)
        self._spans: OrderedDict[str, bytes] = OrderedDict()  # encoded, without content, by span ID
        self._log_records: OrderedDict[str, list[SpanEvent]] = OrderedDict()

    def parse_calls(self, record: Record) -> Calls:
        spans = list(self._add_log_records(record))
        for resource, fields in _iterate_items(record, _SPAN_GROUPS, "spans"):
            try:
                if span := decode_span(fields, resource):
                    spans.append(span)
            except STRUCTURE_ERRORS:
                yield BadRowError("span is not valid OTLP JSON")
        spans_by_id = {span.span_id: span for span in spans}
        for span in spans:
            span.events += self._log_records.pop(span.span_id, ())
        for call in parse_spans(spans):
            if isinstance(call, Call) and call.unread == Unread.NO_CONTENT and call.span_id:
                self._store_span(call.span_id, json.encode(spans_by_id[call.span_id]))
            yield call
        while len(self._log_records) > MAX_UNJOINED_SPANS:
            self._log_records.popitem(last=False)

    def pop_state(self) -> dict[str, bytes]:
        spans, self._spans = self._spans, OrderedDict()
        return spans

    def merge_state(self, state: dict[str, bytes]) -> None:
        for span_id, encoded_span in state.items():
            self._store_span(span_id, encoded_span)

    def _store_span(self, span_id: str, encoded_span: bytes) -> None:
        self._spans[span_id] = encoded_span
        self._spans.move_to_end(span_id)
        if len(self._spans) > MAX_UNJOINED_SPANS:
            self._spans.popitem(last=False)

    def _add_log_records(self, record: Record) -> Iterator[Span]:
        """Store the log records, and yield the earlier spans whose content they complete."""
        for _, fields in _iterate_items(record, _LOG_GROUPS, "logRecords", "log_records"):
            event, span_id = decode_event(fields), _decode_id(fields, "spanId", "span_id")
            if span_id and is_content_event(event):
                self.is_sequential = True
                self._log_records.setdefault(span_id, []).append(event)
                if is_output_event(event) and (span := self._spans.pop(span_id, None)):
                    yield json.decode(span, type=Span)


def decode_span(fields: JsonObject, resource: JsonObject) -> Span | None:
    """Return None if the span is no model call. `resource` has the decoded attributes."""
    if not is_model_call(attributes := _decode_attributes(fields.get("attributes"))):
        return None
    return Span(
        name=str(fields.get("name", "")),
        attributes=attributes,
        resource=resource,
        events=list(map(decode_event, parse_objects(fields.get("events")))),
        start_time=int(get_field(fields, "startTimeUnixNano", "start_time_unix_nano") or 0) / 1e9,
        end_time=int(get_field(fields, "endTimeUnixNano", "end_time_unix_nano") or 0) / 1e9,
        is_error=parse_object(fields.get("status")).get("code") in (2, "STATUS_CODE_ERROR"),
        trace_id=_decode_id(fields, "traceId", "trace_id"),
        span_id=_decode_id(fields, "spanId", "span_id"),
        parent_span_id=_decode_id(fields, "parentSpanId", "parent_span_id"),
    )


def decode_resource(group: JsonObject) -> JsonObject:
    return _decode_attributes(parse_object(group.get("resource")).get("attributes"))


def decode_event(fields: JsonObject) -> SpanEvent:
    """Decode a span event or a log record."""
    return SpanEvent(
        str(get_field(fields, "name", "eventName", "event_name") or ""),
        _decode_attributes(fields.get("attributes")),
        _decode_value(fields.get("body"), 0),
    )


def _iterate_items(
    export: Record, group_names: tuple[str, ...], *item_names: str
) -> Iterator[tuple[JsonObject, JsonObject]]:
    """Yield each span or log record, after its resource's attributes."""
    for group in parse_objects(get_field(export, *group_names)):
        resource = decode_resource(group)
        for scope in parse_objects(get_field(group, *_SCOPES)):
            for item in parse_objects(get_field(scope, *item_names)):
                yield resource, item


def _decode_id(fields: JsonObject, *names: str) -> str:
    """OTLP specifies hexadecimal. Tempo and protobuf's own JSON use base64, with padding."""
    text = str(get_field(fields, *names) or "")
    return base64.b64decode(text).hex() if text.endswith("=") else text.lower()


def _decode_attributes(pairs: Any, depth: int = 0) -> JsonObject:
    return {
        str(pair["key"]): _decode_value(pair.get("value"), depth) for pair in parse_objects(pairs)
    }


def _decode_value(any_value: JsonObject | None, depth: int) -> Any:
    if not any_value or depth > MAX_VALUE_DEPTH:
        return None
    kind, value = next(iter(any_value.items()))
    if kind.startswith("array"):
        return [_decode_value(item, depth + 1) for item in parse_objects(value.get("values"))]
    if kind.startswith("kvlist"):
        return _decode_attributes(value.get("values"), depth + 1)
    return int(value) if kind.startswith("int") else value
