"""OpenAI's Chat Completions, as also served by Azure and by many compatible servers."""

import re

from msgspec import Raw

from modeltap.dialects.apis._choices import ChoicesReader
from modeltap.dialects.apis._openai import (
    AZURE_DEPLOYMENT,
    CONTENT_FILTER,
    ErrorDetail,
    TokenCounts,
    is_content_filter_error,
)
from modeltap.dialects.content import ABSENT, Content, extract_content_text
from modeltap.dialects.dialect import Dialect, PartialToolCall
from modeltap.dialects.lenient import Decoder, Wire
from modeltap.dialects.messages import Message, strip_messages
from modeltap.dialects.other_inputs import collect_other_inputs
from modeltap.dialects.prompts import ChatRequest
from modeltap.dialects.values import sanitize_identifier
from modeltap.records import Prompt


class _Request(ChatRequest):
    messages: list[Message] | None = None
    functions: Raw = ABSENT  # the deprecated name of `tools`
    response_format: Raw = ABSENT
    max_tokens: int | float | None = None
    max_completion_tokens: int | float | None = None


class _Function(Wire):
    name: str | None = None
    arguments: str | dict[str, Raw] | None = None
    input: str | None = None  # of a custom tool


class _ToolCall(Wire):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    custom: _Function | None = None


class _Audio(Wire):
    transcript: str | None = None


class _Output(Wire):
    """A complete message, or a delta."""

    content: Content = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    audio: _Audio | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None


class _Choice(Wire):
    index: int | None = None
    delta: _Output | None = None
    message: _Output | None = None
    text: str | None = None  # of a legacy completion
    finish_reason: str | None = None


class _Groq(Wire):
    usage: TokenCounts | None = None
    error: ErrorDetail | str | None = None


class _Completion(Wire):
    """A complete response, or a stream chunk."""

    id: str | None = None
    model: str | None = None
    system_fingerprint: str | None = None
    service_tier: str | None = None
    provider: str | None = None  # OpenRouter's host
    choices: list[_Choice] | None = None
    usage: TokenCounts | None = None
    x_groq: _Groq | None = None
    error: ErrorDetail | str | None = None


_REQUEST = Decoder(_Request)
_COMPLETION = Decoder(_Completion)


def _parse_prompt(data: bytes) -> Prompt:
    request = _REQUEST.decode(data)
    request.tools = request.tools or request.functions
    prompt = request.build_prompt(
        request.messages or (),
        output_format=request.response_format,
        max_tokens=request.max_completion_tokens or request.max_tokens,
    )
    return collect_other_inputs(prompt, strip_messages(data, request.messages), _Request)


class ChatReader(ChoicesReader):
    truncation_reasons = frozenset({"length", "model_length"})
    filter_reasons = frozenset({CONTENT_FILTER})

    def parse_document(self, data: bytes) -> None:
        for position, choice in enumerate(self.parse_envelope(data)):
            index = position if choice.index is None else choice.index
            self.record_finish_reason(index, choice.finish_reason)
            if choice.message:
                self.answered = True
                if index == 0:
                    self._record_output(choice.message)

    def parse_event(self, data: bytes) -> bool:
        has_output = False
        for choice in self.parse_envelope(data):
            index = choice.index or 0
            if choice.finish_reason or index not in self.finish_reasons:
                self.answered = True
                self.record_finish_reason(index, choice.finish_reason)
            # Perplexity also sends `message`, which is cumulative.
            if delta := choice.delta:
                if index == 0:
                    self._record_output(delta)
                if self.first_output_offset is None:
                    has_output = has_output or _has_output(delta)
        return has_output

    def parse_marker(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.ended = True

    def parse_envelope(self, data: bytes) -> list[_Choice]:
        """Record the top-level fields and return the choices. Any chunk may omit an identifier."""
        completion, answer = _COMPLETION.decode(data), self.answer
        answer.id = completion.id or answer.id
        answer.model = completion.model or answer.model
        answer.fingerprint = completion.system_fingerprint or answer.fingerprint
        answer.service_tier = completion.service_tier or answer.service_tier
        answer.host = completion.provider or answer.host
        counts, error = completion.usage, completion.error
        if groq := completion.x_groq:
            counts, error = counts or groq.usage, error or groq.error
        if counts:
            counts.update_usage(answer.usage)
        if error:
            self.failed = True
            answer.refused |= is_content_filter_error(error)
        return completion.choices or []

    def _record_output(self, output: _Output) -> None:
        content = output.content
        self.text_chunks.append(content if type(content) is str else extract_content_text(content))
        if output.refusal:
            self.answer.refused = True
        if output.tool_calls:
            for call in output.tool_calls:
                if function := call.function or call.custom:
                    self._record_tool_call(call.index, call.id or "", function)
        elif output.function_call:
            self._record_tool_call(0, "", output.function_call)

    def _record_tool_call(self, index: int | None, call_id: str, function: _Function) -> None:
        name = function.name or ""
        call = self.tool_calls_by_index.get(index) if self.streamed else None
        # Some servers omit the index, or reuse one for every call. Others repeat the name.
        if call is None or (name and (call_id != call.id if call_id else index is None)):
            call = self.start_tool_call(index, PartialToolCall(name, [], call_id))
        elif name and name != call.name:
            call.name = sanitize_identifier(call.name + name)
        call.fragments.append(function.input or extract_content_text(function.arguments))


def _has_output(delta: _Output) -> bool:
    functions = [call.function or call.custom for call in delta.tool_calls or ()]
    return (
        delta.content not in (None, "", [])
        or bool(delta.refusal or delta.reasoning or delta.reasoning_content)
        or bool(delta.audio and delta.audio.transcript)
        or any(f and (f.name or f.arguments or f.input) for f in [delta.function_call, *functions])
    )


DIALECT = Dialect(
    name="openai-chat",
    operation="chat",
    provider="openai",
    path=re.compile(AZURE_DEPLOYMENT + "/chat/completions$"),
    parse_prompt=_parse_prompt,
    create_reader=ChatReader,
    response_marker=b'"choices"',
)
