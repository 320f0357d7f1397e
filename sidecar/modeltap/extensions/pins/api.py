"""The admin API's routes that list, set and remove pins."""

import asyncio
import time

from aiohttp import web
from msgspec import Struct, structs

from modeltap.extensions.pins import file
from modeltap.extensions.pins.fleet import PinServer
from modeltap.extensions.pins.live import PinRegistry
from modeltap.records.errors import InputError
from modeltap.records.incident import Action, Actor, TimelineEntry
from modeltap.util.json_api import build_error, build_response, read_json_body
lazy from modeltap.pipeline.monitor import Monitor

NO_POLLERS_ERROR = (
    "no sidecar has fetched this hub's pins in the last minute, so the pin would have no effect: "
    "set pins_url on the sidecars"
)


class RemovalRequest(Struct, forbid_unknown_fields=True, kw_only=True):
    actor: Actor = ""


class PinRequest(RemovalRequest, kw_only=True):
    alias: str
    snapshot: str
    retires: str | None = None
    upstream: str = ""


class PinsApi:
    def __init__(
        self, pins: PinRegistry, monitor: Monitor | None, hub_server: PinServer | None = None
    ) -> None:
        self._pins, self._monitor, self._hub_server = pins, monitor, hub_server

    def get_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/pins", self._list_pins),
            web.post("/api/pins", self._set_pin),
            web.delete("/api/pins/{alias:.+}", self._remove_pin),
        ]

    async def _list_pins(self, request: web.Request) -> web.Response:
        return build_response(
            [
                {"alias": alias, **structs.asdict(pin), "active": alias in self._pins.active}
                for alias, pin in self._pins.configured.items()
            ]
        )

    async def _set_pin(self, request: web.Request) -> web.Response:
        body = await read_json_body(request, PinRequest)
        try:
            pin = file.build_new_pin(
                body.alias, body.snapshot, body.retires, body.upstream, file.get_utc_date()
            )
        except InputError as error:
            raise build_error(web.HTTPBadRequest, str(error)) from None
        if self._hub_server and not self._hub_server.has_pollers():
            raise build_error(web.HTTPConflict, NO_POLLERS_ERROR)
        await self._write_pin(body.alias, pin)
        await self._add_timeline_entry(body.alias, pin, "pinned", body.actor)
        return await self._list_pins(request)

    async def _remove_pin(self, request: web.Request) -> web.Response:
        alias, body = request.match_info["alias"], await read_json_body(request, RemovalRequest)
        if not (pin := self._pins.file_pins.get(alias)):
            raise build_error(web.HTTPNotFound, "this server's pins file has no pin of this alias")
        await self._write_pin(alias, None)
        await self._add_timeline_entry(alias, pin, "unpinned", body.actor)
        return await self._list_pins(request)

    async def _write_pin(self, alias: str, pin: file.Pin | None) -> None:
        try:
            await self._pins.write_pin(alias, pin)
        except InputError as error:
            raise build_error(web.HTTPConflict, str(error)) from None

    async def _add_timeline_entry(
        self, alias: str, pin: file.Pin, action: Action, actor: str
    ) -> None:
        text = f"{pin.snapshot} at {pin.upstream}" if pin.upstream else pin.snapshot
        entry = TimelineEntry(time=time.time(), action=action, actor=actor, text=text)
        if self._monitor:
            await asyncio.to_thread(self._monitor.incidents.add_model_entry, alias, entry)
