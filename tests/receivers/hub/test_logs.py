"""Acceptance and rejection of OTLP requests by a hub."""

import asyncio
import gzip
import json
import math
import random
import time
from contextlib import closing

import grpc
import pytest
from google.protobuf import json_format
from msgspec import msgpack, to_builtins
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)

from modeltap.config.settings import Settings
from modeltap.exporters.hub import create_transport
from modeltap.receivers.hub import logs, validation
from modeltap.records import Call
from modeltap.records.errors import InputError
from modeltap.util.otlp import observations
from modeltap.util.otlp.transports import ExportError
from tests.support.application import EXTRACTOR, SERVER
from tests.support.hubs import TOKEN, build_export_request
from tests.support.observations import START, build_observation


async def test_all_encodings_are_accepted(hub):
    document = json_format.MessageToDict(
        ExportLogsServiceRequest.FromString(build_export_request([2]))
    )
    document["resourceLogs"][0]["scopeLogs"][0]["logRecords"][0] |= {"traceId": "", "later": 1}
    assert await hub.post_logs(build_export_request([0])) == (200, b"")
    assert await hub.post_logs(
        gzip.compress(build_export_request([1])), content_encoding="gzip"
    ) == (200, b"")
    assert await hub.post_logs(json.dumps(document), content_type="application/json") == (
        200,
        b"{}",
    )
    assert await hub.export_over_grpc(build_export_request([3])) == ("OK", b"")
    assert await hub.export_over_grpc(build_export_request([4]), grpc.Compression.Gzip) == (
        "OK",
        b"",
    )
    assert await hub.wait_for_observations(5) == 5
    assert await hub.get_metric_total("modeltap_hub_refused_total") == 0


async def test_other_programs_logs_are_refused_in_part(hub):
    request = ExportLogsServiceRequest.FromString(build_export_request([0]))
    others = request.resource_logs.add().scope_logs.add().log_records
    others.add().body.string_value = others.add().body.string_value = "started"
    status, body = await hub.post_logs(request.SerializeToString())
    assert status == 200
    assert ExportLogsServiceResponse.FromString(body).partial_success.rejected_log_records == 2
    assert (await hub.wait_for_rejections("foreign"), await hub.wait_for_observations(1)) == (2, 1)


async def test_malformed_requests(hub):
    assert (await hub.post_logs(b"\xff\xff"))[0] == 400
    assert (await hub.post_logs(b"not gzip", content_encoding="gzip"))[0] == 400
    assert (await hub.post_logs(build_export_request([0]), content_type="text/plain"))[0] == 400
    for body in b"\xff", b"[", b"[" * 5000, b"null", b'{"resourceLogs": 1}':
        assert (await hub.post_logs(body, content_type="application/json"))[0] == 400, body[:9]
    assert (await hub.export_over_grpc(b"\xff\xff"))[0] == "INVALID_ARGUMENT"
    assert await hub.wait_for_rejections("malformed") == 9


async def test_oversized_requests(start_hub, monkeypatch):
    monkeypatch.setattr(logs.LogsEndpoint, "max_request_bytes", 20_000)
    hub, body = await start_hub(), build_export_request(range(100))
    assert len(gzip.compress(body)) < 20_000 < len(body)
    assert (await hub.post_logs(body))[0] == 413
    assert (await hub.post_logs(gzip.compress(body), content_encoding="gzip"))[0] == 413
    assert (await hub.export_over_grpc(body))[0] == "RESOURCE_EXHAUSTED"
    assert await hub.wait_for_metric("modeltap_hub_refused_total", 3, reason="too_large") == 3


async def test_json_with_too_many_values_is_rejected_before_parsing(hub):
    body = b'{"resourceLogs": [' + b"{}," * 300_000 + b"{}]}"
    assert (await hub.post_logs(body, content_type="application/json"))[0] == 413


@pytest.mark.parametrize("empty_resource", [b"\x0a\x00", b"\x8a\x00\x00"])
async def test_protobuf_with_too_many_items_is_rejected_before_parsing(hub, empty_resource):
    body = empty_resource * 2_000_000
    assert (await hub.post_logs(body))[0] == 413
    assert (await hub.export_over_grpc(body))[0] == "RESOURCE_EXHAUSTED"


