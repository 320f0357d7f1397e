"""Fields shared by chat requests."""

from collections.abc import Sequence
from operator import attrgetter

from msgspec import Raw

from modeltap.dialects.content import ABSENT
from modeltap.dialects.lenient import Decoder, Wire, get_first_byte
from modeltap.dialects.messages import Message, set_prompt_messages
from modeltap.dialects.other_inputs import EMPTY_VALUES, format_input
from modeltap.dialects.values import fits_int64, sanitize_identifier
from modeltap.records import Parameter, Prompt


class _Option(Wire):
    type: str | None = None
    effort: str | None = None


class Steering(Wire):
    """Settings that affect the answer. Stored baselines hash them by position: add none."""

    stop: Raw = ABSENT
    stop_sequences: Raw = ABSENT
    tool_choice: Raw = ABSENT
    function_call: Raw = ABSENT
    parallel_tool_calls: Raw = ABSENT
    max_tool_calls: Raw = ABSENT
    web_search_options: Raw = ABSENT
    logit_bias: Raw = ABSENT
    verbosity: Raw = ABSENT
    modalities: Raw = ABSENT
    reasoning: Raw = ABSENT
    thinking: Raw = ABSENT
    safety_mode: Raw = ABSENT
    # Open-model servers
    chat_template_kwargs: Raw = ABSENT
    enable_thinking: Raw = ABSENT
    min_p: Raw = ABSENT
    repeat_penalty: Raw = ABSENT
    repetition_penalty: Raw = ABSENT
    num_ctx: Raw = ABSENT


_get_steering_values = attrgetter(*Steering.__struct_fields__)


class ChatRequest(Steering):
    """The fields that have the same name in every API. Each dialect adds its own."""

    model: str | None = None
    stream: bool | None = None
    tools: Raw = ABSENT
    temperature: float | None = None
    top_p: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    top_k: int | float | None = None
    seed: int | float | None = None
    n: int | float | None = None
    reasoning_effort: str | None = None

    def build_prompt(
        self,
        messages: Sequence[Message],
        *,
        system: Raw = ABSENT,
        output_format: Raw = ABSENT,
        max_tokens: float | None = None,
        reasoning_level: str | None = None,
        steering: Sequence[Raw] = (),
    ) -> Prompt:
        """`steering` contains the dialect-specific settings that affect the answer."""
        level = reasoning_level or _decode_option(self.reasoning).effort or self.reasoning_effort
        prompt = Prompt(
            model=sanitize_identifier(self.model),
            stream=bool(self.stream),
            parameters=self._build_parameters(
                max_tokens, level or _decode_option(self.thinking).type
            ),
        )
        if any(settings := (*_get_steering_values(self), *steering)):
            indexed_values = enumerate(map(bytes, settings))
            prompt.steering = b"".join(
                [b"%d:%b," % item for item in indexed_values if item[1] not in EMPTY_VALUES]
            )
        if (tools := bytes(self.tools)) not in EMPTY_VALUES:
            prompt.tools = tools
        format_type = _decode_option(output_format).type
        if format_type in ("json_object", "json_schema"):
            prompt.wants_json = True
            prompt.tools += bytes(output_format)
        elif format_type != "text":  # such as a grammar
            prompt.other_inputs = format_input("output_format", output_format)
        set_prompt_messages(prompt, system, messages)
        return prompt

    def _build_parameters(
        self, max_tokens: float | None, level: str | None
    ) -> dict[str, Parameter]:
        parameters: dict[str, Parameter] = {}
        for name, number_type, number in (
            ("temperature", float, self.temperature),
            ("top_p", float, self.top_p),
            ("frequency_penalty", float, self.frequency_penalty),
            ("presence_penalty", float, self.presence_penalty),
            ("top_k", int, self.top_k),
            ("seed", int, self.seed),
            ("choice.count", int, self.n),
            ("max_tokens", int, max_tokens),
        ):
            if number is not None and fits_int64(number):
                parameters[name] = number_type(number)
        if level:
            parameters["reasoning.level"] = sanitize_identifier(level)
        return parameters


_OPTION = Decoder(_Option)


def _decode_option(raw: Raw) -> _Option:
    return _OPTION.decode(raw) if raw and get_first_byte(raw) == b"{" else _Option()
