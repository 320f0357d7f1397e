"""Puts the guard into the relay."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from modeltap.config.settings import Settings
from modeltap.extensions.guard.dispatcher import run_guard
from modeltap.pipeline.context import Context
from modeltap.util.otlp.resource import create_resource


@asynccontextmanager
async def create(settings: Settings, context: Context) -> AsyncIterator[None]:
    async with run_guard(
        settings, context.registry, context.errors, create_resource(), context.url
    ) as dispatcher:
        context.add_request_hook(dispatcher.create_hook)
        section = dispatcher.build_admin_section()
        context.add_admin_section(replace(section, routes=dispatcher.reviews.build_routes()))
        yield
