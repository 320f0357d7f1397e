"""The mitmproxy adapter: one client connection to the proxy. No other module imports mitmproxy.

mitmproxy parses CONNECT, terminates TLS and tunnels. Decrypted bytes go to the relay, so calls
have the same rules and limits as any other. No addon is loaded, so there is no log, onboarding
page, flow storage or configuration directory. mitmproxy has no public API for use without addons:
test_interceptor.py exercises each internal interface that is used here.
"""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any, cast

from aiohttp import encode_basic_auth
from mitmproxy import http, tls
from mitmproxy.connection import ConnectionState, Server
from mitmproxy.options import Options
from mitmproxy.proxy import commands, events, layer, layers, tunnel
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.http import HTTPMode
from mitmproxy.proxy.layers.http._events import RequestHeaders
from mitmproxy.proxy.layers.http._upstream_proxy import HttpUpstreamProxy
from mitmproxy.proxy.layers.tls import parse_client_hello
from mitmproxy.proxy.mode_specs import ProxyMode
from mitmproxy.proxy.server import ConnectionIO, LiveConnectionHandler
from OpenSSL import SSL
from yarl import URL

from modeltap.receivers.proxy.headers import MAX_HEADER_BYTES
from modeltap.receivers.proxy.intercept.asyncio_adapter import has_unread_data
from modeltap.receivers.proxy.intercept.hosts import REGIONAL_HOST_PATTERN
from modeltap.receivers.proxy.upstream import CONNECT_TIMEOUT
from modeltap.util.outbound_proxy import get_outbound_proxy
lazy from modeltap.receivers.proxy.intercept.interceptor import Interceptor

HTTP1 = b"http/1.1"
DAY_SECONDS = 86400
MAX_HEAD_BYTES = 16 * MAX_HEADER_BYTES  # for requests to the proxy itself: mitmproxy has no limit
NOT_TUNNELLED = "modeltap is not on loopback, so it reaches only the hosts that it intercepts"
NOT_A_BASE_URL = "with --intercept, modeltap is an HTTPS_PROXY and cannot be a base URL"
PLACEHOLDER_HOST = "modeltap.invalid"  # assigned to a request whose target has no host

# Timeouts are the application's responsibility, so the idle timeout is effectively disabled.
OPTIONS = Options(tcp_timeout=365 * DAY_SECONDS, websocket=False)
OPTIONS.add_option("connection_strategy", str, "lazy", "")
OPTIONS.add_option("validate_inbound_headers", bool, True, "")
OPTIONS.add_option("store_streamed_bodies", bool, False, "")
OPTIONS.add_option("stream_large_bodies", str | None, None, "")
OPTIONS.add_option("body_size_limit", str | None, None, "")
MODE = ProxyMode.parse("regular")


class _ProxyLayer(layers.HttpLayer):  # type: ignore[misc, unused-ignore]
    def event_to_child(self, child: layer.Layer, event: events.Event) -> Any:
        """For an origin-form target, mitmproxy would follow the Host header and loop back here."""
        if isinstance(event, RequestHeaders) and not event.request.host:
            event.request.data.host, event.request.data.port = PLACEHOLDER_HOST, 80
        return super().event_to_child(child, event)


