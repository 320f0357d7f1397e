"""The entry points: parse a live exchange, or a logged response."""

from functools import lru_cache
from urllib.parse import unquote

from modeltap.dialects.apis import DIALECTS, match_dialect
from modeltap.dialects.codes import Error, Unread, UnreadableError
from modeltap.dialects.compression import Body
from modeltap.dialects.dialect import Dialect, Reader, has_failure_reason
from modeltap.dialects.fallbacks import is_fallback_model
from modeltap.dialects.headers import get_provider, parse_request_headers, parse_response_headers
from modeltap.dialects.limits import check_value_count
from modeltap.dialects.values import sanitize_identifier
from modeltap.records import CLIENT_DISCONNECTED, Answer, Call, Exchange

# Chat Completions is first: it is the most common, and its bodies have other dialects' markers.
_LOGGED_DIALECTS = sorted(
    (dialect for dialect in DIALECTS if dialect.response_marker),
    key=lambda dialect: dialect.name != "openai-chat",
)


def parse_exchange(exchange: Exchange) -> Call:
    """Parse as much of `exchange` as possible. Malformed input never raises."""
    call = Call(
        server=exchange.server,
        time=exchange.time,
        provider=get_provider(exchange.server.host),
        status=exchange.status,
        error=exchange.failure or (str(exchange.status) if exchange.status >= 400 else ""),
        duration=exchange.duration,
        pinned_to=exchange.pinned_to,
        on_span=exchange.on_span,
    )
    if exchange.method == "POST" and (match := resolve_dialect(exchange.path)):
        dialect, model_in_path, stream_in_path = match
        call.dialect, call.operation = dialect.name, dialect.operation
        call.provider = call.provider or dialect.provider
        _parse_request(call, dialect, exchange)
        call.prompt.model = call.prompt.model or model_in_path
        call.prompt.stream |= stream_in_path
        _parse_response(call, dialect, exchange)
    else:
        call.unread = Unread.UNKNOWN_API.value
    parse_request_headers(call, exchange.request_headers)
    parse_response_headers(call, exchange.response_headers)
    return call


def parse_response_document(response: bytes) -> tuple[Dialect, Answer]:
    """Return the first dialect that finds an answer in a logged JSON body, and that answer.

    The answer may have a failure reason. Raises `ValueError` if no dialect finds one.

    >>> dialect, answer = parse_response_document(b'{"choices": [{"message": {"content": "4"}}]}')
    >>> dialect.name, answer.text
    ('openai-chat', '4')
    """
    check_value_count(response)
    for dialect in _LOGGED_DIALECTS:
        if dialect.response_marker in response:
            reader = dialect.create_reader()
            reader.parse_document(response)
            answer = reader.build_answer()
            if reader.answered and (not reader.failed or has_failure_reason(answer)):
                return dialect, answer
    raise UnreadableError(Unread.NO_ANSWER)


@lru_cache(maxsize=256)
def resolve_dialect(path: str) -> tuple[Dialect, str, bool] | None:
    """Return the dialect for `path`, the model in the path, and whether it requests a stream."""
    if not (match := match_dialect(path)):
        return None
    groups = match[1].groupdict("")
    return (
        match[0],
        sanitize_identifier(unquote(groups.get("model", ""))),
        bool(groups.get("stream")),
    )


def _parse_request(call: Call, dialect: Dialect, exchange: Exchange) -> None:
    try:
        body = Body(exchange.request_body, exchange.request_headers)
        call.prompt = dialect.parse_prompt(check_value_count(body.content))
    except UnreadableError as error:
        call.unread = error.code


def _parse_response(call: Call, dialect: Dialect, exchange: Exchange) -> None:
    reader = dialect.create_reader()
    reader.parse_headers(exchange.response_headers)
    try:
        call.time_to_first_chunk = _parse_response_body(reader, dialect, exchange)
    except UnreadableError as error:
        reader.unread_code, reader.aborted = error.code, True
    if (
        call.error == CLIENT_DISCONNECTED
        and exchange.status < 400
        and (reader.ended or reader.failed)
    ):
        call.error = ""  # SDKs disconnect right after the last event or an error
    call.error = call.error or _get_body_error(reader)
    if not call.error:
        no_answer = "" if reader.answered else Unread.NO_ANSWER.value
        call.unread = call.unread or reader.unread_code or no_answer
    call.answer = reader.build_answer(call_failed=bool(call.error))
    call.answer.fell_back |= is_fallback_model(call.prompt, call.answer.model)


def _parse_response_body(reader: Reader, dialect: Dialect, exchange: Exchange) -> float | None:
    """Pass the response to `reader`. For a stream, return the time of the first output."""
    if 300 <= exchange.status < 400:
        raise UnreadableError(Unread.NO_ANSWER)
    body = Body(exchange.response_body, exchange.response_headers)
    content_type = exchange.response_headers.get("content-type", "").lower()
    events = dialect.split_events(content_type, check_value_count(body.content))
    if events is None:
        reader.parse_document(body.content)
        reader.ended = True
        return None
    reader.parse_stream(events)
    if reader.first_output_offset is None:
        return None
    index = body.find_chunk_index(reader.first_output_offset)
    return exchange.arrivals[index] if index < len(exchange.arrivals) else None


def _get_body_error(reader: Reader) -> str:
    if reader.failed:
        return (Error.STREAM_ERROR if reader.streamed else Error.RESPONSE_ERROR).value
    if reader.streamed and not (reader.ended or reader.aborted):
        return Error.INCOMPLETE_STREAM.value
    return ""
