"""Subscribes a service's findings to a board."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from modeltap.config.settings import Settings
from modeltap.extensions.board.subscription import Subscription
from modeltap.pipeline.context import Context


@asynccontextmanager
async def create(settings: Settings, context: Context) -> AsyncIterator[None]:
    assert context.monitor
    async with Subscription(settings, context.monitor, context.registry).run_polling():
        yield
