"""Recognises the text that loggers write in place of content that they redact or truncate."""

import re

from modeltap.dialects import Unread
from modeltap.records import Answer, Prompt

MAX_PLACEHOLDER_CHARS = 80

_REDACTED = re.compile(
    r"[\[<_*]+(?:redacted|masked|hidden|omitted|filtered|scrubbed|fully masked)\b.*[\]>*]"
    r"|(?-i:_*REDACTED_*)|redacted.by.litellm.*|\*{3,}",
    re.IGNORECASE,
)
_LOGGER_MARKERS = ("litellm_truncated", "truncated by litellm", "<truncated due to size")
# In a prompt this is no evidence, since agents truncate tool results before sending them.
_TRUNCATED_SUFFIX = re.compile(r"(?:[\[(<][^\[(<]*truncated[^\[(<]*[\])>]|\.\.\.truncated)\.*\s*$")
# The start of a request or of a list of messages.
_REQUEST_PREFIX = re.compile(r"""\s*(?:\[+\s*\{\s*"(?:role|parts|lc)"|\{.{0,200}"messages"\s*:)""")


def get_placeholder_code(prompt: Prompt, answer: Answer) -> str:
    """Return the `Unread` code for the first placeholder in a call, or ""."""
    arguments = [call.arguments for call in answer.tool_calls]
    for text in answer.text, prompt.last_turn, prompt.system, *arguments:
        if 0 < len(text) <= MAX_PLACEHOLDER_CHARS and _REDACTED.fullmatch(text):
            return Unread.REDACTED.value
        if "truncated" in text and any(marker in text for marker in _LOGGER_MARKERS):
            return Unread.TRUNCATED.value
    suffix = answer.text[-MAX_PLACEHOLDER_CHARS:].lower()
    is_truncated = "truncated" in suffix and _TRUNCATED_SUFFIX.search(suffix)
    return Unread.TRUNCATED.value if is_truncated else ""


def is_truncated_request(request: object) -> bool:
    """`request` is a decoded cell, so it is only a string if it is not valid JSON."""
    return type(request) is str and bool(_REQUEST_PREFIX.match(request))
