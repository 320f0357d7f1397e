"""GenAI spans, their log records and LiteLLM's payloads, sent to a hub."""

import gzip
import json
import logging
import time
from random import Random

import pytest
from msgspec import msgpack, structs
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from modeltap.receivers.hub import content_join, ingester
from modeltap.receivers.hub.traces import CallEndpoint, TracesEndpoint
from modeltap.records import StreamKey
from modeltap.util.otlp.observations import encode_export_request
from tests.support import traffic
from tests.support.hubs import TOKEN
from tests.support.observations import build_observation
from tests.support.spans import (
    ReportedCall,
    build_logs_request,
    build_traces_request,
    encode_otlp_json,
)

JSON = "application/json"


async def post_request(hub, path, request, is_json=False, **headers):
    if is_json:
        return await hub.post_body(path, encode_otlp_json(request), content_type=JSON, **headers)
    return await hub.post_body(path, request.SerializeToString(), **headers)


async def post_calls(hub, calls, has_content=True, **options):
    request = build_traces_request((call.build_span(has_content) for call in calls), **options)
    assert await post_request(hub, "v1/traces", request) == (200, b"")


async def post_payloads(hub, payloads, **headers):
    return await hub.post_body("v1/litellm", json.dumps(payloads), content_type=JSON, **headers)


async def export_spans(hub, body, **metadata):
    return await hub.export_over_grpc(body, service=TracesEndpoint.grpc_service, **metadata)


async def wait_for_skipped(hub, reason, at_least=1):
    return await hub.wait_for_metric("modeltap_hub_skipped_total", at_least, reason=reason)


def build_calls(response_models, seconds_ago):
    start_time = time.time() - seconds_ago
    return [
        ReportedCall(response_model=model_id, start_time=start_time + index)
        for index, model_id in enumerate(response_models)
    ]


@pytest.fixture
async def holding_hub(start_hub, monkeypatch):
    """It holds spans until it stops. `get_stream` restarts it, and returns its only stream."""
    monkeypatch.setattr(ingester, "HOLD_SECONDS", 600)
    hub = await start_hub()

    async def get_stream():
        await hub.stop()
        hub.successor = await start_hub()
        (stream,) = await hub.successor.get_streams()
        return stream

    hub.get_stream = get_stream
    return hub


async def test_every_encoding_is_judged_and_counted_by_service(hub):
    requests = [build_traces_request([ReportedCall().build_span()]) for _ in range(4)]
    assert await post_request(hub, "v1/traces", requests[0]) == (200, b"")
    assert await post_request(hub, "v1/traces", requests[1], is_json=True) == (200, b"{}")
    compressed = gzip.compress(requests[2].SerializeToString())
    assert await hub.post_body("v1/traces", compressed, content_encoding="gzip") == (200, b"")
    assert await export_spans(hub, requests[3].SerializeToString()) == ("OK", b"")
    await hub.wait_for_observations(4)
    (stream,) = await hub.get_streams()
    assert (stream["service"], stream["model"], stream["calls"]) == ("shop", "alias", 4)
    assert stream["missing_detectors"] == []
    for name in "requests_total", "request_duration_seconds_count":
        assert await hub.get_metric_total(f"modeltap_{name}", service="shop") == 4


async def test_other_and_invalid_spans_do_not_affect_the_batch(hub):
    spans = [
        Span(name="GET /"),
        ReportedCall(attributes={"gen_ai.operation.name": "execute_tool"}).build_span(),
        ReportedCall(start_time=1e9).build_span(),
        ReportedCall(start_time=0).build_span(),
        ReportedCall().build_span(),
    ]
    _, body = await post_request(hub, "v1/traces", build_traces_request(spans))
    assert ExportTraceServiceResponse.FromString(body).partial_success.rejected_spans == 2
    assert (await wait_for_skipped(hub, "other"), await hub.wait_for_observations(1)) == (2, 1)


async def test_lone_surrogate_in_json_does_not_lose_the_batch(hub):
    request = build_traces_request(ReportedCall(answer=text).build_span() for text in ("CUT", "a"))
    body = encode_otlp_json(request).replace("CUT", "\\ud83d")
    assert (await hub.post_body("v1/traces", body, content_type=JSON))[0] == 200
    assert await hub.wait_for_observations(2) == 2


@pytest.mark.parametrize("body", ["[", "null", '{"resourceSpans": [1]}', "[" * 5000])
async def test_malformed_json_is_rejected(hub, body):
    assert (await hub.post_body("v1/traces", body, content_type=JSON))[0] == 400


