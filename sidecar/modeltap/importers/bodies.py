"""Parses a row's prompt and output. Structured values become API bodies for a dialect to parse.

Prompts and answers are often JSON themselves, so only JSON with a known structure is unpacked.
"""

from typing import Any

from msgspec.json import encode

from modeltap.dialects import Error, Unread, parse_response_document
from modeltap.dialects.codes import UnreadableError
from modeltap.dialects.dialect import has_failure_reason
from modeltap.dialects.fallbacks import is_fallback_model
from modeltap.importers.answers import build_answer, build_text_answer, parse_answer
from modeltap.importers.cells import get_first_object, parse_json_cell
from modeltap.importers.columns import Row
from modeltap.importers.placeholders import get_placeholder_code, is_truncated_request
from modeltap.importers.prompts import add_parameters, is_request, parse_prompt, parse_request
from modeltap.importers.streams import is_stream, parse_logged_response
from modeltap.records import Call

_OUTPUT_ITEM_TYPES = ("message", "function_call", "reasoning")
_METADATA_FIELDS = ("id", "model", "system_fingerprint", "usage")


def parse_bodies(call: Call, row: Row) -> None:
    """Set the prompt and answer of `call`, and its `error` or `unread` code if one applies."""
    request = _unwrap_body(row.get("prompt"))
    response = None if call.error else _unwrap_body(row.get("output"))
    if type(response) is list and _is_output_item(get_first_object(response)):
        response = {"object": "response", "model": None, "output": response}
    if _is_error(response) and (is_request(request) or type(row["output"]) is dict):
        call.error = Error.RESPONSE_ERROR.value
    try:
        is_parsed = not call.error and _parse_api_bodies(call, row, request, response)
        if not call.prompt.last_turn:
            model, call.prompt = call.prompt.model, parse_prompt(row, request)
            call.prompt.model = call.prompt.model or model
        if not (is_parsed or call.error):
            call.answer = parse_answer(row, response, wants_json=call.prompt.wants_json)
    except UnreadableError as error:
        is_known = error.code in (Unread.NO_CONTENT, Unread.TRUNCATED)
        call.unread = error.code if is_known else Unread.UNRECOGNISED.value
        call.answer = build_text_answer("", row.get("finish_reason"))
    if has_failure_reason(call.answer):
        call.error = call.error or Error.RESPONSE_ERROR.value
    call.fell_back = call.answer.fell_back
    if call.error:
        call.unread = ""
    elif is_truncated_request(request):
        call.unread = Unread.TRUNCATED.value
    else:
        call.unread = get_placeholder_code(call.prompt, call.answer) or call.unread
        # Without the prompt, a change in the answers could be the application's or the users'.
        if not call.unread and (request is None or not _has_input(call)):
            call.unread = Unread.NO_CONTENT.value


def _parse_api_bodies(call: Call, row: Row, request: Any, response: Any) -> bool:
    """Return whether `response` is an API's. If so, parse it, and `request` if it is one too."""
    if (path := row.get("path", "") if response else "") or is_stream(response):
        parsed = parse_logged_response(request, response, path)
        call.answer, call.error, call.unread = parsed.answer, parsed.error, parsed.unread
        if parsed.prompt.last_turn and (path or is_request(request) or _is_single_turn(request)):
            call.prompt = parsed.prompt
        return True
    if not _is_response(response):
        return False
    has_request = is_request(request) or _is_single_turn(request)
    try:
        dialect, call.answer = parse_response_document(encode(response))
        if has_request:
            call.prompt = parse_request(add_parameters(row, request), dialect)
            call.answer.fell_back |= is_fallback_model(call.prompt, call.answer.model)
    except UnreadableError:
        call.unread = Unread.UNRECOGNISED.value
        call.answer = build_answer({}, "", {name: response.get(name) for name in _METADATA_FIELDS})
    return True


def _has_input(call: Call) -> bool:
    prompt = call.prompt
    return bool(
        prompt.last_turn
        or prompt.first_turn
        or prompt.system
        or prompt.attachments
        or prompt.previous_response
    )


def _unwrap_body(value: Any) -> Any:
    """Decode a cell, and unwrap the `body` of HTTP logs and batch files."""
    value = parse_json_cell(value)
    return parse_json_cell(value["body"]) if type(value) is dict and "body" in value else value


def _is_single_turn(body: Any) -> bool:
    """User JSON can match this too, so it only applies together with an API response."""
    return type(body) is dict and "model" in body and ("prompt" in body or "message" in body)


def _is_response(body: Any) -> bool:
    """Also true for unsupported APIs, so that their bodies are not taken as text."""
    if type(body) is not dict or "tool_calls" in body:  # a single message, not a response
        return False
    return (
        "message" in get_first_object(body.get("choices"))
        or ("text" in get_first_object(body.get("choices")) and "created" in body)
        or _is_output_item(get_first_object(body.get("output")))
        or ("model" in body and not body.keys().isdisjoint({"usage", "object", "stop_reason"}))
        or "usageMetadata" in body
        or body.keys() >= {"content", "stop_reason"}
        or body.keys() >= {"output", "stopReason"}
        or body.keys() >= {"model", "done", "created_at"}
        or any(type(body.get(k)) is dict and "billed_units" in body[k] for k in ("usage", "meta"))
    )


def _is_output_item(item: dict[str, Any]) -> bool:
    """Return whether `item` is from the Responses API. Other formats have `reasoning` parts."""
    item_type = item.get("type")
    return item_type in _OUTPUT_ITEM_TYPES and (
        item_type != "reasoning" or "summary" in item or "id" in item
    )


def _is_error(body: Any) -> bool:
    return type(body) is dict and type(body.get("error")) is dict and "message" in body["error"]
