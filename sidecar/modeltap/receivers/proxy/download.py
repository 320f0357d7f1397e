"""Forwards a response to the client."""

import socket
import struct
import time
from array import array
from contextlib import suppress
from typing import cast

import aiohttp
from aiohttp import HttpVersion11, StreamReader, web
from aiohttp.http import HttpProcessingError, RawResponseMessage

from modeltap.receivers.proxy.aiohttp_adapter import (
    ClientConnection,
    UpstreamConnection,
    get_read_buffer,
    read_buffered,
)
from modeltap.receivers.proxy.capture import Capture, MemoryBudget
from modeltap.receivers.proxy.headers import CHUNKED, serialize_head
from modeltap.records import Headers

BODYLESS_STATUSES = {204, 304}


class Download:
    def __init__(self, request: web.BaseRequest, budget: MemoryBudget) -> None:
        self.status = 0  # set once the final response head is sent to the client
        self.headers: Headers = {}
        self.keep_alive = request.keep_alive and request.version == HttpVersion11
        self.capture, self.arrivals = Capture(budget), array("d")
        self.start_time = time.perf_counter()
        self._request, self._client = request, cast(ClientConnection, request.protocol)
        self._is_length_unknown = False  # the response has a body and no Content-Length

    @property
    def client_left(self) -> bool:
        return self._client.transport is None or self._client.transport.is_closing()

    def send_head(
        self, response: RawResponseMessage, hop_headers: list[bytes], body: bytes = b""
    ) -> None:
        if (transport := self._client.transport) is None or transport.is_closing():
            raise ConnectionResetError
        status_line = f"HTTP/1.1 {response.code} {response.reason}"
        connection = response.headers.get("connection", "")
        transport.writelines(
            [serialize_head(status_line, response.raw_headers, connection, hop_headers), body]
        )

    def start_response(
        self, response: RawResponseMessage, hop_headers: list[bytes], body: bytes = b""
    ) -> None:
        """Send the final response head and the first bytes of the body in one write."""
        request = self._request
        # After an early response, a client may omit its body and send the next request instead.
        self.keep_alive &= request.content.is_eof()
        if not self.keep_alive:
            hop_headers.append(b"Connection: close")
        self._is_length_unknown = not (
            self.get_content_length(response) or self._is_bodyless(response)
        )
        if self._is_length_unknown and request.version == HttpVersion11:
            hop_headers.append(CHUNKED)
            request.writer.enable_chunking()
            body = body and _encode_chunk(body)
        self.send_head(response, hop_headers, body)
        self.status, self.headers = response.code, response.headers

    def forward_head(self, response: RawResponseMessage, body: StreamReader) -> None:
        """Start the response with the body bytes that arrived with its head."""
        chunk = b"" if body.at_eof() else read_buffered(body)
        self.start_response(response, [], chunk)
        self.capture.check_content_length(self.get_content_length(response))
        self.record_chunk(chunk)

    def get_content_length(self, response: RawResponseMessage) -> str | None:
        if "transfer-encoding" in response.headers or self._is_bodyless(response):
            return None
        return response.headers.get("content-length")

    def record_chunk(self, chunk: bytes) -> None:
        if chunk and self.capture.add(chunk):
            self.arrivals.append(time.perf_counter() - self.start_time)

    async def finish_response(
        self, upstream: UpstreamConnection, response: RawResponseMessage, body: StreamReader
    ) -> None:
        if not (body.is_eof() or body.exception()):
            await self._forward_reads(upstream, body)
        await self._send_remaining(body)
        if error := self.get_truncation_error(upstream, response):
            raise error
        with suppress(ConnectionError):  # a client may disconnect once it has the last byte
            await self._request.writer.write_eof()

    def get_truncation_error(
        self, upstream: UpstreamConnection, response: RawResponseMessage
    ) -> OSError | None:
        """Return the error that truncated a close-delimited body, such as a reset."""
        if not isinstance(error := upstream.exception(), OSError):
            return None
        framed = "transfer-encoding" in response.headers or "content-length" in response.headers
        return None if framed or self._is_bodyless(response) else error

    def abort_response(self) -> None:
        """End the client's connection so that a truncated response cannot look complete."""
        self.keep_alive = False
        ends_by_closing = self._is_length_unknown and self._request.version != HttpVersion11
        if ends_by_closing and (transport := self._client.transport) and not self.client_left:
            no_linger = struct.pack("ii", 1, 0)
            sock = transport.get_extra_info("socket")
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            transport.abort()

    async def _forward_reads(self, upstream: UpstreamConnection, body: StreamReader) -> None:
        """Forward from protocol callbacks until the body ends or fails: a task switch is slower."""
        client, chunked = (
            self._client,
            self._is_length_unknown and self._request.version == HttpVersion11,
        )
        buffer = get_read_buffer(body)

        def forward_buffered() -> None:
            # Bytes left in `body` for a slow client make aiohttp pause reading the upstream.
            while buffer and not client.writing_paused:
                if (transport := client.transport) is None or transport.is_closing():
                    return
                chunk = read_buffered(body)
                transport.write(_encode_chunk(chunk) if chunked else chunk)
                self.record_chunk(chunk)

        upstream.on_read = client.on_writable = forward_buffered
        try:
            forward_buffered()
            if not body.exception():
                await body.wait_eof()
        except aiohttp.ClientError, HttpProcessingError:
            pass  # `body` stores the error, which is raised after the preceding bytes are sent
        finally:
            upstream.on_read = client.on_writable = None

    async def _send_remaining(self, body: StreamReader) -> None:
        write = self._request.writer.write
        try:
            while chunk := await body.readany():
                self.record_chunk(chunk)
                await write(chunk)
        except (aiohttp.ClientError, HttpProcessingError) as error:
            if error is body.exception():  # aiohttp raises it before returning buffered bytes
                await write(read_buffered(body))
            raise

    def _is_bodyless(self, response: RawResponseMessage) -> bool:
        return response.code in BODYLESS_STATUSES or self._request.method == "HEAD"


def _encode_chunk(chunk: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(chunk), chunk)
