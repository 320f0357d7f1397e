"""Anthropic's SDKs append /v1 to their base URL, and the Vercel AI SDK does not."""

import pytest
from yarl import URL

from modeltap.receivers.proxy import Upstreams


@pytest.mark.parametrize(
    ("base_path", "target", "expected_target"),
    [
        ("", "/messages", "/v1/messages"),
        ("", "/messages/batches?limit=1", "/v1/messages/batches?limit=1"),
        ("", "/files", "/v1/files"),
        ("", "/v1/messages", "/v1/messages"),
        ("", "/api/usage", "/api/usage"),
        ("/gateway/v1", "/messages", "/gateway/v1/messages"),
        ("/gateway/v1", "/v1/messages", "/gateway/v1/messages"),
        ("/gateway", "/v1/messages", "/gateway/v1/messages"),
        ("/gateway", "/messages", "/gateway/messages"),
    ],
)
async def test_only_anthropic_targets_are_normalized(base_path, target, expected_target):
    upstreams = Upstreams({"a": URL(f"http://127.0.0.1:1{base_path}")})
    headers = {"anthropic-version": "2023-06-01"}
    assert upstreams.resolve_target(f"/a{target}", headers)[1] == expected_target
    assert upstreams.resolve_target(f"/a{target}", {})[1] == base_path + target
    await upstreams.close()
