"""AWS's binary event stream. A frame is two lengths, a checksum, headers, a payload, a checksum."""

from collections.abc import Iterator
from struct import Struct
from zlib import crc32

from modeltap.dialects.codes import Unread, UnreadableError
from modeltap.dialects.framing import Events, split_sse
from modeltap.dialects.limits import MAX_VALUES

MAX_FRAME_BYTES = 25 << 20  # just above the limit of AWS's SDK

_LENGTHS = Struct(">II")  # of the frame, and of its headers
_PRELUDE_BYTES, _CHECKSUM_BYTES = 12, 4
# A payload's fields identify its type, so this is the only header that is checked.
_EVENT_HEADER = b"\x0d:message-type\x07\x00\x05event"
_ERROR_PAYLOAD = b'{"error":"exception"}'  # in the other APIs' error format


def split_frames_or_sse(content_type: str, body: bytes) -> Events | None:
    if body[:1] == b"\0" or (body[:1] != b"{" and "amazon.eventstream" in content_type):
        return iterate_frames(body)
    return split_sse(content_type, body)


def iterate_frames(body: bytes) -> Iterator[tuple[bytes, int]]:
    """Yield each complete frame's payload and end offset. A corrupt frame ends the stream."""
    start = 0
    for _ in range(MAX_VALUES):
        headers_start = start + _PRELUDE_BYTES
        if headers_start > len(body):
            return
        length, headers_length = _LENGTHS.unpack_from(body, start)
        end = start + length
        payload_start, checksum_start = headers_start + headers_length, end - _CHECKSUM_BYTES
        if length > MAX_FRAME_BYTES or payload_start > checksum_start:
            raise UnreadableError(Unread.MALFORMED)
        if end > len(body):
            return
        if crc32(body[start:checksum_start]) != int.from_bytes(body[checksum_start:end]):
            raise UnreadableError(Unread.MALFORMED)
        is_event = body.find(_EVENT_HEADER, headers_start, payload_start) >= 0
        yield body[payload_start:checksum_start] if is_event else _ERROR_PAYLOAD, end
        start = end
    raise UnreadableError(Unread.TOO_LARGE)
