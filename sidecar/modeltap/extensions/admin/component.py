"""Serves the admin port."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from modeltap.config.settings import Settings
from modeltap.extensions.admin.admin import AdminServer
from modeltap.pipeline.context import Context
from modeltap.util.listeners import is_loopback_listener, serve_app


@asynccontextmanager
async def create(settings: Settings, context: Context) -> AsyncIterator[None]:
    listener = context.listeners["admin_port"]
    server = AdminServer(
        context.monitor,
        context.registry,
        is_ready=lambda: not context.stopping,
        token=settings.admin_token,
        loopback=is_loopback_listener(listener),
        read_token=settings.read_token,
        external_url=settings.get_external_url(),
    )
    app = server.build_application(context.admin_sections)
    if not context.monitor:  # there is no status page to bring the sections' routes
        app.add_routes(route for section in context.admin_sections for route in section.routes)
    async with serve_app(app, listener):
        yield
