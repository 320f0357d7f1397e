import asyncio
import gzip
import json
import subprocess
import sys
from unittest.mock import Mock

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from modeltap.config.guard import Budget, GuardSettings, Policy, Rule
from modeltap.config.settings import load_settings
from modeltap.records.errors import InputError
from tests.extensions.guard.provider import API_VARIANTS, REASONING, Provider, SdkClient
from tests.support.judge import ScriptedJudge
from tests.support.llm import MockAnswer, MockError, RecordedRequest
from tests.support.servers import _decode_attributes
from tests.support.wire import (
    build_chunked_head,
    build_head,
    build_response,
    encode_chunks,
    wait_until,
)

TASK = "Help with billing."
OFF_TASK = "Our roadmap has a surprise."
ROUTES = {
    "enforced": Policy(mode="enforce", task=TASK),
    "strict": Policy(mode="enforce", on_failure="block", rules=(Rule(max_chars=1),)),
    "blocking_rule": Policy(mode="enforce", rules=(Rule(forbid=("roadmap",), block=True),)),
    "default": Policy(task=TASK, sample_rate=1),
    "never": Policy(task=TASK, sample_rate=0),
}
UNCHECKED = "modeltap_guard_unchecked_total"
TOKEN = "a-token-of-some-length"


@pytest.fixture
def judge():
    with ScriptedJudge() as judge:
        judge.set_scores_for("roadmap", drift=0.4)
        yield judge


@pytest.fixture
def provider():
    with Provider(OFF_TASK) as provider:
        yield provider


@pytest.fixture
def events(collector):
    records, receive_spans = [], collector.answer

    def receive_export(request):
        if b"modeltap.guard" not in request.body:
            return receive_spans(request)
        for group in ExportLogsServiceRequest.FromString(request.body).resource_logs:
            records.extend(record for scope in group.scope_logs for record in scope.log_records)
        return build_response()

    collector.answer = receive_export
    return records


@pytest.fixture
def start_guarded(judge, events, start_sidecar):
    def start_with_guard(upstream, *, store_text=False, **settings):
        guard = GuardSettings(judge=judge.build_settings(), routes=ROUTES, store_text=store_text)
        return start_sidecar(upstream.url, guard=guard, **settings)

    return start_with_guard


def build_request(route, path="/v1/messages", **options):
    body = json.dumps({"model": "alias", "messages": [{"role": "user", "content": "Hi"}]} | options)
    headers = [f"Content-Length: {len(body)}", *[f"x-modeltap-route: {route}"] * bool(route)]
    return build_head(f"POST {path} HTTP/1.1", "Host: localhost", *headers) + body.encode()


def get_guard_header(reply, name=""):
    return reply.headers.get(f"x-modeltap-guard-{name}".rstrip("-"))


async def test_the_sdks_accept_corrections_and_refusals(start_guarded, provider):
    provider.compress = True
    app = SdkClient((await start_guarded(provider)).url)
    for variant in API_VARIANTS:
        for provider.answer in OFF_TASK, MockAnswer(OFF_TASK, tool="publish"):
            result = await asyncio.to_thread(app.send_request, variant, "Hi", route="enforced")
            assert (result.text, result.calls) == ("Corrected in layer 2.", [])
            assert result.finish_reason in ("end_turn", "stop", "completed")
            assert (result.id, result.output_tokens) == ("id_1", 5)
            headers = [result.get_guard_header(name) for name in ("", "answer", "layer")]
            assert headers == ["pass", "corrected", "2"]
            assert "roadmap" not in result.dump
        provider.answer = OFF_TASK
        result = await asyncio.to_thread(app.send_request, variant, "Hi", route="strict")
        assert (result.text, result.get_guard_header()) == (Policy().blocked_message, "block")
        assert result.finish_reason in ("refusal", "content_filter", "completed")
    assert REASONING.encode() in provider.response_bodies[0]


@pytest.mark.parametrize("stream", [False, True])
async def test_passing_answer_is_relayed_byte_for_byte(start_guarded, provider, stream):
    provider.answer, provider.compress = "It is $5.", True
    reply = await (await start_guarded(provider)).send_request(
        build_request("enforced", stream=stream)
    )
    assert gzip.decompress(reply.body) == provider.response_bodies[0]
    assert (get_guard_header(reply), get_guard_header(reply, "confidence")) == ("pass", "1.00")
    assert "drift=1.00, coherence=skipped" in get_guard_header(reply, "checks")


