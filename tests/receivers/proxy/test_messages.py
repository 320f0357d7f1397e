"""Requests and responses are relayed verbatim."""

import logging

import pytest

from tests.support.calls import build_chat_request, build_chat_response
from tests.support.wire import LAST_CHUNK, build_head, build_request, build_response, encode_chunks

UNUSUAL_HEADERS = [
    "x-Twice: 1",
    "X-OTHER: caf\xe9 \xff",
    "x-Twice: 2",
    "X-Empty: ",
    "X-Long: " + "x" * 30_000,
]


async def test_only_host_header_is_rewritten(sidecar, upstream):
    upstream.answer = build_response()
    sent = build_request("PUT /a?b=1&b=2", *UNUSUAL_HEADERS, "Cookie: a=b", body=bytes(range(256)))
    await sidecar.send_request(sent)
    (received,) = upstream.requests
    assert received.head + received.body == sent.replace(
        b"Host: localhost", f"Host: {upstream.address}".encode()
    )


@pytest.mark.parametrize(
    "sent",
    [
        build_response("200 OK", body=b"no content type, date or server"),
        build_response("299 Tr\xe8s bien", *UNUSUAL_HEADERS, "Set-Cookie: a=1", "Set-Cookie: b=2"),
        build_response("307 Temporary Redirect", "Location: /elsewhere"),
        build_response("429 Too Many Requests", "retry-after: 0", body=b"{}"),
        build_response("503 Service Unavailable"),
    ],
    ids=["bare", "odd", "redirect", "429", "503"],
)
async def test_response_is_relayed_verbatim_without_redirect_or_retry(sidecar, upstream, sent):
    upstream.answer = sent
    replies = [
        await sidecar.send_request(build_chat_request()),
        await sidecar.send_request(build_chat_request()),
    ]
    assert [reply.head + reply.body for reply in replies] == [sent, sent]
    first, second = upstream.requests
    assert first == second


@pytest.mark.parametrize(
    "target",
    ["/model/a%2Fb%3A0/invoke", "/a%2fb:c?x=%7E+%20&&y", "//a/../b/./", "/a?", "/%zz"],
)
async def test_a_target_is_not_requoted(sidecar, upstream, target):
    upstream.answer = build_response()
    await sidecar.send_request(build_request(f"GET {target}"))
    assert upstream.requests[0].line == f"GET {target} HTTP/1.1"


async def test_modeltap_and_hop_by_hop_headers_are_removed(sidecar, upstream, collector):
    upstream.answer = build_response(
        "200 OK", "Keep-Alive: timeout=5", "Connection: x-hop", "X-Hop: 1"
    )
    modeltap_headers = "X-Modeltap-Route: faq", "x-modeltap-anything: 1"
    reply = await sidecar.send_request(
        build_chat_request(
            *modeltap_headers, "Connection: X-Hop, Content-Length", "X-Hop: 1", "TE: gzip"
        )
    )
    assert set(upstream.requests[0].headers) == {"host", "content-type", "content-length"}
    assert set(reply.headers) == {"content-length"}
    assert (await collector.get_only_span())["modeltap.route"] == "faq"


@pytest.mark.parametrize(
    ("method", "sent"),
    [
        ("HEAD", build_head("HTTP/1.1 200 OK", "Content-Length: 5000")),
        ("DELETE", build_head("HTTP/1.1 204 No Content")),
        ("GET", build_head("HTTP/1.1 304 Not Modified", "Content-Length: 5000")),
    ],
)
async def test_connections_are_reusable_after_bodyless_response(sidecar, upstream, method, sent):
    upstream.answer = sent
    client = await sidecar.connect(build_request(f"{method} /a"))
    assert (await client.read_head()).head == sent
    upstream.answer = build_response(body=b"next")
    client.send(build_request("GET /b"))
    assert await client.read(len(upstream.answer)) == upstream.answer
    assert len(upstream.peers) == 1


async def test_chunked_upload_is_forwarded_incrementally(sidecar, upstream):
    client = await sidecar.connect(
        build_request("POST /files", "Transfer-Encoding: chunked") + encode_chunks(b"a")
    )
    server = await upstream.accept()
    assert (await server.read_head()).headers["transfer-encoding"] == "chunked"
    assert await server.read_chunk() == b"a"
    client.send(encode_chunks(b"b") + LAST_CHUNK)
    assert [await server.read_chunk(), await server.read_chunk()] == [b"b", b""]


