"""Anthropic's Messages API."""

from collections.abc import Iterator
from typing import cast

from msgspec import Raw

from modeltap.dialects.content import ABSENT, ensure_list, format_json
from modeltap.dialects.conversations.api import (
    ContentPart,
    ConversationApi,
    JsonObject,
    PrefillError,
    Replacement,
    encode_event,
    format_content,
    join_lines,
)
from modeltap.dialects.lenient import Decoder, Wire
from modeltap.dialects.messages import Message
from modeltap.records import Prompt, ToolCall
from modeltap.records.guard import Conversation, Turn

_THINKING_TYPES = ("thinking", "redacted_thinking")
_DOCUMENT_TYPES = ("document", "search_result")


class _Source(Wire):
    type: str | None = None
    data: str | None = None
    content: str | list[ContentPart] | None = None


class _Block(ContentPart):
    name: str | None = None
    input: Raw = ABSENT
    content: Raw = ABSENT
    title: str | None = None
    context: str | None = None
    source: _Source | str | None = None

    def format_text(self) -> str:
        match self.type, self.source:
            case "document", _Source(type="text", data=text):
                return join_lines([self.title, self.context, text])
            case "document", _Source(content=content) if content:
                return join_lines([self.title, self.context, format_content(content)])
            case "search_result", _:
                return join_lines([self.title, format_content(_decode_blocks(self.content))])
        return super().format_text()


class _Format(Wire):
    schema: JsonObject | None = None


class _OutputConfig(Wire):
    format: _Format | None = None


class _Request(Wire):
    messages: list[Message] = []
    output_config: _OutputConfig | None = None
    output_format: _Format | None = None


_REQUEST = Decoder(_Request)
_CONTENT = Decoder(cast("type[str | list[_Block] | _Block]", str | list[_Block] | _Block | None))


def _decode_blocks(raw_content: Raw) -> list[_Block]:
    content = _CONTENT.decode(raw_content) if raw_content else None
    return [_Block(text=content)] if isinstance(content, str) else ensure_list(content)


def _parse_conversation(body: bytes, prompt: Prompt) -> Conversation:
    request = _REQUEST.decode(body)
    if request.messages and request.messages[-1].role == "assistant":
        raise PrefillError(format_content(_decode_blocks(request.messages[-1].content)))
    turns, documents = [], []
    for message in request.messages:
        blocks, calls = [], []
        for block in _decode_blocks(message.content):
            if block.type == "tool_use":
                calls.append(ToolCall(block.name or "", format_json(block.input) or "{}"))
            elif block.type and block.type.endswith("tool_result"):
                turns.append(Turn(role="tool", text=format_content(_decode_blocks(block.content))))
            elif block.type in _DOCUMENT_TYPES:
                documents.append(block.format_text())
            elif block.type not in _THINKING_TYPES:
                blocks.append(block)
        if message.role == "assistant" and (blocks or calls):
            text = format_content(blocks)
            turns.append(Turn(role="assistant", text=text, tool_calls=tuple(calls)))
        elif message.role == "user" and blocks:
            turns.append(Turn(role="user", text=format_content(blocks)))
    output_format = (request.output_config or _OutputConfig()).format or request.output_format
    return Conversation(
        system=prompt.system,
        turns=tuple(turns),
        documents=tuple(documents),
        schema=output_format.schema if output_format else None,
        wants_json=prompt.wants_json,
    )


def _merge_events(events: list[JsonObject]) -> JsonObject:
    message: JsonObject = {}
    blocks: dict[int, JsonObject] = {}
    for event in events:
        match event:
            case {"type": "message_start"}:
                message = event["message"]
            case {"type": "content_block_start"}:
                blocks[event["index"]] = event["content_block"]
            case {"delta": {"type": "compaction_delta"}}:
                blocks[event["index"]] |= event["delta"] | {"type": "compaction"}
            case {"type": "message_delta"}:
                counts = {k: v for k, v in (event.get("usage") or {}).items() if v is not None}
                message |= event["delta"] | {"usage": (message.get("usage") or {}) | counts}
    return message | {"content": list(blocks.values())}


def _replace_answer(message: JsonObject, replacement: Replacement) -> JsonObject:
    """Preserve compaction blocks, which summarise the preceding turns."""
    compactions = [block for block in message["content"] if block["type"] == "compaction"]
    return message | {
        "stop_reason": "refusal" if replacement.blocked else "end_turn",
        "stop_sequence": None,
        "content": [*compactions, {"type": "text", "text": replacement.text}],
    }


def _encode_stream(message: JsonObject, request: JsonObject) -> Iterator[bytes]:
    stop = {name: message[name] for name in ("stop_reason", "stop_sequence")}
    yield encode_event("message_start", message=message | dict.fromkeys(stop) | {"content": []})
    for index, block in enumerate(message["content"]):
        empty = {"text": ""} if block["type"] == "text" else {"content": None}
        yield encode_event("content_block_start", index=index, content_block=block | empty)
        delta = block | {"type": f"{block['type']}_delta"}
        yield encode_event("content_block_delta", index=index, delta=delta)
        yield encode_event("content_block_stop", index=index)
    usage = message.get("usage") or {"output_tokens": 0}
    yield encode_event("message_delta", delta=stop, usage=usage)
    yield encode_event("message_stop")


API = ConversationApi(_parse_conversation, _merge_events, _replace_answer, _encode_stream)
