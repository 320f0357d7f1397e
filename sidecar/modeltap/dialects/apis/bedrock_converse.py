"""Amazon Bedrock's Converse. Nova models use nearly the same format through InvokeModel."""

import re

from msgspec import Raw, field

from modeltap.dialects.attachments import Source
from modeltap.dialects.content import ABSENT, format_json
from modeltap.dialects.dialect import FAILURE_REASONS, Dialect, PartialToolCall, Reader
from modeltap.dialects.event_stream import split_frames_or_sse
from modeltap.dialects.lenient import Decoder, Wire, get_first_byte
from modeltap.dialects.messages import Message, Turn, strip_messages
from modeltap.dialects.other_inputs import collect_other_inputs, format_input
from modeltap.dialects.prompts import ChatRequest
from modeltap.dialects.values import parse_token_count
from modeltap.records import Prompt
from modeltap.records.call import Attachment


class _Media(Wire):
    source: Source | None = None


class _MediaBlock(Wire):
    image: _Media | None = None
    video: _Media | None = None
    audio: _Media | None = None
    document: _Media | None = None

    def parse_attachments(self) -> list[Attachment]:
        kinds = {
            "image": self.image,
            "video": self.video,
            "audio": self.audio,
            "file": self.document,
        }
        return [
            media.source.build_attachment(kind)
            for kind, media in kinds.items()
            if media and media.source
        ]


class _Text(_MediaBlock):
    text: str | None = None
    json: Raw = ABSENT


class _NestedContent(Wire):
    content: list[_Text] | None = None

    def extract_texts(self) -> list[str]:
        return [part.text or format_json(part.json) for part in self.content or ()]


class _GuardContent(Wire):
    text: _Text | None = None


class _Input(_MediaBlock, rename="camel"):
    text: str | None = None
    tool_result: _NestedContent | None = None
    guard_content: _GuardContent | None = None


class _Turn(Message):
    def parse_turn(self) -> Turn:
        turn = Turn()
        texts: list[str | None] = []
        for block in _INPUTS.decode(self.content) if self.content else ():
            turn.attachments += block.parse_attachments()
            if block.tool_result:
                turn.has_tool_result = True
                texts += block.tool_result.extract_texts()
                for part in block.tool_result.content or ():
                    turn.attachments += part.parse_attachments()
            guard_text = block.guard_content and block.guard_content.text
            texts.append((guard_text or block).text)
        turn.text = "\n".join(filter(None, texts))
        return turn


class _Inference(Wire, rename="camel"):
    temperature: float | None = None
    top_p: float | None = None
    top_k: float | None = None
    max_tokens: float | None = None
    max_new_tokens: float | None = field(default=None, name="max_new_tokens")
    stop_sequences: Raw = ABSENT


class _OutputConfig(Wire, rename="camel"):
    text_format: Raw = ABSENT
    effort: str | None = None


class _ServiceTier(Wire):
    type: str | None = None


class _Performance(Wire):
    latency: str | None = None


class _Request(Wire, rename="camel"):
    messages: list[_Turn] | None = None
    system: Raw = ABSENT
    tool_config: Raw = ABSENT
    inference_config: _Inference | None = None
    output_config: _OutputConfig | None = None
    guardrail_config: Raw = ABSENT
    additional_model_request_fields: Raw = ABSENT
    prompt_variables: Raw = ABSENT  # of a stored prompt


class _ToolUse(Wire):
    name: str | None = None
    type: str | None = None
    input: Raw = ABSENT


class _Block(Wire, rename="camel"):
    text: str | None = None
    tool_use: _ToolUse | None = None
    citations_content: _NestedContent | None = None


class _Fragment(Wire):
    input: str | None = None


class _Delta(Wire, rename="camel"):
    text: str | None = None
    tool_use: _Fragment | None = None
    reasoning_content: Wire | None = None


class _Message(Wire):
    content: list[_Block] | None = None


class _Output(Wire):
    message: _Message | None = None


class _TokenCounts(Wire, rename="camel"):
    input_tokens: float | None = None
    output_tokens: float | None = None
    cache_read_input_tokens: float | None = None
    cache_write_input_tokens: float | None = None
    cache_read_input_token_count: float | None = None
    cache_write_input_token_count: float | None = None


class _Router(Wire, rename="camel"):
    invoked_model_id: str | None = None


class _Trace(Wire, rename="camel"):
    prompt_router: _Router | None = None


class _Event(Wire, rename="camel"):
    """A complete response, or a stream event."""

    output: _Output | None = None
    content_block_index: int | None = None
    start: _Block | None = None
    delta: _Delta | None = None
    stop_reason: str | None = None
    usage: _TokenCounts | None = None
    service_tier: _ServiceTier | None = None
    performance_config: _Performance | None = None
    trace: _Trace | None = None
    error: Wire | str | None = None


