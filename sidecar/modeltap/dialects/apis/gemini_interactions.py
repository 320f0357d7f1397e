"""Google's Interactions API, on the Gemini API and on Vertex AI."""

import re

from msgspec import Raw, structs

from modeltap.dialects.content import ABSENT, Part, extract_content_text, format_json
from modeltap.dialects.dialect import FAILURE_REASONS, Dialect, PartialToolCall, Reader
from modeltap.dialects.lenient import Decoder, Wire, get_first_byte
from modeltap.dialects.messages import Message
from modeltap.dialects.other_inputs import collect_other_inputs, format_input
from modeltap.dialects.prompts import ChatRequest
from modeltap.dialects.values import parse_token_count, sanitize_identifier, sum_token_counts
from modeltap.records import Answer, Prompt

_CONTENT_TYPES = ("text", "image", "audio", "video", "document")
_ROLES = {"user_input": "user", "system_input": "system", "function_result": "tool"}
_UNANSWERED_STATUSES = ("queued", "in_progress", "cancelled")
_TRUNCATION_STATUSES = ("incomplete", "budget_exceeded", "requires_continuation")


class _Input(Message):
    type: str | None = None
    arguments: Raw = ABSENT
    result: Raw = ABSENT


class _Config(ChatRequest):
    max_output_tokens: float | None = None
    thinking_level: str | None = None


class _Request(Wire):
    model: str | None = None
    agent: str | None = None
    stream: bool | None = None
    background: bool | None = None
    input: Raw = ABSENT
    system_instruction: Raw = ABSENT
    tools: Raw = ABSENT
    generation_config: _Config | None = None
    response_format: Raw = ABSENT
    response_mime_type: Raw = ABSENT
    previous_interaction_id: str | None = None


class _Step(Wire):
    type: str | None = None
    content: list[Part] | None = None
    name: str | None = None
    arguments: Raw = ABSENT
    error: Wire | None = None


class _TokenCounts(Wire):
    total_input_tokens: float | None = None
    total_tool_use_tokens: float | None = None
    total_cached_tokens: float | None = None
    total_output_tokens: float | None = None
    total_thought_tokens: float | None = None


class _Interaction(Wire):
    id: str | None = None
    model: str | None = None
    status: str | None = None
    service_tier: str | None = None
    steps: list[_Step] | None = None
    usage: _TokenCounts | None = None
    error: Wire | str | None = None


class _Delta(Wire):
    type: str | None = None
    text: str | None = None
    arguments: str | Wire | None = None


class _Event(_Interaction):
    """A status update has the fields of an interaction at its top level."""

    event_type: str | None = None
    index: int | None = None
    step: _Step | None = None
    delta: _Delta | None = None
    interaction: _Interaction | None = None


_REQUEST = Decoder(_Request)
_INPUTS = Decoder(list[_Input])
_INTERACTION = Decoder(_Interaction)
_EVENT = Decoder(_Event)


def _parse_prompt(data: bytes) -> Prompt:
    request = _REQUEST.decode(data)
    config = request.generation_config or _Config()
    config.model, config.stream = request.model or request.agent, request.stream
    config.tools = request.tools
    prompt = config.build_prompt(
        _convert_input(request.input),
        system=request.system_instruction,
        max_tokens=config.max_output_tokens,
        reasoning_level=config.thinking_level,
    )
    prompt.model = prompt.model.removeprefix("models/")
    prompt.background = bool(request.background)
    prompt.previous_response = sanitize_identifier(request.previous_interaction_id)
    output_format = bytes(request.response_format)
    if b'"application/json"' in output_format + bytes(request.response_mime_type):
        prompt.wants_json = True
        prompt.tools += output_format
    else:
        prompt.other_inputs += format_input("response_format", output_format)
    return collect_other_inputs(prompt, data, _Request)


def _convert_input(raw: Raw) -> list[Message]:
    """The input is a string, the parts of one user message, or the steps of a conversation."""
    if get_first_byte(raw) == b"{":
        raw = Raw(b"[%b]" % bytes(raw))
    steps = _INPUTS.decode(raw) if get_first_byte(raw) == b"[" else []
    if not steps or steps[0].type in _CONTENT_TYPES:
        return [Message("user", raw)]
    return [
        Message(
            step.role or _ROLES.get(step.type or ""), step.content or step.result, step.arguments
        )
        for step in steps
        if step.type != "thought"
    ]


class _Reader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._has_start = False  # a resumed stream omits the start of the answer

    def parse_document(self, data: bytes) -> None:
        interaction = _INTERACTION.decode(data)
        self._has_start = bool(interaction.status)
        self._record_interaction(interaction)

    def parse_event(self, data: bytes) -> bool:
        event = _EVENT.decode(data)
        if delta := event.delta:
            if delta.type == "text" and delta.text:
                self.text_chunks.append(delta.text)
            elif isinstance(delta.arguments, str) and (
                call := self.tool_calls_by_index.get(event.index)
            ):
                call.fragments.append(delta.arguments)
            return bool(delta.text or delta.arguments) or delta.type == "thought_summary"
        if event.step:
            return self._record_step(event.index, event.step)
        self._has_start |= event.event_type == "interaction.created"
        self.failed |= event.event_type == "error"
        return self._record_interaction(event.interaction or event)

    def build_answer(self, *, call_failed: bool = False) -> Answer:
        self.drop_placeholder_arguments()
        return super().build_answer(call_failed=call_failed)

    def _record_interaction(self, interaction: _Interaction) -> bool:
        answer, usage, status = self.answer, self.answer.usage, interaction.status
        answer.id = interaction.id or answer.id
        answer.model = interaction.model or answer.model
        answer.service_tier = interaction.service_tier or answer.service_tier
        self.failed |= bool(interaction.error) or status in FAILURE_REASONS
        if counts := interaction.usage:
            usage.input = sum_token_counts(counts.total_input_tokens, counts.total_tool_use_tokens)
            usage.output = sum_token_counts(counts.total_output_tokens, counts.total_thought_tokens)
            usage.cache_read = parse_token_count(counts.total_cached_tokens)
            usage.reasoning = parse_token_count(counts.total_thought_tokens)
        if not status or status in _UNANSWERED_STATUSES:
            return False
        self.ended, self.answered = True, self._has_start or bool(interaction.steps)
        answer.finish_reasons, answer.truncated = [status], status in _TRUNCATION_STATUSES
        if interaction.steps:  # the last event may repeat the deltas
            self.clear_output()
            for index, step in enumerate(interaction.steps):
                self._record_step(index, step)
        return bool(self.tool_calls) or any(self.text_chunks)

    def _record_step(self, index: int | None, step: _Step) -> bool:
        if step.type in _ROLES:  # a retrieved interaction starts with its input
            self.clear_output()
        elif step.type == "model_output":
            self.failed |= bool(step.error)
            self.text_chunks.append(text := extract_content_text(step.content))
            return bool(text)
        elif step.type == "function_call":
            self.start_tool_call(
                index, PartialToolCall(step.name or "", [format_json(step.arguments) or "{}"])
            )
        return step.type == "function_call"


GEMINI = Dialect(
    name="gemini-interactions",
    operation="generate_content",
    provider="gcp.gemini",
    path=re.compile(r"/v\d\w*/interactions$"),
    parse_prompt=_parse_prompt,
    create_reader=_Reader,
    response_marker=b'"steps"',
)
VERTEX = structs.replace(
    GEMINI,
    provider="gcp.vertex_ai",
    path=re.compile(r"/locations/[^/]+/interactions$"),
    response_marker=b"",
)
