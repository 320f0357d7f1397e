"""Message content, which is similar in all chat APIs: a string, or a list of parts."""

import msgspec
from msgspec import Raw

from modeltap.dialects.lenient import Wire

ABSENT = Raw()


class Part(Wire):
    type: str | None = None
    text: str | None = None


# Some servers parse the model's text and send the resulting object or number.
type Content = str | list[Part] | dict[str, Raw] | int | float | None


def extract_content_text(content: Content, separator: str = "") -> str:
    """Return the text in `content`, excluding images, reasoning and other parts."""
    if content is None:
        return ""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return separator.join([part.text for part in content if part.text])
    return format_json(content)


def ensure_list[T](items: list[T] | T | None) -> list[T]:
    """Some APIs accept a single item in place of a list."""
    return items if isinstance(items, list) else [] if items is None else [items]


def format_json(value: object) -> str:
    return msgspec.json.encode(value).decode(errors="replace")


def strip_thinking(text: str) -> str:
    r"""Remove the reasoning block that open models put before their answer.

    >>> strip_thinking("<think>Easy.</think>\n\nFour."), strip_thinking("<think>Cut o")
    ('Four.', '')
    """
    if text.lstrip().startswith("<think>"):
        return text.partition("</think>")[2].lstrip()
    return text
