"""Imports HTTP Archives, which browsers and debugging proxies write."""

import base64
from urllib.parse import urlsplit

from modeltap.dialects.headers import parse_request_headers, parse_response_headers
from modeltap.dialects.reading import resolve_dialect
from modeltap.importers.cells import JsonObject, parse_json_cell, parse_object, parse_objects
from modeltap.importers.importer import Calls, Importer, Record
from modeltap.importers.streams import is_generation_path


class HarImporter(Importer):
    """A record is one entry: the registry unwraps `log.entries`."""

    name = "HAR"
    signatures = ("startedDateTime request response",)

    def parse_calls(self, record: Record) -> Calls:
        request, response = parse_object(record["request"]), parse_object(record["response"])
        url = urlsplit(request["url"])
        match = resolve_dialect(url.path)
        if not (match and request["method"] == "POST" and is_generation_path(url.path)):
            return
        body = parse_json_cell(_get_text(request.get("postData")))
        row = {
            "time": record["startedDateTime"],
            "duration_ms": record.get("time"),
            "upstream": url.hostname,
            "path": url.path,
            "model": parse_object(body).get("model") or match[1],
            "prompt": body,
            "output": _get_text(response.get("content")),
            "status": response.get("status") or 499,  # 0 if the client aborted the call
        }
        call = self.convert_row(row, record)
        parse_request_headers(call, _get_headers(request))
        parse_response_headers(call, _get_headers(response))
        yield call


def _get_text(content: JsonObject | None) -> str | None:
    """The text is already decompressed. Browsers omit large bodies."""
    if not (content and (text := content.get("text"))):
        return None
    is_encoded = content.get("encoding") == "base64"
    return base64.b64decode(text).decode(errors="replace") if is_encoded else str(text)


def _get_headers(message: JsonObject) -> dict[str, str]:
    headers = parse_objects(message.get("headers"))
    return {header["name"].lower(): str(header["value"]) for header in headers}
