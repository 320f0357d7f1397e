"""Amazon Bedrock's InvokeModel, which wraps each model vendor's format.

A model ID can be an opaque ARN, so the format is detected from the bodies.
"""

import re
from collections.abc import Iterator

from msgspec import Raw, field

from modeltap.dialects.apis import (
    anthropic_messages,
    bedrock_converse,
    cohere,
    openai_chat,
    openai_completions,
)
from modeltap.dialects.apis._bedrock import TextReader, apply_usage_headers
from modeltap.dialects.codes import Unread, UnreadableError
from modeltap.dialects.content import ABSENT
from modeltap.dialects.dialect import Dialect, Reader
from modeltap.dialects.event_stream import split_frames_or_sse
from modeltap.dialects.framing import Events
from modeltap.dialects.lenient import Decoder, Wire
from modeltap.dialects.limits import MAX_VALUES
from modeltap.dialects.messages import Message
from modeltap.dialects.other_inputs import collect_other_inputs
from modeltap.dialects.prompts import ChatRequest
from modeltap.dialects.values import parse_token_count
from modeltap.records import Answer, Headers, Prompt, Usage


class _TitanConfig(Wire, rename="camel"):
    temperature: float | None = None
    top_p: float | None = None
    max_token_count: float | None = None


class _Request(ChatRequest):
    """The simple formats' fields, and those that identify a format with its own dialect."""

    anthropic_version: Raw = ABSENT
    nova_version: Raw = field(default=ABSENT, name="schemaVersion")
    nova_config: Raw = field(default=ABSENT, name="inferenceConfig")
    nova_tools: Raw = field(default=ABSENT, name="toolConfig")
    messages: list[Message] | None = None
    system: Raw = ABSENT
    response_format: Raw = ABSENT
    message: Raw = ABSENT
    text: Raw = field(default=ABSENT, name="prompt")
    input_text: Raw = field(default=ABSENT, name="inputText")
    titan: _TitanConfig | None = field(default=None, name="textGenerationConfig")
    max_tokens: float | None = None
    max_completion_tokens: float | None = None
    max_tokens_to_sample: float | None = None
    max_gen_len: float | None = None


class _Choice(Wire):
    text: str | None = None


class _FormatHints(Wire):
    """The fields of a response, or of its first event, that identify its format."""

    type: str | None = None
    choices: list[_Choice] | None = None
    output: Wire | None = None
    message_start: Wire | None = field(default=None, name="messageStart")
    event_type: str | None = None
    response_id: str | None = None


class _Metrics(Wire, rename="camel"):
    input_token_count: float | None = None
    output_token_count: float | None = None


class _BedrockFields(Wire):
    metrics: _Metrics | None = field(default=None, name="amazon-bedrock-invocationMetrics")
    guardrail: str | None = field(default=None, name="amazon-bedrock-guardrailAction")


class _Chunk(Wire):
    payload: bytes | None = field(default=None, name="bytes")


_REQUEST = Decoder(_Request)
_FORMAT_HINTS = Decoder(_FormatHints)
_BEDROCK_FIELDS = Decoder(_BedrockFields)
_CHUNK = Decoder(_Chunk)


def _parse_prompt(data: bytes) -> Prompt:
    prompt = _parse_vendor_prompt(data)
    prompt.model = ""  # the model in the path takes precedence
    return prompt


def _parse_vendor_prompt(data: bytes) -> Prompt:
    request = _REQUEST.decode(data)
    if request.anthropic_version and request.messages:
        return anthropic_messages.DIALECT.parse_prompt(data)
    if request.nova_version or request.nova_config or request.nova_tools:
        return bedrock_converse.DIALECT.parse_prompt(data)
    if request.message:
        return cohere.DIALECT.parse_prompt(data)
    max_tokens = request.max_tokens or request.max_completion_tokens
    max_tokens = max_tokens or request.max_tokens_to_sample or request.max_gen_len
    if titan := request.titan:
        request.temperature, request.top_p = titan.temperature, titan.top_p
        max_tokens = titan.max_token_count
    prompt = request.build_prompt(
        request.messages or [Message("user", request.text or request.input_text)],
        system=request.system,
        output_format=request.response_format,
        max_tokens=max_tokens,
    )
    return collect_other_inputs(prompt, data, _Request)


