"""The nesting limit for JSON from outside the process.

The decoders have none: they stop when the C stack is nearly full, at a depth that depends on the
platform and the thread.
"""

from msgspec import DecodeError
lazy import numpy as np

# Tool schemas, the deepest documents in normal traffic, have tens of levels.
MAX_JSON_DEPTH = 1000

_BLOCK_BYTES = 1 << 16  # bounds the scan's memory, and keeps its arrays in the CPU cache
_QUOTE, _BACKSLASH, _OPEN, _CLOSE = b'"\\{}'
_CASE_BIT = 0x20  # setting it maps [ to { and ] to }


class JsonDepthError(DecodeError):
    """A `DecodeError`, and so a `ValueError`: callers handle it like other malformed JSON."""


def check_json_depth[T: (bytes, str)](document: T) -> T:
    """Return `document`, or raise `JsonDepthError` if it nests deeper than `MAX_JSON_DEPTH`.

    It takes linear time and does not validate the syntax.

    >>> check_json_depth("[" * 1001 + "]" * 1001)
    Traceback (most recent call last):
    modeltap.util.json_depth.JsonDepthError: JSON is nested more than 1000 levels deep
    """
    if len(document) > MAX_JSON_DEPTH:
        data = document.encode(errors="replace") if isinstance(document, str) else document
        if _has_many_brackets(data) and _exceeds_max_depth(data):
            raise JsonDepthError(f"JSON is nested more than {MAX_JSON_DEPTH} levels deep")
    return document


def _has_many_brackets(data: bytes) -> bool:
    """Rule out most documents. `find` uses memchr, which is many times faster than `count`."""
    # In a long document with hundreds of brackets, the scan counts them faster.
    max_count = MAX_JSON_DEPTH if len(data) <= _BLOCK_BYTES else MAX_JSON_DEPTH // 10
    bracket_count = 0
    for bracket in b"{[":
        start = 0
        while start := data.find(bracket, start) + 1:
            bracket_count += 1
            if bracket_count > max_count:
                return True
    return False


def _exceeds_max_depth(data: bytes) -> bool:
    """Track the depth outside strings, until too few opening brackets remain to exceed it."""
    array = np.frombuffer(data, np.uint8)
    blocks = [array[start : start + _BLOCK_BYTES] for start in range(0, len(data), _BLOCK_BYTES)]
    open_counts = [int(np.count_nonzero(block | _CASE_BIT == _OPEN)) for block in blocks]
    remaining_count = sum(open_counts)
    depth = quote_count = escaped_count = 0
    for whole_block, open_count in zip(blocks, open_counts, strict=True):
        if depth + remaining_count <= MAX_JSON_DEPTH:
            break
        block = whole_block[escaped_count:]  # skip a byte that the previous block's last escapes
        is_quote, starts_escape = block == _QUOTE, _mark_escapes(block)
        is_quote[1:] &= ~starts_escape[:-1]
        folded = block | _CASE_BIT
        tokens = folded.compress(is_quote | (folded == _OPEN) | (folded == _CLOSE))
        # The sum wraps around, which preserves its parity.
        quote_counts = (tokens == _QUOTE).view(np.uint8).cumsum(dtype=np.uint8)
        brackets = tokens.compress((quote_counts & 1 == quote_count & 1) & (tokens != _QUOTE))
        steps = np.where(brackets == _OPEN, 1, -1)
        if depth + steps.cumsum().max(initial=0) > MAX_JSON_DEPTH:
            return True
        depth += int(steps.sum())
        quote_count += int(np.count_nonzero(is_quote))
        remaining_count -= open_count
        escaped_count = int(starts_escape[-1:].sum())
    return False


def _mark_escapes(block: np.ndarray) -> np.ndarray:
    """Mark each backslash that is not itself escaped."""
    is_backslash: np.ndarray = block == _BACKSLASH
    repeats = np.flatnonzero(is_backslash[1:] & is_backslash[:-1]) + 1
    if len(repeats):  # in a run of backslashes, every second one is escaped
        run_starts = np.maximum.accumulate(repeats * (np.diff(repeats, prepend=-1) > 1))
        is_backslash[repeats[(repeats - run_starts) & 1 == 0]] = False
    return is_backslash
