"""A minimal HTTP/1.1 implementation that exposes raw bytes and uses little CPU."""

import asyncio
import socket
import struct
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from e2e.components import find_free_port

CHUNKED, LAST_CHUNK = b"transfer-encoding: chunked", b"0\r\n\r\n"
HOP_BY_HOP_HEADERS = (b"host:", b"connection:", b"transfer-encoding:")


@dataclass
class Message:
    head: list[bytes] = field(default_factory=list)
    body: bytearray = field(default_factory=bytearray)
    is_complete: bool = False

    def get_header(self, name: bytes) -> bytes:
        start = name + b": "
        return next((h[len(start) :] for h in self.head if h.lower().startswith(start)), b"")

    @property
    def status(self) -> int:
        return int(self.head[0].split()[1]) if self.head else 0

    @property
    def end_to_end(self) -> list[bytes]:
        return [line for line in self.head if not line.lower().startswith(HOP_BY_HOP_HEADERS)]


def encode_head(head: list[bytes]) -> bytes:
    return b"\r\n".join(head) + b"\r\n\r\n"


def encode_chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


class Peer(asyncio.Protocol):
    """One end of a connection. It parses one message at a time."""

    def __init__(self) -> None:
        self.transport = self._waiter = None
        self.closed, self._buffer = False, bytearray()
        self._reset_parser()

    @classmethod
    async def connect(cls, port: int) -> Peer:
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port))[1]

    def connection_made(self, transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        next(self._parsing, None)
        self._wake_waiter()

    def connection_lost(self, error: Exception | None) -> None:
        self.closed = True
        self._wake_waiter()

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def reset(self) -> None:
        if self.transport and not self.transport.is_closing():
            zero_linger = struct.pack("ii", 1, 0)
            raw_socket = self.transport.get_extra_info("socket")
            raw_socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, zero_linger)
            self.transport.abort()

    async def wait_until(self, predicate: Callable[[], object]) -> None:
        """Wait until `predicate` is true or the connection closes."""
        while not (predicate() or self.closed):
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter

    async def receive_message(self) -> Message:
        await self.wait_until(lambda: self.message.is_complete)
        message = self.message
        self._reset_parser()
        return message

    def _wake_waiter(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _reset_parser(self) -> None:
        self.message = Message()
        self._parsing = self._parse(self.message)
        next(self._parsing, None)

    def _parse(self, message: Message) -> Generator[None]:
        message.head = (yield from self._read_until(b"\r\n\r\n")).split(b"\r\n")
        if message.get_header(b"transfer-encoding"):
            while size := int((yield from self._read_until(b"\r\n")), 16):
                yield from self._read_into(size, message.body)
                yield from self._read_until(b"\r\n")
            yield from self._read_until(b"\r\n")
        else:
            yield from self._read_into(
                int(message.get_header(b"content-length") or 0), message.body
            )
        message.is_complete = True

    def _read_until(self, delimiter: bytes) -> Generator[None, None, bytes]:
        while (length := self._buffer.find(delimiter)) < 0:
            yield
        data = bytes(self._buffer[:length])
        del self._buffer[: length + len(delimiter)]
        return data

    def _read_into(self, size: int, body: bytearray) -> Generator[None]:
        expected_length = len(body) + size
        while True:
            remaining = expected_length - len(body)
            body += self._buffer[:remaining]
            del self._buffer[:remaining]
            if len(body) == expected_length:
                return
            yield


class Server:
    """A server that can be restarted on the same port."""

    def __init__(self, handler: Callable[[Peer, Message], Awaitable[None]]) -> None:
        self.port, self._handler = find_free_port(), handler
        self.url = f"http://127.0.0.1:{self.port}"
        self._connection_tasks: dict[Peer, asyncio.Task] = {}

    async def start(self) -> None:
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(
            self._accept_connection, "127.0.0.1", self.port, backlog=1024
        )

    def stop(self) -> None:
        self._server.close()
        for peer in self._connection_tasks:
            peer.reset()

    @asynccontextmanager
    async def serve_connections(self) -> AsyncGenerator[None]:
        await self.start()
        try:
            yield
        finally:
            self.stop()

    def _accept_connection(self) -> Peer:
        peer = Peer()
        self._connection_tasks[peer] = asyncio.create_task(self._handle_connection(peer))
        return peer

    async def _handle_connection(self, peer: Peer) -> None:
        while (request := await peer.receive_message()).is_complete:
            await self._handler(peer, request)
        del self._connection_tasks[peer]