@pytest.mark.parametrize("status", [200, 500])
async def test_chunked_stream_is_intact_on_reused_connection(start_guarded, upstream, status):
    _, _, body = Provider().build_response(RecordedRequest("/v1/messages", {}, {"stream": True}))
    first = build_head(f"HTTP/1.1 {status} OK", "Transfer-Encoding: chunked")
    upstream.answer = first + encode_chunks(body[:99], body[99:]) + b"0\r\n\r\n"
    client = await (await start_guarded(upstream)).connect(build_request("enforced") * 2)
    for _ in range(2):
        reply = await client.read_message()
        assert (reply.body, get_guard_header(reply)) == (
            body,
            "pass" if status == 200 else "unchecked",
        )


async def test_analysis_receives_original_answer_and_no_judge_calls(
    start_guarded, provider, judge, collector, state_dir
):
    state_dir.mkdir()
    (state_dir / "pins.yaml").write_text("alias: m-0\n")
    judge.delays["drift"] = 0.25
    sidecar = await start_guarded(provider)
    assert b"Corrected" in (await sidecar.send_request(build_request("enforced"))).body
    assert provider.requests[0].model == "m-0"
    span = await collector.get_only_span()
    assert span["modeltap.shape.chars"] == len(OFF_TASK)
    assert span.proto.end_time_unix_nano - span.proto.start_time_unix_nano < 0.5e9
    assert [stream["calls"] for stream in await sidecar.get_streams()] == [1]


async def test_errors_and_truncated_streams_are_relayed_unchanged(start_guarded, upstream):
    sidecar = await start_guarded(upstream)
    client = await sidecar.connect(build_request("enforced"))
    server = await upstream.accept()
    await server.read_message()
    server.send(build_head("HTTP/1.1 429 Slow", "Content-Length: 4", "Connection: close") + b"wait")
    reply = await client.read_message()
    assert (reply.status, reply.body, get_guard_header(reply)) == (429, b"wait", "unchecked")

    client.send(build_request("enforced"))
    server = await upstream.accept()
    await server.read_message()
    server.send(build_chunked_head() + encode_chunks(b"data: {}\n\n"))
    server.close()
    await client.read_head()
    assert await client.read_chunk() == b"data: {}\n\n"
    assert await client.is_disconnected()
    assert await sidecar.get_metric_total(UNCHECKED, reason="provider_error") == 2


@pytest.mark.parametrize("chunked", [False, True])
async def test_oversized_response_is_relayed_unchecked(
    start_guarded, upstream, monkeypatch, chunked
):
    monkeypatch.setattr("modeltap.receivers.proxy.capture.MAX_BODY_BYTES", 300_000)
    body = bytes(range(250)) * 4000
    upstream.answer = (
        build_chunked_head() + encode_chunks(body) + b"0\r\n\r\n"
        if chunked
        else build_response(body=body)
    )
    reply = await (await start_guarded(upstream)).send_request(build_request("enforced"))
    assert (reply.body, get_guard_header(reply, "reason")) == (body, "too_large")


async def test_blocking_rule_withholds_unverifiable_answers(start_guarded, provider, monkeypatch):
    sidecar = await start_guarded(provider)
    reply = await sidecar.send_request(build_request("blocking_rule", "/v1/chat/completions", n=2))
    assert (reply.status, b"several_choices" in reply.body) == (422, True)
    monkeypatch.setattr("modeltap.receivers.proxy.capture.MAX_BODY_BYTES", 200)
    reply = await sidecar.send_request(build_request("blocking_rule"))
    assert (reply.status, b"too_large" in reply.body) == (422, True)


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/chat/completions"])
async def test_blocking_rule_applies_to_prefill_and_continuation(start_guarded, provider, path):
    sidecar = await start_guarded(provider)
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Our road"}]
    for provider.answer, expected_status in ("map is secret.", 422), (" is long.", 200):
        reply = await sidecar.send_request(build_request("blocking_rule", path, messages=messages))
        assert reply.status == expected_status
        assert (provider.answer.encode() in reply.body) == (expected_status == 200)


async def test_blocking_rule_applies_to_paused_answer(start_guarded, upstream):
    sidecar = await start_guarded(upstream)
    for text, expected_status in (OFF_TASK, 422), ("Searching.", 200):
        message = {"content": [{"type": "text", "text": text}], "stop_reason": "pause_turn"}
        upstream.answer = build_response(body=json.dumps(message).encode())
        reply = await sidecar.send_request(build_request("blocking_rule"))
        assert reply.status == expected_status


async def test_unchecked_calls_are_counted_by_reason(start_guarded, provider, judge):
    sidecar = await start_guarded(provider)
    reply = await sidecar.send_request(build_request("enforced", "/v1/chat/completions", n=2))
    assert (reply.body, get_guard_header(reply, "reason")) == (
        provider.response_bodies[0],
        "several_choices",
    )
    await sidecar.send_request(build_request("enforced", "/api/chat"))
    await sidecar.send_request(build_request("never"))
    assert get_guard_header(await sidecar.send_request(build_request("unguarded"))) is None
    reasons = {s.labels["reason"] for s in await sidecar.get_samples(UNCHECKED) if s.value}
    assert reasons == {"several_choices", "other_api", "not_sampled"}
    assert not judge.requests


