"""Resolves request paths to upstreams, and pools the connections to them."""

import re
import socket
import ssl
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import aiohttp
from aiohttp import ClientRequest, ClientTimeout, TCPConnector, encode_basic_auth
from aiohttp.connector import AddrInfoType, Connection
from yarl import URL

from modeltap.receivers.proxy.aiohttp_adapter import create_connector
from modeltap.receivers.proxy.aws import Signer, is_signable_host
from modeltap.records import Headers, Server
from modeltap.util.outbound_proxy import get_outbound_proxy
from modeltap.util.tls import create_client_context

# Only connecting has a timeout. The application sets the timeout of a call.
CONNECT_TIMEOUT = ClientTimeout(connect=30)
# Many servers close idle connections after five seconds. A POST that races with that close fails
# and cannot be retried, so the pool closes them first.
IDLE_TIMEOUT_SECONDS = 4
# A model can send nothing for longer than a NAT's idle timeout.
KEEPALIVE_SECONDS = 60
# The Anthropic resources that the Vercel AI SDK requests.
UNVERSIONED_TARGET = re.compile(r"/(messages|files|skills)([/?]|$)")


class UpstreamError(Exception):
    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class Upstream:
    def __init__(self, url: URL, name: str, pool: TCPConnector, tls: ssl.SSLContext) -> None:
        self.server = Server(name, url.host or "", url.port or 0)
        self.base_path = url.raw_path.rstrip("/")
        self.signer: Signer | None = None
        self.url = f"{url.scheme}://{url.host_port_subcomponent}"
        self._pool = pool
        proxy = get_outbound_proxy(url)
        self._destination = ClientRequest("GET", url, ssl=tls, proxy=proxy)
        self.origin = ""  # prefix of the request target
        self.hop_headers = [f"Host: {url.host_port_subcomponent}".encode()]
        if proxy and url.scheme == "http":  # no CONNECT tunnel: use absolute-form targets
            self.origin = str(url.origin())
            if proxy.user:
                credentials = encode_basic_auth(proxy.user, proxy.password or "")
                self.hop_headers.append(f"Proxy-Authorization: {credentials}".encode())

    async def connect(self) -> Connection:
        try:
            return await self._pool.connect(self._destination, [], CONNECT_TIMEOUT)
        except (aiohttp.ClientError, OSError) as error:
            raise _convert_connect_error(error) from None


class Upstreams:
    """The only servers that the relay reaches. /NAME/... selects NAME, and "" is the default."""

    def __init__(
        self, urls: Mapping[str, URL], ca_file: Path | None = None, *, sign_aws: bool = False
    ) -> None:
        tls, signer = create_upstream_context(ca_file), Signer() if sign_aws else None
        self._pool = create_connector(
            limit=0, keepalive_timeout=IDLE_TIMEOUT_SECONDS, socket_factory=_create_keepalive_socket
        )
        # Streams are keyed by host, since a name can be reassigned. The name is appended only to
        # distinguish several base paths on one host.
        url_counts = Counter(url.host_port_subcomponent for url in set(urls.values()))
        self._by_name = {}
        for name, url in urls.items():
            host = url.host_port_subcomponent or ""
            label = host if url_counts[host] == 1 else f"{host}/{name}"
            self._by_name[name] = Upstream(url, label, self._pool, tls)
            if is_signable_host(url.host or ""):
                self._by_name[name].signer = signer

    def __str__(self) -> str:
        return ", ".join(f"/{name}" for name in self._by_name)

    def resolve_target(self, target: str, headers: Headers) -> tuple[Upstream, str] | None:
        """Return the upstream for `target` (path and query), and the target to send to it."""
        if not target.startswith("/"):
            return None
        name = target[1:].partition("/")[0].partition("?")[0]
        if name and (upstream := self._by_name.get(name)):
            target = target[1 + len(name) :]
        elif not (upstream := self._by_name.get("")):
            return None
        if "anthropic-version" in headers:
            target = _normalize_anthropic_target(upstream.base_path, target)
        target = upstream.base_path + target
        return upstream, target if target.startswith("/") else f"/{target}"

    async def close(self) -> None:
        await self._pool.close()


def _normalize_anthropic_target(base_path: str, target: str) -> str:
    """Anthropic's SDKs append /v1 to a base URL, and the Vercel AI SDK expects it in the URL.

    Any other `base_path` may itself map to /v1, so its targets are unchanged.
    """
    if not base_path and UNVERSIONED_TARGET.match(target):
        return f"/v1{target}"
    if base_path.endswith("/v1") and target.startswith("/v1/"):
        return target.removeprefix("/v1")
    return target


def _convert_connect_error(error: Exception) -> UpstreamError:
    """The message omits `error`'s own text, which could contain a URL or a proxy password."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            reason = getattr(error.certificate_error, "verify_message", "")
            return UpstreamError("upstream_tls", f"its certificate is not trusted ({reason})")
        case aiohttp.ClientSSLError():
            return UpstreamError("upstream_tls", "the TLS handshake failed")
        case aiohttp.ClientHttpProxyError():
            return UpstreamError("outbound_proxy", f"the outbound proxy returned {error.status}")
        case aiohttp.ClientProxyConnectionError():
            return UpstreamError("outbound_proxy", "the outbound proxy cannot be reached")
        case aiohttp.ClientConnectorDNSError():
            return UpstreamError("upstream_dns", "its name does not resolve")
        case TimeoutError():
            return UpstreamError("upstream_timeout", "connecting timed out")
        case _:
            return UpstreamError("upstream_unreachable", "it does not accept connections")


def create_upstream_context(ca_file: Path | None) -> ssl.SSLContext:
    context = create_client_context(ca_file)
    context.set_alpn_protocols(["http/1.1"])
    return context


def _create_keepalive_socket(address: AddrInfoType) -> socket.socket:
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if idle_option := getattr(socket, "TCP_KEEPIDLE", None):  # macOS has none
        sock.setsockopt(socket.IPPROTO_TCP, idle_option, KEEPALIVE_SECONDS)
    return sock
