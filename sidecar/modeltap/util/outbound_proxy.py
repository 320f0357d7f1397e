"""The proxy that the standard environment variables configure for outgoing connections."""

import urllib.request
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from modeltap.records.errors import InputError


def get_outbound_proxy(url: URL) -> URL | None:
    """Return the proxy for `url` from HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY."""
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or is_proxy_exempt(url, proxies.get("no", "")):
        return None
    try:
        proxy = URL(address if "://" in address else f"http://{address}")
    except ValueError:
        proxy = URL()
    if proxy.scheme not in {"http", "https"} or not proxy.host:
        variable = url.scheme.upper() if url.scheme in proxies else "ALL"
        raise InputError(f"{variable}_PROXY must be an http:// or https:// URL")
    return proxy


def is_proxy_exempt(url: URL, no_proxy: str) -> bool:
    for entry in no_proxy.split(","):
        with suppress(ValueError):  # clusters list CIDR ranges, which urllib does not support
            if ip_address(url.host or "") in ip_network(entry.strip(), strict=False):
                return True
    return bool(urllib.request.proxy_bypass(f"{url.host_subcomponent}:{url.port}"))
