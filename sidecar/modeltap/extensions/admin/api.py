"""The JSON API: findings, incidents and streams."""

import asyncio
import re
import time
from collections.abc import Callable
from typing import Annotated

import msgspec
from aiohttp import web

from modeltap.records.errors import ConflictError
from modeltap.records.incident import Actor, TimelineEntry
from modeltap.reporting import findings, incidents
from modeltap.util.json_api import build_error, build_response, read_json_body
from modeltap.util.text import format_timestamp
lazy from modeltap.pipeline.monitor import Monitor, StreamStatus

MAX_NOTE_CHARS = MAX_LINK_CHARS = 2000
LINK = re.compile(r"https?://[^\s/\\?#]\S*", re.IGNORECASE)


class ActionRequest(msgspec.Struct):
    actor: Actor = ""


class NoteRequest(ActionRequest, forbid_unknown_fields=True):
    text: Annotated[str, msgspec.Meta(max_length=MAX_NOTE_CHARS)] = ""
    link: Annotated[str, msgspec.Meta(max_length=MAX_LINK_CHARS)] = ""

    def __post_init__(self) -> None:
        if not (self.text.strip() or self.link):
            raise ValueError("a note needs `text` or `link`")
        if self.link and not (LINK.fullmatch(self.link) and self.link.isprintable()):
            raise ValueError("`link` must be an http or https URL")


class AdminApi:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def get_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/findings", self._list_findings),
            web.post("/api/findings/{id}/accept", self._accept_finding),
            web.post("/api/findings/{id}/undo-accept", self._undo_accept),
            web.get("/api/incidents", self._list_incidents),
            web.get("/api/incidents/{id}", self._get_incident),
            web.post("/api/incidents/{id}/acknowledge", self._acknowledge_incident),
            web.post("/api/incidents/{id}/notes", self._add_note),
            web.get("/api/streams", self._list_streams),
        ]

    async def _list_findings(self, request: web.Request) -> web.Response:
        return build_response(
            await asyncio.to_thread(
                lambda: [*map(findings.build_document, self._monitor.get_findings())]
            )
        )

    async def _list_streams(self, request: web.Request) -> web.Response:
        get_statuses = self._monitor.get_stream_statuses
        return build_response(
            await asyncio.to_thread(
                lambda: [*map(_build_stream_document, get_statuses(time.time()))]
            )
        )

    async def _list_incidents(self, request: web.Request) -> web.Response:
        list_incidents = self._monitor.incidents.list_incidents
        return build_response(
            await asyncio.to_thread(lambda: [*map(incidents.build_summary, list_incidents())])
        )

    async def _get_incident(self, request: web.Request) -> web.Response:
        incident = await _call_with_id(request, "incident", self._monitor.incidents.get_incident)
        return build_response(incidents.build_document(incident))

    async def _acknowledge_incident(self, request: web.Request) -> web.Response:
        body = await read_json_body(request, ActionRequest)
        entry = TimelineEntry(time=time.time(), action="acknowledged", actor=body.actor)
        return await self._add_timeline_entry(request, entry)

    async def _add_note(self, request: web.Request) -> web.Response:
        body = await read_json_body(request, NoteRequest)
        entry = TimelineEntry(
            time=time.time(), action="noted", actor=body.actor, text=body.text, link=body.link
        )
        return await self._add_timeline_entry(request, entry)

    async def _add_timeline_entry(self, request: web.Request, entry: TimelineEntry) -> web.Response:
        add_entry = self._monitor.incidents.add_entry
        incident = await _call_with_id(request, "incident", add_entry, entry)
        return build_response(incidents.build_document(incident))

    async def _accept_finding(self, request: web.Request) -> web.Response:
        actor = (await read_json_body(request, ActionRequest)).actor
        accept = self._monitor.accept_finding
        finding = await _call_with_id(request, "finding", accept, time.time(), actor)
        if finding.outcome != "accepted":
            message = f"this finding is already closed ({finding.outcome})"
            raise build_error(web.HTTPConflict, message)
        return build_response(findings.build_document(finding))

    async def _undo_accept(self, request: web.Request) -> web.Response:
        actor = (await read_json_body(request, ActionRequest)).actor
        undo = self._monitor.undo_accept
        finding = await _call_with_id(request, "finding", undo, time.time(), actor)
        return build_response(findings.build_document(finding))


def _build_stream_document(status: StreamStatus) -> dict[str, object]:
    return {
        **msgspec.structs.asdict(status.stream),
        "state": status.state,
        "response_model": status.response_model,
        "pinned_to": status.pinned_to or None,
        "calls": status.calls,
        "left_out": status.left_out,
        "missing_detectors": status.missing_detectors,
        "content_setting": status.content_setting or None,
        "first_seen": format_timestamp(status.first_seen),
        "last_seen": format_timestamp(status.last_seen),
    }


async def _call_with_id[T](
    request: web.Request, noun: str, method: Callable[..., T | None], *arguments: object
) -> T:
    """Call `method` in a thread with the path's ID. None becomes 404, and ConflictError 409."""
    try:
        result = await asyncio.to_thread(method, request.match_info["id"], *arguments)
    except ConflictError as error:
        raise build_error(web.HTTPConflict, str(error)) from None
    if result is None:
        raise build_error(web.HTTPNotFound, f"there is no {noun} with this ID")
    return result
