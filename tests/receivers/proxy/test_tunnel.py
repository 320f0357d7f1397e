"""WebSocket bytes are relayed unchanged."""

import asyncio
import random

import pytest

from tests.support.wire import build_head, build_request, build_response

UPGRADE = "Connection: Upgrade", "Upgrade: websocket"
UPGRADE_REQUEST = build_request("GET /v1/realtime", *UPGRADE, "Sec-WebSocket-Key: a2V5")
UPGRADE_RESPONSE = build_head(
    "HTTP/1.1 101 Switching Protocols", *UPGRADE, "Sec-WebSocket-Accept: b2s="
)


@pytest.fixture
async def peers(sidecar, upstream):
    client = await sidecar.connect(UPGRADE_REQUEST)
    server = await upstream.accept()
    upgrade_request = await server.read_head()
    assert upgrade_request.head == UPGRADE_REQUEST.replace(
        b"Host: localhost", f"Host: {upstream.address}".encode()
    )
    server.send(UPGRADE_RESPONSE + b"greeting")
    assert await client.read(len(UPGRADE_RESPONSE) + 8) == UPGRADE_RESPONSE + b"greeting"
    return client, server


async def test_tunnel_is_full_duplex(peers):
    client, server = peers
    upload, download = random.Random(1).randbytes(8 << 20), random.Random(2).randbytes(8 << 20)
    client.send(upload)
    server.send(download)
    assert await asyncio.gather(server.read(len(upload)), client.read(len(download))) == [
        upload,
        download,
    ]


@pytest.mark.parametrize("size", [10, 12 << 20])
@pytest.mark.parametrize("closing_index", [0, 1], ids=["client", "upstream"])
async def test_pending_bytes_are_delivered_before_close(peers, collector, closing_index, size):
    peers[closing_index].send(bytes(size))
    peers[closing_index].close()
    assert len(await peers[1 - closing_index].read_slowly()) == size
    span = await collector.get_only_span()
    assert (span["http.response.status_code"], span.get("error.type")) == (101, None)


async def test_connection_is_reusable_after_rejected_upgrade(sidecar, upstream):
    upstream.answer = build_response("403 Forbidden", body=b"no")
    client = await sidecar.connect(UPGRADE_REQUEST)
    assert (await client.read_message()).body == b"no"
    upstream.answer = build_response(body=b"yes")
    client.send(build_request("GET /v1/models"))
    assert (await client.read_message()).body == b"yes"
