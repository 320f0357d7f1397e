"""Upstream selection, TLS verification and outbound proxies."""

import ssl

import pytest
import trustme

from modeltap.records.errors import InputError
from tests.support.calls import begin_stream, build_chat_request, build_chat_response
from tests.support.servers import ScriptedServer, reserve_closed_port
from tests.support.wire import (
    LAST_CHUNK,
    build_chunked_head,
    build_head,
    build_request,
    build_response,
    encode_chunks,
)

PROXY_CREDENTIALS = "Basic dXNlcjpwQHNz"  # user:p@ss


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def ca_file(authority, tmp_path):
    authority.cert_pem.write_to_path(path := tmp_path / "ca.pem")
    return path


def create_tls_server(authority, name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    return ScriptedServer(context)


@pytest.fixture
async def tls_upstream(authority):
    async with create_tls_server(authority, "127.0.0.1") as server:
        yield server


@pytest.fixture
async def proxy(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "none")  # otherwise span exports use the proxy
    async with ScriptedServer() as server:
        server.login_url = f"http://user:p%40ss@{server.address}"
        yield server


@pytest.mark.parametrize(
    ("target", "expected_target"),
    [
        ("/a/v1/x?q=1", "/base/v1/x?q=1"),
        ("/a", "/base"),
        ("/b?q=1", "/?q=1"),
        ("/ab/x", "/rest/ab/x"),
        ("/", "/rest/"),
    ],
)
async def test_first_path_segment_selects_upstream(
    start_sidecar, upstream, target, expected_target
):
    upstream.answer = build_response()
    sidecar = await start_sidecar(
        f"a={upstream.url}/base/", f"b={upstream.url}", f"{upstream.url}/rest"
    )
    await sidecar.send_request(build_request(f"GET {target}"))
    assert upstream.requests[0].line == f"GET {expected_target} HTTP/1.1"


async def test_unknown_upstream_error_lists_configured_names(start_sidecar, upstream):
    reply = await (await start_sidecar(f"local={upstream.url}")).send_request(build_chat_request())
    assert reply.status == 404
    assert reply.json()["error"]["message"].endswith("It relays /local")


@pytest.mark.parametrize("line", ["GET http://{}/", "CONNECT {}"])
async def test_relay_rejects_forward_proxy_requests(sidecar, upstream, line):
    async with ScriptedServer() as other:
        assert (await sidecar.send_request(build_request(line.format(other.address)))).status == 404
        assert not other.peers
    assert not upstream.peers


async def test_ca_file_is_trusted(start_sidecar, tls_upstream, ca_file):
    tls_upstream.answer = build_chat_response()
    assert (
        await (await start_sidecar(tls_upstream.url, ca_file=ca_file)).send_request(
            build_chat_request()
        )
    ).status == 200


async def test_ca_file_without_certificates_is_rejected(start_sidecar, tls_upstream):
    with pytest.raises(InputError, match="cannot read certificates"):
        await start_sidecar(tls_upstream.url, ca_file=__file__)


async def test_ssl_cert_file_is_trusted(start_sidecar, tls_upstream, ca_file, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))
    tls_upstream.answer = build_chat_response()
    assert (
        await (await start_sidecar(tls_upstream.url)).send_request(build_chat_request())
    ).status == 200


@pytest.mark.parametrize(("name", "trusted"), [("127.0.0.1", False), ("other.test", True)])
async def test_request_is_not_sent_to_unverified_upstream(
    start_sidecar, authority, ca_file, name, trusted
):
    async with create_tls_server(authority, name) as server:
        sidecar = await start_sidecar(server.url, ca_file=ca_file if trusted else None)
        reply = await sidecar.send_request(build_chat_request())
    assert (reply.status, reply.json()["error"]["type"]) == (502, "upstream_tls")
    assert not server.peers


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
@pytest.mark.parametrize("framing", ["length", "chunks", "close"])
async def test_slow_client_receives_full_body_after_upstream_close(
    start_sidecar, upstream, tls_upstream, ca_file, tls, framing
):
    provider = tls_upstream if tls else upstream
    client = await (await start_sidecar(provider.url, ca_file=ca_file)).connect(
        build_head("GET / HTTP/1.0")
    )
    server = await provider.accept()
    await server.read_message()
    body = bytes(range(256)) * 40_000
    if framing == "length":
        server.send(build_response(body=body))
    elif framing == "chunks":
        fragments = (body[start : start + 1000] for start in range(0, len(body), 1000))
        server.send(build_chunked_head() + encode_chunks(*fragments) + LAST_CHUNK)
    else:
        server.send(build_head("HTTP/1.1 200 OK") + body)
    server.close()
    await client.read_head()
    received = await client.read_slowly()
    assert len(received) == len(body)
    assert received == body


