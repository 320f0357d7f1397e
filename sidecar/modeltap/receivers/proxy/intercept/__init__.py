"""Interception: an HTTPS_PROXY in front of the relay, for base URLs that cannot be changed.

Only `hosts` and `trust` can be imported without the `intercept` extra.
"""

from importlib.util import find_spec

from modeltap.records.errors import InputError


def require_extra() -> None:
    if not find_spec("mitmproxy"):
        raise InputError("--intercept needs mitmproxy: pip install 'modeltap[intercept]'")
