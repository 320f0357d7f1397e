"""Builds a `Prompt` from a logged request, list of messages or text."""

import re
from functools import lru_cache
from typing import Any

from msgspec import structs
from msgspec.json import encode

from modeltap.dialects.apis import (
    anthropic_messages,
    bedrock_converse,
    gemini,
    openai_chat,
    openai_responses,
)
from modeltap.dialects.content import format_json
from modeltap.dialects.dialect import Dialect
from modeltap.dialects.limits import check_value_count
from modeltap.importers.cells import (
    JsonObject,
    get_first_object,
    is_null,
    parse_json_cell,
    parse_object,
    parse_objects,
)
from modeltap.importers.columns import PARAMETERS, Row
from modeltap.importers.messages import convert_message, get_plain_text, get_role, is_part_list
from modeltap.records import Prompt

MAX_CACHED_SETTINGS_BYTES = 16 << 10

_REQUEST_COLUMNS = frozenset({"tools", "response_format", "parameters", *PARAMETERS})
_MESSAGE_FIELDS = ("messages", "input", "contents")
_SYSTEM_FIELDS = ("system", "instructions", "system_instruction", "systemInstruction")
_PARAMETER_ALIASES = {
    "max_output_tokens": "max_tokens",
    "max_new_tokens": "max_tokens",
    "num_predict": "max_tokens",
    "stop_sequences": "stop",
}
# By a request field that is unique to the API. The default is Chat Completions.
_DIALECTS = {
    "input": openai_responses.DIALECT,
    "contents": gemini.GEMINI,
    "inferenceConfig": bedrock_converse.DIALECT,
    "system": anthropic_messages.DIALECT,
}


def is_request(body: Any) -> bool:
    """Return whether `body` has the structure of an API's request."""
    return type(body) is dict and (
        "role" in get_first_object(body.get("messages"))
        or "parts" in get_first_object(body.get("contents"))
        or ("input" in body and "model" in body)
    )


def add_parameters(row: Row, request: JsonObject) -> JsonObject:
    """Return `request` with the parameters that `row` has in other columns."""
    if _REQUEST_COLUMNS.isdisjoint(row):
        return request
    columns = {name: row[name] for name in sorted(_REQUEST_COLUMNS.intersection(row))}
    parameters = parse_object(columns.pop("parameters", None))
    return {
        _normalize_parameter_name(name): _parse_parameter(value)
        for name, value in (*parameters.items(), *columns.items())
        if not is_null(value) and name not in _MESSAGE_FIELDS
    } | request


def parse_prompt(row: Row, request: Any) -> Prompt:
    """`request` is the decoded `prompt` column."""
    if is_request(request):
        dialect = next((_DIALECTS[key] for key in _DIALECTS if key in request), openai_chat.DIALECT)
        prompt = parse_request(add_parameters(row, request), dialect)
        if prompt.last_turn:  # if not, the messages may be in a framework's format
            return prompt

    fields, messages = _split_request(request)
    text, system = row.get("prompt") or "", row.get("system") or ""
    if not messages:
        if type(text) is str and type(system) is str and _REQUEST_COLUMNS.isdisjoint(row):
            return Prompt(system=system, first_turn=text, last_turn=text, turns=1)
        messages = [{"role": "user", "content": _normalize_content(text)}]
    fields = add_parameters(row, fields)
    for name in _SYSTEM_FIELDS:
        system = fields.pop(name, None) or system
    if system:
        messages = [{"role": "system", "content": _normalize_content(system)}, *messages]
    return _build_single_turn_prompt(fields, messages) or parse_request(
        fields | {"messages": list(map(convert_message, messages))}, openai_chat.DIALECT
    )


def parse_request(request: JsonObject, dialect: Dialect) -> Prompt:
    """Parse the decoded body of an API's request."""
    if dialect is openai_chat.DIALECT and _are_simple_messages(request.get("messages")):
        fields = request.copy()
        if prompt := _build_single_turn_prompt(fields, fields.pop("messages")):
            return prompt
    return dialect.parse_prompt(check_value_count(encode(request)))


def _are_simple_messages(messages: Any) -> bool:
    """Return whether each has a string as its content, which every API and logger reads alike."""
    return type(messages) is list and all(
        type(message) is dict and type(message.get("content")) is str for message in messages
    )


def _build_single_turn_prompt(fields: JsonObject, messages: list[JsonObject]) -> Prompt | None:
    """A fast path for instructions and one question in plain text. `fields` are the settings."""
    texts = []
    for index, message in enumerate(messages, 1):
        role = "user" if index == len(messages) else "system"
        if message.get("role") != role or (text := get_plain_text(message)) is None:
            return None
        texts.append(text)
    if not texts or len(settings := encode(fields)) > MAX_CACHED_SETTINGS_BYTES:
        return None
    text, system = texts.pop(), "\n".join(filter(None, texts))
    return structs.replace(
        _parse_settings(settings), system=system, first_turn=text, last_turn=text, turns=1
    )


@lru_cache(maxsize=64)
def _parse_settings(body: bytes) -> Prompt:
    """Prompts share the result's lists and `parameters`, which nothing modifies."""
    return openai_chat.DIALECT.parse_prompt(body)


def _split_request(request: Any) -> tuple[JsonObject, list[JsonObject]]:
    """Return the fields other than the messages, and the messages if there are any."""
    fields: JsonObject = {}
    if type(request) is dict and "role" in request:
        request = [request]
    elif type(request) is dict:
        fields = dict(request)
        request = next((fields.pop(name) for name in _MESSAGE_FIELDS if name in fields), None)
        if type(request) is str and not fields.keys().isdisjoint(_SYSTEM_FIELDS):
            request = [{"role": "user", "content": request}]
    if type(request) is not list or not request:
        return {}, []
    messages = parse_objects(request[0] if type(request[0]) is list else request)  # LangChain
    if not (messages and (get_role(messages[0]) or "parts" in messages[0])):
        return {}, []
    # Langfuse's LangChain handler appends each tool's definition as a message.
    if tools := [item["content"] for item in messages if _is_tool_definition(item)]:
        fields["tools"] = tools
        messages = [item for item in messages if not _is_tool_definition(item)]
    return fields, messages


def _is_tool_definition(message: JsonObject) -> bool:
    content = message.get("content")
    return (
        message.get("role") == "tool"
        and type(content) is dict
        and ("function" in content or "input_schema" in content)
    )


def _normalize_content(value: Any) -> Any:
    """Return text and lists of parts unchanged, and other values as JSON text."""
    if type(value) is dict and "parts" in value:
        return value["parts"]
    is_content = type(value) is str or is_part_list(value) or "text" in get_first_object(value)
    return value if is_content else format_json(value)


@lru_cache(maxsize=256)
def _normalize_parameter_name(name: str) -> str:
    name = re.sub(r"(?<=[a-z])[A-Z]", r"_\g<0>", name).lower()
    return _PARAMETER_ALIASES.get(name, name)


def _parse_parameter(value: Any) -> Any:
    try:
        return float(value.replace(",", ".")) if isinstance(value, str) else value
    except ValueError:
        return parse_json_cell(value)
