"""The phases of one relayed call: connect, `Upload`, `Download`.

This uses aiohttp's connections and parsers directly. `ClientSession` and `StreamResponse` add
headers, requote URLs and retry on a dropped connection, none of which a relay may do.
"""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import cast

import aiohttp
from aiohttp import HttpVersion11, StreamReader, web
from aiohttp.http import HttpProcessingError, RawResponseMessage

from modeltap.pipeline.hooks import PinResolver
from modeltap.receivers.proxy.aiohttp_adapter import UpstreamConnection
from modeltap.receivers.proxy.capture import MemoryBudget
from modeltap.receivers.proxy.download import Download
from modeltap.receivers.proxy.headers import WEBSOCKET
from modeltap.receivers.proxy.tunnel import run_tunnel
from modeltap.receivers.proxy.upload import Upload
from modeltap.receivers.proxy.upstream import Upstream, UpstreamError
from modeltap.records import Exchange
lazy from modeltap.receivers.proxy.responses import WebSocketCapture

# After a stream or an error, some servers (llama.cpp) close without sending `Connection: close`.
# Reuse is delayed until that close would have arrived, or the next request could be lost.
REUSE_DELAY_SECONDS = 0.25


class ProxyFlow:
    def __init__(
        self,
        request: web.BaseRequest,
        upstream: Upstream,
        target: str,
        budget: MemoryBudget,
        create_websocket_capture: Callable[[Exchange], WebSocketCapture | None],
    ) -> None:
        self.upload = Upload(request, upstream, target, budget)
        self.download = Download(request, budget)
        self.websocket_capture: WebSocketCapture | None = None
        self._create_websocket_capture = create_websocket_capture
        self._request, self._upstream, self._target = request, upstream, target
        self._start_time = time.time()

    async def run(self, pin_resolver: PinResolver | None) -> None:
        """Relay the request and its response, then release or close the upstream connection."""
        if pin_resolver or self.upload.rewriter or self._upstream.signer:
            await self.upload.rewrite_request(pin_resolver)
        try:
            connection = await self._upstream.connect()
        except UpstreamError:
            self.upload.capture_buffered_body()
            raise
        upstream, download = cast(UpstreamConnection, connection.protocol), self.download
        upload_task, reusable = None, False
        try:
            upload_task = self.upload.start(upstream)
            await self._receive_response(upstream)
            reusable = not upstream.writing_paused and (upload_task is None or upload_task.done())
        except (aiohttp.ClientError, HttpProcessingError) as error:
            if download.client_left:
                raise ConnectionResetError from None
            if isinstance(error, HttpProcessingError):
                raise UpstreamError("upstream_garbled", "the response is not valid HTTP") from None
            raise UpstreamError("upstream_reset", "the upstream closed the connection") from None
        finally:
            upstream.on_read = None
            if upload_task:
                upload_task.cancel()
            if not reusable:
                upstream.abort()  # close() would wait for unsent data or the TLS shutdown
                connection.close()
            elif download.status >= 400 or "stream" in download.headers.get("content-type", ""):
                asyncio.get_running_loop().call_later(REUSE_DELAY_SECONDS, connection.release)
            else:
                connection.release()

    def finish_exchange(self, failure: str) -> Exchange:
        self.upload.capture.release_budget()
        self.download.capture.release_budget()
        return self._build_exchange(failure)

    def _build_exchange(self, failure: str = "") -> Exchange:
        download = self.download
        return Exchange(
            server=self._upstream.server,
            method=self._request.method,
            path=self._target.partition("?")[0],
            time=self._start_time,
            duration=time.perf_counter() - download.start_time,
            request_headers=self._request.headers,
            request_body=self.upload.capture.get_chunks(),
            status=download.status,
            response_headers=download.headers,
            response_body=download.capture.get_chunks(),
            arrivals=download.arrivals,
            failure=failure,
            pinned_to=self.upload.outgoing.pinned_to,
        )

    async def _receive_response(self, upstream: UpstreamConnection) -> None:
        upstream.expect_response(self._request.method)
        upstream.on_read = partial(self._forward_head_eagerly, upstream)
        response, body = await upstream.read()
        upstream.on_read = None
        while response.code < 200:
            if response.code == 101:
                return await self._relay_websocket(upstream, response)
            if self._request.version == HttpVersion11:
                self.download.send_head(response, [])  # such as 100 Continue
            response, body = await upstream.read()
        return await self._forward_response(upstream, response, body)

    def _forward_head_eagerly(self, upstream: UpstreamConnection) -> None:
        """Runs in the read callback, so that the client does not wait for a task switch."""
        if (message := upstream.peek_response()) and not self.download.client_left:
            upstream.on_read = None
            response, body = message
            if response.code >= 200:
                self.download.forward_head(response, body)

    async def _forward_response(
        self, upstream: UpstreamConnection, response: RawResponseMessage, body: StreamReader
    ) -> None:
        if not self.download.status:
            self.download.forward_head(response, body)
        await self.download.finish_response(upstream, response, body)

    async def _relay_websocket(
        self, upstream: UpstreamConnection, response: RawResponseMessage
    ) -> None:
        self.download.send_head(response, [*WEBSOCKET])
        self.download.status, self.download.keep_alive = response.code, False
        self.websocket_capture = self._create_websocket_capture(self._build_exchange())
        on_chunk = self.websocket_capture.add if self.websocket_capture else lambda *_: None
        await run_tunnel(self._request.protocol, upstream, on_chunk)
