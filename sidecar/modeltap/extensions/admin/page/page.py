"""Serves the status page as one self-contained HTML document."""

import asyncio
import base64
import hashlib
import time
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from importlib.resources import files
from typing import Any

from aiohttp import web
from prometheus_client import CollectorRegistry
from yarl import URL
lazy from jinja2 import Environment

from modeltap.extensions.admin.access import AccessPolicy
from modeltap.extensions.admin.page import figures, formatting, next_steps, time_range
from modeltap.extensions.admin.page.stream_chart import StreamChart
from modeltap.extensions.admin.page.view import FindingGroup, PageView
from modeltap.pipeline.admin_section import AdminSection
from modeltap.records.errors import InputError
from modeltap.reporting import findings, plots
from modeltap.reporting.plots.drawing import format_short_duration
from modeltap.util.text import format_count, format_timestamp
lazy from modeltap.pipeline.monitor import Monitor

# Counters of calls that never reached the monitor, each with its default `reason` label.
LOST_CALL_METRICS = {"modeltap_unanalysed_total": "", "modeltap_hub_missing_total": "missing"}
REFUSED_METRIC = "modeltap_hub_refused_total"
CHECKPOINT_FAILURE_METRIC = "modeltap_checkpoint_failures_total"


def _read_files(*names: str) -> str:
    return "".join(files(__package__).joinpath(name).read_text("utf-8") for name in names)


STYLE = plots.STYLE + _read_files("page.css", "chart.css")
SCRIPT = _read_files("refresh.js", "actions.js", "chart.js")
TEMPLATES = files(__package__) / "templates"
BUILT_IN_SECTIONS = [
    AdminSection(TEMPLATES / f"{name}.html")
    for name in ("incidents", "unwatched", "others", "history", "streams", "closed")
]


def _compute_csp_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src {_compute_csp_hash(STYLE)}; "
        f"script-src {_compute_csp_hash(SCRIPT)}; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


class StatusPage:
    def __init__(
        self,
        monitor: Monitor,
        registry: CollectorRegistry,
        access: AccessPolicy,
        extra_sections: Sequence[AdminSection],
        external_url: URL | None,
    ) -> None:
        self._monitor, self._registry, self._external_url = monitor, registry, external_url
        self._sections = [
            *BUILT_IN_SECTIONS[:-3],
            *extra_sections,
            *BUILT_IN_SECTIONS[-3:],
        ]  # the history and the long tables come last
        self._render_lock = asyncio.Lock()  # concurrent requests must not exhaust the thread pool
        self._access, self._start_time = access, time.time()
        self._compile_source = cache(lambda source: self._templates.from_string(source))

    @cached_property
    def _templates(self) -> Environment:
        """Jinja is loaded, and each template compiled, at first use."""
        templates = plots.build_template_environment(__package__, "templates")
        templates.globals.update(
            access=self._access,
            format_timestamp=format_timestamp,
            report=findings,
            formatting=formatting,
            format_count=format_count,
            format_duration=format_short_duration,
            figures=figures,
            next_steps=next_steps,
            time_range=time_range,
            StreamChart=StreamChart,
            start_time=self._start_time,
        )
        return templates

    def get_routes(self) -> list[web.RouteDef]:
        section_routes = (route for section in self._sections for route in section.routes)
        return [web.get("/", self._handle_request), *section_routes]

    async def _handle_request(self, request: web.Request) -> web.Response:
        base_url = str(self._external_url or f"{request.scheme}://{request.host}").rstrip("/")
        async with self._render_lock:
            return await asyncio.to_thread(self._build_response, request.query, base_url)

    def _build_response(self, query: Mapping[str, str], base_url: str) -> web.Response:
        view = PageView(time.time(), self._monitor, query, base_url)
        try:
            name, variables = self._select_template(view)
            status = 404 if name == "not_found.html" else 200
        except InputError as error:
            name, variables, status = "bad_request.html", {"error": error}, 400
        template = self._templates.get_template(name)
        html = template.render(view=view, style=STYLE, script=SCRIPT, **variables)
        return web.Response(
            status=status,
            body=html.encode(errors="replace"),
            content_type="text/html",
            charset="utf-8",
            headers=HEADERS,
        )

    def _select_template(self, view: PageView) -> tuple[str, dict[str, Any]]:
        query, records = view.query, self._monitor.incidents
        if "stream" in query:
            if not (status := view.find_stream(query["stream"])):
                return "not_found.html", {"noun": "stream"}
            selected_range = time_range.parse_time_range(query, view.now)
            return "stream.html", {"status": status, "selected_range": selected_range}
        if "finding" in query:
            if not (finding := records.get_finding(query["finding"])):
                return "not_found.html", {"noun": "finding"}
            return "finding.html", {"finding": finding}
        # `?show=incidents&q=ID` is the address that release 0.1 gave an incident.
        searched_id = view.search if view.selected_section == "incidents" else ""
        if incident := records.get_incident(query.get("incident", searched_id)):
            group = FindingGroup(incident.record.id, [*incident.findings])
            return "incident.html", {"record": incident.record, "incident": group}
        if "incident" in query:
            return "not_found.html", {"noun": "incident"}
        return "overview.html", self._render_sections(view)

    def _render_sections(self, view: PageView) -> dict[str, Any]:
        self._count_losses(view)
        view.section_headlines = [
            headline for section in self._sections for headline in section.get_headlines(view.now)
        ]
        selected = [section for section in self._sections if section.name == view.selected_section]
        fragments = [
            self._compile_source(section.template.read_text("utf-8")).render(
                view=view, **section.get_variables(view)
            )
            for section in selected or self._sections
        ]
        return {"fragments": fragments, "is_single_section": bool(selected)}

    def _count_losses(self, view: PageView) -> None:
        metrics = self._registry.restricted_registry(
            [*LOST_CALL_METRICS, REFUSED_METRIC, CHECKPOINT_FAILURE_METRIC]
        ).collect()
        for sample in (sample for metric in metrics for sample in metric.samples if sample.value):
            count, reason = int(sample.value), sample.labels.get("reason", "")
            if sample.name == CHECKPOINT_FAILURE_METRIC:
                view.checkpoint_failures = count
            elif sample.name in LOST_CALL_METRICS:
                view.lost_calls[reason or LOST_CALL_METRICS[sample.name]] += count
            elif reason != "busy":  # the sender retries those
                view.refused_requests[reason] += count
