"""The dialect interface: an API's path pattern, and its request and response parsers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable

from msgspec import Struct

from modeltap.dialects.codes import Unread, UnreadableError
from modeltap.dialects.content import strip_thinking
from modeltap.dialects.framing import OPEN_BRACE, Events, EventSplitter, split_sse
from modeltap.dialects.limits import MAX_MALFORMED_EVENTS
from modeltap.dialects.values import sanitize_identifier
from modeltap.records import Answer, Headers, Prompt, ToolCall

MAX_CHOICES = 128  # OpenAI's maximum; it bounds the finish reasons on a span

# Finish reasons and statuses after which the output is no usable answer.
FAILURE_REASONS = frozenset(
    {"error", "failed", "reasoning_deadline_exceeded"}  # OpenAI and compatible servers
    | {"abort", "network_error", "insufficient_system_resource"}  # vLLM, Z.ai, DeepSeek
    | {"server_timeout", "schema_enforcement_failed"}  # Anthropic
    | {"malformed_model_output", "malformed_tool_use"}  # Bedrock
    | {"MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "TOO_MANY_TOOL_CALLS"}  # Gemini
    | {"MISSING_THOUGHT_SIGNATURE", "PUP_LIMITED_DISABLED"}
    | {"ERROR", "TIMEOUT"}  # Cohere
)


def has_failure_reason(answer: Answer) -> bool:
    return not FAILURE_REASONS.isdisjoint(answer.finish_reasons)


class PartialToolCall(Struct):
    """A tool call whose arguments may still be arriving."""

    name: str
    fragments: list[str]
    id: str = ""


class Reader(ABC):
    """Accumulates one answer from a document or from events. Its state survives an exception."""

    def __init__(self) -> None:
        self.answer = Answer()  # unsanitised; "" is a missing finish reason
        self.text_chunks: list[str] = []
        self.tool_calls: list[PartialToolCall] = []
        self.tool_calls_by_index: dict[int | None, PartialToolCall] = {}  # keyed by stream index
        self.answered = False  # there is an answer, possibly empty or partial
        self.ended = False  # the answer is complete
        self.failed = False  # the provider reported an error
        self.streamed = False
        self.aborted = False  # parsing stopped early, so the outcome is unknown
        self.unread_code = ""  # the `Unread` code of a skipped event
        self.first_output_offset: int | None = None  # the end of the first event with output

    @abstractmethod
    def parse_document(self, data: bytes) -> None:
        """Parse a complete, non-streamed response."""

    @abstractmethod
    def parse_event(self, data: bytes) -> bool:
        """Parse an event. Return whether it has text, a refusal, reasoning or a tool call."""

    def parse_headers(self, headers: Headers) -> None:  # noqa: B027 - most dialects need none
        """Parse the response headers. Called before the body is parsed."""

    def parse_marker(self, data: bytes) -> None:  # noqa: B027 - most dialects have none
        """Parse an event that is not a JSON object, such as a keep-alive."""

    def parse_stream(self, events: Events) -> None:
        self.streamed, malformed_count = True, 0
        for data, end in events:
            try:
                if not data or data[0] != OPEN_BRACE:
                    self.parse_marker(data)
                elif self.parse_event(data) and self.first_output_offset is None:
                    self.first_output_offset = end
            except UnreadableError as error:
                self.unread_code = error.code
                malformed_count += 1
                if malformed_count > MAX_MALFORMED_EVENTS or error.code == Unread.TOO_LARGE:
                    raise

    def start_tool_call(self, index: int | None, call: PartialToolCall) -> PartialToolCall:
        self.tool_calls_by_index[index] = call
        self.tool_calls.append(call)
        return call

    def clear_output(self) -> None:
        self.text_chunks, self.tool_calls, self.tool_calls_by_index = [], [], {}

    def drop_placeholder_arguments(self) -> None:
        """For APIs that start a streamed tool call with placeholder arguments."""
        for call in self.tool_calls:
            if len(call.fragments) > 1:
                del call.fragments[0]

    def build_answer(self, *, call_failed: bool = False) -> Answer:
        """Return the sanitised answer, which may be partial."""
        answer = self.answer
        answer.id = sanitize_identifier(answer.id)
        answer.model = sanitize_identifier(answer.model)
        answer.fingerprint = sanitize_identifier(answer.fingerprint)
        answer.service_tier = sanitize_identifier(answer.service_tier)
        answer.host = sanitize_identifier(answer.host)
        answer.speed = sanitize_identifier(answer.speed)
        answer.region = sanitize_identifier(answer.region)
        answer.text = strip_thinking("".join(self.text_chunks))
        for call in self.tool_calls:
            if call.name:  # some servers send a nameless placeholder with every answer
                answer.tool_calls.append(
                    ToolCall(sanitize_identifier(call.name), "".join(call.fragments))
                )
        reasons = answer.finish_reasons[:MAX_CHOICES]
        if call_failed and self.streamed:
            reasons = [reason or "error" for reason in reasons or [""]]
        answer.finish_reasons = list(map(sanitize_identifier, reasons)) if any(reasons) else []
        return answer


class Dialect(Struct, frozen=True, kw_only=True):
    name: str
    operation: str
    provider: str  # the default, if the host identifies no provider
    # Searched for in the path. A group named `model` is the default for the request's model,
    # and one named `stream` marks a streaming request.
    path: re.Pattern[str]
    parse_prompt: Callable[[bytes], Prompt]
    create_reader: Callable[[], Reader]
    split_events: EventSplitter = split_sse
    response_marker: bytes = b""  # in every logged response; if empty, logs never match
