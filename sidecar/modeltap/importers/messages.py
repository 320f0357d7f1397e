"""Converts logged messages to the Chat Completions format, for that dialect to parse.

The inputs are those of OpenTelemetry's GenAI conventions, LangChain, the Vercel AI SDK, and the
providers' own messages when they are logged without the rest of the request.
"""

from typing import Any

from modeltap.dialects.content import format_json
from modeltap.importers.cells import JsonObject, get_first_object, parse_objects

# By `role`, by `type`, or by LangChain's class name without its suffix.
_ROLES = {
    name: role
    for role, names in {
        "system": "system developer",
        "user": "user human",
        "assistant": "assistant ai model chatbot reasoning function_call custom_tool_call",
        "tool": "tool function function_call_output custom_tool_call_output",
    }.items()
    for name in names.split()
}
_CONTENT_FIELDS = ("content", "parts", "contents", "output", "text")
_TEXT_TYPES = (None, "text", "input_text", "output_text")
_REASONING_TYPES = ("reasoning", "thinking", "redacted_thinking")
_CALL_TYPES = ("tool_call", "tool-call", "tool_use", "function_call", "custom_tool_call")
_RESULT_TYPES = ("tool_call_response", "tool-result", "tool_result")
# Gemini's and Bedrock's parts have no type: they nest their value under one of these keys.
_CALL_KEYS = ("functionCall", "function_call", "toolUse")
_RESULT_KEYS = ("functionResponse", "function_response", "toolResult")
_PART_TYPES = (*_TEXT_TYPES[1:], *_REASONING_TYPES, *_CALL_TYPES)
_PLAIN_FIELDS = frozenset({"role", "content", "parts", "finish_reason", "tool_calls", "refusal"})


def get_role(message: JsonObject) -> str:
    """Return the Chat Completions role, or "" if `message` is not a message."""
    fields = unwrap_message(message)
    name = fields.get("role") or fields.get("type")
    if type(name) is not str:
        return ""
    return _ROLES.get(name) or _ROLES.get(
        name.lower().removesuffix("chunk").removesuffix("message"), ""
    )


def is_part_list(value: Any) -> bool:
    return type(value) is list and get_first_object(value).get("type") in _PART_TYPES


def get_plain_text(message: JsonObject) -> str | None:
    """Return the text of a message that holds one text and nothing else, or else None.

    Most messages are like this, and they need neither conversion nor a dialect.
    """
    if not message.keys() <= _PLAIN_FIELDS or message.get("tool_calls") or message.get("refusal"):
        return None
    content = message.get("content", message.get("parts"))
    if type(content) is list and len(content) == 1:
        part = content[0]
        if type(part) is dict and len(part) == 2 and part.get("type") == "text":
            content = part.get("text", part.get("content"))
    return content if type(content) is str else None


def unwrap_message(message: JsonObject) -> JsonObject:
    """Return the fields of a message that LangChain serialised, or else `message`."""
    if "lc" in message and type(fields := message.get("kwargs")) is dict:
        return {"type": message["id"][-1]} | fields
    if "type" in message and type(fields := message.get("data")) is dict:
        return fields | {"type": message["type"]}
    return message


def convert_message(message: JsonObject) -> JsonObject:
    """`content` is None if the message has none. Parts that are not text stay in `content`.

    >>> convert_message({"role": "human", "parts": [{"type": "text", "content": "Hi"}]})
    {'role': 'user', 'content': [{'type': 'text', 'text': 'Hi'}]}
    """
    fields = unwrap_message(message)
    converted: JsonObject = {"role": get_role(fields) or "user"}
    content = _get_first_value(fields, *_CONTENT_FIELDS)
    calls = parse_objects(fields.get("tool_calls")) + parse_objects(
        fields.get("invalid_tool_calls")
    )
    if fields.get("type") in _CALL_TYPES:
        calls.append(fields)
    elif type(legacy_call := fields.get("function_call")) is dict:
        calls.append(legacy_call)

    if fields.get("type") in _REASONING_TYPES:
        content = ""
    elif type(content) is list and (converted["role"] != "tool" or get_first_object(content)):
        content = _convert_parts(content, converted, calls)
    elif content is not None:
        content = _format_value(content)
    converted["content"] = content
    if calls:
        converted["tool_calls"] = list(map(_convert_tool_call, calls))
    if refusal := fields.get("refusal"):
        converted["refusal"] = refusal
    return converted


def _convert_parts(parts: list[Any], message: JsonObject, calls: list[JsonObject]) -> list[Any]:
    """Return the content. Set the role or refusal of `message`, and fill `calls` if it is empty."""
    content: list[Any] = []
    part_calls = []
    for part in parts:
        if type(part) is not dict:
            content.append(_build_text_part(part))
            continue
        part_type = part.get("type")
        if part_type in _REASONING_TYPES or part.get("thought") or "reasoningContent" in part:
            continue
        text = _get_first_value(part, "text", "content")
        if part_type in _TEXT_TYPES and type(text) is str:
            content.append(_build_text_part(text))
        elif call := part if part_type in _CALL_TYPES else _get_first_value(part, *_CALL_KEYS):
            part_calls.append(call)
        elif result := (
            part if part_type in _RESULT_TYPES else _get_first_value(part, *_RESULT_KEYS)
        ):
            message["role"] = "tool"
            value = _get_first_value(result, "response", "result", "output", "content")
            content.append(_build_text_part(value))
        elif part_type == "refusal":
            message["refusal"] = "refused"
        elif part_type in ("blob", "uri"):
            content.append({"type": "image_url", "image_url": {"url": text or part.get("uri")}})
        else:
            content.append(part)
    if not calls:  # LangChain lists each call in both places
        calls += part_calls
    return content


def _convert_tool_call(call: JsonObject) -> JsonObject:
    if "function" in call or "custom" in call:
        return call
    name = _get_first_value(call, "name", "toolName")
    arguments = _get_first_value(call, "arguments", "args", "input")
    return {"function": {"name": name, "arguments": _format_value(arguments)}}


def _build_text_part(value: Any) -> JsonObject:
    return {"type": "text", "text": _format_value(value)}


def _format_value(value: Any) -> str:
    return value if type(value) is str else "" if value is None else format_json(value)


def _get_first_value(fields: JsonObject, *names: str) -> Any:
    for name in names:
        if (value := fields.get(name)) is not None:
            return value
    return None
