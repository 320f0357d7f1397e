"""Makes a long text that recurs in many calls a cheap cache key."""

from functools import lru_cache
from typing import Any

MIN_LENGTH, MAX_LENGTH = 1000, 1 << 20


def intern_text[T: (str, bytes)](text: T) -> T:
    """Return the latest text of the same length if it equals `text`, and otherwise `text`.

    That object has its hash cached. Unlike `sys.intern`, this only compares, which is many times
    faster than hashing.
    """
    if not MIN_LENGTH <= len(text) <= MAX_LENGTH:
        return text
    cell = _get_cell(len(text))
    latest: T = cell[0]
    if latest == text:
        return latest
    cell[0] = text
    return text


@lru_cache(maxsize=32)
def _get_cell(length: int) -> list[Any]:
    return [None]
