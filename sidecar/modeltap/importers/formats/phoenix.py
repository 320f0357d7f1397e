"""Imports Phoenix's spans: its JSON, and its dataframes, which have a column per attribute.

The console exporter of OpenTelemetry's Python SDK writes the same JSON.
"""

from typing import Any

from modeltap.importers.cells import (
    JsonObject,
    get_field,
    get_first_object,
    is_null,
    parse_json_cell,
    parse_object,
    parse_objects,
)
from modeltap.importers.importer import Calls, Importer, Record
from modeltap.importers.spans import Span, SpanEvent, is_model_call, parse_spans
from modeltap.importers.timestamps import parse_time

_PREFIX = "attributes."
# Phoenix nests attributes by the dots in their names. These ones' values are themselves nested.
_STRUCTURED_ATTRIBUTES = frozenset(
    {"input.value", "output.value", "llm.invocation_parameters", "metadata"}
    | {"gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.system_instructions"}
    | {"gen_ai.tool.definitions", "ai.prompt.messages", "ai.response.toolCalls"}
)


class PhoenixImporter(Importer):
    name = "Phoenix"
    signatures = ("context attributes start_time", "context.trace_id start_time")

    def parse_calls(self, record: Record) -> Calls:
        attributes = _flatten_attributes(
            parse_object(record.get("attributes"))
            | {
                name.removeprefix(_PREFIX): _parse_column(name, value)
                for name, value in record.items()
                if name.startswith(_PREFIX) and not is_null(value)
            }
        )
        if (kind := get_field(record, "span_kind")) not in (None, "UNKNOWN"):
            attributes.setdefault("openinference.span.kind", kind)
        if not is_model_call(attributes):
            return
        context, status = parse_object(record.get("context")), parse_object(record.get("status"))
        span = Span(
            name=record.get("name", ""),
            attributes=attributes,
            resource=parse_object(parse_object(record.get("resource")).get("attributes")),
            events=[
                SpanEvent(event["name"], parse_object(event.get("attributes")))
                for event in parse_objects(record.get("events"))
            ],
            start_time=parse_time(record["start_time"]),
            end_time=parse_time(get_field(record, "end_time") or 0),
            is_error=(record.get("status_code") or status.get("status_code")) == "ERROR",
            trace_id=_parse_id(context.get("trace_id") or record.get("context.trace_id")),
            span_id=_parse_id(context.get("span_id") or record.get("context.span_id")),
            parent_span_id=_parse_id(get_field(record, "parent_id")),
        )
        yield from parse_spans([span])


def _parse_column(name: str, value: Any) -> Any:
    is_text = name.removeprefix(_PREFIX) in _STRUCTURED_ATTRIBUTES or name.endswith(".content")
    return value if is_text else parse_json_cell(value)


def _flatten_attributes(nested: JsonObject) -> JsonObject:
    attributes, items = {}, list(nested.items())
    for name, value in items:  # breadth first
        if name in _STRUCTURED_ATTRIBUTES or not (type(value) is dict or get_first_object(value)):
            attributes[name] = value
        else:
            children = value.items() if type(value) is dict else enumerate(value)
            items += [(f"{name}.{key}", child) for key, child in children if child is not None]
    return attributes


def _parse_id(value: Any) -> str:
    return str(value or "").removeprefix("0x")
