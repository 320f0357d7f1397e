"""The providers' base URLs, and validation of hosts and user-supplied base URLs."""

import re
from ipaddress import ip_address

from yarl import URL

from modeltap.records.errors import InputError

PROVIDERS = {
    "anthropic": URL("https://api.anthropic.com"),
    "openai": URL("https://api.openai.com"),
    "gemini": URL("https://generativelanguage.googleapis.com"),
}
LOCAL_DOMAINS = (".localhost", ".internal")  # not publicly registrable; Docker uses .internal


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def is_local_host(host: str) -> bool:
    """Whether `host` is immune to DNS rebinding: an IP address, or a name that is not public."""
    try:
        return f".{host}".endswith(LOCAL_DOMAINS) or bool(ip_address(host))
    except ValueError:
        return False


def is_same_listener(url: URL, listener_url: URL) -> bool:
    """Whether requests to `url` would loop back to `listener_url`."""
    return url.port == listener_url.port and (
        url.host == listener_url.host or is_loopback(url.host)
    )


def parse_base_url(text: str, source: str) -> URL:
    """Parse and validate `text`. Errors name `source`, and omit a URL that may hold a secret."""
    if re.search(r"[?#]|^[^/]*(//)?[^/]*(:(?!//|\d+/).*)?@", text):
        raise InputError(f"{source}: a base URL cannot have a user, a password, ? or #")
    try:
        url = URL(text)
        (url.raw_host or "").encode("idna")  # otherwise the resolver fails at the first call
    except ValueError as error:
        raise InputError(f"{source}: {text!r} is not a URL: {error}") from None
    if url.scheme not in {"http", "https"} or not url.host or re.search(r"\s", text):
        raise InputError(f"{source}: {text!r} is not a URL like https://api.example.com")
    return url