async def test_event_sent_with_tls_close_is_delivered(start_sidecar, tls_upstream, ca_file):
    client, server = await begin_stream(
        await start_sidecar(tls_upstream.url, ca_file=ca_file), tls_upstream
    )
    server.send(encode_chunks(b"last words"))
    server.close()
    assert await client.read_chunk() == b"last words"
    assert await client.is_disconnected()


async def test_https_upstream_uses_connect_tunnel(
    start_sidecar, proxy, authority, ca_file, monkeypatch
):
    monkeypatch.setenv("HTTPS_PROXY", proxy.login_url)
    with reserve_closed_port() as url:  # the proxy also acts as the provider
        sidecar = await start_sidecar(url.replace("http", "https"), ca_file=ca_file)
        client = await sidecar.connect(build_chat_request("Authorization: Bearer KEY"))
        tunnel = await proxy.accept()
    request_message = await tunnel.read_head()
    assert request_message.line == f"CONNECT {url.removeprefix('http://')} HTTP/1.1"
    assert request_message.headers["proxy-authorization"] == PROXY_CREDENTIALS
    assert b"KEY" not in request_message.head

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    tunnel.send(build_head("HTTP/1.1 200 Connection established"))
    await tunnel.writer.start_tls(context)
    tunneled_request = await tunnel.read_message()
    assert tunneled_request.line == "POST /v1/chat/completions HTTP/1.1"
    assert "proxy-authorization" not in tunneled_request.headers
    tunnel.send(build_chat_response())
    assert (await client.read_message()).status == 200


async def test_proxy_error_omits_credentials(start_sidecar, proxy, tls_upstream, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.login_url)
    proxy.answer = build_response("407 Proxy Authentication Required")
    reply = await (await start_sidecar(tls_upstream.url)).send_request(build_chat_request())
    assert reply.status == 502
    assert reply.json()["error"]["message"] == (
        f"modeltap got no response from {tls_upstream.address}: the outbound proxy returned 407"
    )


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
async def test_http_upstream_uses_absolute_form_through_proxy(
    start_sidecar, proxy, upstream, monkeypatch, variable
):
    monkeypatch.setenv(variable, proxy.login_url)
    proxy.answer = build_response()
    await (await start_sidecar(upstream.url)).send_request(build_request("GET /a%2Fb"))
    (request_message,) = proxy.requests
    assert request_message.line == f"GET {upstream.url}/a%2Fb HTTP/1.1"
    assert request_message.headers == {
        "host": upstream.address,
        "proxy-authorization": PROXY_CREDENTIALS,
    }


@pytest.mark.parametrize("no_proxy", ["*", "other.test, 127.0.0.1", "127.0.0.1:{}", "127.0.0.0/8"])
async def test_no_proxy_exempts_an_upstream(start_sidecar, proxy, upstream, monkeypatch, no_proxy):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", no_proxy.format(upstream.port))
    proxy.answer, upstream.answer = build_response(body=b"proxy"), build_response(body=b"direct")
    assert (
        await (await start_sidecar(upstream.url)).send_request(build_chat_request())
    ).body == b"direct"


async def test_socks_proxy_is_rejected(start_sidecar, proxy, upstream, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks5://{proxy.address}")
    with pytest.raises(InputError, match=r"^ALL_PROXY must be an http"):
        await start_sidecar(upstream.url)