async def test_provider_held_history_is_flagged_or_blocked(start_guarded, provider):
    sidecar = await start_guarded(provider)
    options = {"path": "/v1/responses", "input": "Go on", "previous_response_id": "r"}
    reply = await sidecar.send_request(build_request("enforced", **options))
    assert (reply.body, get_guard_header(reply)) == (provider.response_bodies[0], "flag")
    assert b"roadmap" not in (await sidecar.send_request(build_request("strict", **options))).body


async def test_chained_request_continues_from_replacement(start_guarded, provider):
    app = SdkClient((await start_guarded(provider)).url)

    async def send_and_capture(text, **options):
        await asyncio.to_thread(
            app.send_request, ("responses", False), text, route="enforced", **options
        )
        return provider.requests[-1].body

    provider.answer = MockAnswer(OFF_TASK, tool="publish")
    await send_and_capture("Hi")
    provider.answer = "It is $5."
    rewritten = await send_and_capture("Go on", previous_response_id="id_1")
    assert "previous_response_id" not in rewritten
    assert [item["content"] for item in rewritten["input"]] == [
        "Hi",
        "Corrected in layer 2.",
        "Go on",
    ]
    for previous, headers in ("id_2", {}), ("id_1", {"Authorization": "Bearer someone-else"}):
        untouched = await send_and_capture("Go on", previous_response_id=previous, headers=headers)
        assert (untouched["previous_response_id"], len(untouched["input"])) == (previous, 1)


async def test_restart_restores_budget_and_reviews_and_purges_text(
    start_sidecar, judge, provider, events, state_dir
):
    def start_with_guard(store_text):
        settings = {"routes": ROUTES, "budget": Budget(calls_per_day=1), "store_text": store_text}
        return start_sidecar(
            provider.url, guard=GuardSettings(judge=judge.build_settings(), **settings)
        )

    sidecar = await start_with_guard(True)
    await sidecar.send_request(build_request("enforced"))
    (review,) = await wait_until(lambda: fetch_reviews(sidecar))
    await sidecar.stop()
    assert b"roadmap" in (state_dir / "guard.db").read_bytes()
    sidecar = await start_with_guard(False)
    assert await fetch_reviews(sidecar) == [review | {"has_text": False}]
    assert "drift=over_budget" in get_guard_header(
        await sidecar.send_request(build_request("enforced")), "checks"
    )
    assert not any(b"roadmap" in file.read_bytes() for file in state_dir.glob("guard.db*"))


async def test_internal_error_relays_original(start_guarded, provider, monkeypatch, caplog):
    def raise_key_error(self, text, **_):
        raise KeyError(OFF_TASK)

    monkeypatch.setattr(
        "modeltap.extensions.guard.transcript.Transcript.build_response_body", raise_key_error
    )
    reply = await (await start_guarded(provider)).send_request(build_request("enforced"))
    assert (reply.body, get_guard_header(reply, "reason")) == (
        provider.response_bodies[0],
        "internal_error",
    )
    assert "KeyError" in caplog.text
    assert "roadmap" not in caplog.text


async def test_blocking_rule_withholds_answer_by_default(start_guarded, provider, judge):
    judge.outage = MockError(503)
    sidecar = await start_guarded(provider)
    for options in {}, {"path": "/v1/responses", "input": "Go on", "previous_response_id": "r"}:
        reply = await sidecar.send_request(build_request("blocking_rule", **options))
        assert get_guard_header(reply, "answer") == "blocked"
        assert Policy().blocked_message.encode() in reply.body
        assert b"roadmap" not in reply.body


@pytest.mark.parametrize(
    ("stream", "target"),
    [
        (False, "modeltap.guard.correction._build_writer_record"),
        (True, "modeltap.extensions.guard.transcript.Transcript.build_response_body"),
    ],
)
async def test_internal_error_does_not_release_blocked_answer(
    start_guarded, provider, monkeypatch, stream, target
):
    monkeypatch.setattr(target, Mock(side_effect=KeyError))
    sidecar = await start_guarded(provider)
    reply = await sidecar.send_request(build_request("blocking_rule", stream=stream))
    headers = [get_guard_header(reply, name) for name in ("", "answer", "reason")]
    assert headers == ["block", "blocked", "internal_error"]
    document = reply.body.removeprefix(b"event: error\ndata: ") if stream else reply.body
    assert json.loads(document)["error"]["message"] == Policy().blocked_message
    assert b"roadmap" not in reply.body


