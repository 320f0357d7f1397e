"""Delivers the outbox's events to the URLs of the `notify` setting."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from modeltap.config.settings import Settings
from modeltap.notifiers import status
from modeltap.notifiers.delivery import DeliveryWorker
from modeltap.notifiers.registry import create_destinations
from modeltap.pipeline.context import Context

DRAIN_SECONDS = 5  # at shutdown; events that remain are delivered after the next start


@asynccontextmanager
async def create(settings: Settings, context: Context) -> AsyncIterator[None]:
    assert context.persistent_monitor
    destinations = create_destinations(settings, context.admin_url)
    outbox = context.persistent_monitor.open_outbox(list(destinations))
    workers = list(map(DeliveryWorker, destinations.values(), outbox.queues, strict=True))
    context.registry.register(status.DeliveryCollector(workers))
    context.add_admin_section(status.build_admin_section(workers))
    tasks = [asyncio.create_task(worker.run()) for worker in workers]
    try:
        yield
    finally:
        for worker in workers:
            worker.request_stop()
        await asyncio.wait(tasks, timeout=DRAIN_SECONDS)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