@pytest.mark.parametrize("is_json", [False, True])
@pytest.mark.parametrize("order", ["span user choice", "user choice span", "choice span user"])
async def test_log_records_are_joined_in_any_order(holding_hub, order, is_json):
    call = ReportedCall()
    user, choice = (("v1/logs", build_logs_request([r])) for r in call.build_log_records())
    span = "v1/traces", build_traces_request([call.build_span(has_content=False)])
    for name in order.split():
        for _ in range(2):  # each request is resent
            path, request = {"user": user, "choice": choice, "span": span}[name]
            assert (await post_request(holding_hub, path, request, is_json))[0] == 200
    stream = await holding_hub.get_stream()
    assert (stream["calls"], stream["left_out"]) == (1, {})


@pytest.mark.parametrize("limit", ["RECORD_SECONDS", "MAX_TABLE_BYTES"])
async def test_log_records_are_dropped_at_a_limit(start_hub, monkeypatch, limit):
    monkeypatch.setattr(content_join, limit, 0)
    hub, call = await start_hub(), ReportedCall()
    await post_request(hub, "v1/logs", build_logs_request(call.build_log_records()))
    await post_calls(hub, [call], has_content=False)
    await hub.wait_for_observations(1)
    assert (await hub.get_streams())[0]["left_out"] == {"no_content": 1}


async def test_trace_id_that_a_collector_moved_is_restored(hub):
    for call in build_calls("a" * 40 + "b" * 20, seconds_ago=100):
        span, records = call.build_span(has_content=False), call.build_log_records()
        for item in span, *records:
            item.attributes.add(key="modeltap.trace_id").value.string_value = item.trace_id.hex()
            item.trace_id = b"\xff" * 16
        await post_request(hub, "v1/logs", build_logs_request(records))
        await post_request(hub, "v1/traces", build_traces_request([span]))
    await hub.wait_for_observations(60)
    finding = json.dumps(await hub.wait_for_finding("model_id"))
    assert "0" * 28 in finding
    assert "f" * 32 not in finding
    assert "no_content" not in (await hub.get_streams())[0]["left_out"]


async def test_framework_span_and_resent_batch_count_once(hub, start_hub):
    call = ReportedCall()
    inner, outer = call.build_span(), call.build_span()
    inner.parent_span_id = outer.span_id = b"frame-id"
    request = build_traces_request([inner, outer])
    for _ in range(2):
        await post_request(hub, "v1/traces", request)
    assert await wait_for_skipped(hub, "duplicate", 3) == 3
    assert await hub.get_metric_total("modeltap_requests_total") == 1
    await hub.stop()
    hub = await start_hub()
    await post_request(hub, "v1/traces", request)
    await post_calls(hub, [ReportedCall()])
    await hub.wait_for_observations(1)
    assert [(s["calls"], s["left_out"].get("other_key")) for s in await hub.get_streams()] == [
        (2, None)
    ]


async def test_sidecar_wins_for_its_service_and_model(hub):
    stream = StreamKey(environment="prod", service="shop", upstream="api", model="alias")
    observation = structs.replace(build_observation(time=time.time()), stream=stream)
    await hub.post_logs(encode_export_request({}, [msgpack.encode(observation)]))
    await post_calls(hub, [ReportedCall()])
    await post_calls(hub, [ReportedCall()], **{"deployment.environment.name": "prod"})
    await post_calls(hub, [ReportedCall()], scope="modeltap", **{"service.name": "relay"})
    await post_calls(hub, [ReportedCall()], **{"deployment.environment.name": "staging"})
    await post_calls(hub, [ReportedCall()], **{"service.name": "mail"})
    assert (await wait_for_skipped(hub, "sidecar", 3), await hub.wait_for_observations(3)) == (3, 3)
    assert await hub.get_metric_total("modeltap_requests_total") == 2


async def test_unordered_backlog_gives_one_finding(holding_hub):
    calls = build_calls("a" * 100 + "b" * 100, seconds_ago=900)
    Random(0).shuffle(calls)
    for start in range(0, len(calls), 20):
        await post_calls(holding_hub, calls[start : start + 20], has_content=False)
    assert (await holding_hub.get_stream())["calls"] == 200
    (finding,) = await holding_hub.successor.get_findings("model_id")
    assert (finding["responses"], finding["closed"]) == (100, None)


