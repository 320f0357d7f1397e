"""Google's generateContent API. Requests may spell any field in camel case or snake case."""

from collections.abc import Iterator

from msgspec import Raw, field

from modeltap.dialects.content import ABSENT, ensure_list, format_json
from modeltap.dialects.conversations.api import (
    ContentPart,
    ConversationApi,
    JsonObject,
    PrefillError,
    Replacement,
    encode_data,
    format_content,
)
from modeltap.dialects.lenient import Decoder, Wire
from modeltap.records import Prompt, ToolCall
from modeltap.records.guard import Conversation, Turn


class _Function(Wire):
    name: str = ""
    args: Raw = ABSENT
    response: Raw = ABSENT


class _Part(ContentPart, rename="camel"):
    thought: bool | None = None
    function_call: _Function | None = None
    function_response: _Function | None = None
    snake_call: _Function | None = field(default=None, name="function_call")
    snake_response: _Function | None = field(default=None, name="function_response")


class _Content(Wire):
    role: str | None = None
    parts: list[_Part] | _Part | None = None


class _Config(Wire, rename="camel"):
    """`responseSchema` is ignored, because it is not JSON Schema."""

    response_json_schema: JsonObject | None = None
    snake_schema: JsonObject | None = field(default=None, name="response_json_schema")


class _Request(Wire, rename="camel"):
    contents: list[_Content] | _Content | None = None
    cached_content: str | None = None
    generation_config: _Config | None = None
    snake_cached_content: str | None = field(default=None, name="cached_content")
    snake_config: _Config | None = field(default=None, name="generation_config")


_REQUEST = Decoder(_Request)


def _parse_conversation(body: bytes, prompt: Prompt) -> Conversation:
    request, turns = _REQUEST.decode(body), []
    for content in ensure_list(request.contents):
        parts, calls = [], []
        for part in ensure_list(content.parts):
            if call := part.function_call or part.snake_call:
                calls.append(ToolCall(call.name, format_json(call.args) or "{}"))
            elif result := part.function_response or part.snake_response:
                turns.append(Turn(role="tool", text=format_json(result.response)))
            elif not part.thought:
                parts.append(part)
        text = format_content(parts)
        if content.role == "model":
            turns.append(Turn(role="assistant", text=text, tool_calls=tuple(calls)))
        elif parts:
            turns.append(Turn(role="user", text=text))
    if turns and turns[-1].role == "assistant":
        raise PrefillError(turns[-1].text)
    config = request.generation_config or request.snake_config or _Config()
    return Conversation(
        system=prompt.system,
        turns=tuple(turns),
        schema=config.response_json_schema or config.snake_schema,
        wants_json=prompt.wants_json,
        is_partial=bool(request.cached_content or request.snake_cached_content),
    )


def _merge_events(chunks: list[JsonObject]) -> JsonObject:
    return {name: value for chunk in chunks for name, value in chunk.items()}


def _replace_answer(response: JsonObject, replacement: Replacement) -> JsonObject:
    reason = "SAFETY" if replacement.blocked else "STOP"
    content = {"role": "model", "parts": [{"text": replacement.text}]}
    return response | {"candidates": [{"index": 0, "content": content, "finishReason": reason}]}


def _encode_stream(response: JsonObject, request: JsonObject) -> Iterator[bytes]:
    yield encode_data(response)


API = ConversationApi(_parse_conversation, _merge_events, _replace_answer, _encode_stream)
