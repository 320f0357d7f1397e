"""The aiohttp adapter: the only module that uses aiohttp's private attributes.

aiohttp has no public API for forwarding from protocol callbacks. test_aiohttp_adapter.py fails if
an attribute that is used here changes.
"""

import asyncio
from collections.abc import Callable, Sized
from functools import partial
from typing import Any

from aiohttp import StreamReader, TCPConnector, web
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import RawRequestMessage, RawResponseMessage
from aiohttp.streams import EMPTY_PAYLOAD

from modeltap.receivers.proxy.headers import MAX_HEADER_BYTES, MAX_HEADERS


class Server(web.Server):
    def __call__(self) -> web.RequestHandler:
        return ClientConnection(self, loop=self._loop, **self._kwargs)


class ClientConnection(web.RequestHandler):
    _latest_body: StreamReader = EMPTY_PAYLOAD
    on_writable: Callable[[], None] | None = None  # called when the write buffer has drained

    def resume_writing(self) -> None:
        super().resume_writing()
        if self.on_writable:
            self._loop.call_soon(self.on_writable)

    def data_received(self, data: bytes) -> None:
        """Fail a malformed body. aiohttp would queue its 400 behind the handler that reads it."""
        super().data_received(data)
        for message, body in self._messages:
            if isinstance(message, RawRequestMessage):
                self._latest_body = body
        has_error = self._messages and not isinstance(self._messages[-1][0], RawRequestMessage)
        if has_error and not self._latest_body.is_eof():
            self._latest_body.set_exception(web.RequestPayloadError())


class UpstreamConnection(ResponseHandler):
    on_read: Callable[[], None] | None = None  # called after each read is parsed

    def send(self, chunks: list[bytes]) -> None:
        if self.transport:
            self.transport.writelines(chunks)

    def expect_response(self, method: str) -> None:
        self.set_response_params(
            skip_payload=method == "HEAD",
            read_until_eof=True,
            auto_decompress=False,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADERS,
        )

    def peek_response(self) -> tuple[RawResponseMessage, StreamReader] | None:
        """Return the next result of `read` without consuming it, if it is already parsed."""
        return self._buffer[0][0] if self._buffer else None

    def data_received(self, data: bytes) -> None:
        ResponseHandler.data_received(self, data)
        if data and self.on_read:  # empty data is a re-entrant call from the body's reader
            self.on_read()

    def resume_reading(self, resume_parser: bool = True) -> None:
        """Skip the parser run on empty input that aiohttp performs after every chunk."""
        if self._reading_paused:
            super().resume_reading(resume_parser)

    def connection_lost(self, exc: BaseException | None) -> None:
        """Parse the final bytes that TLS delivers while reading is paused. aiohttp drops them."""
        while self._reading_paused and self._parser:
            self.resume_reading()
        super().connection_lost(exc)

    def set_exception(self, exc: BaseException, *cause: BaseException) -> None:
        """Also fail the body. aiohttp would block the reader of a malformed body indefinitely."""
        super().set_exception(exc, *cause)
        if (body := self._payload) and not (body.is_eof() or body.exception()):
            body.set_exception(exc)


def create_connector(**options: Any) -> TCPConnector:
    """Create a connection pool whose protocol is `UpstreamConnection`."""
    connector = TCPConnector(**options)
    connector._factory = partial(UpstreamConnection, asyncio.get_running_loop())  # type: ignore[assignment]
    return connector


def get_read_buffer(body: StreamReader) -> Sized:
    """Return a live view of `body`'s unread chunks."""
    return body._buffer


def read_buffered(body: StreamReader) -> bytes:
    """Like `body.read_nowait()`, but also returns the bytes that preceded an exception."""
    return body._read_nowait(-1)
