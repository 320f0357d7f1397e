"""Character-class counts, which predict a text's token count without knowing the tokenizer.

Each UTF-8 byte is classified together with the previous one, since subword tokenizers split at
class boundaries and within unusual letter pairs.
"""

import re
import string
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from modeltap.records import Call
from modeltap.records.token_counts import CLASS_COUNT, TextTokens, TokenCounts
from modeltap.util.interning import intern_text

MAX_TEXT_CHARS, SAMPLE_BLOCKS = 8192, 32  # a longer text is sampled in evenly spaced blocks
MAX_SYSTEM_CHARS = 16384  # a longer system prompt is treated as overhead
MAX_CACHED_TOOL_SETS = 256

_LOWER, _UPPER = string.ascii_lowercase.encode(), string.ascii_uppercase.encode()
_LETTERS, _DIGITS = _LOWER + _UPPER, string.digits.encode()
_PUNCTUATION, _SPACES = string.punctuation.encode(), string.whitespace.encode()
_VOWELS, _RARE_LETTERS, _ANY = b"aeiou", b"jkqxz", bytes(range(256))

# (previous bytes, current bytes, typical tokens). A later class overrides an earlier one.
_CLASSES: tuple[tuple[bytes, bytes, float], ...] = (
    (_ANY, _ANY, 0.9),
    (b" ", _LOWER, 0.9),
    (b" ", _UPPER, 1.2),
    (_LETTERS, _LOWER, 0.08),
    (_LETTERS, _VOWELS, 0.08),
    (_LETTERS, b"e", 0),
    (b"tTwWsScC", b"h", 0),
    (_LETTERS, _RARE_LETTERS, 0.3),
    (_LETTERS, _UPPER, 0.4),
    (_ANY, _DIGITS, 1),
    (_DIGITS, _DIGITS, 0.4),
    (_ANY, _PUNCTUATION, 1),
    (_ANY, b".,", 1),
    (_PUNCTUATION, _PUNCTUATION, 0.4),
    (_ANY, _SPACES, 0.05),
    (b"aiou", b" ", 0.1),  # rare in English, and common in most other Latin-script languages
    (_SPACES, b" \t", 0.3),
    (_ANY, b"\n", 0.7),
    (_ANY, bytes(range(0xC0, 0xCE)), 1),  # accented Latin
    (_ANY, bytes(range(0xCE, 0xE0)), 0.4),  # Greek, Cyrillic, Hebrew, Arabic
    (_ANY, b"\xe0\xe1", 0.7),  # Indic scripts, Thai, Vietnamese
    (_ANY, bytes(range(0xE2, 0x100)), 1.3),  # symbols, emoji
    (_ANY, b"\xe3", 0.8),  # kana
    (_ANY, bytes(range(0xE4, 0xEE)), 1),  # Han, Hangul
    # Continuation bytes. Their distribution differs between the languages of one script.
    *((_ANY, bytes(range(0x80 + offset, 0xC0, 4)), 0) for offset in range(4)),
)
TYPICAL_TOKENS = np.array([tokens for _, _, tokens in _CLASSES])

# Tools that the provider may run, whose results are billed as input: any `type` that is not a
# client-side tool's or a JSON schema's, and the keys that Gemini and Bedrock use.
_SERVER_TOOL = re.compile(
    rb'"type"\s*:\s*"(?!(?i:function|custom|namespace|bash_|text|computer|memory_|ephemeral|json_'
    rb"|grammar|object|array|str|number|int|float|bool|null))"
    rb'|"(?:google_?[Ss]earch\w*|google_?[Mm]aps|url_?[Cc]ontext|code_?[Ee]xecution'
    rb'|file_?[Ss]earch|retrieval|systemTool)"\s*:'
)
# Keys of `Prompt.other_inputs` that refer to content held or fetched by the provider.
_SERVER_CONTENT = re.compile(
    rb"^(?:prompt|promptVariables|preset|plugins|mcp_servers|connectors|data_sources"
    rb"|search_parameters|container|context_management)=",
    re.MULTILINE,
)


def count_classes(text: str) -> tuple[int, ...]:
    """Return the number of bytes in each class, estimated if `text` exceeds MAX_TEXT_CHARS."""
    if len(text) <= MAX_TEXT_CHARS:
        return tuple(_count_all_bytes(text).tolist())
    size, step = MAX_TEXT_CHARS // SAMPLE_BLOCKS, len(text) // SAMPLE_BLOCKS
    sample = "".join([text[start : start + size] for start in range(0, len(text), step)])
    return tuple(
        (_count_all_bytes(sample) * (len(text) / len(sample))).round().astype(int).tolist()
    )


