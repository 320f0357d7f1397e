"""Rewrites a request's model alias to its pinned snapshot."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple, Self

from aiohttp import web

from modeltap.dialects.codes import UnreadableError
from modeltap.dialects.compression import Body
from modeltap.dialects.reading import resolve_dialect
from modeltap.dialects.renaming import replace_model
from modeltap.receivers.proxy.headers import RawHeaders

# These sign or hash the original body, so the provider would reject a modified one.
INTEGRITY_HEADERS = ("content-digest", "content-md5", "digest", "signature", "x-amz-date")
_BODY_HEADERS = {b"content-length", b"content-encoding"}


class OutgoingRequest(NamedTuple):
    """The request that is sent upstream."""

    target: str
    headers: RawHeaders
    buffered_chunks: list[bytes]  # a prefix of the body, or all of it
    pinned_to: str = ""

    def replace_body(self, body: bytes) -> Self:
        headers = [header for header in self.headers if header[0].lower() not in _BODY_HEADERS]
        headers.append((b"Content-Length", b"%d" % len(body)))
        return self._replace(headers=headers, buffered_chunks=[body])


def is_pinnable(request: web.BaseRequest, target: str, *, will_be_signed: bool) -> bool:
    has_integrity_header = not will_be_signed and any(
        name in request.headers for name in INTEGRITY_HEADERS
    )
    return (
        request.method == "POST"
        and not has_integrity_header
        and bool(resolve_dialect(target.partition("?")[0]))
    )


async def apply_pin(
    request: web.BaseRequest,
    outgoing: OutgoingRequest,
    resolve_snapshot: Callable[[str], str | None],
) -> OutgoingRequest:
    """Return `outgoing` with its model replaced, if pinned. A rewritten body is uncompressed."""
    try:
        if "content-encoding" in request.headers:
            body = await asyncio.to_thread(Body, outgoing.buffered_chunks, request.headers)
        else:
            body = Body(outgoing.buffered_chunks, request.headers)
    except UnreadableError:
        return outgoing
    path, separator, query = outgoing.target.partition("?")
    if not (renamed := replace_model(path, body.content, resolve_snapshot)):
        return outgoing
    target = renamed.path + separator + query
    return outgoing.replace_body(renamed.body)._replace(target=target, pinned_to=renamed.model)
