"""Serialises HTTP message heads from raw headers, so that none is added or normalised."""

from collections.abc import Sequence

type RawHeaders = Sequence[tuple[bytes, bytes]]

MAX_HEADER_BYTES = 64 << 10  # per line, in requests and responses
MAX_HEADERS = 512
# These describe one connection, not the message (RFC 9110, section 7.6.1).
HOP_BY_HOP_HEADERS = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection "
    b"te trailer transfer-encoding upgrade host".split()
)
MODELTAP_PREFIX = b"x-modeltap-"
CHUNKED = b"Transfer-Encoding: chunked"
WEBSOCKET = (b"Connection: Upgrade", b"Upgrade: websocket")


def serialize_head(
    start_line: str, headers: RawHeaders, connection: str, hop_headers: list[bytes]
) -> bytes:
    """Join `hop_headers` and the end-to-end `headers`, except those that `connection` lists."""
    dropped = HOP_BY_HOP_HEADERS
    if connection:
        connection_options = _encode_text(connection).lower().replace(b",", b" ").split()
        # Content-Length delimits the body, so it is never dropped on request.
        dropped = dropped.union(connection_options) - {b"content-length"}
    if CHUNKED in hop_headers:
        dropped = dropped | {b"content-length"}
    lines = [
        b"%b: %b" % (name, value)
        for name, value in headers
        if (lower := name.lower()) not in dropped and not lower.startswith(MODELTAP_PREFIX)
    ]
    return b"\r\n".join([_encode_text(start_line), *hop_headers, *lines, b"\r\n"])


def _encode_text(text: str) -> bytes:
    return text.encode(errors="surrogateescape")  # the inverse of how aiohttp decoded it
