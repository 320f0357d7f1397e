"""A disconnect on either side is propagated immediately, and the call is recorded once."""

import asyncio

import pytest

from tests.dialects.bodies import DONE, build_chunk, encode_sse
from tests.support.calls import EVENTS, begin_stream, build_chat_request, build_chat_response
from tests.support.servers import ScriptedServer, reserve_closed_port
from tests.support.sidecars import run_sidecar_in_process
from tests.support.wire import (
    LAST_CHUNK,
    Peer,
    build_chunked_head,
    build_head,
    build_response,
    encode_chunks,
)

TWO_EVENTS = encode_sse(build_chunk("one"), build_chunk("two"))


@pytest.mark.parametrize(
    ("disconnect", "error"),
    [
        (Peer.reset, "upstream_reset"),
        (Peer.close, "upstream_reset"),
        (lambda server: server.send(b"not a chunk\r\n"), "upstream_garbled"),
    ],
    ids=["reset", "close", "garbage"],
)
async def test_truncated_stream_is_not_terminated_as_complete(sidecar, upstream, disconnect, error):
    client, server = await begin_stream(sidecar, upstream)
    upstream.answer = build_chat_response()
    await sidecar.repeat_request(
        build_chat_request(), 5
    )  # creates the stream that excludes the failed call
    server.send(encode_chunks(TWO_EVENTS))
    assert await client.read_chunks(len(TWO_EVENTS)) == TWO_EVENTS
    disconnect(server)
    assert await client.is_disconnected()
    assert await sidecar.wait_for_metric("modeltap_errors_total", error_type=error) == 1
    assert await sidecar.wait_for_metric("modeltap_stream_left_out_total", reason="error") == 1


@pytest.mark.parametrize("size", [6_000_000, 7_100_000, 8_200_000])
async def test_slow_client_receives_all_bytes_of_truncated_body(sidecar, upstream, size):
    client = await sidecar.connect(build_chat_request())
    server = await upstream.accept()
    await server.read_message()
    server.send(sent := build_response(body=bytes(size))[:-1])
    server.close()
    assert len(await client.read_slowly()) == len(sent)


@pytest.mark.parametrize("version", ["1.0", "1.1"])
async def test_reset_aborts_close_delimited_body(sidecar, upstream, version):
    client = await sidecar.connect(build_head(f"GET / HTTP/{version}", "Host: localhost"))
    server = await upstream.accept()
    await server.read_message()
    server.send(build_head("HTTP/1.1 200 OK"))
    reply = await client.read_head()
    server.reset()
    with pytest.raises((ConnectionResetError, asyncio.IncompleteReadError)):
        await (client.read_to_end() if version == "1.0" else client.read_body(reply))


async def test_shutdown_aborts_close_delimited_body(sidecar, upstream, collector):
    client = await sidecar.connect(build_head("GET / HTTP/1.0"))
    (await upstream.accept()).send(build_chunked_head())
    await client.read_head()
    await sidecar.stop()
    with pytest.raises(ConnectionResetError):
        await client.read_to_end()
    assert (await collector.get_only_span())["error.type"] == "shutdown"


@pytest.mark.parametrize(
    "response_prefix", [b"", build_chunked_head(EVENTS) + encode_chunks(TWO_EVENTS)], ids=bool
)
async def test_client_disconnect_closes_upstream_connection(
    sidecar, upstream, collector, response_prefix
):
    client = await sidecar.connect(build_chat_request())
    server = await upstream.accept()
    await server.read_message()
    server.send(response_prefix)
    await client.read(len(response_prefix))
    client.close()
    assert await server.is_disconnected()
    assert (await collector.get_only_span())["error.type"] == "client_disconnected"
    assert await sidecar.get_metric_total("modeltap_open_calls") == 0


async def test_partial_upload_is_not_terminated_as_complete(sidecar, upstream):
    client = await sidecar.connect(
        build_head("POST / HTTP/1.1", "Host: localhost", "Transfer-Encoding: chunked")
    )
    client.send(encode_chunks(b"half"))
    server = await upstream.accept()
    await server.read_head()
    assert await server.read_chunk() == b"half"
    client.close()
    assert await server.is_disconnected()


@pytest.mark.parametrize("response_started", [False, True])
async def test_malformed_chunked_upload_is_rejected(sidecar, upstream, collector, response_started):
    client = await sidecar.connect(
        build_head("POST / HTTP/1.1", "Host: localhost", "Transfer-Encoding: chunked")
    )
    client.send(encode_chunks(b"half"))
    server = await upstream.accept()
    await server.read_head()
    assert await server.read_chunk() == b"half"
    if response_started:
        server.send(build_chunked_head())
        await client.read_head()
    client.send(b"not a chunk\r\n")
    if not response_started:
        reply = await client.read_message()
        assert (reply.status, reply.json()["error"]["type"]) == (400, "malformed_request")
    assert await client.is_disconnected()
    assert await server.is_disconnected()
    assert (await collector.get_only_span())["error.type"] == "malformed_request"


