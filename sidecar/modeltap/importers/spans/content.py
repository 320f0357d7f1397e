"""Finds a span's messages, in whichever convention it has them."""

import re
from typing import Any

from modeltap.importers.cells import JsonObject, get_first_object, parse_json_cell, parse_object
from modeltap.importers.columns import Row
from modeltap.importers.messages import is_part_list
from modeltap.importers.spans.span import SpanEvent

# Attributes with a whole list of messages, or with one text.
_INPUT_ATTRIBUTES = ("gen_ai.input.messages", "ai.prompt.messages", "gen_ai.prompt")
_OUTPUT_ATTRIBUTES = ("gen_ai.output.messages", "gen_ai.completion")
# OpenLLMetry and OpenInference have one attribute for each field of each message.
_INDEXED_INPUTS = ("gen_ai.prompt.", "llm.input_messages.")
_INDEXED_OUTPUTS = ("gen_ai.completion.", "llm.output_messages.")
_INDEXED_TOOLS = ("llm.request.functions.", "llm.tools.")
_CALL_FIELD = re.compile(r"(?:tool_calls\.(\d+)\.(?:.*\.)?|function_call[._])(name|arguments)\w*")
_PART_FIELD = re.compile(r"contents\.(\d+)\.message_content\.(.+)")
_VERCEL_OUTPUTS = ("ai.response.text", "ai.response.object", "ai.result.text", "ai.result.object")

_MESSAGE_EVENTS = {
    f"gen_ai.{role}.message": role for role in ("system", "developer", "user", "assistant", "tool")
}
_CHOICE_EVENT = "gen_ai.choice"
# These events carry the same attributes as a span can.
_OUTPUT_ATTRIBUTE_EVENTS = (
    "gen_ai.client.inference.operation.details",
    "gen_ai.content.completion",
)
_ATTRIBUTE_EVENTS = ("gen_ai.content.prompt", *_OUTPUT_ATTRIBUTE_EVENTS)


def is_content_event(event: SpanEvent) -> bool:
    """Return whether `event` can hold a call's content. Other log records need not be retained."""
    name = _get_event_name(event)
    return name in _MESSAGE_EVENTS or name == _CHOICE_EVENT or name in _ATTRIBUTE_EVENTS


def is_output_event(event: SpanEvent) -> bool:
    """Return whether `event` holds the answer, which is the last content to be emitted."""
    return _get_event_name(event) in (_CHOICE_EVENT, *_OUTPUT_ATTRIBUTE_EVENTS)


def extract_content(attributes: JsonObject, events: list[SpanEvent]) -> Row:
    """Return the columns `prompt` and `output`, None if absent, and any `system` and `tools`."""
    messages, choices = [], []
    for event in events:
        if (name := _get_event_name(event)) in _ATTRIBUTE_EVENTS:
            attributes = event.attributes | parse_object(event.body) | attributes
        elif role := _MESSAGE_EVENTS.get(name):
            messages.append(_convert_event(_get_event_fields(event), role))
        elif name == _CHOICE_EVENT:
            choices.append(_get_event_fields(event))

    row = {
        "prompt": _get_messages(attributes, _INPUT_ATTRIBUTES, _INDEXED_INPUTS)
        or messages
        or attributes.get("llm.prompts")
        or attributes.get("input.value"),
        "output": _get_output(attributes, choices),
    }
    if system := attributes.get("gen_ai.system_instructions"):
        row["system"] = parts if is_part_list(parts := parse_json_cell(system)) else system
    if tools := (
        attributes.get("gen_ai.tool.definitions")
        or attributes.get("ai.prompt.tools")
        or _group_fields(attributes, _INDEXED_TOOLS)
    ):
        row["tools"] = tools
    return row


def _get_output(attributes: JsonObject, choices: list[JsonObject]) -> Any:
    output = _get_messages(attributes, _OUTPUT_ATTRIBUTES, _INDEXED_OUTPUTS)
    if message := get_first_object(output):
        if "llm.output_messages.1.message.role" in attributes:  # the Responses API's items
            return _merge_messages(output)
        return message | {"role": "assistant"}
    if output:
        return output
    if choices:
        choice = min(choices, key=lambda choice: int(choice.get("index") or 0))
        message = _convert_event(choice, "assistant") | parse_object(choice.get("message"))
        return message | {"role": "assistant"}
    text = next((attributes[name] for name in _VERCEL_OUTPUTS if name in attributes), None)
    calls = attributes.get("ai.response.toolCalls") or attributes.get("ai.result.toolCalls")
    if text is not None or calls:
        return {"role": "assistant", "content": text, "tool_calls": calls}
    value = attributes.get("output.value")
    return value if attributes.get("output.mime_type") == "text/plain" else parse_json_cell(value)


def _get_messages(attributes: JsonObject, names: tuple[str, ...], prefixes: tuple[str, ...]) -> Any:
    for name in names:
        if value := attributes.get(name):
            return parse_json_cell(value)
    return [_convert_fields(fields) for fields in _group_fields(attributes, prefixes)]


def _group_fields(attributes: JsonObject, prefixes: tuple[str, ...]) -> list[JsonObject]:
    """Group the attributes `PREFIX.INDEX.FIELD` by index, for the first prefix that has any."""
    if not (keys := [key for key in attributes if key.startswith(prefixes)]):
        return []
    for prefix in prefixes:
        groups: dict[int, JsonObject] = {}
        for key in keys:
            index, _, field = key.removeprefix(prefix).partition(".")
            if index.isdecimal():
                groups.setdefault(int(index), {})[field.removeprefix("message.")] = attributes[key]
        if groups:
            return [dict(sorted(groups[index].items())) for index in sorted(groups)]
    return []


def _convert_fields(fields: JsonObject) -> JsonObject:
    calls: dict[int, JsonObject] = {}
    parts: dict[int, JsonObject] = {}
    for key, value in fields.items():
        if match := _CALL_FIELD.fullmatch(key):
            calls.setdefault(int(match[1] or 0), {})[match[2]] = value
        elif match := _PART_FIELD.fullmatch(key):
            parts.setdefault(int(match[1]), {})[match[2]] = value
    content = fields.get("content", [parts[index] for index in sorted(parts)] or None)
    if is_part_list(decoded := parse_json_cell(content)):  # OpenLLMetry encodes parts as JSON
        content = decoded
    return {
        "role": fields.get("role", "user"),
        "content": content,
        "tool_calls": [calls[index] for index in sorted(calls)],
        "finish_reason": fields.get("finish_reason"),
        "refusal": fields.get("refusal"),
    }


def _merge_messages(messages: list[JsonObject]) -> JsonObject:
    contents = [message["content"] for message in messages if message["content"]]
    return {
        "role": "assistant",
        "content": [part for item in contents for part in (item if type(item) is list else [item])],
        "tool_calls": [call for message in messages for call in message["tool_calls"]],
    }


def _get_event_name(event: SpanEvent) -> str:
    return event.name or str(event.attributes.get("event.name", ""))


def _get_event_fields(event: SpanEvent) -> JsonObject:
    """A log record has them in its body. A span event has them as attributes, or in one."""
    body = event.body or event.attributes.get("gen_ai.event.content")
    return parse_object(body) or event.attributes


def _convert_event(fields: JsonObject, role: str) -> JsonObject:
    names = ("content", "tool_calls", "finish_reason")
    return {"role": role} | {name: fields[name] for name in names if name in fields}
