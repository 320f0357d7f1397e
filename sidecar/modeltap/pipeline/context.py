"""What a component is given, and the only way in which components reach each other."""

import asyncio
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field

from aiohttp import web
from prometheus_client import CollectorRegistry
from yarl import URL

from modeltap.config.settings import Settings
from modeltap.pipeline.admin_section import AdminSection
from modeltap.pipeline.analysis import Analyzer, CallExporter, ObservationExporter
from modeltap.pipeline.hooks import HookFactory, RelayHooks
from modeltap.records import Call, Exchange, Finding, Observation
from modeltap.records.exchange import DeferredExchanges
from modeltap.util.error_reporter import ErrorReporter
from modeltap.util.listeners import get_listener_url
lazy from modeltap.pipeline.monitor import Monitor
lazy from modeltap.pipeline.persistent_monitor import PersistentMonitor
lazy from modeltap.pipeline.reorder_buffer import ReorderBuffer

# A dataclass evaluates its annotations, which would load the detectors. Aliases are not evaluated.
type _Monitor = Monitor
type _PersistentMonitor = PersistentMonitor
type _ReorderBuffer = ReorderBuffer
# A component's `create`: it starts on entering the context manager, and stops on leaving it.
type ComponentFactory = Callable[[Settings, Context], AbstractAsyncContextManager[object]]


@dataclass(kw_only=True)
class Context:
    listeners: Mapping[str, socket.socket]  # by the name of the port's setting
    upstreams: Mapping[str, URL]
    registry: CollectorRegistry
    errors: ErrorReporter
    urls: dict[str, URL] = field(init=False)  # of `listeners`

    ends_with_command: bool = False  # under `modeltap run`
    stopping: bool = False
    skip_drain: asyncio.Event = field(default_factory=asyncio.Event)  # set by a second signal
    has_traffic: bool = False

    # Each is None in a service that lacks it: a sidecar with a hub has no monitor.
    analyzer: Analyzer | None = None
    reorder_buffer: _ReorderBuffer | None = None
    monitor: _Monitor | None = None
    persistent_monitor: _PersistentMonitor | None = None
    observation_exporter: ObservationExporter | None = None
    sketch_key: str = ""

    call_exporters: list[CallExporter] = field(default_factory=list)
    finding_listeners: list[Callable[[Finding], None]] = field(default_factory=list)
    admin_sections: list[AdminSection] = field(default_factory=list)
    hub_routes: list[web.RouteDef] = field(default_factory=list)  # served beside OTLP/HTTP
    relay_hooks: RelayHooks = field(default_factory=RelayHooks)

    def __post_init__(self) -> None:
        self.urls = {name: get_listener_url(listener) for name, listener in self.listeners.items()}

    @property
    def url(self) -> URL:
        """The address that receives traffic."""
        return self.urls["port"]

    @property
    def admin_url(self) -> URL:
        return self.urls["admin_port"]

    def submit_exchange(self, exchange: Exchange | DeferredExchanges) -> bool:
        """Return False if the queue is full. Never blocks."""
        self.has_traffic = True
        return self.analyzer.submit(exchange) if self.analyzer else True

    def submit_call(self, call: Call) -> bool:
        """Return False if the queue is full. Never blocks."""
        self.has_traffic = True
        return self.analyzer.submit(call) if self.analyzer else True

    def submit_observations(self, observations: Sequence[Observation]) -> bool:
        """Queue all of them, or return False and queue none."""
        assert self.reorder_buffer
        return self.reorder_buffer.submit_observations(observations)

    def add_call_exporter(self, exporter: CallExporter) -> None:
        self.call_exporters.append(exporter)

    def add_finding_listener(self, listener: Callable[[Finding], None]) -> None:
        """`listener` runs on the analysis thread, after each change to a finding is stored."""
        self.finding_listeners.append(listener)

    def add_request_hook(self, factory: HookFactory) -> None:
        self.relay_hooks.factories.append(factory)

    def add_admin_section(self, section: AdminSection) -> None:
        self.admin_sections.append(section)
