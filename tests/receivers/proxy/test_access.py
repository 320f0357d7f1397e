"""A loopback relay rejects web pages."""

import pytest

from modeltap.receivers.proxy.access import BrowserPolicy
from tests.support.calls import build_chat_response
from tests.support.wire import build_head

UPGRADE_HEADERS = "Connection: Upgrade", "Upgrade: websocket"


@pytest.mark.parametrize(
    ("host", "origin", "expected_header"),
    [
        (None, None, None),
        ("127.0.0.1:8787", "http://localhost:3000", None),
        ("[::1]:8787", "http://[::1]:3000", None),
        ("LOCALHOST", "https://app.localhost", None),
        ("host.docker.internal:8787", None, None),
        ("relay.example:8787", "https://APP.example:8443", None),
        ("page.example:8787", None, "Host"),
        ("localhost.page.example", None, "Host"),
        ("[", None, "Host"),
        ("localhost", "https://page.example", "Origin"),
        ("localhost", "http://203.0.113.5", "Origin"),
        ("localhost", "http://127.0.0.1.page.example", "Origin"),
        ("localhost", "null", "Origin"),
        ("localhost", "", "Origin"),
    ],
)
def test_foreign_header_is_identified(host, origin, expected_header):
    policy = BrowserPolicy(["relay.example", "https://app.example"])
    assert policy.find_foreign_header(host, origin) == expected_header
    assert BrowserPolicy(["*"]).find_foreign_header(host, origin) is None


@pytest.mark.parametrize(
    "headers", [["Host: page.example"], ["Host: localhost", "Origin: https://page.example"]]
)
async def test_foreign_request_is_relayed_only_if_allowed(start_sidecar, upstream, headers):
    upstream.answer = build_chat_response()
    post = build_head("POST /api/chat HTTP/1.1", *headers, "Content-Length: 0")
    sidecar = await start_sidecar(upstream.url)
    for request in post, build_head("GET /v1/responses HTTP/1.1", *headers, *UPGRADE_HEADERS):
        response = await sidecar.send_request(request)
        assert response.status == 403
        assert "allowed_hosts" in response.json()["message"]
    assert not upstream.requests
    await sidecar.stop()
    sidecar = await start_sidecar(upstream.url, allowed_hosts=("page.example",))
    assert (await sidecar.send_request(post)).status == 200
