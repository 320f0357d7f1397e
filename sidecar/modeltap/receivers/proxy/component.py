"""Runs the relay, directly or behind the interceptor."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from prometheus_client import Gauge

from modeltap.config.settings import Settings
from modeltap.pipeline.context import Context
from modeltap.receivers.proxy import Relay, Upstreams, intercept
from modeltap.receivers.proxy.access import BrowserPolicy
from modeltap.records.errors import InputError
from modeltap.util.addresses import is_same_listener
from modeltap.util.listeners import is_loopback_listener
lazy from modeltap.receivers.proxy.intercept.setup import run_interceptor

log = logging.getLogger(__name__)


@asynccontextmanager
async def create(settings: Settings, context: Context) -> AsyncIterator[None]:
    for url in context.upstreams.values():
        if is_same_listener(url, context.url):
            raise InputError(f"upstream {url.origin()} is this modeltap's own address")
    async with AsyncExitStack() as stack:
        upstreams = Upstreams(context.upstreams, settings.ca_file, sign_aws=settings.sign_aws)
        stack.push_async_callback(upstreams.close)
        if settings.intercept:
            intercept.require_extra()
            create_relay = await stack.enter_async_context(
                run_interceptor(settings, context.upstreams, context.url)
            )
            relay = create_relay(context.submit_exchange)
        else:
            is_loopback = is_loopback_listener(context.listeners["port"])
            policy = BrowserPolicy(settings.allowed_hosts) if is_loopback else None
            relay = Relay(upstreams, context.submit_exchange, policy)
            for name, url in context.upstreams.items():
                log.info("relaying %s to %s", context.url / name, url.origin())
        relay.hooks = context.relay_hooks
        gauge = Gauge("modeltap_open_calls", "Calls being relayed", registry=context.registry)
        gauge.set_function(lambda: relay.open_calls)
        run_gauge = Gauge("modeltap_run", "1 under `modeltap run`", registry=context.registry)
        run_gauge.set_function(lambda: context.ends_with_command)
        await relay.start(context.listeners["port"])
        stack.push_async_callback(_stop_relay, relay, context.skip_drain, settings.drain_seconds)
        yield


async def _stop_relay(relay: Relay, skip_drain: asyncio.Event, timeout_seconds: float) -> None:
    if relay.open_calls:
        log.info("waiting for %d open calls; signal again to stop at once", relay.open_calls)
    tasks = [asyncio.create_task(relay.drain()), asyncio.create_task(skip_drain.wait())]
    await asyncio.wait(tasks, timeout=timeout_seconds, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    await relay.close()
