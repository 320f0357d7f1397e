"""OpenAI's Responses API."""

import re
from operator import itemgetter

from msgspec import Raw, field

from modeltap.dialects.apis._openai import (
    AZURE_DEPLOYMENT,
    CONTENT_FILTER,
    ErrorDetail,
    TokenCounts,
    is_content_filter_error,
)
from modeltap.dialects.content import ABSENT, Part, extract_content_text, format_json
from modeltap.dialects.dialect import FAILURE_REASONS, Dialect, PartialToolCall, Reader
from modeltap.dialects.lenient import Decoder, Wire
from modeltap.dialects.messages import Message, strip_messages
from modeltap.dialects.other_inputs import collect_other_inputs, format_input
from modeltap.dialects.prompts import ChatRequest
from modeltap.dialects.values import sanitize_identifier
from modeltap.records import Prompt

# Tool calls that the application executes. The last four are named only by their type.
TOOL_CALLS = (
    "function_call",
    "custom_tool_call",
    "computer_call",
    "shell_call",
    "local_shell_call",
    "apply_patch_call",
)
_ARGUMENT_DELTAS = (
    "response.function_call_arguments.delta",
    "response.custom_tool_call_input.delta",
)
_TERMINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_UNANSWERED_STATUSES = ("queued", "in_progress", "cancelled")


class _Input(Message):
    type: str | None = None
    output: Raw = ABSENT  # of a tool
    name: Raw = ABSENT
    arguments: Raw = ABSENT
    id: Raw = ABSENT

    def get_payloads(self) -> tuple[Raw, ...]:
        """An item reference has only an ID."""
        return self.content or self.arguments or self.id, self.name


class _Text(Wire):
    format: Raw = ABSENT
    verbosity: Raw = ABSENT


class _Conversation(Wire):
    id: str | None = None


class _StoredPrompt(Wire):
    id: str | None = None
    version: str | None = None
    variables: dict[str, Raw] | None = None


class _Request(ChatRequest):
    stored: _StoredPrompt | None = field(default=None, name="prompt")
    input: str | list[_Input] | None = None
    instructions: Raw = ABSENT
    conversation: str | _Conversation | None = None
    background: bool | None = None
    previous_response_id: str | None = None
    text: _Text | None = None
    max_output_tokens: int | float | None = None


class _Environment(Wire):
    type: str | None = None


class _Item(Wire):
    type: str | None = None
    content: str | list[Part] | None = None
    name: str | None = None
    arguments: str | dict[str, Raw] | None = None
    input: str | None = None  # of a custom tool
    action: Raw = ABSENT
    actions: Raw = ABSENT
    operation: Raw = ABSENT
    environment: _Environment | None = None

    def is_tool_call(self) -> bool:
        is_hosted = self.environment and self.environment.type == "container_reference"
        return self.type in TOOL_CALLS and not is_hosted


class _Incomplete(Wire):
    reason: str | None = None


class _Response(Wire):
    id: str | None = None
    model: str | None = None
    service_tier: str | None = None
    provider: str | None = None  # OpenRouter's host
    status: str | None = None
    incomplete_details: _Incomplete | None = None
    output: list[_Item] | None = None
    usage: TokenCounts | None = None
    error: ErrorDetail | str | None = None


class _Event(Wire):
    type: str | None = None
    delta: str | Wire | None = None
    output_index: int | None = None
    item: _Item | None = None
    response: _Response | None = None
    error: ErrorDetail | str | None = None


_REQUEST = Decoder(_Request)
_RESPONSE = Decoder(_Response)
_EVENT = Decoder(_Event)


def _parse_prompt(data: bytes) -> Prompt:
    request = _REQUEST.decode(data)
    text = request.text or _Text()
    messages = _convert_input(request.input or [])
    prompt = request.build_prompt(
        messages,
        system=request.instructions,
        output_format=text.format,
        max_tokens=request.max_output_tokens,
        steering=[text.verbosity],
    )
    prompt.background = bool(request.background)
    conversation = request.conversation
    prompt.conversation = sanitize_identifier(
        conversation.id if isinstance(conversation, _Conversation) else conversation
    )
    prompt.previous_response = sanitize_identifier(request.previous_response_id)
    if (stored := request.stored) and stored.id:
        # A stored prompt sets the template and model. Unnamed, two would look like a model swap.
        name = sanitize_identifier("@".join(filter(None, [stored.id, stored.version])))
        prompt.model = prompt.model or name
        prompt.system = "\n".join(filter(None, [name, prompt.system]))
        prompt.other_inputs += format_input("prompt", format_json(name).encode())
        if stored.variables and not prompt.last_turn:
            prompt.last_turn = format_json(stored.variables)
        else:
            for key, value in sorted((stored.variables or {}).items(), key=itemgetter(0)):
                prompt.other_inputs += format_input(f"prompt.variables.{key}", value)
    return collect_other_inputs(prompt, strip_messages(data, messages), _Request)


