"""The OTLP/HTTP and OTLP/gRPC servers, which share one handler."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import grpc
from aiohttp import web
from google.protobuf import json_format
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]

from modeltap.dialects.codes import Unread, UnreadableError
from modeltap.dialects.compression import Body
from modeltap.receivers.hub.request_handler import REJECTION_MESSAGES, Endpoint, RequestHandler
from modeltap.receivers.hub.validation import RejectedError
from modeltap.util.otlp import observations

JSON = "application/json"
# An OTLP client retries only `busy`.
STATUSES = {
    "unauthorised": (401, grpc.StatusCode.UNAUTHENTICATED),
    "busy": (429, grpc.StatusCode.UNAVAILABLE),
    "too_large": (413, grpc.StatusCode.RESOURCE_EXHAUSTED),
    "malformed": (400, grpc.StatusCode.INVALID_ARGUMENT),
}


def build_http_app(handler: RequestHandler, endpoints: Sequence[Endpoint]) -> web.Application:
    async def handle_export(endpoint: Endpoint, request: web.Request) -> web.Response:
        is_json = request.content_type == JSON

        async def read_body() -> bytes:
            if not (is_json or request.content_type == observations.PROTOBUF):
                raise RejectedError("malformed")
            try:
                max_bytes = endpoint.max_request_bytes
                chunks = [await request.clone(client_max_size=max_bytes).read()]
                encoding = {"content-encoding": request.headers.get("Content-Encoding", "")}
                return (await asyncio.to_thread(Body, chunks, encoding, max_bytes)).content
            except UnreadableError as error:
                reason = "too_large" if error.code == Unread.TOO_LARGE else "malformed"
                raise RejectedError(reason) from None
            except web.HTTPRequestEntityTooLarge:
                raise RejectedError("too_large") from None
            except web.RequestPayloadError:
                raise RejectedError("malformed") from None

        try:
            response = await handler.handle_request(
                endpoint,
                request.headers.get("Authorization", ""),
                read_body,
                is_json=is_json,
                from_web_page="Origin" in request.headers,  # any page can post to loopback
            )
            status = 200
        except RejectedError as rejection:
            status, code = STATUSES[str(rejection)]
            status = endpoint.busy_status if str(rejection) == "busy" else status
            response = Status(code=code.value[0], message=REJECTION_MESSAGES[str(rejection)])
        return web.Response(
            status=status,
            body=json_format.MessageToJson(response) if is_json else response.SerializeToString(),
            content_type=JSON if is_json else observations.PROTOBUF,
            headers={"Retry-After": "1"} if status == endpoint.busy_status else None,
        )

    # aiohttp would decompress a decompression bomb on the event loop, even a rejected one.
    handler_args = {"auto_decompress": False}
    app = web.Application(handler_args=handler_args)
    app.add_routes([web.post(e.http_path, partial(handle_export, e)) for e in endpoints])
    return app


@asynccontextmanager
async def serve_grpc(
    handler: RequestHandler, endpoints: Sequence[Endpoint], address: str
) -> AsyncIterator[None]:
    # Declared as streaming (identical on the wire), so that it runs before the body is read.
    async def handle_export(
        endpoint: Endpoint, messages: AsyncIterator[bytes], context: Any
    ) -> bytes:
        async def read_body() -> bytes:
            async for message in messages:
                return message
            raise RejectedError("too_large")  # gRPC dropped the oversized message

        authorization = dict(context.invocation_metadata()).get("authorization", "")
        try:
            return (
                await handler.handle_request(endpoint, authorization, read_body)
            ).SerializeToString()
        except RejectedError as rejection:
            await context.abort(STATUSES[str(rejection)][1], REJECTION_MESSAGES[str(rejection)])
            raise

    def build_service(endpoint: Endpoint) -> grpc.GenericRpcHandler:
        method: Any = grpc.stream_unary_rpc_method_handler(partial(handle_export, endpoint))
        methods = {observations.GRPC_METHOD: method}
        return grpc.method_handlers_generic_handler(endpoint.grpc_service, methods)

    max_bytes = max(endpoint.max_request_bytes for endpoint in endpoints)
    server = grpc.aio.server(
        handlers=[build_service(endpoint) for endpoint in endpoints if endpoint.grpc_service],
        options=[("grpc.max_receive_message_length", max_bytes), ("grpc.so_reuseport", 0)],
    )
    server.add_insecure_port(address)
    await server.start()
    try:
        yield
    finally:
        await server.stop(1)
