"""The pipeline's own parts, as components."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from prometheus_client import Counter

from modeltap.config.settings import Settings
from modeltap.dialects.values import sanitize_identifier
from modeltap.features import FeatureExtractor
from modeltap.pipeline.analysis import Analyzer
from modeltap.pipeline.context import Context
from modeltap.util.otlp.resource import get_environment_name, get_service_name
lazy from modeltap.pipeline.persistent_monitor import PersistentMonitor
lazy from modeltap.pipeline.reorder_buffer import ReorderBuffer
lazy from modeltap.pipeline.senders import SenderTable
lazy from modeltap.pipeline.store import Store


@asynccontextmanager
async def create_sidecar_monitor(settings: Settings, context: Context) -> AsyncIterator[None]:
    with closing(Store(settings.state_dir)) as store:
        async with _run_monitor(settings, context, store) as monitor:
            context.observation_exporter = monitor
            yield


@asynccontextmanager
async def create_hub_monitor(settings: Settings, context: Context) -> AsyncIterator[None]:
    with closing(Store(settings.state_dir)) as store:
        missing = Counter(
            "modeltap_hub_missing",
            "Observations still missing after 2 minutes",
            registry=context.registry,
        )
        senders = SenderTable(store, missing.inc)
        async with _run_monitor(settings, context, store, senders) as monitor:
            context.reorder_buffer = ReorderBuffer(
                monitor, senders, context.registry, context.errors
            )
            yield


@asynccontextmanager
async def start_reorder_buffer(settings: Settings, context: Context) -> AsyncIterator[None]:
    assert context.reorder_buffer
    context.reorder_buffer.start()
    try:
        yield
    finally:
        await asyncio.to_thread(context.reorder_buffer.close)


@asynccontextmanager
async def create_analyzer(settings: Settings, context: Context) -> AsyncIterator[None]:
    assert context.observation_exporter
    extractor = FeatureExtractor(
        settings.key or context.sketch_key,
        phrases=settings.phrases,
        environment=sanitize_identifier(get_environment_name()),
        service=sanitize_identifier(get_service_name()),
    )
    context.analyzer = Analyzer(
        extractor, context.call_exporters, context.observation_exporter, context.errors
    )
    try:
        yield
    finally:
        await asyncio.to_thread(context.analyzer.close)


@asynccontextmanager
async def clear_corroborations(settings: Settings, context: Context) -> AsyncIterator[None]:
    """Without a board, what a previous subscription stored would go stale."""
    assert context.monitor
    context.monitor.update_corroborations(lambda finding: None)
    yield


@asynccontextmanager
async def expire_probe_findings(settings: Settings, context: Context) -> AsyncIterator[None]:
    """Without probes, nothing else would close them."""
    assert context.monitor
    for finding in context.monitor.get_findings():
        if finding.kind == "probe":
            context.monitor.report_probe_verdict(finding.stream, "expired", time.time())
    yield


@asynccontextmanager
async def _run_monitor(
    settings: Settings, context: Context, store: Store, senders: SenderTable | None = None
) -> AsyncIterator[PersistentMonitor]:
    persistent = PersistentMonitor(
        settings, store, context.registry, context.errors, context.finding_listeners, senders
    )
    context.monitor, context.sketch_key = persistent.monitor, store.key
    context.persistent_monitor = persistent
    try:
        yield persistent
    finally:
        await asyncio.to_thread(persistent.close)