def _convert_input(items: str | list[_Input]) -> list[Message]:
    if isinstance(items, str):
        return [Message("user", Raw(format_json(items)))]
    return [
        Message("tool", item.output) if item.type and item.type.endswith("_output") else item
        for item in items
        if item.type != "reasoning"
    ]


class _Reader(Reader):
    def parse_document(self, data: bytes) -> None:
        response = _RESPONSE.decode(data)
        self._record_identifiers(response)
        self._record_outcome(response)
        self.answered = response.output is not None and response.status not in _UNANSWERED_STATUSES

    def parse_event(self, data: bytes) -> bool:
        event = _EVENT.decode(data)
        if event.delta:
            if isinstance(event.delta, str):
                self._record_delta(event, event.delta)
            return True
        if event.item:
            if event.item.is_tool_call():
                self._record_tool_call(event.output_index, event.item)
                return True
            return bool(event.item.name)
        if event.response:
            self._record_identifiers(event.response)
            if event.type in _TERMINAL_EVENTS:
                self._record_outcome(event.response)
                self.answered = self.ended = True
                self.failed |= event.type == "response.failed"
                return bool(self.tool_calls) or any(self.text_chunks)
        self.failed |= bool(event.error) or event.type in ("error", "response.error")
        return False

    def _record_delta(self, event: _Event, delta: str) -> None:
        if event.type == "response.output_text.delta":
            self.text_chunks.append(delta)
        elif event.type == "response.refusal.delta":
            self.answer.refused = True
        elif event.type in _ARGUMENT_DELTAS and (
            call := self.tool_calls_by_index.get(event.output_index)
        ):
            call.fragments.append(delta)

    def _record_tool_call(self, index: int | None, item: _Item) -> None:
        """A call is sent when it starts, and again in full when it completes."""
        name = item.name or (item.type or "").removesuffix("_call")
        call = self.tool_calls_by_index.get(index) or self.start_tool_call(
            index, PartialToolCall(name, [])
        )
        action = item.actions or item.action or item.operation
        if arguments := item.input or extract_content_text(item.arguments) or format_json(action):
            call.fragments = [arguments]

    def _record_identifiers(self, response: _Response) -> None:
        answer = self.answer
        answer.id = response.id or answer.id
        answer.model = response.model or answer.model
        answer.service_tier = response.service_tier or answer.service_tier
        answer.host = response.provider or answer.host

    def _record_outcome(self, response: _Response) -> None:
        answer, details = self.answer, response.incomplete_details
        reason = (details.reason if details else None) or response.status or ""
        answer.finish_reasons = [reason]
        answer.truncated = reason == "max_output_tokens"
        answer.refused |= reason == CONTENT_FILTER or is_content_filter_error(response.error or "")
        self.failed |= bool(response.error) or not FAILURE_REASONS.isdisjoint(
            (reason, response.status)
        )
        if response.usage:
            response.usage.update_usage(answer.usage)
        if response.output:  # the terminal event repeats the deltas, unless the server omits them
            self.clear_output()
            for index, item in enumerate(response.output):
                if item.is_tool_call():
                    self._record_tool_call(index, item)
                elif item.type == "message":
                    self.text_chunks.append(extract_content_text(item.content))
                    if isinstance(item.content, list):
                        answer.refused |= any(part.type == "refusal" for part in item.content)


DIALECT = Dialect(
    name="openai-responses",
    operation="chat",
    provider="openai",
    path=re.compile(AZURE_DEPLOYMENT + "/responses$"),
    parse_prompt=_parse_prompt,
    create_reader=_Reader,
    response_marker=b'"output"',
)
