"""OpenAI's legacy Completions, which most open-model servers also implement."""

import re

from msgspec import Raw, field

from modeltap.dialects.apis._openai import AZURE_DEPLOYMENT
from modeltap.dialects.apis.openai_chat import ChatReader
from modeltap.dialects.content import ABSENT, format_json
from modeltap.dialects.dialect import Dialect
from modeltap.dialects.framing import JSON_STRING
from modeltap.dialects.lenient import Decoder, get_first_byte
from modeltap.dialects.messages import Message
from modeltap.dialects.other_inputs import collect_other_inputs
from modeltap.dialects.prompts import ChatRequest
from modeltap.records import Prompt

_FIRST_OF_BATCH = re.compile(rb"\[\s*+(%b)" % JSON_STRING)


class _Request(ChatRequest):
    text: Raw = field(default=ABSENT, name="prompt")
    max_tokens: int | float | None = None


_REQUEST = Decoder(_Request)


def _parse_prompt(data: bytes) -> Prompt:
    request = _REQUEST.decode(data)
    text = request.text
    if get_first_byte(text) == b"[":  # a batch (choice 0 answers prompt 0), or token IDs
        first = _FIRST_OF_BATCH.match(batch := bytes(text))
        text = Raw(first[1] if first else format_json(batch.decode(errors="replace")))
    prompt = request.build_prompt([Message("user", text)], max_tokens=request.max_tokens)
    return collect_other_inputs(prompt, data, _Request)


class _Reader(ChatReader):
    def parse_document(self, data: bytes) -> None:
        self.parse_event(data)

    def parse_event(self, data: bytes) -> bool:
        has_output = False
        for position, choice in enumerate(self.parse_envelope(data)):
            index = position if choice.index is None else choice.index
            if choice.finish_reason or index not in self.finish_reasons:
                self.record_finish_reason(index, choice.finish_reason)
            if choice.text is not None:
                self.answered = True
                has_output = has_output or bool(choice.text)
                if index == 0:
                    self.text_chunks.append(choice.text)
        return has_output


DIALECT = Dialect(
    name="openai-completions",
    operation="text_completion",
    provider="openai",
    path=re.compile(AZURE_DEPLOYMENT + "(?<!/chat)/completions$"),
    parse_prompt=_parse_prompt,
    create_reader=_Reader,
    response_marker=b'"choices"',
)
