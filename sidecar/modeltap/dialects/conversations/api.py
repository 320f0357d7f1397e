"""The interface that each API implements for the guard, and the helpers that they share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from modeltap.dialects.content import Part
from modeltap.dialects.dialect import Dialect
from modeltap.records import Prompt, ToolCall
from modeltap.records.guard import Conversation

type JsonObject = dict[str, Any]


class UncheckedError(Exception):
    """The call cannot be judged reliably, or its answer cannot be replaced safely."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class PrefillError(UncheckedError):
    """The request began the answer with `prefill`, so the response has only its continuation."""

    def __init__(self, prefill: str) -> None:
        super().__init__("partial_answer")
        self.prefill = prefill


class Replacement(NamedTuple):
    """The text that replaces the provider's answer, reasoning and tool calls."""

    text: str
    blocked: bool = False
    wants_json: bool = False


class ConversationApi(NamedTuple):
    # Takes the request body, and the `Prompt` that the dialect has already parsed from it.
    parse_conversation: Callable[[bytes, Prompt], Conversation]
    # Merges a stream's events into the part of a response that `replace_answer` needs.
    merge_events: Callable[[list[JsonObject]], JsonObject]
    replace_answer: Callable[[JsonObject, Replacement], JsonObject]
    # Takes the response and the request.
    encode_stream: Callable[[JsonObject, JsonObject], Iterator[bytes]]


class ContentPart(Part):
    refusal: str | None = None

    def format_text(self) -> str:
        """Return the text, or a placeholder that tells the judge what was omitted."""
        if self.text is None and not self.refusal:
            return f"[{self.type or 'attachment'}, not shown]"
        return self.text or self.refusal or ""


def format_content(content: str | Sequence[ContentPart] | ContentPart | None) -> str:
    if isinstance(content, str):
        return content
    parts = [content] if isinstance(content, ContentPart) else content or ()
    return join_lines(part.format_text() for part in parts)


def join_lines(texts: Iterable[str | None]) -> str:
    return "\n".join(filter(None, texts))


def parse_tool_calls(dialect: Dialect, response: JsonObject) -> tuple[ToolCall, ...]:
    """Parse the tool calls of a previous answer, which the caller has wrapped as a `response`."""
    reader = dialect.create_reader()
    reader.parse_document(msgspec.json.encode(response))
    return tuple(reader.build_answer().tool_calls)


def encode_data(payload: JsonObject) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(payload)


def encode_event(event_type: str, **fields: Any) -> bytes:
    return b"event: %b\n%b" % (event_type.encode(), encode_data({"type": event_type, **fields}))
