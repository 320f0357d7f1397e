"""Runs the suites that the `canaries` setting names."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from modeltap.config.settings import Settings
from modeltap.extensions.canary import scheduled
from modeltap.pipeline.context import Context


@asynccontextmanager
async def create(settings: Settings, context: Context) -> AsyncIterator[None]:
    assert context.monitor
    scheduler = scheduled.CanaryScheduler(settings, context.monitor, context.url)
    try:
        context.registry.register(scheduled.CanaryCollector(scheduler.canaries))
        context.add_admin_section(scheduled.build_admin_section(scheduler.canaries))
        yield
    finally:
        await asyncio.to_thread(scheduler.close)
