"""Open listening sockets and serve aiohttp applications on them."""

import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from yarl import URL

from modeltap.records.errors import InputError
from modeltap.util.addresses import is_loopback

# aiohttp logs malformed requests verbatim, including API keys.
SILENT_LOGGER = logging.Logger("aiohttp.server", logging.CRITICAL + 1)


def open_listener(host: str, port: int, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise InputError(f"cannot listen on {host}:{port} ({flag}): {reason}") from None
    except TypeError:  # raised for a host name that cannot be encoded
        raise InputError(f"cannot listen on {host!r} ({flag}): invalid host name") from None


def get_listener_url(listener: socket.socket) -> URL:
    host, port = listener.getsockname()[:2]
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return URL.build(scheme="http", host=reachable, port=port)


def is_loopback_listener(listener: socket.socket) -> bool:
    return is_loopback(listener.getsockname()[0])


@asynccontextmanager
async def serve_app(
    app: web.Application, listener: socket.socket, *, idle_seconds: float = 3630
) -> AsyncIterator[None]:
    """Serve `app`. Close connections that send no complete request head for `idle_seconds`."""
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=SILENT_LOGGER,
        shutdown_timeout=1,
        keepalive_timeout=idle_seconds,
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