async def test_malformed_pipelined_request_does_not_affect_previous_request(sidecar, upstream):
    client = await sidecar.connect(build_chat_request())
    server = await upstream.accept()
    await server.read_message()
    client.send(b"not a request\r\n")
    await sidecar.request_admin("GET /healthz")  # a round trip, after which the sidecar has read it
    server.send(build_chat_response())
    assert [(await client.read_message()).status for _ in range(2)] == [200, 400]


async def test_disconnect_after_last_event_is_not_an_error(sidecar, upstream, collector):
    client, server = await begin_stream(sidecar, upstream)
    server.send(encode_chunks(body := TWO_EVENTS + encode_sse(build_chunk(finish="stop")) + DONE))
    await client.read_chunks(len(body))
    client.close()
    span = await collector.get_only_span()
    assert (span.get("error.type"), span["modeltap.shape.chars"]) == (None, 6)


async def test_refused_connection_returns_502(start_sidecar, collector):
    with reserve_closed_port() as url:
        reply = await (await start_sidecar(url)).send_request(build_chat_request())
    assert (reply.status, reply.json()["error"]["type"]) == (502, "upstream_unreachable")
    span = await collector.get_only_span()
    assert (span.proto.name, span["error.type"]) == ("chat alias", "upstream_unreachable")


async def test_502_before_continue_closes_connection(start_sidecar):
    expect_request = build_head(
        "POST / HTTP/1.1", "Host: localhost", "Expect: 100-continue", "Content-Length: 4000"
    )
    with reserve_closed_port() as url:
        reply = await (await start_sidecar(url)).send_request(expect_request)
    assert (reply.status, reply.headers.get("connection")) == (502, "close")


@pytest.mark.parametrize(
    ("final_bytes", "error"),
    [
        (b"", "upstream_reset"),
        (b"HTTP/1.1 200", "upstream_reset"),
        (b"220 hi\r\n", "upstream_garbled"),
    ],
)
async def test_post_is_not_retried_when_pooled_connection_closes(
    sidecar, upstream, final_bytes, error
):
    client = await sidecar.connect(build_chat_request())
    server = await upstream.accept()
    await server.read_message()
    server.send(build_chat_response())
    await client.read_message()
    client.send(build_chat_request())
    await server.read_message()
    server.send(final_bytes)
    server.close()
    reply = await client.read_message()
    assert (reply.status, reply.json()["error"]["type"]) == (502, error)
    assert len(upstream.peers) == 1


async def test_each_read_is_forwarded_immediately(sidecar, upstream):
    client, server = await begin_stream(sidecar, upstream)
    for fragment in b"data: half an ev", b"ent\n\n", b":":
        server.send(encode_chunks(fragment))
        assert await client.read_chunks(len(fragment)) == fragment


class AdjustableClockLoop(asyncio.SelectorEventLoop):
    """Uses asyncio's loop, since uvloop's clock cannot be advanced."""

    offset_seconds = 0

    def time(self):
        return super().time() + self.offset_seconds

    async def advance_clock(self, seconds):
        self.offset_seconds += seconds
        await asyncio.sleep(0.05)


def test_call_has_no_read_timeout(state_dir):
    async def run_slow_call(loop):
        async with ScriptedServer() as upstream, run_sidecar_in_process(upstream.url) as sidecar:
            client = await sidecar.connect(build_chat_request())
            server = await upstream.accept()
            await server.read_message()
            for fragment in build_chunked_head(EVENTS), encode_chunks(TWO_EVENTS), LAST_CHUNK:
                await loop.advance_clock(2 * 3600)
                server.send(fragment)
                assert await client.read(len(fragment)) == fragment

    with asyncio.Runner(loop_factory=AdjustableClockLoop) as runner:
        runner.run(run_slow_call(runner.get_loop()))


async def test_connection_reuse_is_delayed_after_stream(sidecar, upstream, monkeypatch):
    """llama.cpp's server closes after each stream without sending `Connection: close`."""
    monkeypatch.setattr("modeltap.receivers.proxy.flow.REUSE_DELAY_SECONDS", 3600)
    client, server = await begin_stream(sidecar, upstream)
    server.send(encode_chunks(TWO_EVENTS) + LAST_CHUNK)
    await client.read_chunks(len(TWO_EVENTS))
    upstream.answer = build_chat_response()
    await sidecar.repeat_request(build_chat_request(), 1)
    assert len(upstream.peers) == 2
