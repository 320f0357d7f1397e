"""Anthropic's Messages API, as also served by Vertex AI."""

import re

from msgspec import Raw

from modeltap.dialects.content import ABSENT, format_json
from modeltap.dialects.dialect import FAILURE_REASONS, Dialect, PartialToolCall, Reader
from modeltap.dialects.lenient import Decoder, Wire
from modeltap.dialects.messages import Message, strip_messages
from modeltap.dialects.other_inputs import collect_other_inputs
from modeltap.dialects.prompts import ChatRequest
from modeltap.dialects.values import parse_token_count, sanitize_identifier
from modeltap.records import Answer, Prompt

_TRUNCATION_REASONS = ("max_tokens", "model_context_window_exceeded")


class _OutputConfig(Wire):
    effort: str | None = None
    format: Raw = ABSENT


class _Thread(Wire):
    type: str | None = None
    previous_message_id: str | None = None


class _Request(ChatRequest):
    thread: _Thread | None = None
    messages: list[Message] | None = None
    system: Raw = ABSENT
    max_tokens: int | float | None = None
    output_config: _OutputConfig | None = None
    output_format: Raw = ABSENT  # the beta's name for `output_config.format`


class _FallbackTarget(Wire):
    model: str | None = None


class _Block(Wire):
    type: str | None = None
    text: str | None = None
    name: str | None = None
    input: Raw = ABSENT
    to: _FallbackTarget | None = None  # the target of a `fallback` block


class _OutputDetails(Wire):
    thinking_tokens: float | None = None


class _Iteration(Wire):
    type: str | None = None
    model: str | None = None


class _TokenCounts(Wire):
    input_tokens: float | None = None
    output_tokens: float | None = None
    cache_read_input_tokens: float | None = None
    cache_creation_input_tokens: float | None = None
    output_tokens_details: _OutputDetails | None = None
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: list[_Iteration] | None = None


class _Message(Wire):
    id: str | None = None
    model: str | None = None
    provider: str | None = None  # OpenRouter's host
    content: list[_Block] | None = None
    stop_reason: str | None = None
    usage: _TokenCounts | None = None
    error: Wire | str | None = None


class _Delta(Wire):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _Event(Wire):
    type: str | None = None
    index: int | None = None
    delta: _Delta | None = None
    content_block: _Block | None = None
    message: _Message | None = None
    usage: _TokenCounts | None = None
    error: Wire | str | None = None


_REQUEST = Decoder(_Request)
_MESSAGE = Decoder(_Message)
_EVENT = Decoder(_Event)


def _parse_prompt(data: bytes) -> Prompt:
    request = _REQUEST.decode(data)
    config = request.output_config or _OutputConfig()
    prompt = request.build_prompt(
        request.messages or (),
        system=request.system,
        output_format=config.format or request.output_format,
        max_tokens=request.max_tokens,
        reasoning_level=config.effort,
    )
    if request.thread:
        prompt.previous_response = sanitize_identifier(request.thread.previous_message_id)
    return collect_other_inputs(prompt, strip_messages(data, request.messages), _Request)


class _Reader(Reader):
    def parse_document(self, data: bytes) -> None:
        self._record_message(_MESSAGE.decode(data))

    def parse_event(self, data: bytes) -> bool:
        event = _EVENT.decode(data)
        if event.usage:
            self._record_usage(event.usage)
        if delta := event.delta:
            if delta.text:
                self.text_chunks.append(delta.text)
                return True
            if delta.partial_json and (call := self.tool_calls_by_index.get(event.index)):
                call.fragments.append(delta.partial_json)
            self._record_finish_reason(delta.stop_reason)
            return bool(delta.thinking or delta.partial_json)
        if event.content_block:
            return self._record_block(event.index, event.content_block)
        if event.message:
            return self._record_message(event.message)
        self.ended |= event.type == "message_stop"
        self.failed |= event.type == "error" or bool(event.error)
        return False

    def build_answer(self, *, call_failed: bool = False) -> Answer:
        self.drop_placeholder_arguments()
        usage = self.answer.usage
        if usage.input is not None:  # Anthropic's input count excludes cached tokens
            usage.input += (usage.cache_read or 0) + (usage.cache_write or 0)
        return super().build_answer(call_failed=call_failed)

    def _record_message(self, message: _Message) -> bool:
        self.answer.id = message.id or ""
        self.answer.model = message.model or ""
        self.answer.host = message.provider or ""
        self.answered = self.streamed or message.content is not None
        self.failed |= bool(message.error)
        self._record_finish_reason(message.stop_reason)
        if message.usage:
            self._record_usage(message.usage)
        has_output = False
        for index, block in enumerate(message.content or ()):
            has_output |= self._record_block(index, block)
        return has_output

    def _record_block(self, index: int | None, block: _Block) -> bool:
        if block.type == "text" and block.text:
            self.text_chunks.append(block.text)
        elif block.type == "tool_use":
            self.start_tool_call(
                index, PartialToolCall(block.name or "", [format_json(block.input)])
            )
        elif block.type == "fallback" and block.to and block.to.model:
            self.answer.model, self.answer.fell_back = block.to.model, True
        return bool(block.text or block.name) or block.type == "redacted_thinking"

    def _record_finish_reason(self, reason: str | None) -> None:
        if reason:
            self.ended = True
            self.failed |= reason in FAILURE_REASONS
            self.answer.finish_reasons = [reason]
            self.answer.refused = reason == "refusal"
            self.answer.truncated = reason in _TRUNCATION_REASONS

    def _record_usage(self, counts: _TokenCounts) -> None:
        """Counts are cumulative, so each one that is present replaces the previous value."""
        usage = self.answer.usage
        if counts.input_tokens is not None:
            usage.input = parse_token_count(counts.input_tokens)
        if counts.output_tokens is not None:
            usage.output = parse_token_count(counts.output_tokens)
        if counts.cache_read_input_tokens is not None:
            usage.cache_read = parse_token_count(counts.cache_read_input_tokens)
        if counts.cache_creation_input_tokens is not None:
            usage.cache_write = parse_token_count(counts.cache_creation_input_tokens)
        if counts.output_tokens_details:
            usage.reasoning = parse_token_count(counts.output_tokens_details.thinking_tokens)
        self._record_backend(counts)

    def _record_backend(self, counts: _TokenCounts) -> None:
        answer = self.answer
        answer.service_tier = counts.service_tier or answer.service_tier
        answer.speed = counts.speed or answer.speed
        answer.region = counts.inference_geo or answer.region
        for iteration in counts.iterations or ():
            if iteration.type == "fallback_message":
                answer.model, answer.fell_back = iteration.model or answer.model, True


DIALECT = Dialect(
    name="anthropic-messages",
    operation="chat",
    provider="anthropic",
    path=re.compile(
        r"(?:^|/v\d+|/anthropic)/messages$"  # and not, say, OpenAI's /threads/ID/messages
        r"|/anthropic/models/(?!count-tokens)(?P<model>[^/]+)(?::|%3[Aa])(?:streamR|r)awPredict$"
    ),
    parse_prompt=_parse_prompt,
    create_reader=_Reader,
    response_marker=b'"content"',
)