class _NamedEvent(_Event):
    """InvokeModel nests each event under its name."""

    content_block_delta: _Event | None = None
    content_block_start: _Event | None = None
    message_stop: _Event | None = None
    metadata: _Event | None = None


_REQUEST = Decoder(_Request)
_MODEL_FIELDS = Decoder(ChatRequest)
_INPUTS = Decoder(list[_Input])
_EVENT = Decoder(_NamedEvent)


def _parse_prompt(data: bytes) -> Prompt:
    request = _REQUEST.decode(data)
    config = request.inference_config or _Inference()
    output = request.output_config or _OutputConfig()
    fields = request.additional_model_request_fields
    model_fields = _MODEL_FIELDS.decode(fields) if get_first_byte(fields) == b"{" else ChatRequest()
    common = ChatRequest(
        tools=request.tool_config,
        temperature=config.temperature,
        top_p=config.top_p,
        top_k=config.top_k or model_fields.top_k,
        thinking=model_fields.thinking,
    )
    prompt = common.build_prompt(
        request.messages or (),
        system=request.system,
        output_format=output.text_format,
        max_tokens=config.max_tokens or config.max_new_tokens,
        reasoning_level=output.effort,
        steering=[config.stop_sequences, request.guardrail_config, fields],
    )
    if prompt.last_turn:
        prompt.other_inputs += format_input("promptVariables", request.prompt_variables)
    else:
        prompt.last_turn = format_json(request.prompt_variables)
    return collect_other_inputs(prompt, strip_messages(data, request.messages), _Request)


class _Reader(Reader):
    def parse_document(self, data: bytes) -> None:
        response = _EVENT.decode(data)
        if response.output and response.output.message:
            self.answered = True
            for index, block in enumerate(response.output.message.content or ()):
                self._record_block(index, block)
        self._record_outcome(response)

    def parse_event(self, data: bytes) -> bool:
        named_event = _EVENT.decode(data)
        event = named_event.content_block_delta or named_event.content_block_start or named_event
        self.answered = True
        if delta := event.delta:
            if delta.text:
                self.text_chunks.append(delta.text)
            elif delta.tool_use and (
                call := self.tool_calls_by_index.get(event.content_block_index)
            ):
                call.fragments.append(delta.tool_use.input or "")
            return bool(delta.text or delta.tool_use or delta.reasoning_content)
        if event.start:
            self._record_block(event.content_block_index, event.start)
            return bool(event.start.tool_use)
        self._record_outcome(named_event.message_stop or named_event.metadata or named_event)
        return False

    def _record_block(self, index: int | None, block: _Block) -> None:
        if block.text:
            self.text_chunks.append(block.text)
        elif block.citations_content:
            self.text_chunks += block.citations_content.extract_texts()
        elif (tool_use := block.tool_use) and tool_use.type != "server_tool_use":
            self.start_tool_call(
                index, PartialToolCall(tool_use.name or "", [format_json(tool_use.input)])
            )

    def _record_outcome(self, event: _Event) -> None:
        answer, usage = self.answer, self.answer.usage
        self.failed |= bool(event.error)
        if reason := event.stop_reason:
            self.ended = True
            self.failed |= reason in FAILURE_REASONS
            answer.finish_reasons = [reason]
            answer.refused = reason in ("guardrail_intervened", "content_filtered", "refusal")
            answer.truncated = reason in ("max_tokens", "model_context_window_exceeded")
        if counts := event.usage:
            cache_read = counts.cache_read_input_tokens or counts.cache_read_input_token_count
            cache_write = counts.cache_write_input_tokens or counts.cache_write_input_token_count
            usage.cache_read, usage.cache_write = (
                parse_token_count(cache_read),
                parse_token_count(cache_write),
            )
            usage.input, usage.output = (
                parse_token_count(counts.input_tokens),
                parse_token_count(counts.output_tokens),
            )
            if usage.input is not None:  # Bedrock's input count excludes cached tokens
                usage.input += (usage.cache_read or 0) + (usage.cache_write or 0)
        if event.service_tier:
            answer.service_tier = event.service_tier.type or ""
        if event.performance_config:
            answer.speed = event.performance_config.latency or ""
        if event.trace and event.trace.prompt_router:
            answer.model = event.trace.prompt_router.invoked_model_id or ""


DIALECT = Dialect(
    name="bedrock-converse",
    operation="chat",
    provider="aws.bedrock",
    path=re.compile(r"/model/(?P<model>.+)/converse(?P<stream>-stream)?$"),
    parse_prompt=_parse_prompt,
    create_reader=_Reader,
    split_events=split_frames_or_sse,
    response_marker=b'"stopReason"',
)
