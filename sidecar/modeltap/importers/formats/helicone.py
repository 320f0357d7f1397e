"""Imports Helicone's requests, from its query API and its export tool."""

from typing import Any

from modeltap.importers.cells import get_field, parse_json_cell, parse_object
from modeltap.importers.importer import Calls, Importer, Record
from modeltap.importers.streams import is_stream

# Helicone's own status codes: a timeout, and a call that the client cancelled.
_STATUSES = {"-1": "timeout", "-3": "499"}
_SKIPPED_STATUSES = ("-2", "-4")  # pending, and blocked before it was sent
_PLACEHOLDER_FIELDS = ("heliconeMessage", "helicone_message", "helicone_error")


class HeliconeImporter(Importer):
    name = "Helicone"
    signatures = ("request_created_at response_status",)

    def parse_calls(self, record: Record) -> Calls:
        status = str(record["response_status"])
        if status in _SKIPPED_STATUSES or "embed" in str(record.get("request_path")):
            return
        row = {
            "time": record["request_created_at"],
            "upstream": str(get_field(record, "provider") or "").lower(),
            "model": get_field(record, "request_model"),
            "logged_model": get_field(record, "response_model", "model"),
            "prompt": _parse_body(get_field(record, "request_body")),
            "output": _parse_body(get_field(record, "response_body")),
            "status": _STATUSES.get(status, status),
            "duration_ms": get_field(record, "delay_ms", "latency"),
            "input_tokens": get_field(record, "prompt_tokens"),
            "output_tokens": get_field(record, "completion_tokens"),
            "span_id": record.get("request_id"),
        }
        if str(milliseconds := get_field(record, "time_to_first_token")) != "0":  # not streamed
            row["time_to_first_chunk_ms"] = milliseconds
        yield self.convert_row(row, record)


def _parse_body(value: Any) -> Any:
    """Return None for the notice that replaces a body that was omitted or too large."""
    body = parse_json_cell(value)
    if type(body) is not dict:
        return body
    if not (body | parse_object(body.get("error"))).keys().isdisjoint(_PLACEHOLDER_FIELDS):
        return None
    return events if is_stream(events := body.get("streamed_data")) else body
