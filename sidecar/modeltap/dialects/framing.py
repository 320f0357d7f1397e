"""Distinguish a stream from a single document, and split it into events."""

import re
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO

import msgspec

from modeltap.dialects.codes import Unread, UnreadableError
from modeltap.dialects.limits import MAX_LINES, check_value_count

# Each event's payload, and the offset in the body at which the event ends.
type Events = Iterable[tuple[bytes, int]]
# Maps a content type and a body to its events, or to None if it is a single document.
type EventSplitter = Callable[[str, bytes], Events | None]

BYTE_ORDER_MARK = b"\xef\xbb\xbf"
OPEN_BRACE = ord("{")
JSON_STRING = rb'"(?:[^"\\]++|\\.)*+"'

_BODY_PREFIX = re.compile(rb"(?:%b)?\s*+(?:(?P<json>\{)|data:|event:|:)" % BYTE_ORDER_MARK)
_LONE_CR = re.compile(rb"\r(?!\n)")
_ARRAY = re.compile(rb"\s*+\[")
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_TWO_LINES = re.compile(rb"\s*+\{[^\n]*+\n\s*+\{")
_NEXT_BRACE = re.compile(rb'(?:[^"{}]++|%b)*+(?:(\{)|\})' % JSON_STRING)


def split_sse(content_type: str, body: bytes) -> Events | None:
    """The default splitter. Servers mislabel bodies, so the prefix overrides `content_type`."""
    if prefix := _BODY_PREFIX.match(body):
        return None if prefix["json"] else iterate_sse_events(body)
    if "event-stream" in content_type:
        return iterate_sse_events(body)
    if not body:
        raise UnreadableError(Unread.NO_ANSWER)
    if "json" in content_type:
        return None
    raise UnreadableError(Unread.UNKNOWN_CONTENT_TYPE)


def split_json_lines_or_sse(content_type: str, body: bytes) -> Events | None:
    has_lines_type = "ndjson" in content_type or "stream+json" in content_type
    if has_lines_type or (_TWO_LINES.match(body) and (b"}\n{" in body or b"}\r\n{" in body)):
        return iterate_json_lines(body)
    return split_sse(content_type, body)


def split_json_array_or_sse(content_type: str, body: bytes) -> Events | None:
    return iterate_array_items(body) if _ARRAY.match(body) else split_sse(content_type, body)


def iterate_json_lines(body: bytes) -> Iterator[tuple[bytes, int]]:
    lines = _open_lines(body)
    for line in lines:
        if data := line.strip():
            yield data, lines.tell()


def iterate_array_items(body: bytes) -> Iterator[tuple[bytes, int]]:
    """Yield the complete objects in a JSON array, which may be truncated.

    >>> list(iterate_array_items(b'[{"a": {"b": "}"}}, {}, {"c'))
    [(b'{"a": {"b": "}"}}', 18), (b'{}', 22)]
    """
    try:
        items = _ITEMS.decode(check_value_count(body, marker=b","))
    except msgspec.DecodeError, RecursionError:
        yield from _scan_objects(body)
        return
    end = body.index(b"[") + 1
    for item in map(bytes, items):
        end = body.index(item[0], end) + len(item)
        yield item, end


def _scan_objects(body: bytes) -> Iterator[tuple[bytes, int]]:
    """Several times slower than the decoder, but accepts a truncated array."""
    start = position = depth = 0
    while depth >= 0 and (brace := _NEXT_BRACE.match(body, position)):
        position = brace.end()
        if brace.lastindex:
            start = start if depth else position - 1
            depth += 1
        elif not (depth := depth - 1):
            yield body[start:position], position


def iterate_sse_events(body: bytes) -> Iterator[tuple[bytes, int]]:
    r"""Yield each event's data. Its name is dropped, since every API repeats it in the data.

    >>> list(iterate_sse_events(b": hi\n\nevent: a\r\ndata: 1\r\ndata: 2\r\n\r\ndata:3"))
    [(b'1\n2', 36), (b'3', 42)]
    """
    if b"\r" in body:
        body = _LONE_CR.sub(b"\n", check_value_count(body, marker=b"\r", max_count=MAX_LINES))
    lines = _open_lines(body)
    data: list[bytes] = []
    for line in lines:
        if line == b"\n" or line == b"\r\n":
            if data:
                yield b"\n".join(data), lines.tell()
                data.clear()
        elif line[:5] == b"data:":
            data.append(line[5:].strip())
    if data:  # some servers omit the final blank line
        yield b"\n".join(data), len(body)


def _open_lines(body: bytes) -> BytesIO:
    lines = BytesIO(check_value_count(body, marker=b"\n", max_count=MAX_LINES))
    if body.startswith(BYTE_ORDER_MARK):
        lines.seek(len(BYTE_ORDER_MARK))
    return lines
