"""Extract the conversation from the arguments of a guarded function."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from modeltap.records import ToolCall
from modeltap.records.guard import Conversation, Turn

SYSTEM_PARAMETERS = "system", "system_prompt", "instructions"
QUESTION_PARAMETERS = (
    "prompt",
    "question",
    "query",
    "message",
    "user_message",
    "input",
    "user_input",
    "text",
)


def extract_conversation(arguments: Mapping[str, Any]) -> Conversation:
    """Return the `Conversation` argument, or build one from chat messages and the question.

    Other string arguments are excluded, since they may be credentials.
    """
    system, turns, texts = [], [], {}
    for name, value in arguments.items():
        if isinstance(value, Conversation):
            return value
        if name in SYSTEM_PARAMETERS:
            system.append(_extract_text(value))
        elif isinstance(value, str):
            texts[name] = value
        elif isinstance(value, list | tuple) and any(_get_field(item, "role") for item in value):
            for message in value:
                if _get_field(message, "role") in ("system", "developer"):
                    system.append(_extract_text(_get_field(message, "content")))
                else:
                    turns += _parse_message(message)
    questions = [texts[name] for name in QUESTION_PARAMETERS if name in texts]
    if not questions and not turns:
        if len(texts) > 1:
            raise TypeError("cannot tell which argument is the question: pass `conversation=`")
        questions = list(texts.values())
    turns += [Turn(role="user", text=text) for text in questions]
    return Conversation(system="\n".join(system), turns=tuple(turns))


def _parse_message(message: Any) -> list[Turn]:
    """Parse one message in the OpenAI Chat Completions or Anthropic Messages format."""
    if isinstance(message, Turn):
        return [message]
    role, content = _get_field(message, "role"), _get_field(message, "content")
    functions = [_get_field(call, "function") for call in _get_field(message, "tool_calls") or ()]
    calls = [
        ToolCall(_get_field(f, "name") or "", _encode_arguments(_get_field(f, "arguments")))
        for f in functions
    ]
    turns = []
    for part in content if isinstance(content, list | tuple) else ():
        if _get_field(part, "type") == "tool_use":
            calls.append(
                ToolCall(
                    _get_field(part, "name") or "", _encode_arguments(_get_field(part, "input"))
                )
            )
        elif _get_field(part, "type") == "tool_result":
            turns.append(Turn(role="tool", text=_extract_text(_get_field(part, "content"))))
    if (text := _extract_text(content)) or calls:
        turn_role: Any = role if role in ("assistant", "tool") else "user"
        turns.append(Turn(role=turn_role, text=text, tool_calls=tuple(calls)))
    return turns


def _extract_text(content: Any) -> str:
    if isinstance(content, str) or not isinstance(content, Sequence):
        return str(content or "")
    parts = (part if isinstance(part, str) else _get_field(part, "text") for part in content)
    return "\n".join(filter(None, parts))


def _encode_arguments(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value, enc_hook=str).decode()


def _get_field(item: Any, name: str) -> Any:
    """Read a key or an attribute: histories mix dictionaries with SDK objects."""
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)
