"""The decoded fields of a span. Attribute values are strings, numbers, lists or dicts."""

from typing import Any

from msgspec import Struct

from modeltap.importers.cells import JsonObject


class SpanEvent(Struct):
    """An event of a span, or a log record that has the span's ID."""

    name: str  # if "", the attribute `event.name` is used
    attributes: JsonObject = {}
    body: Any = None  # of a log record


class Span(Struct, kw_only=True):
    attributes: JsonObject
    start_time: float  # in seconds since the epoch
    end_time: float = 0
    name: str = ""
    events: list[SpanEvent] = []  # followed by its log records, in the order of emission
    is_error: bool = False  # the status code is ERROR
    trace_id: str = ""  # in hexadecimal, like the next two
    span_id: str = ""
    parent_span_id: str = ""
    resource: JsonObject = {}  # the resource's attributes
