"""Google's generateContent, on the Gemini API and on Vertex AI."""

import re
from typing import cast

from msgspec import Raw, field, structs

from modeltap.dialects.apis._choices import ChoicesReader
from modeltap.dialects.attachments import Source
from modeltap.dialects.content import ABSENT, ensure_list, format_json
from modeltap.dialects.dialect import Dialect, PartialToolCall
from modeltap.dialects.framing import split_json_array_or_sse
from modeltap.dialects.lenient import Decoder, Wire
from modeltap.dialects.messages import Message, Turn, decode_optional, strip_messages
from modeltap.dialects.other_inputs import collect_other_inputs, format_input
from modeltap.dialects.prompts import ChatRequest
from modeltap.dialects.values import parse_token_count, sum_token_counts
from modeltap.records import Answer, Prompt
from modeltap.records.call import Attachment

# Google's older SDKs request numeric enums. Above 5, the two APIs number them differently.
_FINISH_REASONS = {1: "STOP", 2: "MAX_TOKENS", 3: "SAFETY", 4: "RECITATION", 5: "OTHER"}
_METHOD = r"/(?P<model>[^/]+)(?::|%3[Aa])(?:(?P<stream>streamG)|g)enerateContent$"


class _Function(Wire):
    name: str | None = None
    args: Raw = ABSENT


class _Part(Wire, rename="camel"):
    text: str | None = None
    thought: bool | None = None
    function_call: _Function | None = None


class _Media(Wire, rename="camel"):
    inline_data: Source | None = None
    file_data: Source | None = None
    snake_inline_data: Source | None = field(default=None, name="inline_data")
    snake_file_data: Source | None = field(default=None, name="file_data")

    def parse_attachments(self) -> list[Attachment]:
        source = (
            self.inline_data or self.file_data or self.snake_inline_data or self.snake_file_data
        )
        return [source.build_attachment("file")] if source else []


class _FunctionResult(Wire):
    response: Raw = ABSENT
    parts: list[_Media] | None = None


class _Input(_Media, rename="camel"):
    text: str | None = None
    function_response: _FunctionResult | None = None
    snake_response: _FunctionResult | None = field(default=None, name="function_response")


class _Turn(Message):
    role: str | None = "user"
    parts: Raw = ABSENT

    def parse_turn(self) -> Turn:
        turn, texts = Turn(), []
        for part in ensure_list(decode_optional(_INPUTS, self.parts)):
            turn.attachments += part.parse_attachments()
            if result := part.function_response or part.snake_response:
                turn.has_tool_result = True
                texts.append(format_json(result.response))
                for media in result.parts or ():
                    turn.attachments += media.parse_attachments()
            elif part.text:
                texts.append(part.text)
        turn.text = "\n".join(texts)
        return turn

    def get_payloads(self) -> tuple[Raw, ...]:
        return (self.parts,)


class _Thinking(Wire):
    thinking_level: str | None = None
    thinking_budget: int | None = None


class _Config(Wire):
    temperature: float | None = None
    top_p: float | None = None
    top_k: float | None = None
    seed: int | None = None
    candidate_count: int | None = None
    max_output_tokens: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    response_mime_type: str | None = None
    response_schema: Raw = ABSENT
    response_json_schema: Raw = ABSENT
    thinking_config: Raw = ABSENT
    stop_sequences: Raw = ABSENT
    response_modalities: Raw = ABSENT
    response_format: Raw = ABSENT


class _Request(Wire, rename="camel"):
    """Any key may be in camelCase or snake_case, and users and SDKs mix the two."""

    model: Raw = ABSENT  # the path has it too
    contents: list[_Turn] | _Turn | None = None
    tools: Raw = ABSENT
    system_instruction: _Turn | None = None
    generation_config: Raw = ABSENT
    tool_config: Raw = ABSENT
    safety_settings: Raw = ABSENT
    snake_tool_config: Raw = field(default=ABSENT, name="tool_config")
    snake_safety: Raw = field(default=ABSENT, name="safety_settings")
    snake_instruction: _Turn | None = field(default=None, name="system_instruction")
    snake_config: Raw = field(default=ABSENT, name="generation_config")


class _Content(Wire):
    parts: list[_Part] | None = None


class _Candidate(Wire, rename="camel"):
    index: int | None = None
    content: _Content | None = None
    finish_reason: str | int | None = None


class _TokenCounts(Wire, rename="camel"):
    prompt_token_count: float | None = None
    tool_use_prompt_token_count: float | None = None
    cached_content_token_count: float | None = None
    candidates_token_count: float | None = None
    thoughts_token_count: float | None = None
    service_tier: str | int | None = None
    traffic_type: str | int | None = None


class _Feedback(Wire, rename="camel"):
    block_reason: str | int | None = None


class _Response(Wire, rename="camel"):
    """A complete response, or a stream chunk."""

    response_id: str | None = None
    model_version: str | None = None
    candidates: list[_Candidate] | None = None
    usage_metadata: _TokenCounts | None = None
    prompt_feedback: _Feedback | None = None
    error: Wire | str | None = None


