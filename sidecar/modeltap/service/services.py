"""The components of a sidecar and of a hub.

Receivers come last, so they stop first and the queues behind them drain. A component that is off
is never imported: the detectors alone would double the memory of a sidecar that has a hub.
"""

import logging
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager

from yarl import URL

from modeltap.config.settings import Settings
from modeltap.pipeline.context import ComponentFactory, Context
from modeltap.records.errors import InputError
from modeltap.service import runtime
from modeltap.service.builder import run_service
from modeltap.util.addresses import is_loopback
from modeltap.util.otlp.environment import is_metric_export_enabled
lazy from modeltap.exporters import otlp_metrics
lazy from modeltap.exporters.hub import component as hub_exporter
lazy from modeltap.exporters.prometheus import call_metrics, monitor_metrics
lazy from modeltap.exporters.spans import component as span_exporter
lazy from modeltap.extensions.admin import component as admin
lazy from modeltap.extensions.board import component as board
lazy from modeltap.extensions.canary import component as canaries
lazy from modeltap.extensions.guard import component as guard
lazy from modeltap.extensions.pins import component as pins
lazy from modeltap.extensions.probe import component as probes
lazy from modeltap.notifiers import component as notifiers
lazy from modeltap.notifiers import log as log_notifier
lazy from modeltap.receivers.hub import component as hub_receiver
lazy from modeltap.receivers.proxy import component as proxy

log = logging.getLogger(__name__)


@asynccontextmanager
async def run_sidecar(settings: Settings, upstreams: Mapping[str, URL]) -> AsyncIterator[Context]:
    hub_url = settings.get_hub_url()
    components = _list_sidecar_components(settings, has_hub=hub_url is not None)
    async with run_service(settings, ["port", "admin_port"], components, upstreams) as context:
        metrics = f"metrics are at {context.admin_url / 'metrics'}"
        if not settings.analysis:
            log.info("analysis is off, and %s", metrics)
        elif hub_url:
            log.info("findings are at the hub, by way of %s, and %s", hub_url.origin(), metrics)
        else:
            log.info("findings are at %s, and metrics at /metrics", context.admin_url)
        yield context


@asynccontextmanager
async def run_hub(settings: Settings) -> AsyncIterator[Context]:
    if not (settings.hub_token or is_loopback(settings.host)):
        raise InputError(
            f"--host {settings.host} is not loopback, so set hub_token (MODELTAP_HUB_TOKEN)"
        )
    ports = ["port", "grpc_port", "admin_port"]
    async with run_service(settings, ports, _list_hub_components(settings), {}) as context:
        log.info("findings are at %s, and metrics at /metrics", context.admin_url)
        yield context


def _list_sidecar_components(settings: Settings, *, has_hub: bool) -> Iterator[ComponentFactory]:
    if settings.guard:  # before the analyzer, which gives it the span of each call until the end
        yield guard.create
    if settings.analysis and not has_hub:
        yield runtime.create_sidecar_monitor
        yield from _list_monitor_components(settings)
    else:
        for name in filter(
            lambda name: getattr(settings, name), ["canaries", "probes", "board", "notify"]
        ):
            log.warning("setting %r is ignored: it requires analysis=true and no 'hub'", name)
    yield pins.create  # after the monitor, which creates the state directory for its lock
    if has_hub:
        yield hub_exporter.create
    if settings.analysis and is_metric_export_enabled():
        yield otlp_metrics.create
    if settings.analysis:
        yield from (call_metrics.create, span_exporter.create, runtime.create_analyzer)
    yield from (admin.create, proxy.create)


def _list_hub_components(settings: Settings) -> Iterator[ComponentFactory]:
    yield runtime.create_hub_monitor
    yield from _list_monitor_components(settings)
    yield from (pins.create_for_hub, call_metrics.create)
    yield from (runtime.start_reorder_buffer, admin.create, hub_receiver.create)


def _list_monitor_components(settings: Settings) -> Iterator[ComponentFactory]:
    yield from (monitor_metrics.create, log_notifier.create)
    if settings.notify:
        yield notifiers.create
    if settings.canaries:
        yield canaries.create
    yield probes.create if settings.probes else runtime.expire_probe_findings
    yield board.create if settings.board else runtime.clear_corroborations
