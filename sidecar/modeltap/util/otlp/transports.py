"""Blocking OTLP transports for HTTP and gRPC."""

import http.client
import ssl
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from google.protobuf.message import DecodeError
lazy import grpc  # loading it takes 15 MB
lazy import requests
lazy from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped]

from modeltap.records.errors import InputError
from modeltap.util.otlp.endpoint import COMPRESSION_WINDOW_BITS, Endpoint, get_grpc_compression
from modeltap.util.otlp.observations import PROTOBUF
from modeltap.util.outbound_proxy import get_outbound_proxy
from modeltap.util.tls import create_client_context

MAX_RESPONSE_BYTES = 64 << 10
# The retry policy of a failed batch. The OTLP specification defines the retryable codes.
RETRY, UNAUTHORISED, REFUSED = "retry", "unauthorised", "refused"
TIMED_OUT = "timed_out"  # not retried, since the receiver may have accepted the batch
HTTP_RETRY_POLICIES = dict.fromkeys([429, 502, 503, 504], RETRY) | dict.fromkeys(
    [401, 403], UNAUTHORISED
)
GRPC_RETRY_POLICIES = dict.fromkeys(
    ["UNAUTHENTICATED", "PERMISSION_DENIED"], UNAUTHORISED
) | dict.fromkeys(
    ["CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS"], RETRY
)


class ExportError(Exception):
    def __init__(self, retry_policy: str, reason: str, wait: float = 0) -> None:
        """`wait` is the retry delay, in seconds, that the receiver requested."""
        super().__init__(reason)
        self.retry_policy, self.wait = retry_policy, wait


class Transport(Protocol):
    def export(self, request: bytes) -> bytes:
        """Return the response body, or raise `ExportError`."""

    def close(self) -> None: ...


def create_transport(endpoint: Endpoint) -> Transport:
    if endpoint.grpc_method:
        return GrpcTransport(endpoint)
    if endpoint.allows_proxy and get_outbound_proxy(endpoint.url):
        return ProxiedHttpTransport(endpoint)
    return HttpTransport(endpoint)


class HttpTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._headers = endpoint, _build_http_headers(endpoint)
        url, timeout = endpoint.url, endpoint.timeout_seconds
        self._connection = (
            http.client.HTTPSConnection(
                url.raw_host or "", url.port, timeout=timeout, context=_create_tls_context(endpoint)
            )
            if url.scheme == "https"
            else http.client.HTTPConnection(url.raw_host or "", url.port, timeout=timeout)
        )

    def export(self, request: bytes) -> bytes:
        was_open = self._connection.sock is not None
        target, content = self._endpoint.url.raw_path_qs, _compress_request(request, self._endpoint)
        try:
            self._connection.request("POST", target, content, self._headers)
            response = self._connection.getresponse()
            body = response.read(MAX_RESPONSE_BYTES)
        except (OSError, http.client.HTTPException) as error:
            self.close()  # the next request connects again
            if was_open and not isinstance(error, TimeoutError):
                return self.export(request)  # Collectors and proxies close idle connections
            reason = getattr(error, "strerror", None) or type(error).__name__
            retry_policy = _get_retry_policy(self._endpoint, isinstance(error, TimeoutError))
            raise ExportError(retry_policy, reason) from None
        if not response.isclosed():
            self.close()
        _check_http_status(response.status, response.getheader("retry-after", ""))
        return body

    def close(self) -> None:
        self._connection.close()