async def test_largest_request_is_within_the_item_limit(hub):
    sketches = random.Random(0).randbytes(logs.LogsEndpoint.max_request_bytes // 1000 - 20)
    assert (await hub.post_logs(observations.encode_export_request({}, [sketches] * 1000)))[
        0
    ] == 200


async def test_busy_hub_applies_backpressure(hub, monkeypatch):
    monkeypatch.setattr("modeltap.pipeline.reorder_buffer.MAX_QUEUED", 0)
    with (
        closing(create_transport(hub.url, None, None)) as transport,
        pytest.raises(ExportError) as failure,
    ):
        await asyncio.to_thread(transport.export, build_export_request([0]))
    assert (str(failure.value), failure.value.wait) == ("HTTP 429", 1)
    assert (await hub.export_over_grpc(build_export_request([0])))[0] == "UNAVAILABLE"


async def test_a_queue_that_fills_while_a_request_is_read_loses_nothing(hub, monkeypatch):
    monkeypatch.setattr(
        "modeltap.pipeline.reorder_buffer.ReorderBuffer.submit_observations", lambda *_: False
    )
    assert (await hub.post_logs(build_export_request([0])))[0] == 429


async def test_export_requires_the_hub_token(start_hub):
    hub = await start_hub(hub_token=TOKEN, admin_token="the-token-of-the-admin")
    assert (await hub.post_logs(build_export_request([0])))[0] == 401
    assert (
        await hub.post_logs(
            build_export_request([0]), authorization="Bearer the-token-of-the-admin"
        )
    )[0] == 401
    assert (await hub.export_over_grpc(build_export_request([0])))[0] == "UNAUTHENTICATED"
    assert (await hub.export_over_grpc(build_export_request([0]), authorization=f"Bearer {TOKEN}"))[
        0
    ] == "OK"
    accepting = await hub.request_admin(
        "POST /api/findings/1/accept", f"Authorization: Bearer {TOKEN}"
    )
    assert accepting.status == 403
    assert (await hub.wait_for_rejections("unauthorised"), await hub.wait_for_observations(1)) == (
        3,
        1,
    )


async def test_web_pages_cannot_send(hub):
    assert (await hub.post_logs(build_export_request([0]), origin="http://example.com"))[0] == 401


async def test_invalid_settings_raise_input_error(hub, start_hub, tmp_path):
    with pytest.raises(InputError, match="set hub_token"):
        await start_hub(host="0.0.0.0")
    with pytest.raises(InputError, match="--grpc-port"):
        await start_hub(grpc_port=hub.grpc_url.port, state_dir=tmp_path / "another")
    with pytest.raises(InputError, match="must differ"):
        Settings(hub_token=TOKEN, admin_token=TOKEN)
    with pytest.raises(InputError, match="MODELTAP_KEY"):
        Settings(hub=str(hub.url)).get_hub_url()


async def test_repeats_and_gaps_are_known_after_a_crash(hub, start_hub, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "modeltap.pipeline.persistent_monitor.PersistentMonitor.close", lambda _: None
    )
    monkeypatch.setattr(
        "modeltap.pipeline.monitor.Monitor.is_checkpoint_due",
        property(lambda _: True, lambda *_: None),
        raising=False,
    )
    await hub.post_logs(build_export_request([0, 1, 5, 9]))
    await hub.wait_for_observations(4)
    await hub.stop()
    hub = await start_hub()
    await hub.post_logs(build_export_request([0, 1, 3, 5, 9, 10]))
    assert await hub.wait_for_observations(2) == 2
    assert await hub.get_metric_total("modeltap_hub_repeats_total") == 4
    assert [stream["calls"] for stream in await hub.get_streams()] == [6]
    assert await hub.get_metric_total("modeltap_hub_missing_total") == 0
    monkeypatch.setattr("modeltap.pipeline.senders.LATE_SECONDS", 0)
    assert await hub.wait_for_metric("modeltap_hub_missing_total", 5) == 5


async def test_backlogs_are_judged_in_the_order_of_their_calls(start_hub, monkeypatch):
    monkeypatch.setattr("modeltap.pipeline.reorder_buffer.HOLD_SECONDS", 600)
    hub, start_time = await start_hub(), time.time() - 100
    for sender in "xy":  # each exports its whole backlog of the same change
        before = build_export_request(range(200), "a", sender=sender, time=start_time)
        await hub.post_logs(
            before + build_export_request(range(200, 220), "b", sender=sender, time=start_time + 1)
        )
    await hub.stop()
    finding = await (await start_hub()).wait_for_finding("model_id")
    assert (finding["responses"], finding["closed"]) == (40, None)


def encode_modified(**changes):
    document = to_builtins(build_observation(), builtin_types=[bytes])
    for path, value in changes.items():
        *parents, name = path.split("__")
        part = document
        for parent in parents:
            part = part[parent]
        part[name] = value
    return msgpack.encode(document)


@pytest.mark.parametrize(
    ("reason", "changes"),
    [
        ("clock", {"time": math.nan}),
        ("clock", {"time": START + 86400}),
        ("clock", {"time": 0}),
        ("malformed", {"duration": math.nan}),
        ("malformed", {"time_to_first_chunk": math.inf}),
        ("malformed", {"output_tokens": -1}),
        ("malformed", {"sequence": 2**63}),
        ("malformed", {"trace_id": "<script>"}),
        ("malformed", {"stream__model": "m" * 600}),
        ("malformed", {"reply": None}),
        ("malformed", {"error": "500"}),
        ("malformed", {"reply__sketch": b"odd"}),
        ("malformed", {"reply__sketch": b"aaaa"}),
        ("malformed", {"reply__shape__chars": -1}),
        ("malformed", {"reply__tools": ["t"] * 50}),
        ("malformed", {"request__setup": b"ab"}),
        ("too_large", {"later": bytes(40_000)}),
        ("version", {"version": 99, "request__setup": b"ab"}),
        ("version", {"version": 99, "reply": "another form"}),
    ],
)
def test_invalid_observations_are_rejected(reason, changes):
    with pytest.raises(validation.RejectedError, match=reason):
        validation.decode_observation(encode_modified(**changes), START)


def test_a_newer_version_and_a_clock_slightly_ahead_pass():
    observation = validation.decode_observation(
        encode_modified(version=99, later=1, time=START + 60), START
    )
    assert (observation.version, observation.time) == (99, START)


def test_a_call_without_text_passes():
    observation = EXTRACTOR.extract_observation(Call(server=SERVER, time=START))
    assert validation.decode_observation(msgpack.encode(observation), START) == observation
