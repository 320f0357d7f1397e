"""Ollama's native API: chat and generate."""

import re

from msgspec import Raw, field, structs
from xxhash import xxh3_64_intdigest

from modeltap.dialects.attachments import Source
from modeltap.dialects.content import ABSENT, format_json
from modeltap.dialects.dialect import Dialect, PartialToolCall, Reader
from modeltap.dialects.framing import split_json_lines_or_sse
from modeltap.dialects.lenient import Decoder, Wire
from modeltap.dialects.messages import Message, Turn, decode_optional, strip_messages
from modeltap.dialects.other_inputs import collect_other_inputs
from modeltap.dialects.prompts import ChatRequest
from modeltap.dialects.values import parse_token_count
from modeltap.records import Prompt


class _Options(ChatRequest):
    num_predict: float | None = None


class _Input(Message):
    images: Raw = ABSENT

    def parse_turn(self) -> Turn:
        turn = super().parse_turn()
        for image in decode_optional(_IMAGES, self.images) or ():
            turn.attachments.append(Source(data=image).build_attachment("image"))
        return turn

    def get_payloads(self) -> tuple[Raw, ...]:
        return *super().get_payloads(), self.images


class _Request(Wire):
    model: str | None = None
    stream: bool | None = None
    messages: list[_Input] | None = None
    text: Raw = field(default=ABSENT, name="prompt")
    images: Raw = ABSENT
    context: Raw = ABSENT  # the tokens of the earlier turns
    system: Raw = ABSENT
    tools: Raw = ABSENT
    format: Raw = ABSENT  # "json", or a schema
    think: bool | str | None = None
    options: _Options | None = None


class _Function(Wire):
    name: str | None = None
    arguments: Raw = ABSENT


class _ToolCall(Wire):
    function: _Function | None = None


class _Message(Wire):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Response(Wire):
    """A complete response, or one line of a stream."""

    model: str | None = None
    message: _Message | None = None
    response: str | None = None
    thinking: str | None = None
    done: bool | None = None
    done_reason: str | None = None
    prompt_eval_count: float | None = None
    eval_count: float | None = None
    error: Wire | str | None = None


_REQUEST = Decoder(_Request)
_IMAGES = Decoder(list[Raw])
_RESPONSE = Decoder(_Response)


def _parse_prompt(data: bytes) -> Prompt:
    request = _REQUEST.decode(data)
    options = request.options or _Options()
    options.model, options.tools = request.model, request.tools
    options.stream = request.stream is not False
    prompt = options.build_prompt(
        request.messages or [_Input("user", request.text, images=request.images)],
        system=request.system,
        max_tokens=options.num_predict,
        reasoning_level=None if request.think is None else str(request.think).lower(),
    )
    if (output_format := bytes(request.format)).startswith((b"{", b'"json"')):
        prompt.wants_json = True
        prompt.tools += output_format
    if request.context:
        prompt.history_digest = xxh3_64_intdigest(memoryview(request.context))
    return collect_other_inputs(prompt, strip_messages(data, request.messages), _Request)


class _Reader(Reader):
    def parse_document(self, data: bytes) -> None:
        self.parse_event(data)

    def parse_event(self, data: bytes) -> bool:
        response, answer = _RESPONSE.decode(data), self.answer
        answer.model = response.model or answer.model
        if response.error:
            self.failed = True
        if response.done:
            self.ended = True
            self.answered = response.done_reason not in ("load", "unload")  # these have no prompt
            answer.finish_reasons = [response.done_reason or ""]
            answer.truncated = response.done_reason == "length"
            answer.usage.input = parse_token_count(response.prompt_eval_count)
            answer.usage.output = parse_token_count(response.eval_count)
        message = response.message or _Message(response.response, response.thinking)
        self.text_chunks.append(message.content or "")
        for call in message.tool_calls or ():
            if function := call.function:
                self.tool_calls.append(
                    PartialToolCall(function.name or "", [format_json(function.arguments)])
                )
        return bool(message.content or message.thinking or message.tool_calls)


CHAT = Dialect(
    name="ollama",
    operation="chat",
    provider="ollama",
    path=re.compile(r"/api/chat$"),
    parse_prompt=_parse_prompt,
    create_reader=_Reader,
    split_events=split_json_lines_or_sse,
    response_marker=b'"done"',
)
GENERATE = structs.replace(
    CHAT, operation="text_completion", path=re.compile(r"/api/generate$"), response_marker=b""
)
