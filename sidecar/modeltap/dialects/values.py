"""Sanitise identifiers and numbers from the wire for spans, metrics and databases."""

# Fits the longest real model names, which are Bedrock ARNs.
MAX_IDENTIFIER_CHARS = 200
# Above any real count, and small enough that sums stay within 64 bits.
MAX_TOKENS = 1 << 40

_INT64 = 1 << 63


def sanitize_identifier(text: str | None, max_chars: int = MAX_IDENTIFIER_CHARS) -> str:
    """Truncate `text` and make it encodable as UTF-8: a header can contain invalid bytes."""
    if not text:
        return ""
    text = text[:max_chars]
    return text if text.isascii() else text.encode(errors="replace").decode()


def parse_token_count(count: float | None) -> int | None:
    """Return `count` as an integer, or None if out of range. Some servers send floats."""
    return int(count) if count is not None and 0 <= count <= MAX_TOKENS else None


def sum_token_counts(count: float | None, extra_count: float | None) -> int | None:
    return parse_token_count(count if extra_count is None else (count or 0) + extra_count)


def fits_int64(number: float) -> bool:
    return -_INT64 <= number < _INT64
