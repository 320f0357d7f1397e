"""Formatting of values for messages."""

from datetime import UTC, datetime


def format_timestamp(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def escape_unprintable(text: str) -> str:
    """Escape control characters, so untrusted text cannot forge log lines or terminal codes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
