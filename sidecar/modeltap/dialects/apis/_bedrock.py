"""Bedrock-specific parts of InvokeModel: its headers, and the formats of its plain text models."""

from msgspec import field

from modeltap.dialects.apis._choices import ChoicesReader
from modeltap.dialects.lenient import Decoder, Wire
from modeltap.dialects.values import parse_token_count
from modeltap.records import Headers, Usage


def apply_usage_headers(usage: Usage, headers: Headers) -> None:
    usage.input = _parse_count_header(headers.get("x-amzn-bedrock-input-token-count", ""))
    usage.output = _parse_count_header(headers.get("x-amzn-bedrock-output-token-count", ""))


def _parse_count_header(header: str) -> int | None:
    return parse_token_count(float(header)) if header.isdecimal() else None


class _Choice(Wire):
    text: str | None = None  # Mistral, Cohere's Command
    generation: str | None = None  # Llama
    completion: str | None = None  # Claude 2
    output_text: str | None = field(default=None, name="outputText")  # Titan
    stop_reason: str | None = None
    finish_reason: str | None = None
    completion_reason: str | None = field(default=None, name="completionReason")
    token_count: float | None = field(default=None, name="tokenCount")


class _Response(_Choice):
    """One choice, or a list of them."""

    results: list[_Choice] | None = None
    outputs: list[_Choice] | None = None
    generations: list[_Choice] | None = None
    prompt_token_count: float | None = None
    generation_token_count: float | None = None
    titan_input: float | None = field(default=None, name="inputTextTokenCount")
    titan_output: float | None = field(default=None, name="totalOutputTextTokenCount")
    error: Wire | str | None = None


_RESPONSE = Decoder(_Response)


class TextReader(ChoicesReader):
    truncation_reasons = frozenset({"length", "LENGTH", "max_tokens", "MAX_TOKENS"})
    filter_reasons = frozenset({"CONTENT_FILTERED", "ERROR_TOXIC"})

    def parse_document(self, data: bytes) -> None:
        self.parse_event(data)

    def parse_event(self, data: bytes) -> bool:
        response, usage, has_output = _RESPONSE.decode(data), self.answer.usage, False
        self.failed |= bool(response.error)
        choices = response.results or response.outputs or response.generations or [response]
        for index, choice in enumerate(choices):
            reason = choice.stop_reason or choice.finish_reason or choice.completion_reason
            text = choice.text or choice.generation or choice.completion or choice.output_text
            if reason or text:
                self.answered = True
                self.record_finish_reason(index, reason)
            if text and index == 0:
                has_output = True
                self.text_chunks.append(text)
        if count := response.prompt_token_count or response.titan_input:
            usage.input = parse_token_count(count)
        count = response.generation_token_count or response.titan_output or choices[0].token_count
        if count:
            usage.output = parse_token_count(count)
        return has_output
