"""Buffers a response until a request hook has inspected it."""

from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp
from aiohttp import StreamReader
from aiohttp.http import HttpProcessingError, RawResponseMessage
from msgspec import structs
from multidict import CIMultiDict, CIMultiDictProxy

from modeltap.pipeline.hooks import PinResolver, RequestHook, RequestRewriter, ResponseOverride
from modeltap.receivers.proxy.aiohttp_adapter import UpstreamConnection
from modeltap.receivers.proxy.errors import RequestRejectedError
from modeltap.receivers.proxy.flow import ProxyFlow
from modeltap.receivers.proxy.pinning import INTEGRITY_HEADERS, OutgoingRequest
from modeltap.records import Exchange

# These describe the bytes that the provider sent.
_BODY_HEADERS = frozenset(
    b"content-length content-encoding transfer-encoding "
    b"etag content-md5 digest content-digest repr-digest".split()
)
_REWRITE_BLOCKING_HEADERS = *INTEGRITY_HEADERS, "content-encoding"


class BufferedFlow(ProxyFlow):
    """Its exchange has the provider's response and timing, even if the hook overrides the body."""

    def __init__(self, hook: RequestHook, *flow_arguments: Any) -> None:
        super().__init__(*flow_arguments)
        self._hook = hook
        self._response: RawResponseMessage | None = None
        self._buffered_exchange: Exchange | None = None
        if hook.rewrite_request and not any(
            name in self._request.headers for name in _REWRITE_BLOCKING_HEADERS
        ):
            self.upload.rewriter = partial(_rewrite_body, hook.rewrite_request)

    async def run(self, pin_resolver: PinResolver | None) -> None:
        await super().run(pin_resolver)  # releases the upstream connection before inspection
        if self._response and self._buffered_exchange:
            response, chunks = self._response, self._buffered_exchange.response_body or ()
            override = await self._hook.inspect_response(self._buffered_exchange)
            if override.body is not None:
                response, chunks = (
                    _replace_content_length(response, len(override.body)),
                    [override.body],
                )
            self.download.start_response(response, _encode_headers_or_reject(override))
            with suppress(ConnectionError):
                await self._request.writer.write_eof(b"".join(chunks))

    def _build_exchange(self, failure: str = "") -> Exchange:
        if self._buffered_exchange:
            return structs.replace(self._buffered_exchange, failure=failure)
        exchange = super()._build_exchange(failure)
        if not self._response:
            return exchange
        status, headers = self._response.code, self._response.headers
        return structs.replace(exchange, status=status, response_headers=headers)

    def _forward_head_eagerly(self, upstream: UpstreamConnection) -> None:
        pass

    async def _forward_response(
        self, upstream: UpstreamConnection, response: RawResponseMessage, body: StreamReader
    ) -> None:
        self._response, download = response, self.download
        download.capture.check_content_length(download.get_content_length(response))
        buffered_chunks: list[bytes] = []
        reason = (
            "provider_error"
            if response.code != 200
            else await self._buffer_body(body, buffered_chunks)
        )
        if not (reason or download.get_truncation_error(upstream, response)):
            self._buffered_exchange = self._build_exchange()
            return
        override = self._hook.skip_inspection(reason or "provider_error")
        download.start_response(
            response, _encode_headers_or_reject(override), b"".join(buffered_chunks)
        )
        buffered_chunks.clear()
        await download.finish_response(upstream, response, body)

    async def _buffer_body(self, body: StreamReader, buffered_chunks: list[bytes]) -> str:
        """Read `body` into `buffered_chunks`. Return "" if it is complete, or else the reason."""
        try:
            while self.upload.capture.is_complete and self.download.capture.is_complete:
                if not (chunk := await body.readany()):
                    return ""
                buffered_chunks.append(chunk)
                self.download.record_chunk(chunk)
        except (aiohttp.ClientError, HttpProcessingError) as error:
            if error is not body.exception():
                raise
            return "provider_error"  # `body` raises it again after the preceding bytes are sent
        return "too_large"


def _rewrite_body(rewriter: RequestRewriter, outgoing: OutgoingRequest) -> OutgoingRequest:
    body = rewriter(b"".join(outgoing.buffered_chunks))
    return outgoing.replace_body(body) if body else outgoing


def _encode_headers_or_reject(override: ResponseOverride) -> list[bytes]:
    if override.rejection:  # SDKs do not retry 422, and each retry would be billed
        raise RequestRejectedError(422, "guard_withheld", override.rejection)
    return [f"{name}: {value}".encode() for name, value in override.headers.items()]


def _replace_content_length(response: RawResponseMessage, length: int) -> RawResponseMessage:
    raw_headers = [
        header for header in response.raw_headers if header[0].lower() not in _BODY_HEADERS
    ]
    raw_headers.append((b"Content-Length", b"%d" % length))
    headers = CIMultiDict(response.headers)
    headers.popall("transfer-encoding", None)
    headers["content-length"] = str(length)
    status_line = response.version, response.code, response.reason
    return RawResponseMessage(
        *status_line, CIMultiDictProxy(headers), tuple(raw_headers), False, None, False, False
    )
