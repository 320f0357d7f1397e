"""Decode a `Content-Encoding`, with the output limited to `MAX_BODY_BYTES` by default."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from functools import partial
from typing import Protocol

import brotli  # type: ignore[import-untyped]

from modeltap.dialects.codes import Unread, UnreadableError
from modeltap.records import MAX_BODY_BYTES, Headers

# The end of each gzip member or zstd frame copies the remaining input. Feeding it in slices
# prevents quadratic time on a body of many tiny members.
_SLICE_BYTES = 16 << 10


class Body:
    """A body's decompressed content, and the chunks in which it was received."""

    def __init__(
        self, chunks: Iterable[bytes] | None, headers: Headers, max_bytes: int = 0
    ) -> None:
        if chunks is None:
            raise UnreadableError(Unread.TOO_LARGE)
        self._chunks, self._max_bytes = chunks, max_bytes or MAX_BODY_BYTES
        self._codec: _Codec | None = None
        # Decompress in one pass, so that the result is independent of chunk boundaries.
        self.content = b"".join(chunks)
        if self.content and (encoding := headers.get("content-encoding")):
            self._codec = _select_codec(encoding.strip().lower(), self.content)
            (self.content,) = _decompress_chunks([self.content], self._codec, self._max_bytes)

    def find_chunk_index(self, length: int) -> int:
        """Return the index of the chunk that completed the first `length` bytes of content."""
        index = -1
        for index, output in enumerate(
            _decompress_chunks(self._chunks, self._codec, self._max_bytes)
        ):
            length -= len(output)
            if length <= 0:
                return index
        return index


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, /, max_length: int) -> bytes: ...


type _Codec = Callable[[], _Decompressor]


class _Brotli:
    """Adapts Brotli to `_Decompressor`. The format has no members, so `eof` is never set."""

    eof = False
    unused_data = b""

    def __init__(self) -> None:
        self._process = brotli.Decompressor().process

    def decompress(self, data: bytes, /, max_length: int) -> bytes:
        outputs = []
        while max_length > 0 and (output := self._process(data, output_buffer_limit=max_length)):
            outputs.append(output)
            data, max_length = b"", max_length - len(output)
        return b"".join(outputs)


def _select_codec(encoding: str, data: bytes) -> _Codec | None:
    match encoding:
        case "identity":
            return None
        case "gzip" | "x-gzip":
            return partial(zlib.decompressobj, 16 + zlib.MAX_WBITS)
        case "deflate":  # some servers omit the required zlib header
            has_header = data[0] & 0x0F == zlib.DEFLATED and int.from_bytes(data[:2]) % 31 == 0
            return partial(zlib.decompressobj, zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
        case "br":
            return _Brotli
        case "zstd":
            return zstd.ZstdDecompressor
    raise UnreadableError(Unread.UNDECODABLE)


def _decompress_chunks(
    chunks: Iterable[bytes], codec: _Codec | None, max_bytes: int
) -> Iterator[bytes]:
    """Yield each chunk's decompressed output. Truncated input is not an error."""
    if codec is None:
        yield from chunks
        return
    decompressor, remaining_bytes = codec(), max_bytes
    for chunk in chunks:
        outputs = []
        for start in range(0, len(chunk), _SLICE_BYTES):
            data = chunk[start : start + _SLICE_BYTES]
            while data:
                if decompressor.eof:
                    decompressor = codec()
                try:
                    outputs.append(decompressor.decompress(data, remaining_bytes + 1))
                except zlib.error, brotli.error, zstd.ZstdError:
                    raise UnreadableError(Unread.UNDECODABLE) from None
                remaining_bytes -= len(outputs[-1])
                if remaining_bytes < 0:
                    raise UnreadableError(Unread.TOO_LARGE)
                data = decompressor.unused_data
        yield b"".join(outputs)
