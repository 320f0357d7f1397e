"""A relay that accepts connections as a forward proxy."""

import asyncio
import logging
import socket
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path

from aiohttp import web
from OpenSSL import SSL
from yarl import URL

from modeltap.pipeline.hooks import RequestHook
from modeltap.receivers.proxy import Relay, Upstreams
from modeltap.receivers.proxy.intercept.authority import CertificateAuthority
from modeltap.receivers.proxy.intercept.connection import HTTP1, Connection
from modeltap.receivers.proxy.intercept.hosts import HostMatcher
from modeltap.receivers.proxy.relay import BACKLOG
from modeltap.receivers.proxy.upstream import Upstream, create_upstream_context
from modeltap.records import Headers
from modeltap.records.exchange import DeferredExchanges, Exchange, ExchangeSink
from modeltap.util.addresses import is_loopback

log = logging.getLogger(__name__)

MAX_CERTIFICATES = 256  # LRU cache size; an evicted certificate is issued again
MAX_WARNINGS = 100  # distinct messages, each logged once
# Set before a relay connection is created, and inherited by that connection's tasks.
_upstream: ContextVar[Upstream] = ContextVar("upstream")


class ConnectionUpstreams(Upstreams):
    """Routes a call to its connection's origin, regardless of its path and headers."""

    def __init__(self, roots: Path) -> None:
        super().__init__({})
        self.tls = create_upstream_context(roots)

    def create_upstream(self, origin: URL) -> Upstream:
        return Upstream(origin, origin.host_port_subcomponent or "", self._pool, self.tls)

    def resolve_target(self, target: str, headers: Headers) -> tuple[Upstream, str] | None:
        return (_upstream.get(), target) if target.startswith("/") else None


class Interceptor(Relay):
    def __init__(
        self,
        hosts: HostMatcher,
        authority: CertificateAuthority,
        connection_upstreams: ConnectionUpstreams,
        sink: ExchangeSink,
    ) -> None:
        def submit_if_intercepted(exchange: Exchange | DeferredExchanges) -> bool | None:
            return hosts.matches_address(exchange.server.host, exchange.server.port) and sink(
                exchange
            )

        super().__init__(connection_upstreams, submit_if_intercepted)
        self.hosts, self.connection_upstreams, self._authority = (
            hosts,
            connection_upstreams,
            authority,
        )
        self._connections: set[Connection] = set()
        self._warnings: set[str] = set()
        self.get_server_context = lru_cache(MAX_CERTIFICATES)(self._create_server_context)

    async def start(self, listener: socket.socket) -> None:
        self.tunneling_allowed = is_loopback(listener.getsockname()[0])
        self._listener = await asyncio.start_server(
            self._handle_connection, sock=listener, backlog=BACKLOG
        )

    async def close(self) -> None:
        self._closing = True
        for connection in self._connections:
            connection.abort_connection()
        await super().close()

    async def connect_to_relay(self, origin: URL) -> socket.socket:
        """Return an in-process socket to the relay, whose calls are routed to `origin`."""
        _upstream.set(self.connection_upstreams.create_upstream(origin))
        relay_socket, proxy_socket = socket.socketpair()
        await asyncio.get_running_loop().connect_accepted_socket(self._server, relay_socket)
        return proxy_socket

    def warn_once(self, message: str) -> None:
        if message not in self._warnings and len(self._warnings) < MAX_WARNINGS:
            self._warnings.add(message)
            log.warning("%s", message)

    def _create_hook(
        self, request: web.BaseRequest, upstream: Upstream, target: str
    ) -> RequestHook | None:
        is_intercepted = self.hosts.matches_address(upstream.server.host, upstream.server.port)
        return super()._create_hook(request, upstream, target) if is_intercepted else None

    def _has_unsent_data(self) -> bool:
        return super()._has_unsent_data() or any(
            connection.has_unsent_data() for connection in self._connections
        )

    async def _handle_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._connections.add(connection := Connection(self, reader, writer))
        try:
            await connection.handle_client()
        finally:
            self._connections.remove(connection)

    def _create_server_context(self, host: str, day: int) -> SSL.Context:
        """`day` is part of the cache key, so that a cached certificate never expires."""
        context = SSL.Context(SSL.TLS_SERVER_METHOD)
        context.set_min_proto_version(SSL.TLS1_2_VERSION)
        context.use_certificate(self._authority.issue_certificate(host))
        context.use_privatekey(self._authority.leaf_key)
        context.set_alpn_select_callback(lambda *_: HTTP1)
        return context
