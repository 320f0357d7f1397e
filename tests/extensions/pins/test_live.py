import gzip
import json

import pytest

from tests.dialects.bodies import CHAT
from tests.support.calls import (
    JSON,
    build_chat_request,
    build_chat_response,
    establish_baseline,
    swap_model,
)
from tests.support.wire import (
    LAST_CHUNK,
    build_head,
    build_request,
    build_response,
    encode_chunks,
    wait_until,
)


@pytest.fixture
def pins(tmp_path, monkeypatch):
    monkeypatch.setattr("modeltap.extensions.pins.live.POLL_SECONDS", 0.005)
    (path := tmp_path / "pins.yaml").write_text("alias: m-1:0\n")
    return path


@pytest.fixture
async def sidecar(start_sidecar, upstream, pins):
    upstream.answer = build_chat_response(model="m-1")
    return await start_sidecar(upstream.url, pins_file=pins)


async def wait_for_metric(sidecar, name, value):
    async def has_value():
        return await sidecar.get_metric_total(name) == value

    await wait_until(has_value)


AMBIGUOUS_BODY = (
    rb'{"x": {"model": "alias"}, "y": "\"model\": \"alias\"", "n": 1.0e3,  "model" : %b }'
)


@pytest.mark.parametrize("framing", ["sized", "gzip", "chunked"])
async def test_only_the_model_changes(sidecar, upstream, collector, framing):
    body = AMBIGUOUS_BODY % rb'"\u0061lias"'
    line = f"POST {CHAT}?a=%2f"
    await sidecar.send_request(
        {
            "sized": build_request(line, JSON, body=body),
            "gzip": build_request(line, JSON, "Content-Encoding: gzip", body=gzip.compress(body)),
            "chunked": build_head(
                f"{line} HTTP/1.1", "Host: localhost", JSON, "Transfer-Encoding: chunked"
            )
            + encode_chunks(body[:9], body[9:])
            + LAST_CHUNK,
        }[framing]
    )
    (sent,) = upstream.requests
    assert (sent.line, sent.body) == (f"{line} HTTP/1.1", AMBIGUOUS_BODY % b'"m-1:0"')
    span = await collector.get_only_span()
    assert (span["gen_ai.request.model"], span["modeltap.pinned_to"]) == ("alias", "m-1:0")


@pytest.mark.parametrize(
    "path", ["/model/{}/converse", "/v1beta/models/{}:generateContent", "/model/{}/invoke"]
)
async def test_a_model_in_the_path_is_pinned(sidecar, upstream, path):
    await sidecar.send_request(build_request(f"POST {path.format('alias')}", JSON, body=b"{}"))
    assert upstream.requests[0].line == f"POST {path.format('m-1%3A0')} HTTP/1.1"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, b'{"model": "other"}'),
        (CHAT, b'{"model": ["alias"]}'),
        (CHAT, b'{"model": "alias"'),
        (CHAT, b'{"model": "alias", "x": ' + b"[" * 100_000),
        (CHAT, b""),
        ("/v1/fine_tuning/jobs", b'{"model": "alias"}'),
    ],
    ids=["other", "list", "cut", "deep", "empty", "no-dialect"],
)
async def test_unmatched_requests_are_forwarded_unchanged(sidecar, upstream, path, body):
    assert (
        await sidecar.send_request(build_request(f"POST {path}", JSON, body=body))
    ).status == 200
    assert upstream.requests[0].body == body


async def test_unpinnable_request_is_forwarded_and_counted(sidecar, upstream, monkeypatch):
    await sidecar.send_request(build_chat_request("X-Amz-Date: 20310203T000000Z"))
    await sidecar.wait_for_metric("modeltap_pin_escaped_total")
    monkeypatch.setattr("modeltap.receivers.proxy.capture.MAX_BODY_BYTES", 20)
    body = json.dumps({"model": "alias", "x": "y" * 300_000}).encode()
    start = build_head(f"POST {CHAT} HTTP/1.1", "Host: localhost", "Transfer-Encoding: chunked")
    await sidecar.send_request(start + encode_chunks(body[:9], body[9:]) + LAST_CHUNK)
    assert (upstream.requests[0].json()["model"], upstream.requests[1].body) == ("alias", body)


async def test_early_response_aborts_upload_of_buffered_body(sidecar, upstream):
    upstream.answer = None
    client = await sidecar.connect(build_request(f"POST {CHAT}", JSON, body=bytes(20 << 20)))
    server = await upstream.accept()
    await server.read_head()
    server.send(build_response("413 Too Large"))
    assert (await client.read_message()).status == 413
    assert len(await server.read_to_end()) < 19 << 20


async def test_invalid_edit_keeps_active_pins(sidecar, upstream, pins, caplog):
    pins.write_text("alias: [")
    await wait_for_metric(sidecar, "modeltap_pins_file_bad", 1)
    await sidecar.send_request(build_chat_request())
    assert upstream.requests[0].json()["model"] == "m-1:0"
    assert "The pins are unchanged: 1 active" in caplog.text
    assert b"The pins are unchanged" in (await sidecar.request_admin("GET /")).body


async def test_pin_mitigates_finding_until_removed(sidecar, upstream, pins):
    pins.unlink()
    await wait_for_metric(sidecar, "modeltap_pin", 0)
    await establish_baseline(sidecar, upstream)
    swapped = await swap_model(sidecar, upstream)

    pins.write_text("alias: m-1")
    await wait_for_metric(sidecar, "modeltap_pin", 1)
    upstream.answer = build_chat_response(model="m-1")
    await sidecar.repeat_request(build_chat_request(), 60)
    await sidecar.wait_for_metric("modeltap_stream_calls_total", 95)
    pinning, finding = await sidecar.get_findings("model_id")
    assert (pinning["cause"], pinning["status"], pinning["pages"]) == ("app", "learned", False)
    assert (finding["id"], finding["status"]) == (swapped["id"], "open")
    assert finding["summary"].endswith("This is mitigated by a pin to m-1.")
    assert [(s["model"], s["pinned_to"]) for s in await sidecar.get_streams()] == [("alias", "m-1")]
    assert await sidecar.get_metric_total("modeltap_incident_mitigated") == 1
    assert await sidecar.get_metric_total("modeltap_findings_total", cause="provider") == 1
    assert b"mitigated by a pin" in (await sidecar.request_admin("GET /")).body

    pins.write_text("")
    await wait_for_metric(sidecar, "modeltap_pin", 0)
    upstream.answer = build_chat_response(model="m-2")
    await sidecar.send_request(build_chat_request())
    await wait_for_metric(sidecar, "modeltap_incident_mitigated", 0)
    assert upstream.requests[-1].json()["model"] == "alias"
