"""Serves the hub's endpoints over HTTP and gRPC."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from modeltap.config.settings import Settings
from modeltap.features import FeatureExtractor
from modeltap.pipeline.context import Context
from modeltap.receivers.hub.ingester import CallIngester
from modeltap.receivers.hub.litellm import LiteLlmEndpoint
from modeltap.receivers.hub.logs import LogsEndpoint
from modeltap.receivers.hub.request_handler import RequestHandler
from modeltap.receivers.hub.traces import TracesEndpoint
from modeltap.receivers.hub.transports import build_http_app, serve_grpc
from modeltap.util.listeners import serve_app

log = logging.getLogger(__name__)


@asynccontextmanager
async def create(settings: Settings, context: Context) -> AsyncIterator[None]:
    assert context.reorder_buffer
    handler = RequestHandler(settings.hub_token, context.registry)
    extractor = FeatureExtractor(settings.key or context.sketch_key, phrases=settings.phrases)
    grpc_listener, grpc_url = context.listeners["grpc_port"], context.urls["grpc_port"]
    address = grpc_url.with_host(grpc_listener.getsockname()[0])
    grpc_listener.close()  # gRPC binds its own socket, but would not report why it cannot
    async with AsyncExitStack() as stack:
        ingester = CallIngester(extractor, context)
        stack.push_async_callback(asyncio.to_thread, ingester.close)
        endpoints = (
            LogsEndpoint(context.reorder_buffer, ingester, handler.rejection_counter),
            TracesEndpoint(ingester),
            LiteLlmEndpoint(ingester),
        )
        app = build_http_app(handler, endpoints)
        app.add_routes(context.hub_routes)
        await stack.enter_async_context(serve_app(app, context.listeners["port"]))
        await stack.enter_async_context(
            serve_grpc(handler, endpoints, f"{address.host_subcomponent}:{address.port}")
        )
        log.info(
            "receiving spans and observations at %s, and over gRPC at %s", context.url, grpc_url
        )
        yield
