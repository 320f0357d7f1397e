import socket

import pytest
from yarl import URL

from modeltap.util.addresses import is_same_listener
from modeltap.util.listeners import is_loopback_listener


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("http://127.0.0.1:8787/v1", True),
        ("http://localhost:8787", True),
        ("http://localhost:8788", False),
        ("http://gateway.test:8787", False),
    ],
)
def test_listener_matches_any_loopback_host(url, expected):
    assert is_same_listener(URL(url), URL("http://127.0.0.1:8787")) == expected


def test_wildcard_address_is_not_loopback():
    with socket.socket() as sock:
        assert not is_loopback_listener(sock)  # until it is bound, its address is 0.0.0.0
        sock.bind(("127.0.0.1", 0))
        assert is_loopback_listener(sock)
