"""Converts a row to the `Call` that the proxy would have produced for the same exchange.

Besides the columns of a flat log, a tool's importer may set `operation`, `span_id`,
`parent_span_id`, `end_time`, `first_chunk_time`, `cache_read_tokens`, `cache_write_tokens`,
`service_tier`, `path` (of the API) and `logged_model` (which may be the requested or the answering
model). It sets `prompt` or `output` to None if the tool did not record it.
"""

import math
import re
from collections import Counter
from functools import lru_cache

from modeltap.dialects import Error, Unread
from modeltap.dialects.dialect import FAILURE_REASONS
from modeltap.dialects.values import parse_token_count, sanitize_identifier
from modeltap.importers.answers import is_empty
from modeltap.importers.bodies import parse_bodies
from modeltap.importers.columns import REQUIRED, Row
from modeltap.importers.errors import BadRowError
from modeltap.importers.timestamps import parse_time
from modeltap.records import CLIENT_DISCONNECTED, Call, Server

MAX_EMPTY_ANSWER_TOKENS = 16  # an answer with no text that used more has lost its text

_NO_ERROR = frozenset({"0", "0.0", "false", "no", "ok", "{}", "[]"})
_FAILED = frozenset({"error", "errored", "failed", "failure", "timeout"})
_FAILURE_REASONS = frozenset(map(str.lower, FAILURE_REASONS))
_CANCELLATION = re.compile(r"(?:[\w.]+\.)?(?:CancelledError|GeneratorExit|AbortError)\b")
_REQUIRED = frozenset(REQUIRED)
# Thousands separators by column unit. In seconds, a comma is always a decimal separator.
_THOUSANDS = {"tokens": re.compile(r"[,.\s](?=\d{3}\b)"), "ms": re.compile(r"[,\s](?=\d{3}\b)")}
_UNIT_SUFFIX = re.compile(r"(m?s|tokens)\s*$")
_DATE_SUFFIX = re.compile(r"(?<=.)[-@]20\d\d-?[01]\d-?[0-3]\d$")
_CALL_COLUMNS = frozenset(
    {"route", "segment", "deployment", "sdk", "service", "environment", "operation"}
    | {"trace_id", "span_id", "parent_span_id"}
)
_ANSWER_FIELDS = {
    "response_model": "model",
    "fingerprint": "fingerprint",
    "service_tier": "service_tier",
}
_USAGE_FIELDS = {
    f"{name}_tokens": name for name in ("input", "output", "reasoning", "cache_read", "cache_write")
}


class RowParser:
    def __init__(self, date_order: str | None = None) -> None:
        self._date_order = date_order
        self.invalid_cell_counts: Counter[str] = Counter()  # of optional values, by column

    def parse_call(self, row: Row) -> Call:
        """Raise `BadRowError` if a required column is missing or invalid."""
        is_minimal = row.keys() <= _REQUIRED  # fast path: skip the optional columns
        error = "" if is_minimal else _parse_error(row)
        if row.get("time") is None:
            raise _build_missing_error("time")
        if "prompt" not in row and not error:
            raise _build_missing_error("prompt")
        if "output" not in row and "tool_calls" not in row and not error:
            raise _build_missing_error("output")
        call = Call(
            server=_get_server(_parse_identifier(row, "upstream")),
            time=parse_time(row["time"], self._date_order),
            error=error,
        )
        parse_bodies(call, row)
        if not is_minimal:
            self._add_details(call, row)
        call.prompt.model = call.prompt.model or _get_requested_model(call, row)
        if not (call.error or call.unread) and _has_lost_text(call):
            call.unread = Unread.NO_CONTENT.value
        return call

    def _add_details(self, call: Call, row: Row) -> None:
        answer, prompt = call.answer, call.prompt
        for column in _CALL_COLUMNS.intersection(row):
            setattr(call, column, _parse_identifier(row, column))
        for column, field in _ANSWER_FIELDS.items():
            if column in row and (identifier := _parse_identifier(row, column)):
                setattr(answer, field, identifier)
        for column, field in _USAGE_FIELDS.items():
            if column in row and getattr(answer.usage, field) is None:
                setattr(answer.usage, field, parse_token_count(self._parse_number(row, column)))
        answer.id = answer.id or _parse_identifier(row, "id")
        answer.model = answer.model or _parse_identifier(row, "logged_model")
        prompt.conversation = prompt.conversation or _parse_identifier(row, "conversation")
        call.provider = call.server.name
        call.duration = self._parse_seconds(row, "duration", "end_time", call.time)
        call.time_to_first_chunk = self._parse_seconds(
            row, "time_to_first_chunk", "first_chunk_time", call.time
        )

    def _parse_seconds(self, row: Row, column: str, end_column: str, start: float) -> float | None:
        if (milliseconds := self._parse_number(row, f"{column}_ms")) is not None:
            return milliseconds / 1000
        if column in row or row.get(end_column) is None:
            return self._parse_number(row, column)
        try:
            seconds = parse_time(row[end_column], self._date_order) - start
        except BadRowError:
            self.invalid_cell_counts[end_column] += 1
            return None
        return seconds if seconds >= 0 else None

    def _parse_number(self, row: Row, column: str) -> float | None:
        if (value := row.get(column)) is None:
            return None
        try:
            is_quantity = type(value) is str and not value.isdecimal()
            number = _parse_quantity(value, column) if is_quantity else float(value)
        except ValueError, TypeError, OverflowError:
            self.invalid_cell_counts[column] += 1
            return None
        return number if 0 <= number < math.inf else None


