"""Copies bytes in both directions, unchanged, after a WebSocket upgrade."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from aiohttp import StreamReader
from aiohttp.base_protocol import BaseProtocol
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import StreamWriter
from aiohttp.web import RequestHandler

BUFFER_BYTES = 1 << 16


class _PassthroughParser:
    """Implements aiohttp's frame parser interface, and buffers the bytes unparsed."""

    def __init__(self, protocol: BaseProtocol) -> None:
        self.reader = StreamReader(protocol, BUFFER_BYTES)

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self.reader.feed_data(data)
        return False, b""

    def feed_eof(self) -> None:
        self.reader.feed_eof()


async def run_tunnel(
    client: RequestHandler, upstream: ResponseHandler, on_chunk: Callable[[bool, bytes], None]
) -> None:
    """Run until either side closes. Calls `on_chunk(from_client, chunk)` for each read."""
    from_client, from_upstream = _PassthroughParser(client), _PassthroughParser(upstream)
    client.set_parser(from_client)  # type: ignore[arg-type]
    upstream.set_parser(from_upstream, None)
    if not upstream.connected:  # it closed before the parser was set
        from_upstream.feed_eof()
    tasks = [
        asyncio.create_task(_copy_stream(from_client.reader, upstream, partial(on_chunk, True))),
        asyncio.create_task(_copy_stream(from_upstream.reader, client, partial(on_chunk, False))),
    ]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        # A client disconnect cancels this task, possibly with its last frames still buffered.
        if upstream.transport and upstream.is_connected():
            on_chunk(True, remaining := from_client.reader.read_nowait())
            upstream.transport.write(remaining)
            upstream.close()


async def _copy_stream(
    source: StreamReader, destination: BaseProtocol, on_chunk: Callable[[bytes], None]
) -> None:
    writer = StreamWriter(destination, asyncio.get_running_loop())
    with suppress(ConnectionError):
        while chunk := await source.readany():
            on_chunk(chunk)
            await writer.write(chunk)
