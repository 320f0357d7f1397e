"""Raw HTTP/1.1, so that tests assert on the exact bytes that cross a socket."""

import asyncio
import json
import socket
import struct
from dataclasses import dataclass

TIMEOUT_SECONDS = 60  # only a failing test waits this long
LAST_CHUNK = b"0\r\n\r\n"


async def wait_until(predicate):
    """Poll `predicate`, sync or async, and return its first truthy result."""
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while True:
            result = predicate()
            if result := await result if asyncio.iscoroutine(result) else result:
                return result
            await asyncio.sleep(0.01)


def build_head(*lines):
    return "\r\n".join([*lines, "\r\n"]).encode("latin-1")


def build_request(line, *headers, body=None):
    length_headers = [] if body is None else [f"Content-Length: {len(body)}"]
    return build_head(f"{line} HTTP/1.1", "Host: localhost", *headers, *length_headers) + (
        body or b""
    )


def build_response(status="200 OK", *headers, body=b""):
    return build_head(f"HTTP/1.1 {status}", *headers, f"Content-Length: {len(body)}") + body


def build_chunked_head(*headers):
    return build_head("HTTP/1.1 200 OK", "Transfer-Encoding: chunked", *headers)


def encode_chunks(*payloads):
    return b"".join(b"%x\r\n%b\r\n" % (len(payload), payload) for payload in payloads)


@dataclass
class Message:
    head: bytes
    body: bytes = b""

    @property
    def line(self):
        return self.head.decode("latin-1").partition("\r\n")[0]

    @property
    def status(self):
        return int(self.line.split()[1])

    @property
    def headers(self):
        lines = self.head.decode("latin-1").split("\r\n")[1:-2]
        return {name.lower(): value for name, _, value in (s.partition(": ") for s in lines)}

    def json(self):
        return json.loads(self.body)


class Peer:
    """One end of a connection: the application's, or the provider's."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def send(self, data):
        self.writer.write(data)

    async def flush(self):
        await asyncio.wait_for(self.writer.drain(), TIMEOUT_SECONDS)

    def close(self):
        self.writer.close()

    def reset(self):
        sock = self.writer.get_extra_info("socket")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.writer.transport.abort()

    async def read(self, size):
        async with asyncio.timeout(TIMEOUT_SECONDS):
            return await self.reader.readexactly(size)

    async def read_head(self):
        return Message(await self._read_until(b"\r\n\r\n"))

    async def read_chunk(self):
        size = int(await self._read_until(b"\r\n"), 16)
        return (await self.read(size + 2))[:-2]

    async def read_chunks(self, size):
        """Read `size` bytes of a chunked body, regardless of chunk boundaries."""
        body = bytearray()
        while len(body) < size:
            body += await self.read_chunk()
        return bytes(body)

    async def read_body(self, message):
        if "transfer-encoding" not in message.headers:
            return await self.read(int(message.headers.get("content-length", 0)))
        body = bytearray()
        while chunk := await self.read_chunk():
            body += chunk
        return bytes(body)

    async def read_message(self):
        message = await self.read_head()
        message.body = await self.read_body(message)
        return message

    async def read_to_end(self):
        async with asyncio.timeout(TIMEOUT_SECONDS):
            return await self.reader.read()

    async def read_slowly(self):
        """Read to EOF, with delays that fill every intermediate buffer."""
        received = bytearray()
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while chunk := await self.reader.read(1 << 16):
                received += chunk
                await asyncio.sleep(0.001)
        return received

    async def is_disconnected(self):
        """Whether the connection is closed or reset with no further bytes."""
        try:
            return await self.read_to_end() == b""
        except ConnectionError:
            return True

    async def _read_until(self, separator):
        async with asyncio.timeout(TIMEOUT_SECONDS):
            return await self.reader.readuntil(separator)
