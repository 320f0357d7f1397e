"""Keeps web pages from calling an upstream through a loopback relay."""

from collections.abc import Iterable
from functools import lru_cache

from yarl import URL

from modeltap.util.addresses import is_local_host, is_loopback

MAX_CACHED_DECISIONS = 64


class BrowserPolicy:
    """`Origin` exposes a cross-site request, and `Host` exposes DNS rebinding."""

    def __init__(self, allowed_hosts: Iterable[str]) -> None:
        self._allowed_hosts = {_parse_host(entry) for entry in allowed_hosts} - {""}
        self.find_foreign_header = lru_cache(MAX_CACHED_DECISIONS)(self._find_foreign_header)

    def _find_foreign_header(self, host: str | None, origin: str | None) -> str | None:
        """Return the name of the header whose value is not allowed, if there is one."""
        if "*" in self._allowed_hosts:
            return None
        if host and not (is_local_host(name := _parse_host(host)) or name in self._allowed_hosts):
            return "Host"
        if origin is None or (name := _parse_host(origin)) in self._allowed_hosts:
            return None
        return None if is_loopback(name) or name.endswith(".localhost") else "Origin"


def _parse_host(value: str) -> str:
    """Return the lowercase host of an origin or an authority, or "" if `value` is malformed."""
    try:
        return URL(value if "://" in value else f"http://{value}").host or ""
    except ValueError:
        return ""