def _parse_quantity(text: str, column: str) -> float:
    """Return the number in the unit of `column`. A time may name another unit.

    >>> _parse_quantity("1,250 ms", "duration"), _parse_quantity("1,5s", "duration_ms")
    (1.25, 1500.0)
    """
    unit = column_unit = column.rpartition("_")[2]
    if suffix := _UNIT_SUFFIX.search(text):
        text, unit = text[: suffix.start()], suffix[1]
    if separator := _THOUSANDS.get(unit):
        text = separator.sub("", text)
    number = float(text.replace(",", "."))
    return number * (1000 if column_unit == "ms" else 1) / (1000 if unit == "ms" else 1)


def _get_requested_model(call: Call, row: Row) -> str:
    """If only the answering model is logged, its snapshots share the stream of their alias."""
    model = _parse_identifier(row, "model") or _DATE_SUFFIX.sub(
        "", _parse_identifier(row, "logged_model") or call.answer.model
    )
    if not model:
        raise _build_missing_error("model")
    return model


def _has_lost_text(call: Call) -> bool:
    usage = call.answer.usage
    visible_tokens = (usage.output or 0) - (usage.reasoning or 0)
    return visible_tokens > MAX_EMPTY_ANSWER_TOKENS and is_empty(call.answer)


def _parse_error(row: Row) -> str:
    """Return a fixed error code, since a log's error message can quote the prompt."""
    status = _parse_identifier(row, "status").lower().removesuffix(".0")
    if status[:1] in ("4", "5") and len(code := status.partition(" ")[0]) == 3 and code.isdecimal():
        return CLIENT_DISCONNECTED if code == "499" else code
    if row.get("error") and (error := _parse_identifier(row, "error")).lower() not in _NO_ERROR:
        return CLIENT_DISCONNECTED if _CANCELLATION.match(error) else Error.RESPONSE_ERROR.value
    reason = _parse_identifier(row, "finish_reason").lower()
    is_failed = status in _FAILED or reason in _FAILURE_REASONS
    return Error.RESPONSE_ERROR.value if is_failed else ""


def _parse_identifier(row: Row, column: str) -> str:
    if type(value := row.get(column)) is str:
        return sanitize_identifier(value.strip())
    # An object or array is not an identifier, and could contain prompt text.
    return "" if value is None or type(value) in (dict, list) else sanitize_identifier(str(value))


def _build_missing_error(column: str) -> BadRowError:
    return BadRowError(f"{column} is missing (map another name with --column {column}=YOURS)")


@lru_cache(maxsize=256)
def _get_server(name: str) -> Server:
    return Server(name, "", 0)
