"""Real calls through mitmproxy's layers. They fail if an interface of the adapter changes."""

import asyncio
import ssl

import pytest
import trustme

from modeltap.receivers.proxy.intercept import trust
from tests.support.calls import EVENTS, build_chat_request, build_chat_response
from tests.support.servers import ScriptedServer
from tests.support.wire import (
    LAST_CHUNK,
    build_chunked_head,
    build_head,
    build_request,
    build_response,
    encode_chunks,
    wait_until,
)

pytest.importorskip("mitmproxy")


@pytest.fixture
async def tls_upstream(tmp_path):
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.cert_pem.write_to_path(tmp_path / "upstream.pem")
    ca.issue_cert("127.0.0.1").configure_cert(context)
    async with ScriptedServer(context) as server:
        yield server


@pytest.fixture
async def interceptor(start_sidecar, tls_upstream, tmp_path):
    return await start_sidecar(
        tls_upstream.url,
        intercept=True,
        ca_file=tmp_path / "upstream.pem",
        trust_dir=tmp_path / "trust",
        drain_seconds=5,
    )


@pytest.fixture
async def client(interceptor, tls_upstream, tmp_path):
    """A TLS connection to the upstream, from a client that trusts only the interception CA."""
    peer = await open_tunnel(interceptor, tls_upstream.address)
    context = ssl.create_default_context(cafile=tmp_path / "trust" / trust.CA)
    await peer.writer.start_tls(context, server_hostname="127.0.0.1")
    return peer


async def open_tunnel(interceptor, address):
    peer = await interceptor.connect(build_head(f"CONNECT {address} HTTP/1.1", f"Host: {address}"))
    assert (await peer.read_head()).status == 200
    return peer


async def test_call_is_decrypted_relayed_and_recorded(client, tls_upstream, collector):
    tls_upstream.answer = build_chat_response(model="m-1")
    client.send(request := build_chat_request("Authorization: Bearer KEY"))
    assert await client.read(len(tls_upstream.answer)) == tls_upstream.answer
    (received,) = tls_upstream.requests
    assert received.headers["authorization"] == "Bearer KEY"
    assert received.body == request.partition(b"\r\n\r\n")[2]
    assert (await collector.get_only_span())["gen_ai.response.model"] == "m-1"


async def test_stream_is_forwarded_incrementally_and_drained(interceptor, client, tls_upstream):
    client.send(build_chat_request(stream=True))
    server = await tls_upstream.accept()
    await server.read_message()
    server.send(build_chunked_head(EVENTS) + encode_chunks(event := b"data: {}\n\n"))
    await client.read_head()
    assert await client.read_chunks(len(event)) == event

    shutdown = asyncio.create_task(interceptor.stop())
    await asyncio.sleep(0.05)
    assert not shutdown.done()
    server.send(encode_chunks(event) + LAST_CHUNK)
    assert await client.read_chunks(len(event)) == event
    await shutdown


async def test_absolute_form_request_is_relayed(interceptor, tls_upstream):
    tls_upstream.answer = build_response(body=b"models")
    reply = await interceptor.send_request(build_request(f"GET {tls_upstream.url}/v1/models"))
    assert reply.body == b"models"
    assert tls_upstream.requests[0].line == "GET /v1/models HTTP/1.1"


async def test_origin_form_request_is_rejected(interceptor, tls_upstream):
    request = build_head("GET /v1/models HTTP/1.1", f"Host: {tls_upstream.address}")
    reply = await interceptor.send_request(request)
    assert reply.status == 502
    assert b"cannot be a base URL" in reply.body
    assert not tls_upstream.peers


async def test_other_host_is_tunneled_and_may_send_first(interceptor, upstream):
    client = await open_tunnel(interceptor, upstream.address)
    server = await upstream.accept()
    server.send(b"banner")
    assert await client.read(6) == b"banner"
    client.send(b"reply")
    assert await server.read(5) == b"reply"


async def test_tunnel_uses_outbound_proxy(interceptor, upstream, monkeypatch):
    async with ScriptedServer() as outbound_proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://user:pass@{outbound_proxy.address}")
        client = await open_tunnel(interceptor, upstream.address)
        server = await outbound_proxy.accept()
        connect = await server.read_head()
        assert connect.line == f"CONNECT {upstream.address} HTTP/1.1"
        assert connect.headers["proxy-authorization"] == "Basic dXNlcjpwYXNz"
        server.send(build_head("HTTP/1.1 200 OK") + b"banner")
        assert await client.read(6) == b"banner"
    assert not upstream.peers


async def test_client_without_ca_is_reported(interceptor, tls_upstream, caplog):
    client = await open_tunnel(interceptor, tls_upstream.address)
    with pytest.raises(ssl.SSLCertVerificationError):
        await client.writer.start_tls(ssl.create_default_context(), server_hostname="127.0.0.1")
    await wait_until(lambda: "does it trust the CA?" in caplog.text)
    assert not tls_upstream.peers