class ProxiedHttpTransport:
    """`requests` supports every kind of proxy, at 5 MB and several times the CPU time."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._session = endpoint, requests.Session()
        self._session.headers.update(_build_http_headers(endpoint))
        certificate, key = endpoint.client_certificate_file, endpoint.client_key_file
        self._session.cert = (certificate, key) if certificate and key else certificate

    def export(self, request: bytes) -> bytes:
        endpoint = self._endpoint
        try:
            with self._session.post(
                str(endpoint.url),
                _compress_request(request, endpoint),
                timeout=endpoint.timeout_seconds,
                verify=endpoint.roots_file or True,
                allow_redirects=False,
                stream=True,
            ) as response:
                body = next(response.iter_content(MAX_RESPONSE_BYTES), b"")
        except OSError as error:  # its text could contain the proxy's password
            retry_policy = _get_retry_policy(endpoint, isinstance(error, requests.Timeout))
            raise ExportError(retry_policy, type(error).__name__) from None
        _check_http_status(response.status_code, response.headers.get("retry-after", ""))
        return body

    def close(self) -> None:
        self._session.close()


class GrpcTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        target = endpoint.grpc_target or f"{endpoint.url.host_subcomponent}:{endpoint.url.port}"
        options = [
            ("grpc.enable_http_proxy", int(endpoint.allows_proxy)),
            # The default backoff delays reconnecting to a restarted receiver by up to two minutes.
            ("grpc.max_reconnect_backoff_ms", 2000),
            ("grpc.dns_min_time_between_resolutions_ms", 2000),
        ]
        compression = get_grpc_compression(endpoint.compression)
        if endpoint.url.scheme == "https":
            credentials = grpc.ssl_channel_credentials(
                _read_grpc_roots(endpoint),
                _read_file(endpoint.client_key_file),
                _read_file(endpoint.client_certificate_file),
            )
            self._channel = grpc.secure_channel(target, credentials, options, compression)
        else:
            self._channel = grpc.insecure_channel(target, options, compression)

    def export(self, request: bytes) -> bytes:
        endpoint = self._endpoint
        call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(
            endpoint.grpc_method
        )
        try:
            return call(request, endpoint.timeout_seconds, tuple(endpoint.headers.items()))
        except grpc.RpcError as error:
            code, wait = error.code().name, _parse_retry_delay(error.trailing_metadata() or ())
            # Without a retry delay, this code means that the request is too large.
            is_transient = code == "RESOURCE_EXHAUSTED" and wait is not None
            retry_policy = RETRY if is_transient else GRPC_RETRY_POLICIES.get(code, REFUSED)
            if retry_policy == RETRY:
                retry_policy = _get_retry_policy(endpoint, code == "DEADLINE_EXCEEDED")
            raise ExportError(retry_policy, f"gRPC {code}", wait or 0) from None

    def close(self) -> None:
        self._channel.close()


def _get_retry_policy(endpoint: Endpoint, is_timeout: bool) -> str:
    """Return the policy for a transient failure."""
    return TIMED_OUT if is_timeout and not endpoint.retries_timeouts else RETRY


def _build_http_headers(endpoint: Endpoint) -> dict[str, str]:
    headers = {"content-type": PROTOBUF, "user-agent": "modeltap", **endpoint.headers}
    if endpoint.compression:
        headers["content-encoding"] = endpoint.compression
    return headers


def _compress_request(request: bytes, endpoint: Endpoint) -> bytes:
    window_bits = COMPRESSION_WINDOW_BITS.get(endpoint.compression)
    return zlib.compress(request, wbits=window_bits) if window_bits else request


def _check_http_status(status: int, retry_after: str) -> None:
    if not 200 <= status < 300:
        seconds = float(retry_after) if retry_after.isdecimal() else 0
        raise ExportError(HTTP_RETRY_POLICIES.get(status, REFUSED), f"HTTP {status}", seconds)


def _create_tls_context(endpoint: Endpoint) -> ssl.SSLContext:
    try:
        if not endpoint.roots_file:
            context = create_client_context(endpoint.ca_file)
        elif Path(endpoint.roots_file).is_dir():  # REQUESTS_CA_BUNDLE may name one
            context = ssl.create_default_context(capath=endpoint.roots_file)
        else:
            context = ssl.create_default_context(cafile=endpoint.roots_file)
        if endpoint.client_certificate_file:
            context.load_cert_chain(endpoint.client_certificate_file, endpoint.client_key_file)
    except OSError as error:
        raise InputError(
            f"cannot load the certificates or key for {endpoint.url.origin()}: {error}"
        ) from None
    return context


def _read_grpc_roots(endpoint: Endpoint) -> bytes | None:
    if endpoint.roots_file:
        return _read_file(endpoint.roots_file)
    roots = create_client_context(endpoint.ca_file).get_ca_certs(binary_form=True)
    return "".join(map(ssl.DER_cert_to_PEM_cert, roots)).encode() or None


def _read_file(path: str | None) -> bytes | None:
    return Path(path).read_bytes() if path else None


def _parse_retry_delay(trailers: Iterable[Any]) -> float | None:
    info = error_details_pb2.RetryInfo()
    with suppress(DecodeError):
        status = status_pb2.Status.FromString(dict(trailers).get("grpc-status-details-bin", b""))
        if any(detail.Unpack(info) for detail in status.details):
            return float(info.retry_delay.ToMilliseconds() / 1000)
    return None
