"""Each test fails if aiohttp changes a private attribute that the adapter uses."""

import asyncio

import pytest
from aiohttp import ClientRequest, ClientTimeout, web
from aiohttp.http import HttpProcessingError
from yarl import URL

from modeltap.receivers.proxy.aiohttp_adapter import (
    ClientConnection,
    Server,
    UpstreamConnection,
    create_connector,
    get_read_buffer,
    read_buffered,
)
from modeltap.util.listeners import SILENT_LOGGER
from tests.support.wire import (
    TIMEOUT_SECONDS,
    Peer,
    build_chunked_head,
    build_request,
    encode_chunks,
    wait_until,
)


@pytest.fixture
async def protocol(upstream):
    """A pooled connection that expects a response. Tests call its callbacks directly."""
    async with create_connector() as connector:
        request = ClientRequest("GET", URL(upstream.url))
        connection = await connector.connect(request, [], ClientTimeout(TIMEOUT_SECONDS))
        assert isinstance(connection.protocol, UpstreamConnection)
        connection.protocol.expect_response("GET")
        yield connection.protocol
        connection.close()


async def test_peek_does_not_consume_response(protocol):
    assert protocol.peek_response() is None
    protocol.data_received(build_chunked_head())
    message = protocol.peek_response()
    assert message[0].code == 200
    assert await protocol.read() == message
    assert protocol.peek_response() is None


async def test_read_buffer_is_a_live_view(protocol):
    protocol.data_received(build_chunked_head())
    _, body = await protocol.read()
    buffer = get_read_buffer(body)
    assert not buffer
    protocol.data_received(encode_chunks(b"one", b"two"))
    assert buffer
    assert read_buffered(body) == b"onetwo"
    assert not buffer


async def test_malformed_body_fails_and_retains_preceding_bytes(protocol):
    protocol.data_received(build_chunked_head() + encode_chunks(b"valid"))
    _, body = await protocol.read()
    protocol.data_received(b"not a chunk\r\n")
    with pytest.raises(HttpProcessingError):
        body.read_nowait()
    assert read_buffered(body) == b"valid"


async def test_bytes_received_while_paused_are_parsed_on_close(protocol):
    payloads = [bytes(1 << 18)] * 8
    protocol.data_received(build_chunked_head() + encode_chunks(*payloads, b""))
    _, body = await protocol.read()
    assert not protocol.transport.is_reading()
    assert not body.is_eof()
    protocol.transport.abort()
    await wait_until(lambda: not protocol.connected)
    assert await body.read() == b"".join(payloads)


async def test_server_passes_options_and_fails_malformed_body():
    requests = asyncio.Queue()

    async def handle_request(request):
        requests.put_nowait(request)
        with pytest.raises(web.RequestPayloadError):
            await request.read()
        return web.Response(status=422)

    factory = Server(handle_request, logger=SILENT_LOGGER)
    async with await asyncio.get_running_loop().create_server(factory, "127.0.0.1", 0) as server:
        client = Peer(*await asyncio.open_connection(*server.sockets[0].getsockname()))
        client.send(build_request("POST /", "Transfer-Encoding: chunked"))
        connection = (await requests.get()).protocol
        assert isinstance(connection, ClientConnection)
        assert connection.logger is SILENT_LOGGER

        connection.on_writable = (writable := asyncio.Event()).set
        connection.pause_writing()
        connection.resume_writing()
        await wait_until(writable.is_set)

        client.send(b"not a chunk\r\n")
        assert (await client.read_message()).status == 422
        client.close()
