"""Cohere's Chat, versions 1 and 2. Their fields do not conflict, so one reader parses both."""

import re

from msgspec import Raw

from modeltap.dialects.content import ABSENT, Part, ensure_list, format_json
from modeltap.dialects.dialect import FAILURE_REASONS, Dialect, PartialToolCall, Reader
from modeltap.dialects.framing import split_json_lines_or_sse
from modeltap.dialects.lenient import Decoder, Wire
from modeltap.dialects.messages import Message, strip_messages
from modeltap.dialects.other_inputs import collect_other_inputs
from modeltap.dialects.prompts import ChatRequest
from modeltap.dialects.values import parse_token_count, sanitize_identifier
from modeltap.records import Prompt


class _HistoryMessage(Wire):
    role: str | None = None
    message: Raw = ABSENT
    tool_results: Raw = ABSENT

    def convert_message(self) -> Message:
        role = (self.role or "").lower()
        if role == "tool":  # as text, like the `last_turn` of the call that sent the results
            return Message(role, Raw(format_json(format_json(self.tool_results))))
        return Message(role, self.message)


class _Request(ChatRequest):
    messages: list[Message] | None = None
    response_format: Raw = ABSENT
    max_tokens: float | None = None
    p: float | None = None
    k: float | None = None
    # Version 1
    message: Raw = ABSENT
    preamble: Raw = ABSENT
    chat_history: list[_HistoryMessage] | None = None
    tool_results: list[Wire] | None = None
    conversation_id: str | None = None


class _ToolResults(Wire):
    tool_results: Raw = ABSENT


class _Function(Wire):
    name: str | None = None
    arguments: str | None = None


class _ToolCall(Wire):
    function: _Function | None = None
    # Version 1
    name: str | None = None
    parameters: Raw = ABSENT


class _Part(Part):
    thinking: str | None = None


class _Message(Wire):
    """A complete message has lists, and a delta has single items."""

    content: list[_Part] | _Part | None = None
    tool_calls: list[_ToolCall] | _ToolCall | None = None
    tool_plan: str | None = None


class _TokenCounts(Wire):
    input_tokens: float | None = None
    output_tokens: float | None = None
    reasoning_tokens: float | None = None


class _Usage(Wire):
    tokens: _TokenCounts | None = None
    billed_units: _TokenCounts | None = None  # lower than the model's actual counts
    cached_tokens: float | None = None


class _Response(Wire):
    id: str | None = None
    message: _Message | str | None = None  # a string is an error message
    finish_reason: str | None = None
    usage: _Usage | None = None
    error: Wire | str | None = None
    # Version 1
    generation_id: str | None = None
    text: str | None = None
    tool_calls: list[_ToolCall] | None = None
    meta: _Usage | None = None


class _Event(_Response):
    delta: _Response | None = None
    # Version 1
    event_type: str | None = None
    response: _Response | None = None


_REQUEST = Decoder(_Request)
_TOOL_RESULTS = Decoder(_ToolResults)
_EVENT = Decoder(_Event)


def _parse_prompt(data: bytes) -> Prompt:
    request = _REQUEST.decode(data)
    request.top_p, request.top_k = request.p, request.k
    messages = request.messages or [
        *(turn.convert_message() for turn in request.chat_history or ()),
        Message("user", request.message),
    ]
    prompt = request.build_prompt(
        messages,
        system=request.preamble,
        output_format=request.response_format,
        max_tokens=request.max_tokens,
    )
    prompt.conversation = sanitize_identifier(request.conversation_id)
    if request.tool_results:
        prompt.last_turn = format_json(_TOOL_RESULTS.decode(data).tool_results)
        prompt.follows_tool = True
    return collect_other_inputs(prompt, strip_messages(data, request.messages), _Request)


class _Reader(Reader):
    def parse_document(self, data: bytes) -> None:
        self._record_response(_EVENT.decode(data))

    def parse_event(self, data: bytes) -> bool:
        event = _EVENT.decode(data)
        if event.event_type == "text-generation":
            self.text_chunks.append(event.text or "")
            return bool(event.text)
        if event.response:  # the last event of version 1 repeats the complete response
            if event.response.text is not None:
                self.text_chunks.clear()
            self._record_response(event.response)
        elif event.event_type and not event.finish_reason:
            return event.event_type.startswith("tool-calls")
        self.answer.id = event.id or self.answer.id
        return self._record_response(event.delta or event)

    def _record_response(self, response: _Response) -> bool:
        answer = self.answer
        answer.id = response.id or response.generation_id or answer.id
        if response.error:
            self.failed = True
        if reason := response.finish_reason:
            self.answered = self.ended = True
            self.failed |= reason in FAILURE_REASONS
            answer.finish_reasons = [reason]
            answer.refused = reason == "ERROR_TOXIC"
            answer.truncated = reason in ("MAX_TOKENS", "ERROR_LIMIT")
        usage = response.usage or response.meta
        if usage and (counts := usage.tokens or usage.billed_units):
            answer.usage.input = parse_token_count(counts.input_tokens)
            answer.usage.output = parse_token_count(counts.output_tokens)
            answer.usage.reasoning = parse_token_count(counts.reasoning_tokens)
            answer.usage.cache_read = parse_token_count(usage.cached_tokens)
        if isinstance(response.message, _Message):
            return self._record_message(response.message)
        self.text_chunks.append(response.text or "")
        for call in response.tool_calls or ():
            self.tool_calls.append(PartialToolCall(call.name or "", [format_json(call.parameters)]))
        return False

    def _record_message(self, message: _Message) -> bool:
        has_output = bool(message.tool_plan or message.tool_calls)
        for part in ensure_list(message.content):
            self.text_chunks.append(part.text or "")
            has_output = has_output or bool(part.text or part.thinking)
        for call in ensure_list(message.tool_calls):
            if call.function and call.function.name:
                self.tool_calls.append(PartialToolCall(call.function.name, []))
            if call.function and self.tool_calls:
                self.tool_calls[-1].fragments.append(call.function.arguments or "")
        return has_output


DIALECT = Dialect(
    name="cohere",
    operation="chat",
    provider="cohere",
    path=re.compile(r"/v[12]/chat$"),
    parse_prompt=_parse_prompt,
    create_reader=_Reader,
    split_events=split_json_lines_or_sse,
    response_marker=b'"billed_units"',
)
