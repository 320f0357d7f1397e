"""The admin port's routes."""

import asyncio
from collections.abc import Callable, Sequence

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from yarl import URL

from modeltap.extensions.admin.access import AccessPolicy
from modeltap.extensions.admin.api import AdminApi
from modeltap.pipeline.admin_section import AdminSection

# Lazy: importing the detectors would double the memory of a sidecar that exports to a hub.
lazy from modeltap.extensions.admin.page import StatusPage
lazy from modeltap.pipeline.monitor import Monitor

NO_MONITOR_TEXT = """modeltap

This sidecar stores no findings. If it has a hub, they are on the hub's admin port; \
otherwise analysis is off.
This port has /metrics, /healthz and /readyz.
"""


class AdminServer:
    """Calls that acquire the monitor's lock run in a thread, so they cannot block the relay."""

    def __init__(
        self,
        monitor: Monitor | None,
        registry: CollectorRegistry,
        *,
        is_ready: Callable[[], bool],
        token: str | None,
        loopback: bool,
        read_token: str | None = None,
        external_url: URL | None = None,
    ) -> None:
        self._monitor, self._registry, self._is_ready = monitor, registry, is_ready
        self._external_url = external_url
        external_host = external_url.host if external_url else None
        self._access = AccessPolicy(token, loopback, read_token, external_host)

    def build_application(self, sections: Sequence[AdminSection] = ()) -> web.Application:
        """Build the application. `sections` and their routes are added to the status page."""
        app = web.Application(middlewares=[self._access.build_middleware()])
        app.add_routes(
            [
                web.get("/healthz", self._handle_health),
                web.get("/readyz", self._handle_readiness),
                web.get("/metrics", self._handle_metrics),
            ]
        )
        if self._monitor:
            app.add_routes(AdminApi(self._monitor).get_routes())
            page = StatusPage(
                self._monitor, self._registry, self._access, sections, self._external_url
            )
            app.add_routes(page.get_routes())
        else:
            app.router.add_get("/", self._handle_index)
        return app

    async def _handle_index(self, request: web.Request) -> web.Response:
        return web.Response(text=NO_MONITOR_TEXT)

    async def _handle_health(self, request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _handle_readiness(self, request: web.Request) -> web.Response:
        if self._is_ready():
            return web.Response(text="ready\n")
        return web.Response(status=503, text="stopping\n")

    async def _handle_metrics(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        body = await asyncio.to_thread(encode, self._registry)
        return web.Response(body=body, headers={"Content-Type": content_type})
