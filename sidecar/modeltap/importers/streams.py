"""Parses a logged stream of events, or a body whose API is known from its path."""

import re
from typing import Any

from msgspec.json import encode

from modeltap.dialects import Error, Unread, parse_exchange
from modeltap.dialects.reading import resolve_dialect
from modeltap.importers.cells import get_first_object
from modeltap.records import Call, Exchange, Server
from modeltap.records.call import EMBEDDINGS

_EVENT_STREAM = re.compile(r"\s*(?:(?:event|id)?:.*\s+)*+data: ?\{")
# The path of each API, by text that only its events contain.
_PATHS = {
    b'"message_start"': "/v1/messages",
    b'"response.created"': "/v1/responses",
    b'"text_completion"': "/v1/completions",
    b'"choices"': "/v1/chat/completions",
    b'"candidates"': "/v1beta/models/-:streamGenerateContent",
    b'"messageStart"': "/model/-/converse-stream",
    b'"message-start"': "/v2/chat",
    b'"interaction.created"': "/v1beta/interactions",
}
_FIRST_EVENT_TYPES = ("message_start", "response.created", "message-start")


def is_stream(response: Any) -> bool:
    """Return whether `response` is server-sent events, or an array of decoded events."""
    if type(response) is str:
        return bool(_EVENT_STREAM.match(response))
    event = get_first_object(response)
    return bool(event) and (
        event.get("type") in _FIRST_EVENT_TYPES
        or "messageStart" in event
        or "content" in get_first_object(event.get("candidates"))
        or ("choices" in event and ("object" in event or "model" in event))
    )


def parse_logged_response(request: Any, response: Any, path: str = "") -> Call:
    """Parse as the proxy would. Without `path`, `response` must be a stream."""
    if type(response) is list:
        body = b"".join([b"data: %b\n\n" % encode(event) for event in response])
    else:
        body = response.encode(errors="replace") if type(response) is str else encode(response)
    exchange = Exchange(
        server=Server("", "", 0),
        method="POST",
        path=path or next((path for text, path in _PATHS.items() if text in body), ""),
        request_headers={},
        request_body=[encode(request if type(request) is dict else {})],
        status=200,
        response_body=[body],
        time=0,
        duration=0,
    )
    call = parse_exchange(exchange)
    if call.prompt.model == "-":  # the path's placeholder
        call.prompt.model = ""
    # A body that ends early was more likely cut by the logger than by the provider.
    if call.error == Error.INCOMPLETE_STREAM or call.unread == Unread.MALFORMED:
        call.error, call.unread, call.answer.finish_reasons = "", Unread.TRUNCATED.value, []
    elif call.unread:
        call.unread = Unread.UNRECOGNISED.value
    return call


def is_generation_path(path: str) -> bool:
    """Return whether `path` is that of a supported API that generates text."""
    match = resolve_dialect(path)
    return match is not None and match[0].operation != EMBEDDINGS
