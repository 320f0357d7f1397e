"""OpenAI's Chat Completions API."""

from collections.abc import Iterator

from msgspec import Raw

from modeltap.dialects.apis.openai_chat import DIALECT
from modeltap.dialects.conversations.api import (
    ContentPart,
    ConversationApi,
    JsonObject,
    PrefillError,
    Replacement,
    encode_data,
    format_content,
    parse_tool_calls,
)
from modeltap.dialects.lenient import Decoder, Wire
from modeltap.records import Prompt
from modeltap.records.guard import Conversation, Turn

# An allowlist: servers add fields, such as citations, that describe the original text.
_ENVELOPE_FIELDS = ("id", "created", "model", "system_fingerprint", "service_tier", "usage")


class _Message(Wire):
    role: str | None = None
    content: str | list[ContentPart] | ContentPart | None = None
    refusal: str | None = None


class _SchemaHolder(Wire):
    schema: JsonObject | None = None


class _ResponseFormat(_SchemaHolder):
    json_schema: _SchemaHolder | None = None


class _Request(Wire):
    messages: list[Raw] | None = None
    response_format: _ResponseFormat | None = None


_REQUEST = Decoder(_Request)
_MESSAGE = Decoder(_Message)


def _parse_conversation(body: bytes, prompt: Prompt) -> Conversation:
    request, turns = _REQUEST.decode(body), []
    for raw_message in request.messages or ():
        message = _MESSAGE.decode(raw_message)
        text = format_content(message.content) or message.refusal or ""
        if message.role == "assistant":
            calls = parse_tool_calls(DIALECT, {"choices": [{"message": raw_message}]})
            turns.append(Turn(role="assistant", text=text, tool_calls=calls))
        elif message.role not in ("system", "developer"):
            turns.append(Turn(role="user" if message.role == "user" else "tool", text=text))
    if request.messages and message.role == "assistant":
        raise PrefillError(turns[-1].text)
    response_format = request.response_format or _ResponseFormat()
    return Conversation(
        system=prompt.system,
        turns=tuple(turns),
        schema=(response_format.json_schema or response_format).schema,
        wants_json=prompt.wants_json,
    )


def _merge_events(chunks: list[JsonObject]) -> JsonObject:
    return {name: chunk[name] for chunk in chunks for name in _ENVELOPE_FIELDS if chunk.get(name)}


def _replace_answer(completion: JsonObject, replacement: Replacement) -> JsonObject:
    message = {"role": "assistant", "content": replacement.text, "refusal": None}
    reason = "content_filter" if replacement.blocked else "stop"
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": reason}
    envelope = {name: completion[name] for name in _ENVELOPE_FIELDS if name in completion}
    return envelope | {"object": "chat.completion", "choices": [choice]}


def _encode_stream(completion: JsonObject, request: JsonObject) -> Iterator[bytes]:
    (choice,) = completion["choices"]
    envelope = completion | {"object": "chat.completion.chunk"}
    usage = envelope.pop("usage", None)
    for delta in {"role": "assistant", "content": ""}, {"content": choice["message"]["content"]}:
        open_choice = {"index": 0, "delta": delta, "finish_reason": None}
        yield encode_data(envelope | {"choices": [open_choice]})
    final_choice = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
    usage_fields = {"usage": usage} if usage else {}
    if usage and (request.get("stream_options") or {}).get("include_usage"):
        yield encode_data(envelope | {"choices": [final_choice]})
        yield encode_data(envelope | {"choices": []} | usage_fields)
    else:  # a chunk with no choices breaks clients that did not set `include_usage`
        yield encode_data(envelope | {"choices": [final_choice]} | usage_fields)
    yield b"data: [DONE]\n\n"


API = ConversationApi(_parse_conversation, _merge_events, _replace_answer, _encode_stream)
