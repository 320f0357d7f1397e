"""Limits on a body's contents, in addition to its size in bytes."""

from modeltap.dialects.codes import Unread, UnreadableError

# A decoded value takes about 50 bytes and can be encoded in 2, so the size limit alone does not
# bound memory. A stream of 128,000 tokens has about 400,000 objects, and as many lines.
MAX_VALUES = 500_000
MAX_LINES = 1_000_000
MAX_MISTYPED_ITEMS = 100  # per list
MAX_MALFORMED_EVENTS = 100  # each is slow, since the decoder first tries to repair it


def check_value_count(data: bytes, *, marker: bytes = b"{", max_count: int = MAX_VALUES) -> bytes:
    """Return `data`, or raise if `marker` occurs in it more than `max_count` times."""
    if len(data) > max_count and data.count(marker) > max_count:
        raise UnreadableError(Unread.TOO_LARGE)
    return data