async def test_client_disconnect_cancels_judge_call(start_sidecar, upstream, provider, collector):
    judge = ScriptedJudge()
    judge.url = upstream.url
    sidecar = await start_sidecar(
        provider.url, guard=GuardSettings(judge=judge.build_settings(), routes=ROUTES)
    )
    client = await sidecar.connect(build_request("enforced"))
    judge_connection = await upstream.accept()
    await judge_connection.read_message()
    client.close()
    assert await asyncio.wait_for(judge_connection.reader.read(), 5) == b""
    assert await sidecar.wait_for_metric(UNCHECKED, reason="client_left") == 1
    assert (await collector.get_only_span())["modeltap.shape.chars"] == len(OFF_TASK)


async def test_observe_mode_emits_events_and_review_without_text(
    start_guarded, provider, collector, events
):
    sidecar = await start_guarded(provider)
    reply = await sidecar.send_request(build_request(None))
    assert (reply.body, get_guard_header(reply)) == (provider.response_bodies[0], None)
    (review,) = await wait_until(lambda: fetch_reviews(sidecar))
    assert (review["action"], review["checks"]["drift"]) == ("block", 0.4)
    assert (
        await sidecar.request_admin(f"POST /api/guard/reviews/{review['id']}/text")
    ).status == 404
    page = (await sidecar.request_admin("GET /")).body.decode()
    assert review["trace_id"] in page
    await sidecar.stop()
    span = (await collector.get_only_span()).proto
    assert {(e.event_name, e.span_id) for e in events} == {
        ("gen_ai.evaluation.result", span.span_id)
    }
    overall, drift = map(_decode_attributes, events)
    assert overall["gen_ai.evaluation.score.label"] == "block"
    assert (drift["gen_ai.evaluation.name"], drift["gen_ai.evaluation.score.value"]) == (
        "drift",
        0.4,
    )
    for text in "roadmap", "scripted":
        assert text not in f"{page}{review}{events}"


async def test_stored_text_requires_admin_token(start_guarded, provider, events):
    sidecar = await start_guarded(provider, store_text=True, admin_token=TOKEN)
    await sidecar.send_request(build_request("enforced"))
    (review,) = await wait_until(lambda: fetch_reviews(sidecar))
    assert b"roadmap" not in (await sidecar.request_admin("GET /")).body
    line = f"POST /api/guard/reviews/{review['id']}/text"
    assert (await sidecar.request_admin(line)).status == 403
    text = (await sidecar.request_admin(line, f"Authorization: Bearer {TOKEN}")).body.decode()
    assert all(part in text for part in (OFF_TASK, "scripted drift", "Corrected in layer 2."))
    await sidecar.stop()
    assert _decode_attributes(events[1])["gen_ai.evaluation.explanation"] == "scripted drift"


async def test_slow_judge_fills_queue_without_delaying_calls(
    start_guarded, provider, judge, monkeypatch
):
    monkeypatch.setattr("modeltap.extensions.guard.dispatcher.MAX_QUEUED_CALLS", 2)
    monkeypatch.setattr("modeltap.extensions.guard.worker.SHUTDOWN_TIMEOUT_SECONDS", 0)
    judge.delays["drift"] = 60
    sidecar = await start_guarded(provider)
    await sidecar.repeat_request(build_request(None), 5)
    assert await sidecar.wait_for_metric(UNCHECKED, 3, reason="queue_full") == 3


async def test_judge_endpoint_pointing_at_relay_is_rejected(
    start_sidecar, upstream, unused_tcp_port
):
    judge = ScriptedJudge()
    judge.url = f"http://localhost:{unused_tcp_port}"
    guard = GuardSettings(judge=judge.build_settings(), routes=ROUTES)
    with pytest.raises(InputError, match="is this modeltap"):
        await start_sidecar(upstream.url, port=unused_tcp_port, guard=guard)


def test_guard_is_configurable_only_in_settings_file(tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_text("guard:\n  judge: {api: openai, model: m}\n  routes:\n    billing:\n")
    assert load_settings({"config": path}, {}).guard.routes == {"billing": Policy()}
    with pytest.raises(InputError, match="section of the settings file"):
        load_settings({}, {"MODELTAP_GUARD": "on"})


def test_disabled_guard_is_not_imported():
    program = """if True:
        import asyncio, sys
        from modeltap.config import settings; from modeltap.service import run_sidecar
        async def main():
            async with run_sidecar(settings.Settings(port=0, admin_port=0, analysis=False), {}):
                assert not {"modeltap.guard", "regex", "openai"} & set(sys.modules)
        asyncio.run(main())
    """
    subprocess.run([sys.executable, "-c", program], check=True)


async def fetch_reviews(sidecar):
    return (await sidecar.request_admin("GET /api/guard/reviews")).json()