class Connection(LiveConnectionHandler):  # type: ignore[misc, unused-ignore]
    def __init__(
        self, interceptor: Interceptor, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        super().__init__(reader, writer, OPTIONS, MODE)
        self._interceptor, self._writer = interceptor, writer
        self.layer: Any = _ProxyLayer(Context(self.client, OPTIONS), HTTPMode.regular)
        self._relayed_origins: dict[tuple[str, int], URL] = {}  # reached through the relay
        self._outbound_proxy: URL | None = None  # used by this connection's tunnel

    def abort_connection(self) -> None:
        self._writer.transport.abort()

    def has_unsent_data(self) -> bool:
        """Whether response bytes from the relay are still buffered in this connection."""
        if not self._relayed_origins or self._writer.is_closing():
            return False
        return bool(self._writer.transport.get_write_buffer_size()) or any(
            has_unread_data(io.reader, io.writer)
            for connection, io in self.transports.items()
            if connection != self.client
            and isinstance(io.reader, asyncio.StreamReader)
            and isinstance(io.writer, asyncio.StreamWriter)
        )

    def log(self, message: str, level: int = logging.INFO, exc_info: object = None) -> None:
        """mitmproxy's messages can quote a request, so they are never logged."""
        if level >= logging.ERROR:
            self._interceptor.warn_once("an internal error in interception closed a connection")
            self.abort_connection()

    async def drain_writers(self) -> None:
        """Called after every read. The base class also drains the connection that it just read
        from, which deadlocks with a peer that writes before it reads."""
        if len(self.layer.connections[self.client].buf) > MAX_HEAD_BYTES:
            self.abort_connection()
        for io in list(self.transports.values()):
            if io.writer and (io.handler is not asyncio.current_task() or len(self.transports) < 2):
                try:
                    await io.writer.drain()
                except OSError:
                    if io.handler:
                        io.handler.cancel()

    async def handle_hook(self, hook: commands.StartHook) -> None:
        if handler := getattr(self, f"_on_{hook.name}", None):
            try:
                handler(*hook.args())
            except Exception:
                self.log("", logging.ERROR)

    def _on_http_connect(self, flow: http.HTTPFlow) -> None:
        host, port = flow.request.host, flow.request.port
        if self._interceptor.hosts.matches_address(host, port):
            return
        if REGIONAL_HOST_PATTERN.fullmatch(host):
            self._interceptor.warn_once(
                f"calls to {host} are not monitored: add it to intercept_hosts"
            )
        if not self._interceptor.tunneling_allowed:
            flow.response = http.Response.make(403, NOT_TUNNELLED)

    def _on_http_connected(self, flow: http.HTTPFlow) -> None:
        """Open a non-intercepted host's tunnel immediately, since its server may send first."""
        if not self._interceptor.hosts.matches_address(flow.request.host, flow.request.port):
            (stream,) = (
                candidate for candidate in self.layer.streams.values() if candidate.flow is flow
            )
            stream.child_layer = self._build_tunnel(stream.context)

    def _on_next_layer(self, next_layer: layer.NextLayer) -> None:
        """Select the layer from the first bytes sent to an intercepted host."""
        context = next_layer.context
        with suppress(ValueError):  # it is not TLS
            if (hello := parse_client_hello(next_layer.data_client())) is None:  # type: ignore[no-untyped-call, unused-ignore]
                return  # the ClientHello is incomplete
            if not hello.alpn_protocols or HTTP1 in hello.alpn_protocols:
                self._route_to_relay("https", *_get_address(context.server))
                next_layer.layer = layers.ClientTLSLayer(context)
                next_layer.layer.child_layer = layers.TCPLayer(context, ignore=True)
                return
        host = _get_address(context.server)[0]
        self._interceptor.warn_once(
            f"a connection to {host} is not monitored: it is not HTTP/1.1 over TLS"
        )
        next_layer.layer = self._build_tunnel(context)

    def _on_tls_start_client(self, data: tls.TlsData) -> None:
        context = self._interceptor.get_server_context(
            _get_ascii_host(data.context.server), int(time.time() // DAY_SECONDS)
        )
        data.ssl_conn = SSL.Connection(context)
        data.ssl_conn.set_accept_state()

    def _on_tls_failed_client(self, data: tls.TlsData) -> None:
        host = _get_ascii_host(data.context.server)
        self._interceptor.warn_once(
            f"a client of {host} aborted the TLS handshake: does it trust the CA?"
        )

    def _on_requestheaders(self, flow: http.HTTPFlow) -> None:
        """Some clients send an absolute-form target instead of CONNECT, even for https."""
        request = flow.request
        request.stream = True
        if self._interceptor.tunneling_allowed or self._interceptor.hosts.matches_address(
            request.host, request.port
        ):
            self._route_to_relay(request.scheme, request.host, request.port)
        request.scheme = "http"  # the hop to the relay is plaintext

    def _on_responseheaders(self, flow: http.HTTPFlow) -> None:
        cast(http.Response, flow.response).stream = True

    def _on_tcp_message(self, flow: Any) -> None:
        flow.messages.clear()  # after an upgrade, mitmproxy would retain every message

    def _on_http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        if self._outbound_proxy and self._outbound_proxy.user:
            credentials = encode_basic_auth(
                self._outbound_proxy.user, self._outbound_proxy.password or ""
            )
            flow.request.headers["Proxy-Authorization"] = credentials

    def _route_to_relay(self, scheme: str, host: str, port: int) -> None:
        self._relayed_origins[host, port] = URL.build(scheme=scheme, host=host, port=port)

    def _build_tunnel(self, context: Context) -> layer.Layer:
        host, port = _get_address(context.server)
        self._relayed_origins.clear()  # set by requests that preceded CONNECT
        self._outbound_proxy = get_outbound_proxy(URL.build(scheme="https", host=host, port=port))
        stack = tunnel.LayerStack()
        if self._outbound_proxy:
            proxy_address = self._outbound_proxy.host or "", self._outbound_proxy.port or 0
            context.server.via = "http", proxy_address
            stack /= HttpUpstreamProxy.make(context, send_connect=True)
        stack /= layers.TCPLayer(context, ignore=True)
        return stack[0]

    async def open_connection(self, command: commands.OpenConnection) -> None:
        server = command.connection
        try:
            reader, writer = await self._open_stream(*_get_address(server))
        except (OSError, UnicodeError) as error:
            del self.transports[server]
            reason = str(error) if isinstance(error, _ForbiddenError) else "it cannot be reached"
            await self.server_event(events.OpenConnectionCompleted(command, reason))
            return
        server.state, server.timestamp_start = ConnectionState.OPEN, time.time()
        self.transports[server] = ConnectionIO(asyncio.current_task(), reader, writer)
        await self.server_event(events.OpenConnectionCompleted(command, None))
        await self.handle_connection(server)

    async def _open_stream(
        self, host: str, port: int
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if host == PLACEHOLDER_HOST:
            raise _ForbiddenError(NOT_A_BASE_URL)
        if origin := self._relayed_origins.get((host, port)):
            return await asyncio.open_connection(
                sock=await self._interceptor.connect_to_relay(origin)
            )
        if not self._interceptor.tunneling_allowed:
            raise _ForbiddenError(NOT_TUNNELLED)
        use_tls = self._outbound_proxy and self._outbound_proxy.scheme == "https"
        async with asyncio.timeout(CONNECT_TIMEOUT.connect):
            tls_context = self._interceptor.connection_upstreams.tls if use_tls else None
            return await asyncio.open_connection(host, port, ssl=tls_context)


class _ForbiddenError(OSError):
    pass


def _get_address(server: Server) -> tuple[str, int]:
    """In regular proxy mode, mitmproxy sets the address before any hook runs."""
    return cast(tuple[str, int], server.address)


def _get_ascii_host(server: Server) -> str:
    return _get_address(server)[0].encode("idna").decode().lower()
