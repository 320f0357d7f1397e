"""Forwards a request to the upstream."""

import asyncio
from collections.abc import Callable
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError, StreamWriter

from modeltap.pipeline.hooks import PinResolver
from modeltap.receivers.proxy.aiohttp_adapter import UpstreamConnection
from modeltap.receivers.proxy.capture import Capture, MemoryBudget
from modeltap.receivers.proxy.errors import MalformedUploadError, RequestRejectedError
from modeltap.receivers.proxy.headers import CHUNKED, WEBSOCKET, serialize_head
from modeltap.receivers.proxy.pinning import OutgoingRequest, apply_pin, is_pinnable
from modeltap.receivers.proxy.upstream import Upstream


class Upload:
    def __init__(
        self, request: web.BaseRequest, upstream: Upstream, target: str, budget: MemoryBudget
    ) -> None:
        self.capture = Capture(budget)
        self.capture.check_content_length(request.headers.get("content-length"))
        self.outgoing = OutgoingRequest(target, request.raw_headers, [])
        self.rewriter: Callable[[OutgoingRequest], OutgoingRequest] | None = None  # set by a hook
        self._request, self._upstream = request, upstream

    async def rewrite_request(self, pin_resolver: PinResolver | None) -> None:
        """Apply the hook's rewriter, the pin and the signature. Each needs the complete body."""
        request, signer, target = self._request, self._upstream.signer, self.outgoing.target
        scope = signer.get_scope(request) if signer else None
        if pin_resolver and not is_pinnable(request, target, will_be_signed=bool(scope)):
            pin_resolver = None
        if not (pin_resolver or scope or self.rewriter):
            return
        headers = [header for header in request.raw_headers if header[0].lower() != b"expect"]
        self.outgoing = OutgoingRequest(target, headers, await self._buffer_body())
        if self.rewriter and self.capture.is_complete:
            self.outgoing = self.rewriter(self.outgoing)
        if pin_resolver and self.capture.is_complete:
            resolve_snapshot = partial(pin_resolver, self._upstream.server.host)
            self.outgoing = await apply_pin(request, self.outgoing, resolve_snapshot)
        if signer and scope:
            if not self.capture.is_complete:
                reason = "the request body exceeds modeltap's buffer limit for signing"
                raise RequestRejectedError(413, "aws_too_large", reason)
            outgoing, url = self.outgoing, self._upstream.url + self.outgoing.target
            signed = await signer.sign_request(
                request.method, url, outgoing.headers, outgoing.buffered_chunks, scope
            )
            self.outgoing = outgoing._replace(headers=signed)

    def capture_buffered_body(self) -> None:
        """Capture a fully received body, so that a connect failure is attributed to its model."""
        if self._request.content.is_eof():
            self.capture.add(self._request.content.read_nowait())

    def start(self, upstream: UpstreamConnection) -> asyncio.Task[None] | None:
        """Send the head. An incomplete body is sent by a task: the upstream may respond early."""
        request, (target, headers, buffered_chunks, _) = self._request, self.outgoing
        hop_headers = self._upstream.hop_headers.copy()
        if chunked := "transfer-encoding" in request.headers:
            hop_headers.append(CHUNKED)
        if request.headers.get("upgrade", "").lower() == "websocket":
            hop_headers += WEBSOCKET
        start_line = f"{request.method} {self._upstream.origin}{target} HTTP/1.1"
        head_bytes = serialize_head(
            start_line, headers, request.headers.get("connection", ""), hop_headers
        )
        if chunked or not request.content.is_eof():
            upstream.send([head_bytes])
            return asyncio.create_task(self._send_body(upstream, chunked=chunked))
        remaining = request.content.read_nowait()
        upstream.send([head_bytes, *buffered_chunks, remaining])  # one write, one wake-up
        self.capture.add(remaining)
        return None

    async def _buffer_body(self) -> list[bytes]:
        """Read the body until it ends or exceeds the capture's limits."""
        buffered_chunks = []
        if self._request.headers.get("expect", "").lower() == "100-continue":
            await self._request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            while self.capture.is_complete and (chunk := await self._request.content.readany()):
                self.capture.add(chunk)
                buffered_chunks.append(chunk)
        except web.RequestPayloadError, HttpProcessingError:
            raise MalformedUploadError from None
        return buffered_chunks

    async def _send_body(self, upstream: UpstreamConnection, *, chunked: bool) -> None:
        body, writer = self._request.content, StreamWriter(upstream, asyncio.get_running_loop())
        writer.chunked = chunked
        try:
            for chunk in self.outgoing.buffered_chunks:
                await writer.write(chunk, drain=False)
            while not body.at_eof():
                chunk = await body.readany()
                self.capture.add(chunk)
                await writer.write(chunk)
            await writer.write_eof()
        except ConnectionError:
            pass  # the response, or its absence, reports why the upstream closed
        except web.RequestPayloadError, HttpProcessingError:
            upstream.set_exception(MalformedUploadError())  # raised where the response is awaited
