"""Distributes a hub's pins: the hub serves them, and each sidecar polls its `pins_url`."""

import asyncio
import hmac
import logging
import math
import ssl
import time
from typing import Annotated, Literal

import aiohttp
from aiohttp import web
from msgspec import DecodeError, Meta, Struct, json
from yarl import URL

from modeltap.extensions.pins.file import MAX_PINS, Name, Pin
from modeltap.extensions.pins.live import PinRegistry
from modeltap.util.json_api import build_error, build_response
from modeltap.util.json_depth import check_json_depth

log = logging.getLogger(__name__)

PATH = "/v1/pins"
POLL_SECONDS = 5
TIMEOUT_SECONDS = 2  # the first fetch delays the application's start
POLLER_EXPIRY_SECONDS = 60
MAX_DOCUMENT_BYTES = 1 << 20


class PinsDocument(Struct):
    version: Literal[1]
    pins: Annotated[dict[Name, Pin], Meta(max_length=MAX_PINS)]


class FetchError(Exception):
    pass


class PinServer:
    def __init__(self, pins: PinRegistry, token: str | None) -> None:
        self._pins, self._token = pins, token
        self._last_poll_time = -math.inf

    def get_routes(self) -> list[web.RouteDef]:
        return [web.get(PATH, self._get_pins)]

    def has_pollers(self) -> bool:
        return time.monotonic() - self._last_poll_time < POLLER_EXPIRY_SECONDS

    async def _get_pins(self, request: web.Request) -> web.Response:
        authorization = request.headers.get("Authorization", "").encode(errors="replace")
        if self._token and not hmac.compare_digest(authorization, f"Bearer {self._token}".encode()):
            raise build_error(web.HTTPUnauthorized, "the hub token is required, as a Bearer token")
        self._last_poll_time = time.monotonic()
        # A hub that started with a bad file has no pins, and serving that would unpin the fleet.
        if self._pins.load_error and not self._pins.file_pins:
            raise build_error(web.HTTPServiceUnavailable, "the hub's pins file is invalid")
        return build_response(PinsDocument(1, self._pins.file_pins))


class PinPoller:
    def __init__(
        self, pins: PinRegistry, url: URL, token: str | None, ssl_context: ssl.SSLContext
    ) -> None:
        self._pins, self._ssl_context = pins, ssl_context
        self._url = url if url.path != "/" else url.with_path(PATH)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    async def poll_hub(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self.update_pins()

    async def update_pins(self) -> None:
        """On a failure, the previous pins stay in effect."""
        try:
            self._pins.set_hub_pins(await self._fetch_pins())
        except FetchError as error:
            if not self._pins.is_hub_unavailable:
                log.warning("cannot fetch pins from %s: %s. They are unchanged", self._url, error)
            self._pins.is_hub_unavailable = True
        else:
            self._pins.is_hub_unavailable = False

    async def _fetch_pins(self) -> dict[str, Pin]:
        timeout, body = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS), b""
        try:
            async with (
                aiohttp.ClientSession(headers=self._headers, timeout=timeout) as session,
                session.get(self._url, allow_redirects=False, ssl=self._ssl_context) as response,
            ):
                if response.status != 200:
                    raise FetchError(f"HTTP status {response.status}")
                async for chunk in response.content.iter_any():
                    if len(body := body + chunk) > MAX_DOCUMENT_BYTES:
                        raise FetchError(f"the response exceeds {MAX_DOCUMENT_BYTES:,} bytes")
            return json.decode(check_json_depth(body), type=PinsDocument).pins
        except (aiohttp.ClientError, TimeoutError) as error:
            raise FetchError(f"connection failed ({type(error).__name__})") from None
        except DecodeError, UnicodeDecodeError:
            raise FetchError("the response is not a version 1 pins document") from None