_REQUEST = Decoder(_Request)
_INPUTS = Decoder(cast("type[list[_Input] | _Input]", list[_Input] | _Input))
_CONFIG = Decoder(_Config)
_THINKING = Decoder(_Thinking)
_RESPONSE = Decoder(_Response)
_CAMEL_KEY = re.compile(rb'"[a-z]++[A-Z][A-Za-z]{0,20}+"(?=\s*+:)')
_SNAKE_KEYS = {
    b'"%b"' % re.sub("_(.)", lambda m: m[1].upper(), name).encode(): b'"%b"' % name.encode()
    for name in _Config.__struct_fields__ + _Thinking.__struct_fields__
}


def _parse_prompt(data: bytes) -> Prompt:
    request = _REQUEST.decode(data)
    raw_config = bytes(request.generation_config or request.snake_config)
    if raw_config in (b"", b"null"):
        raw_config = b"{}"
    raw_config = _CAMEL_KEY.sub(lambda m: _SNAKE_KEYS.get(m[0], m[0]), raw_config)
    config = _CONFIG.decode(raw_config)
    common = ChatRequest(
        tools=request.tools,
        temperature=config.temperature,
        top_p=config.top_p,
        top_k=config.top_k,
        seed=config.seed,
        n=config.candidate_count,
        presence_penalty=config.presence_penalty,
        frequency_penalty=config.frequency_penalty,
    )
    turns = ensure_list(request.contents)
    prompt = common.build_prompt(
        turns,
        max_tokens=config.max_output_tokens,
        reasoning_level=_parse_reasoning_level(bytes(config.thinking_config)),
        steering=[
            config.stop_sequences,
            config.response_modalities,
            config.response_format,
            request.tool_config or request.snake_tool_config,
            request.safety_settings or request.snake_safety,
        ],
    )
    if instruction := request.system_instruction or request.snake_instruction:
        prompt.system = instruction.parse_turn().text
    schema = config.response_schema or config.response_json_schema
    if config.response_mime_type == "application/json":
        prompt.wants_json = True
        prompt.tools += bytes(schema)
    else:  # such as an enum
        prompt.other_inputs += format_input("generationConfig.responseSchema", schema)
    collect_other_inputs(prompt, raw_config, _Config, "generationConfig.")
    return collect_other_inputs(prompt, strip_messages(data, turns), _Request)


def _parse_reasoning_level(config: bytes) -> str | None:
    if not config.startswith(b"{"):
        return None
    thinking = _THINKING.decode(config)
    budget = thinking.thinking_budget
    return thinking.thinking_level or (None if budget is None else str(budget))


class _Reader(ChoicesReader):
    truncation_reasons = frozenset({"MAX_TOKENS", "CONTINUATION"})
    filter_reasons = frozenset(
        {"SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR"}
        | {"IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "ESCALATION"}
        | {"7", "8"}  # a filter in both numberings
    )

    def __init__(self) -> None:
        super().__init__()
        self._counts = _TokenCounts()

    def parse_document(self, data: bytes) -> None:
        self.parse_event(data)

    def parse_event(self, data: bytes) -> bool:
        response, answer, has_output = _RESPONSE.decode(data), self.answer, False
        answer.id = response.response_id or answer.id
        answer.model = response.model_version or answer.model
        counts = response.usage_metadata  # cumulative; some chunks have only a tier
        if counts and (counts.prompt_token_count or not self._counts.prompt_token_count):
            self._counts = counts
        if response.error:
            self.failed = True
        if response.prompt_feedback and response.prompt_feedback.block_reason:
            self.answered = self.ended = answer.refused = True
        for candidate in response.candidates or ():
            index, reason = candidate.index or 0, candidate.finish_reason
            if reason or index not in self.finish_reasons:
                self.answered = True
                if isinstance(reason, int):
                    reason = _FINISH_REASONS.get(reason, str(reason or ""))
                self.record_finish_reason(index, reason)
            for part in (candidate.content.parts or ()) if candidate.content else ():
                if part.text:
                    has_output = True
                    if index == 0 and not part.thought:
                        self.text_chunks.append(part.text)
                elif call := part.function_call:
                    has_output = True
                    if index == 0:
                        self.tool_calls.append(
                            PartialToolCall(call.name or "", [format_json(call.args) or "{}"])
                        )
        return has_output

    def build_answer(self, *, call_failed: bool = False) -> Answer:
        counts, usage = self._counts, self.answer.usage
        usage.input = sum_token_counts(
            counts.prompt_token_count, counts.tool_use_prompt_token_count
        )
        usage.output = sum_token_counts(counts.candidates_token_count, counts.thoughts_token_count)
        usage.cache_read = parse_token_count(counts.cached_content_token_count)
        usage.reasoning = parse_token_count(counts.thoughts_token_count)
        self.answer.service_tier = str(counts.service_tier or counts.traffic_type or "")
        return super().build_answer(call_failed=call_failed)


GEMINI = Dialect(
    name="gemini",
    operation="generate_content",
    provider="gcp.gemini",
    path=re.compile(r"^(?!.*/(?:publishers|endpoints)/).*" + _METHOD),
    parse_prompt=_parse_prompt,
    create_reader=_Reader,
    split_events=split_json_array_or_sse,
    response_marker=b'"usageMetadata"',
)
VERTEX = structs.replace(
    GEMINI, provider="gcp.vertex_ai", path=re.compile(_METHOD), response_marker=b""
)
