"""The relay's HTTP server. It submits each call to the sink exactly once, however it ends."""

import asyncio
import socket

from aiohttp import web

from modeltap.pipeline.hooks import RelayHooks, RequestHook
from modeltap.receivers.proxy.access import BrowserPolicy
from modeltap.receivers.proxy.aiohttp_adapter import Server
from modeltap.receivers.proxy.buffered_flow import BufferedFlow
from modeltap.receivers.proxy.capture import MemoryBudget
from modeltap.receivers.proxy.errors import MalformedUploadError, RequestRejectedError
from modeltap.receivers.proxy.flow import ProxyFlow
from modeltap.receivers.proxy.headers import MAX_HEADER_BYTES, MAX_HEADERS
from modeltap.receivers.proxy.upstream import Upstream, UpstreamError, Upstreams
from modeltap.records import CLIENT_DISCONNECTED, Exchange
from modeltap.records.exchange import ExchangeSink
from modeltap.util.listeners import SILENT_LOGGER
lazy from modeltap.receivers.proxy.responses import WebSocketCapture

BACKLOG = 2048


class Relay:
    def __init__(
        self, upstreams: Upstreams, sink: ExchangeSink, browser_policy: BrowserPolicy | None = None
    ) -> None:
        self._upstreams, self._sink, self._browser_policy = upstreams, sink, browser_policy
        self._budget = MemoryBudget()
        self._websocket_budget = MemoryBudget()  # used on the analysis thread
        self._flows: set[ProxyFlow] = set()
        self.draining = self._closing = False
        self.hooks = RelayHooks()
        self._server = Server(
            self._handle_request,
            handler_cancellation=True,  # a client disconnect cancels the upstream call
            auto_decompress=False,
            access_log=None,
            logger=SILENT_LOGGER,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADERS,
        )

    @property
    def open_calls(self) -> int:
        return len(self._flows)

    async def start(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(self._server, sock=listener, backlog=BACKLOG)

    async def drain(self) -> None:
        """Stop accepting connections, and wait until every open call is completely sent."""
        self._listener.close()
        self.draining = True
        while self._flows or self._has_unsent_data():  # noqa: ASYNC110 - a write buffer signals no event
            await asyncio.sleep(0.02)

    async def close(self) -> None:
        """Abort all open calls and connections."""
        self._closing = True
        self._listener.close()
        for flow in self._flows:
            flow.download.abort_response()
        for connection in self._server.connections:
            if connection.transport:
                connection.transport.abort()
        await self.drain()

    def _has_unsent_data(self) -> bool:
        transports = (connection.transport for connection in self._server.connections)
        return any(transport and transport.get_write_buffer_size() for transport in transports)

    async def _handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        headers, policy = request.headers, self._browser_policy
        if (
            policy
            and (header := policy.find_foreign_header(headers.get("Host"), headers.get("Origin")))
            and request.raw_path.startswith("/")  # a forward proxy request gets 404
        ):
            message = f"modeltap is on loopback, and this {header} is not local or in allowed_hosts"
            return _build_error_response(403, "foreign_host", message)
        if not (resolved := self._upstreams.resolve_target(request.raw_path, headers)):
            message = f"modeltap has no upstream for this path. It relays {self._upstreams}"
            return _build_error_response(404, "no_upstream", message)
        upstream, target = resolved
        hook = self._create_hook(request, upstream, target) if self.hooks.factories else None
        flow_arguments = request, upstream, target, self._budget, self._create_websocket_capture
        flow = (
            BufferedFlow(hook, *flow_arguments)
            if hook and hook.buffers_response
            else ProxyFlow(*flow_arguments)
        )
        download = flow.download
        download.keep_alive &= not self.draining
        self._flows.add(flow)
        failure = "relay_error"
        try:
            await flow.run(self.hooks.pin_resolver)
            failure = ""
        except asyncio.CancelledError, ConnectionError:
            is_websocket = download.status == 101  # a disconnect is its normal end
            failure = "shutdown" if self._closing else "" if is_websocket else CLIENT_DISCONNECTED
            raise
        except UpstreamError as error:
            failure = error.code
            if not download.status:
                message = f"modeltap got no response from {upstream.server.name}: {error}"
                return _build_error_response(502, error.code, message)
            download.abort_response()
        except RequestRejectedError as error:
            failure = error.code
            return _build_error_response(error.status, error.code, str(error))
        except MalformedUploadError:
            failure = "malformed_request"
            if not download.status:
                return _build_error_response(
                    400, failure, "the request's body is not valid chunked encoding"
                )
            download.abort_response()
        except Exception:
            if not download.status:
                raise
            download.abort_response()  # otherwise aiohttp writes its error page into the body
        finally:
            self._flows.remove(flow)
            if flow.websocket_capture:
                flow.websocket_capture.finish_session(
                    flow.finish_exchange(failure), client_left=download.client_left
                )
            else:
                exchange = flow.finish_exchange(failure)
                self._sink(hook.finalize_exchange(exchange) if hook else exchange)
        return _AlreadySent(keep_alive=download.keep_alive)

    def _create_hook(
        self, request: web.BaseRequest, upstream: Upstream, target: str
    ) -> RequestHook | None:
        path = target.partition("?")[0]
        return self.hooks.create_hook(request.method, path, request.headers)

    def _create_websocket_capture(self, handshake: Exchange) -> WebSocketCapture | None:
        if not handshake.path.removesuffix("/").endswith("/responses"):
            return None
        return WebSocketCapture(handshake, self._websocket_budget, self._sink)


class _AlreadySent(web.StreamResponse):
    """The response is already written. This only tells aiohttp whether to keep the connection."""

    def __init__(self, *, keep_alive: bool) -> None:
        self._is_reusable = keep_alive

    @property
    def keep_alive(self) -> bool:
        return self._is_reusable

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        pass


def _build_error_response(status: int, code: str, message: str) -> web.Response:
    """Build an error in the format that the Anthropic, OpenAI and AWS SDKs all display."""
    error = {"type": code, "message": message}
    response = web.json_response(
        {"type": "error", "error": error, "message": message}, status=status
    )
    response.force_close()  # the request's body may be unsent or unread
    return response