async def test_late_spans_are_counted_and_raise_nothing(hub):
    await post_calls(hub, build_calls("b" * 100, seconds_ago=200), has_content=False)
    await hub.wait_for_observations(100)
    await post_calls(hub, build_calls("a" * 100, seconds_ago=900), has_content=False)
    assert await hub.wait_for_metric("modeltap_unanalysed_total", 100, reason="late") == 100
    assert await hub.get_metric_total("modeltap_requests_total") == 200
    await post_calls(hub, [ReportedCall(response_model="b")], has_content=False)
    assert await hub.wait_for_observations(101) == 101
    assert await hub.get_findings("model_id") == []


async def test_litellm_payloads_are_judged_once(hub):
    payload = ReportedCall().build_litellm_payload()
    others = [payload | {"call_type": "aembedding"}, None, {"id": "x"}]
    assert await post_payloads(hub, [payload, *others]) == (200, b"{}")
    await post_payloads(hub, payload)
    assert [await wait_for_skipped(hub, reason) for reason in ("other", "duplicate")] == [1, 1]
    assert await hub.get_metric_total("modeltap_unanalysed_total", reason="malformed") == 2
    assert await hub.wait_for_observations(1) == 1


async def test_token_applies(start_hub):
    hub = await start_hub(hub_token=TOKEN)
    for headers, status, code in [
        ({}, 401, "UNAUTHENTICATED"),
        ({"authorization": f"Bearer {TOKEN}"}, 200, "OK"),
    ]:
        assert (await hub.post_body("v1/traces", b"", **headers))[0] == status
        assert (await post_payloads(hub, [], **headers))[0] == status
        assert (await export_spans(hub, b"", **headers))[0] == code


async def test_overload_is_retryable_and_spares_sidecars(hub, monkeypatch):
    monkeypatch.setattr(ingester, "MAX_QUEUED", 0)
    assert (await hub.post_body("v1/traces", b""))[0] == 429
    assert (await export_spans(hub, b""))[0] == "UNAVAILABLE"
    assert (await post_payloads(hub, []))[0] == 503
    assert (await hub.post_logs(b""))[0] == 200


async def test_long_history_is_admitted_up_to_the_size_limit(hub, monkeypatch):
    turn = {"role": "user", "parts": [{"type": "text", "content": 'Say "a",\n' * 1000}]}
    call = ReportedCall(attributes={"gen_ai.input.messages": json.dumps([turn] * 3000)})
    body = build_traces_request([call.build_span()]).SerializeToString()
    assert len(body) > 32 << 20
    assert await export_spans(hub, body) == ("OK", b"")
    assert await hub.wait_for_observations(1) == 1
    monkeypatch.setattr(CallEndpoint, "max_request_bytes", 1000)
    assert (await hub.post_body("v1/traces", body[:1001]))[0] == 413


async def test_no_text_is_stored_logged_or_shown(hub, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "modeltap")
    marker, random = "zqxmarkerjv", Random(0)
    for index, model in enumerate([traffic.PLAIN] * 90 + [traffic.CHATTY] * 60):
        question = traffic.generate_question(random)
        call = ReportedCall(
            prompt=f"{question.text} {marker}",
            answer=f"{model(random, question)} {marker}",
            response_model=f"m-{index // 90}",
            attributes={"user.id": marker, "gen_ai.system_instructions": marker},
        )
        await post_payloads(hub, call.build_litellm_payload())
        await post_request(hub, "v1/logs", build_logs_request(call.build_log_records()))
        await post_calls(hub, [call], has_content=index % 2)
    failed = ReportedCall(attributes={"error.type": marker}).build_span()
    failed.status.message = marker
    unrecognised = ReportedCall(attributes={"gen_ai.output.messages": f'{{"{marker}'}).build_span()
    await post_request(hub, "v1/traces", build_traces_request([failed, unrecognised]))
    await hub.wait_for_observations(302)
    assert len(await hub.get_findings("model_id")) == 2
    assert not any(stream["missing_detectors"] for stream in await hub.get_streams())
    paths = "/", "/metrics", "/api/findings", "/api/streams"
    outputs = [(await hub.request_admin(f"GET {path}")).body for path in paths]
    await hub.stop()
    outputs += [
        caplog.text.encode(),
        b"".join(f.read_bytes() for f in (tmp_path / "hub").iterdir()),
    ]
    for output in outputs:
        assert b"alias" in output
        assert marker.encode() not in output