@pytest.mark.parametrize("fragments", [[], [b"all ", b"at once"]])
async def test_chunked_upload_in_single_read_is_terminated(sidecar, upstream, fragments):
    upstream.answer = build_response()
    await sidecar.send_request(
        build_request("POST /", "Transfer-Encoding: chunked")
        + encode_chunks(*fragments)
        + LAST_CHUNK
    )
    assert upstream.requests[0].body == b"".join(fragments)


async def test_continue_response_comes_from_upstream(sidecar, upstream):
    client = await sidecar.connect(
        build_request("POST /", "Expect: 100-continue", "Content-Length: 4")
    )
    server = await upstream.accept()
    assert (await server.read_head()).headers["expect"] == "100-continue"
    server.send(interim_response := build_head("HTTP/1.1 100 Go On"))
    assert (await client.read_head()).head == interim_response
    client.send(b"body")
    assert await server.read(4) == b"body"
    server.send(build_response(body=b"done"))
    assert (await client.read_message()).body == b"done"


async def test_error_before_continue_closes_connection(sidecar, upstream):
    """Otherwise the client's next request would be parsed as the body that it never sent."""
    client = await sidecar.connect(
        build_request("POST /", "Expect: 100-continue", "Content-Length: 4000")
    )
    server = await upstream.accept()
    await server.read_head()
    server.send(build_response("401 Unauthorized", "Connection: close"))
    reply = await client.read_message()
    assert (reply.status, reply.headers.get("connection")) == (401, "close")


async def test_early_response_is_forwarded_during_blocked_upload(sidecar, upstream, collector):
    client = await sidecar.connect(build_request("POST /files", body=bytes(20 << 20)))
    server = await upstream.accept()
    await server.read_head()
    server.send(build_response("413 Too Large", body=b"too large"))
    reply = await client.read_message()
    assert (reply.status, reply.body) == (413, b"too large")
    assert (await collector.get_only_span())["error.type"] == "413"


async def test_http_1_0_response_is_not_chunked(sidecar, upstream):
    upstream.answer = build_head("HTTP/1.1 200 OK", "Transfer-Encoding: chunked")
    upstream.answer += encode_chunks(b"one ", b"two") + LAST_CHUNK
    client = await sidecar.connect(build_head("GET / HTTP/1.0", "Connection: keep-alive"))
    assert (
        await client.read_to_end()
        == build_head("HTTP/1.1 200 OK", "Connection: close") + b"one two"
    )


async def test_close_delimited_body_is_relayed(sidecar, upstream, collector):
    client = await sidecar.connect(build_chat_request())
    server = await upstream.accept()
    await server.read_message()
    body = build_chat_response().partition(b"\r\n\r\n")[2]
    server.send(build_head("HTTP/1.0 200 OK") + body)
    server.close()
    assert (await client.read_message()).body == body
    assert "error.type" not in await collector.get_only_span()


async def test_h2c_upgrade_is_ignored(sidecar, upstream):
    upstream.answer = build_chat_response()
    upgrade_headers = (
        "Connection: Upgrade, HTTP2-Settings",
        "Upgrade: h2c",
        "HTTP2-Settings: AAEAAEAAAAIAAAAB",
    )
    client = await sidecar.connect()
    for _ in range(2):
        client.send(build_chat_request(*upgrade_headers))
        assert (await client.read_message()).status == 200
        received = upstream.requests.pop()
        assert received.json()["model"] == "alias"
        assert set(received.headers) == {"host", "content-type", "content-length"}


@pytest.mark.parametrize(
    "sent",
    [
        b"POST /v1?key=SECRET HTTP/9\r\n\r\n",
        build_request("GET /", "Authorization: SECRET\x01"),
        build_request("GET /", "Bad Name: SECRET"),
        build_request("GET /", "X-Api-Key: SECRET" + "x" * 70_000),
        build_request("POST /?key=SECRET", "Content-Length: 3", "Transfer-Encoding: chunked"),
    ],
    ids=["version", "control character", "name", "too long", "two lengths"],
)
async def test_malformed_request_is_rejected_and_not_logged(sidecar, upstream, caplog, sent):
    caplog.set_level(logging.DEBUG)
    assert (await sidecar.send_request(sent)).status == 400
    assert (
        await sidecar.send_request(sent[:1000] + b"\x01\r\n\r\n", to=sidecar.admin_url)
    ).status == 400
    assert "SECRET" not in caplog.text
    assert not upstream.peers