def _split_events(content_type: str, body: bytes) -> Events | None:
    events = split_frames_or_sse(content_type, body)
    return events and _decode_payloads(events)


def _decode_payloads(events: Events) -> Iterator[tuple[bytes, int]]:
    """Decode each base64 payload and count its objects, which the body's count missed."""
    object_count = 0
    for data, end in events:
        payload = _CHUNK.decode(data).payload or data
        if (object_count := object_count + payload.count(b"{")) > MAX_VALUES:
            raise UnreadableError(Unread.TOO_LARGE)
        yield payload, end


def _create_vendor_reader(data: bytes) -> Reader:
    hints = _FORMAT_HINTS.decode(data)
    if hints.type in ("message", "message_start"):
        return anthropic_messages.DIALECT.create_reader()
    if hints.output or hints.message_start:
        return bedrock_converse.DIALECT.create_reader()
    if hints.choices is not None:
        is_text = hints.choices and hints.choices[0].text is not None
        return (openai_completions.DIALECT if is_text else openai_chat.DIALECT).create_reader()
    if hints.event_type or hints.response_id:
        return cohere.DIALECT.create_reader()
    return TextReader()


class _Reader(Reader):
    """Delegates to the vendor format's reader, and adds Bedrock's own fields."""

    def __init__(self) -> None:
        super().__init__()
        self._delegate: Reader | None = None
        self._bedrock_usage = Usage()
        self._intervened = False

    def parse_headers(self, headers: Headers) -> None:
        apply_usage_headers(self._bedrock_usage, headers)

    def parse_document(self, data: bytes) -> None:
        reader = self._create_delegate(data)
        reader.parse_document(data)
        self._sync_delegate_state(reader, data)

    def parse_event(self, data: bytes) -> bool:
        reader = self._delegate or self._create_delegate(data)
        has_output = reader.parse_event(data)
        self._sync_delegate_state(reader, data)
        return has_output

    def build_answer(self, *, call_failed: bool = False) -> Answer:
        if not self._delegate:
            return super().build_answer(call_failed=call_failed)
        answer = self._delegate.build_answer(call_failed=call_failed)
        answer.refused |= self._intervened
        if answer.usage.input is None:
            answer.usage.input = self._bedrock_usage.input
        if answer.usage.output is None:
            answer.usage.output = self._bedrock_usage.output
        return answer

    def _create_delegate(self, data: bytes) -> Reader:
        self._delegate = _create_vendor_reader(data)
        self._delegate.streamed = self.streamed
        return self._delegate

    def _sync_delegate_state(self, reader: Reader, data: bytes) -> None:
        if b'"amazon-bedrock-' in data:
            bedrock_fields = _BEDROCK_FIELDS.decode(data)
            if bedrock_fields.guardrail == "INTERVENED":
                self._intervened = reader.ended = True
            if metrics := bedrock_fields.metrics:  # sent with the last event
                reader.ended = True
                self._bedrock_usage.input = parse_token_count(metrics.input_token_count)
                self._bedrock_usage.output = parse_token_count(metrics.output_token_count)
        self.answered, self.ended, self.failed = reader.answered, reader.ended, reader.failed


DIALECT = Dialect(
    name="bedrock-invoke",
    operation="chat",
    provider="aws.bedrock",
    path=re.compile(r"/model/(?!.*embed)(?P<model>.+)/invoke(?P<stream>-with-response-stream)?$"),
    parse_prompt=_parse_prompt,
    create_reader=_Reader,
    split_events=_split_events,
)
