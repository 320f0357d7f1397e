"""Starts a list of components in order, and stops them in reverse order."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from prometheus_client import CollectorRegistry, ProcessCollector
from yarl import URL

from modeltap.config.settings import Settings
from modeltap.pipeline.context import ComponentFactory, Context
from modeltap.util.error_reporter import ErrorReporter
from modeltap.util.listeners import open_listener


@asynccontextmanager
async def run_service(
    settings: Settings,
    ports: Iterable[str],
    components: Iterable[ComponentFactory],
    upstreams: Mapping[str, URL],
) -> AsyncIterator[Context]:
    """`ports` are names of settings. They are bound first, so a port in use changes no state."""
    async with AsyncExitStack() as stack:
        listeners = {}
        for name in ports:
            host = settings.admin_host if name == "admin_port" else settings.host
            flag = f"--{name.replace('_', '-')}"
            listeners[name] = stack.enter_context(
                open_listener(host, getattr(settings, name), flag)
            )
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        context = Context(
            listeners=listeners,
            upstreams=upstreams,
            registry=registry,
            errors=ErrorReporter(registry),
        )
        for create in components:
            await stack.enter_async_context(create(settings, context))
        stack.callback(setattr, context, "stopping", True)
        yield context
