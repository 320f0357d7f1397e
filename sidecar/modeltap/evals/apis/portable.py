"""Parses the parts of a case that are in the Chat Completions form."""

import re
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from modeltap.evals.records import Case
from modeltap.util.json_depth import check_json_depth

type JsonObject = dict[str, Any]

SYSTEM_ROLES = "system", "developer"
_DATA_URL = re.compile(r"data:([\w.+/-]+);base64,(.*)", re.DOTALL)


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: JsonObject


class Image(NamedTuple):
    url: str
    media_type: str  # this and `data` are empty unless `url` is a data URL
    data: str  # in base64


def list_messages(case: Case) -> list[JsonObject]:
    return list(case.messages) or [{"role": "user", "content": case.prompt}]


def split_system(case: Case) -> tuple[str, list[JsonObject]]:
    """Return the system prompt with any leading system messages, and the remaining messages."""
    texts, messages = [case.system], list_messages(case)
    while messages and messages[0]["role"] in SYSTEM_ROLES:
        texts.append(join_text(messages.pop(0)))
    return "\n\n".join(filter(None, texts)), messages


def join_text(message: JsonObject) -> str:
    """Return the text of `message`. Content that is not text is returned as JSON."""
    content = message.get("content") or ""
    if isinstance(content, list) and all(map(_is_text_part, content)):
        return "\n".join(part["text"] for part in content)
    return content if isinstance(content, str) else msgspec.json.encode(content).decode()


def convert_content(
    message: JsonObject,
    convert_text: Callable[[str], JsonObject],
    convert_image: Callable[[Image], JsonObject],
) -> list[Any]:
    def convert_part(part: Any) -> Any:
        match part:
            case {"type": "text", "text": str(text), **others} if not others:
                return convert_text(text)
            case {"type": "image_url", "image_url": {"url": str(url)}}:
                match = _DATA_URL.fullmatch(url)
                return convert_image(Image(url, *(match.groups() if match else ("", ""))))
        return part

    if isinstance(content := message.get("content"), list):
        return list(map(convert_part, content))
    return [convert_text(text)] if (text := join_text(message)) else []


def parse_tool_calls(message: JsonObject) -> list[ToolCall]:
    """Raise `ValueError` if a call is malformed."""
    calls, items = [], message.get("tool_calls") or []
    for item in items if isinstance(items, list) else [None]:
        match item:
            case {"id": call_id, "function": {"name": str(name), "arguments": arguments}}:
                if isinstance(arguments, str):
                    arguments = parse_json_object(arguments or "{}")
                if isinstance(arguments, dict):
                    calls.append(ToolCall(str(call_id), name, arguments))
                    continue
        raise ValueError(
            "each of `tool_calls` needs an `id`, and a `function` with a `name` and a JSON object "
            "as `arguments`"
        )
    return calls


def get_tool_call_id(message: JsonObject) -> str:
    if "tool_call_id" not in message:
        raise ValueError("a message with the role `tool` needs a `tool_call_id`")
    return str(message["tool_call_id"])


def parse_json_object(text: str) -> JsonObject | None:
    try:
        return msgspec.json.decode(check_json_depth(text), type=dict[str, Any])
    except msgspec.DecodeError, RecursionError:
        return None


def merge_turns(turns: Iterable[tuple[str, list[Any]]], parts_field: str) -> list[JsonObject]:
    """Merge consecutive (role, parts) pairs of one role, such as the results of parallel calls."""
    return [
        {"role": role, parts_field: [part for _, parts in group for part in parts]}
        for role, group in groupby(turns, key=lambda turn: turn[0])
    ]


def parse_function(tool: JsonObject) -> tuple[JsonObject, Any] | None:
    """Return the fields and the argument schema of a function tool, or None for another tool."""
    function = dict(tool.get("function", tool))
    if function.pop("type", "function") != "function" or "name" not in function:
        return None
    return function, function.pop("input_schema", function.pop("parameters", {"type": "object"}))


def convert_tools(case: Case, convert: Callable[[JsonObject, Any], JsonObject]) -> list[JsonObject]:
    return [convert(*parsed) if (parsed := parse_function(tool)) else tool for tool in case.tools]


def rename_parameters(case: Case, *, output_limit: str, stop: str) -> JsonObject:
    """Return the parameters with the API's names. A value already under such a name is retained."""
    parameters, renamed = dict(case.parameters), {}
    for name in "max_tokens", "max_completion_tokens":
        if name != output_limit and name in parameters:
            renamed[output_limit] = parameters.pop(name)
    if sequences := parameters.pop("stop", None):
        renamed[stop] = [sequences] if isinstance(sequences, str) else sequences
    return renamed | parameters


def pop_output_schema(parameters: JsonObject) -> JsonObject | None:
    """Remove a `response_format` that has a schema, and return its `json_schema` with a name."""
    match parameters.get("response_format"):
        case {"type": "json_schema", "json_schema": {"schema": _} as definition}:
            del parameters["response_format"]
            return {"name": "answer", **definition}
    return None


def pop_tool_choice(parameters: JsonObject) -> tuple[str, str]:
    """Remove `tool_choice`, and return its mode and function name. Either may be empty."""
    match parameters.get("tool_choice"):
        case "auto" | "none" | "required":
            return parameters.pop("tool_choice"), ""
        case {"type": "function", "function": {"name": str(name)}}:
            del parameters["tool_choice"]
            return "required", name
    return "", ""


def add_nested_fields(body: JsonObject, section: str, fields: JsonObject) -> None:
    """Add `fields` to the object `body[section]`, whose own fields take precedence."""
    if not isinstance(existing := body.get(section, {}), dict):
        raise ValueError(f"the parameter `{section}` must be a mapping")
    if fields:
        body[section] = fields | existing


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)
