"""The OTEL_EXPORTER_OTLP_* variables configure the transports as they do the SDK's exporters."""

import asyncio
import gzip
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from tempfile import TemporaryDirectory

import grpc
import pytest
import trustme
from msgspec.structs import replace

from modeltap.util.otlp.environment import get_endpoint
from modeltap.util.otlp.transports import TIMED_OUT, ExportError, create_transport
from tests.support.servers import ScriptedServer, reserve_closed_port
from tests.support.wire import build_response


@pytest.fixture
def configure_endpoint(monkeypatch):
    def configure_endpoint(**variables):
        monkeypatch.setenv("OTEL_TRACES_EXPORTER", "otlp")
        for name, value in variables.items():
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", str(value))
        return get_endpoint("TRACES", "/v1/traces", "/Service/Export")

    return configure_endpoint


async def send_export(endpoint):
    with closing(create_transport(endpoint)) as transport:
        return await asyncio.to_thread(transport.export, b"spans")


@pytest.mark.parametrize(
    ("variables", "expected_url", "is_grpc"),
    [
        ({}, "http://localhost:4318/v1/traces", False),
        ({"ENDPOINT": "https://a/otlp/"}, "https://a/otlp/v1/traces", False),
        ({"ENDPOINT": "http://a", "TRACES_ENDPOINT": "http://b/x?y=1"}, "http://b/x?y=1", False),
        ({"PROTOCOL": "grpc"}, "http://localhost:4317", True),
        ({"ENDPOINT": "a:4317"}, "https://a:4317", True),
        ({"ENDPOINT": "a:4317", "INSECURE": "true"}, "http://a:4317", True),
        ({"ENDPOINT": "http://a:4317", "TRACES_INSECURE": "false"}, "https://a:4317", True),
        ({"ENDPOINT": "https://a:4317", "INSECURE": "true"}, "https://a:4317", True),
    ],
)
def test_endpoint_url(configure_endpoint, variables, expected_url, is_grpc):
    endpoint = configure_endpoint(**variables)
    assert (str(endpoint.url), bool(endpoint.grpc_method)) == (expected_url, is_grpc)


def test_unusable_optional_values_get_their_defaults(configure_endpoint, monkeypatch, caplog):
    monkeypatch.delenv("CURL_CA_BUNDLE", raising=False)
    default_endpoint = configure_endpoint()
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "no-such-file.pem")
    endpoint = configure_endpoint(COMPRESSION="zstd", TIMEOUT="soon")
    assert endpoint == replace(default_endpoint, roots_file=None)
    assert len(caplog.records) == 2


@pytest.mark.parametrize("is_proxied", [False, True])
async def test_headers_and_compression(configure_endpoint, monkeypatch, is_proxied):
    async with ScriptedServer() as server:
        server.answer = build_response()
        with reserve_closed_port() as closed_url:
            if is_proxied:
                monkeypatch.setenv("http_proxy", server.url)
                monkeypatch.setenv("no_proxy", "example.com")
            url = closed_url if is_proxied else server.url
            variables = {"HEADERS": "X-Key=a%20b,x-team=c", "COMPRESSION": "gzip"}
            await send_export(configure_endpoint(ENDPOINT=url, **variables))
    (request,) = server.requests
    assert request.line.split()[1] == f"{url if is_proxied else ''}/v1/traces"
    headers = [request.headers[name] for name in ("x-key", "x-team", "content-encoding")]
    assert (headers, gzip.decompress(request.body)) == (["a b", "c", "gzip"], b"spans")


@pytest.fixture
def mutual_tls(tmp_path):
    """Return an authority, and the variables of a client that it has issued a certificate to."""
    authority = trustme.CA()
    client = authority.issue_cert("client.example.com")
    blobs = {
        "CERTIFICATE": authority.cert_pem,
        "CLIENT_CERTIFICATE": client.cert_chain_pems[0],
        "CLIENT_KEY": client.private_key_pem,
    }
    for name, blob in blobs.items():
        blob.write_to_path(tmp_path / name)
    return authority, {name: tmp_path / name for name in blobs}


async def test_mutual_tls_over_http(configure_endpoint, mutual_tls):
    authority, variables = mutual_tls
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    async with ScriptedServer(context) as server:
        server.answer = build_response()
        with pytest.raises(ExportError):
            await send_export(
                configure_endpoint(ENDPOINT=server.url, CERTIFICATE=variables["CERTIFICATE"])
            )
        await send_export(configure_endpoint(**variables))
    assert [request.body for request in server.requests] == [b"spans"]


@contextmanager
def create_grpc_server():
    """Yield a server, not yet started, that responds with the request and its x-key header."""

    def echo_request(request, context):
        return request + dict(context.invocation_metadata()).get("x-key", "").encode()

    methods = {"Export": grpc.unary_unary_rpc_method_handler(echo_request)}
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [grpc.method_handlers_generic_handler("Service", methods)])
        yield server
        server.stop(None)


async def test_mutual_tls_and_headers_over_grpc(configure_endpoint, mutual_tls):
    authority, variables = mutual_tls
    leaf = authority.issue_cert("127.0.0.1")
    key_pair = leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes()
    credentials = grpc.ssl_server_credentials([key_pair], authority.cert_pem.bytes(), True)
    variables |= {"PROTOCOL": "grpc", "HEADERS": "x-key=1", "COMPRESSION": "gzip"}
    with create_grpc_server() as server:
        address = f"127.0.0.1:{server.add_secure_port('127.0.0.1:0', credentials)}"
        server.start()
        assert await send_export(configure_endpoint(ENDPOINT=address, **variables)) == b"spans1"


@pytest.mark.parametrize("prefix", ["unix://", "unix:"])
async def test_grpc_over_a_unix_socket(configure_endpoint, prefix):
    with TemporaryDirectory() as directory, create_grpc_server() as server:  # tmp_path is too long
        server.add_insecure_port(address := f"{prefix}{directory}/otlp")
        server.start()
        endpoint = configure_endpoint(ENDPOINT=address, PROTOCOL="grpc", INSECURE="true")
        assert await send_export(endpoint) == b"spans"


@pytest.mark.parametrize(
    ("variable", "protocol"),
    [
        ("REQUESTS_CA_BUNDLE", "http/protobuf"),
        ("CURL_CA_BUNDLE", "http/protobuf"),
        ("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "grpc"),
    ],
)
def test_roots_variables_of_http_and_grpc(configure_endpoint, monkeypatch, variable, protocol):
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    monkeypatch.setenv(variable, __file__)
    assert configure_endpoint(PROTOCOL=protocol).roots_file == __file__


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
async def test_a_timeout_is_not_retried(configure_endpoint, protocol):
    with socket.create_server(("127.0.0.1", 0)) as listener:  # it never responds
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with pytest.raises(ExportError) as raised:
            await send_export(configure_endpoint(ENDPOINT=url, PROTOCOL=protocol, TIMEOUT=0.05))
    assert raised.value.retry_policy == TIMED_OUT
