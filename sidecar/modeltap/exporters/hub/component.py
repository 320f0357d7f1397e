"""Sends a sidecar's observations to its hub."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from modeltap.config.settings import Settings
from modeltap.exporters.hub.exporter import HubExporter, create_transport
from modeltap.pipeline.context import Context
from modeltap.util.otlp.resource import create_resource


@asynccontextmanager
async def create(settings: Settings, context: Context) -> AsyncIterator[None]:
    hub_url = settings.get_hub_url()
    assert hub_url
    transport = create_transport(hub_url, settings.hub_token, settings.ca_file)
    exporter = HubExporter(transport, create_resource().attributes, context.registry)
    context.observation_exporter = exporter
    try:
        yield
    finally:
        await asyncio.to_thread(exporter.close)
