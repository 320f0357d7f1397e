"""Applies pins to a sidecar's relay, or serves a hub's pins to its sidecars."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from importlib.resources import files

from modeltap.config.settings import Settings
from modeltap.extensions.pins.api import PinsApi
from modeltap.extensions.pins.file import get_utc_date
from modeltap.extensions.pins.fleet import PinPoller, PinServer
from modeltap.extensions.pins.live import PinRegistry
from modeltap.extensions.pins.usage_lock import mark_in_use
from modeltap.pipeline.admin_section import AdminSection
from modeltap.pipeline.context import Context
from modeltap.records import Call, Observation
from modeltap.util.addresses import parse_base_url
from modeltap.util.tls import create_client_context


@asynccontextmanager
async def create(settings: Settings, context: Context) -> AsyncIterator[None]:
    pins = PinRegistry(settings.get_pins_path())

    def update_resolver() -> None:
        context.relay_hooks.pin_resolver = pins.get_snapshot if pins.active else None

    def count_escape(call: Call, observation: Observation) -> Observation:
        pins.count_escape(call)
        return observation

    context.add_call_exporter(count_escape)
    pins.on_update = update_resolver
    update_resolver()
    with _run_registry(pins, PinsApi(pins, context.monitor), context), ExitStack() as stack:
        if settings.pins_url:
            url = parse_base_url(settings.pins_url, "pins_url")
            ssl_context = create_client_context(settings.ca_file)
            poller = PinPoller(pins, url, settings.hub_token, ssl_context)
            await poller.update_pins()  # before the relay starts, so that no call escapes a pin
            stack.callback(asyncio.create_task(poller.poll_hub()).cancel)
        yield


@asynccontextmanager
async def create_for_hub(settings: Settings, context: Context) -> AsyncIterator[None]:
    pins = PinRegistry(settings.get_pins_path())
    server = PinServer(pins, settings.hub_token)
    context.hub_routes += server.get_routes()
    with _run_registry(pins, PinsApi(pins, context.monitor, server), context):
        yield


@contextmanager
def _run_registry(pins: PinRegistry, api: PinsApi, context: Context) -> Iterator[None]:
    context.registry.register(pins)
    template = files(__package__) / "pins.html"
    context.add_admin_section(
        AdminSection(template, lambda _: {"pins": pins, "today": get_utc_date()}, api.get_routes())
    )
    poll_task = asyncio.create_task(pins.poll_file())
    try:
        with mark_in_use(pins.path):
            yield
    finally:
        poll_task.cancel()
