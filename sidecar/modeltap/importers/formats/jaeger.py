"""Imports Jaeger's JSON, from its UI's download and its query API."""

from typing import Any

from modeltap.importers.cells import JsonObject, get_first_object, parse_object, parse_objects
from modeltap.importers.importer import Calls, Importer, Record
from modeltap.importers.spans import Span, SpanEvent, parse_spans


class JaegerImporter(Importer):
    """A record is one trace: the registry unwraps `data`."""

    name = "Jaeger"
    signatures = ("traceID spans",)

    def parse_calls(self, record: Record) -> Calls:
        processes = parse_object(record.get("processes"))
        yield from parse_spans(
            _decode_span(span, span.get("process") or processes.get(span.get("processID", ""), {}))
            for span in parse_objects(record["spans"])
        )


def _decode_span(span: JsonObject, process: JsonObject) -> Span:
    """Times are in microseconds."""
    tags = _decode_tags(span.get("tags"))
    logs = [_decode_tags(log.get("fields")) for log in parse_objects(span.get("logs"))]
    return Span(
        name=span.get("operationName", ""),
        attributes=tags,
        resource=_decode_tags(process.get("tags")) | {"service.name": process.get("serviceName")},
        events=[SpanEvent(fields.get("event", ""), fields) for fields in logs],
        start_time=span["startTime"] / 1e6,
        end_time=(span["startTime"] + span["duration"]) / 1e6,
        is_error=tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR",
        trace_id=span["traceID"],
        span_id=span["spanID"],
        parent_span_id=get_first_object(span.get("references")).get("spanID", ""),
    )


def _decode_tags(tags: Any) -> JsonObject:
    return {tag["key"]: tag.get("value") for tag in parse_objects(tags)}