class TokenCountExtractor:
    def __init__(self, compute_hash: Callable[..., int]) -> None:
        self._compute_hash = compute_hash
        self._server_tools: dict[int, bool] = {}  # by the hash of the tool definitions

    def extract_counts(self, call: Call) -> TokenCounts | None:
        """Return None if the call failed or reports no usage."""
        prompt, answer, usage = call.prompt, call.answer, call.answer.usage
        if call.error or not usage.output:
            return None
        effort = self._compute_hash(
            str(prompt.parameters.get("reasoning.level")).encode() + prompt.steering
        )
        backend = call.deployment, call.fell_back, answer.host, answer.model
        has_single_answer = len(answer.finish_reasons) <= 1
        input_tokens = output_tokens = None
        if has_single_answer and not (call.unread or answer.refused):
            tools = self._compute_hash(prompt.tools) if prompt.tools else 0
            if not self._uses_server_content(call, tools):
                input_tokens = self._count_input(call, tools ^ effort)
                output_tokens = self._count_output(call, effort)
        return TokenCounts(
            backend=self._compute_hash(repr((backend, prompt.requested_backend))),
            effort=effort,
            total_input=usage.input,
            reasoning=usage.reasoning if has_single_answer else None,
            input=input_tokens,
            output=output_tokens,
        )

    def _count_input(self, call: Call, settings: int) -> TextTokens | None:
        prompt, usage = call.prompt, call.answer.usage
        if (
            not (usage.input and prompt.last_turn)
            or prompt.follows_tool  # its history is unique, so no other call is comparable
            or prompt.attachments
            or prompt.conversation
            or prompt.previous_response
            or call.span_id  # telemetry may omit the tools and part of the history
            or call.dialect == "ollama"  # it omits the tokens of a cached prefix
        ):
            return None
        is_system_counted = len(prompt.system) <= MAX_SYSTEM_CHARS
        # Some gateways omit cached tokens, and some templates have a default system prompt.
        flags = bool(usage.cache_read), bool(usage.cache_write), bool(prompt.system)
        return TextTokens(
            tokens=usage.input,
            overhead=self._compute_hash(
                repr((settings, flags, call.dialect, prompt.turns, prompt.history_digest)),
                prompt.other_inputs,
                "" if is_system_counted else prompt.system,
            ),
            text=count_classes(prompt.last_turn + prompt.prefill),
            system=_count_system(intern_text(prompt.system)) if is_system_counted else None,
        )

    def _count_output(self, call: Call, effort: int) -> TextTokens | None:
        answer, usage = call.answer, call.answer.usage
        tokens = (usage.output or 0) - (usage.reasoning or 0)
        text = "\n".join([answer.text, *[f"{c.name} {c.arguments}" for c in answer.tool_calls]])
        level = call.prompt.parameters.get("reasoning.level", "none")
        has_hidden_reasoning = usage.reasoning is None and level not in ("none", "disabled")
        if tokens <= 0 or not text or has_hidden_reasoning:
            return None
        framing = effort, call.dialect, len(answer.tool_calls), bool(usage.reasoning)
        return TextTokens(
            tokens=tokens,
            overhead=self._compute_hash(repr(framing), call.prompt.other_inputs),
            text=count_classes(text),
        )

    def _uses_server_content(self, call: Call, tools: int) -> bool:
        if (has_server_tool := self._server_tools.get(tools)) is None:
            if len(self._server_tools) >= MAX_CACHED_TOOL_SETS:
                self._server_tools.clear()
            has_server_tool = bool(_SERVER_TOOL.search(call.prompt.tools))
            self._server_tools[tools] = has_server_tool
        return has_server_tool or bool(_SERVER_CONTENT.search(call.prompt.other_inputs))


@lru_cache(maxsize=32)
def _count_system(system: str) -> tuple[int, ...] | None:
    return tuple(_count_all_bytes(system).tolist()) if system else None


def _count_all_bytes(text: str) -> NDArray[np.intp]:
    data = b"\n" + text.encode(errors="replace")
    pairs = np.ndarray(len(data) - 1, "<u2", data, strides=(1,))  # overlapping
    return np.bincount(_build_class_table().take(pairs), minlength=CLASS_COUNT)


@cache
def _build_class_table() -> NDArray[np.uint8]:
    """Return the class of each byte pair, indexed by 256 * current + previous."""
    table = np.zeros((256, 256), np.uint8)
    for index, (previous, current, _) in enumerate(_CLASSES):
        table[np.ix_(list(current), list(previous))] = index
    return table.ravel()
