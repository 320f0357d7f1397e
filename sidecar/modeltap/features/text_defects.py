"""Corruption in a response's text. The request is read only once a candidate is found."""

import re
from collections.abc import Iterator

from modeltap.features.tokens import join_ends
from modeltap.records import Prompt

MAX_REQUEST_CHARS = 20_000  # read from each end of each part of the request

# The code points of each writing system, and the words by which a request can ask for it.
# Greek is absent because mathematics uses it.
_SCRIPTS = {
    "\u3041-\u30fa\u3400-\u9fff": "chin|mandarin|canton|taiwan|japa|japo|kanji|hiragana|katakana",
    "\u1100-\u11ff\uac00-\ud7a3": "korea|corea|hangul",
    "\u0400-\u052f": "russ|ruso|ukrain|bulgar|serb|kazakh|mongol|cyrillic",
    "\u0530-\u058f\u10a0-\u10ff": "armenia|georgia",
    "\u0590-\u05ff": "hebr|yiddish|israel",
    "\u0600-\u06ff": "arab|árab|persia|farsi|urdu|quran",
    "\u0900-\u0dff": "india|hindi|sanskrit|marathi|nepal|bengal|punjab|gujarat|tamil|telugu|kannada"
    "|malayalam|sinhal|devanagari",
    "\u0e00-\u109f\u1780-\u17ff": "thai|lao|tibet|burm|myanmar|khmer",
    "\u1200-\u137f": "amharic|ethiop",
}
_ANY_SCRIPT_WORDS = "translat|tradu|übersetz|languages|multilingual|unicode"
_ANY_SCRIPT = re.compile(f"[{''.join(_SCRIPTS)}]")
_SCRIPT_PATTERNS = [
    (re.compile(f"[{code_points}]+"), re.compile(rf"\b(?:{words}|{_ANY_SCRIPT_WORDS})"))
    for code_points, words in _SCRIPTS.items()
]
_ASCII = bytes(range(128))
_UNICODE_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")

# The special tokens of chat templates, by first character. Group 1 is the token's name.
_TEMPLATE_TOKENS = {
    "<": re.compile(
        r"<(?:[|\uff5c](?=[\w\u2581]{2,40}[|\uff5c]?>)"
        r"|/?(?=(?:(?:start|end)_of_\w{1,12}|[be]os|pad|unk|unused\d{1,4}|tool_call|think)>)"
        r"|(?=/s>|</?SYS>))([\w\u2581]+|/s>|</?SYS)"
    ),
    "[": re.compile(r"\[/?(INST|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS|PAD|UNK|gMASK)\]"),
}
REPLACEMENT_CHARACTER = "\ufffd"

MIN_LOOP_CHARS, MIN_LOOP_REPEATS = 200, 4
MAX_LOOP_PERIOD, LOOP_PROBE_CHARS = 600, 32
_REPETITION_REQUEST = re.compile(r"\brepeat\b|\b\d{2,} times\b")


def has_foreign_script(text: str, prompt: Prompt) -> bool:
    """Return whether under half of `text` is in a script that `prompt` neither uses nor names."""
    if text.isascii():
        return False
    non_ascii = text.encode(errors="ignore").translate(None, _ASCII).decode()  # faster to search
    if not _ANY_SCRIPT.search(non_ascii):
        return False
    for letters, request_words in _SCRIPT_PATTERNS:
        if not letters.search(non_ascii):
            continue
        is_explained = any(map(letters.search, _iterate_request_parts(prompt))) or any(
            request_words.search(part.lower()) for part in _iterate_request_parts(prompt)
        )
        if not is_explained and 2 * sum(map(len, letters.findall(non_ascii))) < len(text):
            return True
    return False


def has_template_token(text: str, prompt: Prompt) -> bool:
    for first_character, pattern in _TEMPLATE_TOKENS.items():
        if first_character in text and (names := set(pattern.findall(text))):
            for part in _iterate_request_parts(prompt):
                if not (names := names.difference(pattern.findall(part))):
                    break
            else:
                return True
    return False


def has_replacement_character(text: str, prompt: Prompt) -> bool:
    return REPLACEMENT_CHARACTER in text and not any(
        REPLACEMENT_CHARACTER in part for part in _iterate_request_parts(prompt)
    )


def find_loop_period(text: str, prompt: Prompt) -> int:
    """Return the length of a span that `text` repeats back to back, or 0 if there is none.

    A repetition that `prompt` contains or asks for is no loop.
    Every MIN_LOOP_CHARS, the distance to the previous occurrence of a probe is a candidate period.
    """
    for end in range(len(text), MIN_LOOP_CHARS - 1, -MIN_LOOP_CHARS):
        start = end - LOOP_PROBE_CHARS
        previous = text.rfind(text[start:end], max(start - MAX_LOOP_PERIOD, 0), end - 1)
        if previous < 0:
            continue
        period = start - previous
        first = end - max(MIN_LOOP_CHARS, MIN_LOOP_REPEATS * period)
        if first < 0 or not text.startswith(text[first + period : end], first):
            continue
        unit = text[end - period : end]
        # Rules, padding and arrays of numbers are periodic too, but do not end a response.
        if end == len(text) or any(map(str.isalpha, unit)):
            span = text[end - max(2 * period, LOOP_PROBE_CHARS) : end].lower()
            parts = map(str.lower, _iterate_request_parts(prompt))
            return 0 if any(span in p or _REPETITION_REQUEST.search(p) for p in parts) else period
    return 0


def _iterate_request_parts(prompt: Prompt) -> Iterator[str]:
    """Decode `\\uXXXX` too, which tool definitions and tool results often contain."""
    tools = prompt.tools[:MAX_REQUEST_CHARS].decode(errors="ignore")
    parts = prompt.first_turn, prompt.system, prompt.last_turn, prompt.previous_turn, prompt.prefill
    for part in filter(None, (*parts, tools)):
        text = join_ends(part, MAX_REQUEST_CHARS, MAX_REQUEST_CHARS)
        yield _UNICODE_ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
