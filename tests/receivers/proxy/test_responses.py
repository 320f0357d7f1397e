"""Each response on a Responses API WebSocket becomes one call."""

import json

import pytest
from openai import AsyncOpenAI
from websockets.asyncio.server import serve

from modeltap.pipeline import analysis
from modeltap.receivers.proxy import capture, frames
from tests.receivers.proxy.sockets import (
    build_create_event,
    build_response_events,
    encode_events,
    encode_frames,
    parse_calls,
)
from tests.receivers.proxy.test_tunnel import UPGRADE_REQUEST, UPGRADE_RESPONSE


async def echo_input(socket):
    async for message in socket:
        for event in build_response_events(json.loads(message)["input"]):
            await socket.send(json.dumps(event))


@pytest.mark.parametrize("compression", ["deflate", None])
async def test_sdk_websocket_responses_are_recorded(start_sidecar, collector, compression):
    async with serve(echo_input, "127.0.0.1", 0, compression=compression) as server:
        sidecar = await start_sidecar(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        sdk = AsyncOpenAI(base_url=str(sidecar.url / "v1"), api_key="none")
        options = {"compression": compression}
        async with sdk, sdk.responses.connect(websocket_connection_options=options) as connection:
            assert [bool(peer.protocol.extensions) for peer in server.connections] == [
                bool(compression)
            ]
            for text in "one", "까요", "three":
                await connection.response.create(model="alias", input=text)
                received = [await connection.recv() for _ in range(3)]
                assert received[1].delta == text
            await collector.wait_for(3)  # while the socket is open
        assert await sidecar.get_metric_total("modeltap_unanalysed_total") == 0
        await sidecar.stop()
    assert [span["modeltap.shape.chars"] for span in collector.spans] == [3, 2, 5]
    for span in collector.spans:
        assert (span["gen_ai.request.model"], span["gen_ai.response.model"]) == ("alias", "m-1")
        assert (span["gen_ai.usage.output_tokens"], span["gen_ai.request.stream"]) == (5, True)
        assert span["gen_ai.response.time_to_first_chunk"] > 0
        assert "error.type" not in span


@pytest.mark.parametrize("reason", ["unknown_api", "queue_full"])
async def test_unparsed_websocket_is_relayed_and_counted(sidecar, upstream, monkeypatch, reason):
    if reason == "queue_full":
        monkeypatch.setattr(analysis, "MAX_QUEUED_BYTES", 0)
    client = await sidecar.connect(UPGRADE_REQUEST.replace(b"realtime", b"responses"))
    server = await upstream.accept()
    await server.read_head()
    server.send(UPGRADE_RESPONSE)
    await client.read_head()
    for _ in range(3):
        client.send(b"\xffno frame")
        assert await server.read(9) == b"\xffno frame"
    client.close()
    assert await sidecar.wait_for_metric("modeltap_unanalysed_total", reason=reason) == 1


def parse_script(*script, client_left=True):
    calls = parse_calls(encode_frames(encode_events(script)), client_left)
    return [(call.prompt.last_turn, call.answer.text, call.error or call.unread) for call in calls]


def test_events_are_demultiplexed_by_stream_id():
    requests = (
        build_create_event("a?", stream_id="a"),
        build_create_event("b?"),
        build_create_event("c?"),
    )
    interleaved = [
        e
        for pair in zip(
            build_response_events("b"), build_response_events("a", stream_id="a"), strict=True
        )
        for e in pair
    ]
    calls = parse_script(*requests, *interleaved, *build_response_events("c"))
    assert calls == [("b?", "b", ""), ("a?", "a", ""), ("c?", "c", "")]


def test_error_event_ends_only_one_call():
    error = {"type": "error", "error": {"message": "no"}}
    failed = {"type": "response.failed", "response": {"id": "resp_b"}}
    requests = build_create_event("a?"), build_create_event("b?"), build_create_event("c?")
    calls = parse_script(
        *requests,
        error | {"status": 429},
        *build_response_events("b")[:2],
        error,
        failed,
        *build_response_events("c"),
    )
    assert calls == [("a?", "", "429"), ("b?", "b", "stream_error"), ("c?", "c", "")]


@pytest.mark.parametrize(
    ("client_left", "error"), [(True, "client_disconnected"), (False, "upstream_reset")]
)
def test_close_fails_pending_call(client_left, error):
    assert parse_script(
        build_create_event(), *build_response_events("a")[:2], client_left=client_left
    ) == [("Hi", "a", error)]


def test_warm_up_is_not_an_empty_response():
    assert parse_script(build_create_event(generate=False), *build_response_events("")) == [
        ("Hi", "", "no_answer")
    ]


def test_steering_starts_new_call():
    steer = {"type": "response.steer", "input": "Shorter"}
    calls = parse_script(
        build_create_event(), steer, *build_response_events("a"), *build_response_events("b")
    )
    assert calls == [("Hi", "a", ""), ("Shorter", "b", "")]


def test_oversized_decompressed_message_stops_parsing(monkeypatch):
    monkeypatch.setattr(frames, "MAX_BODY_BYTES", 10_000)
    calls = parse_script(
        build_create_event(),
        *build_response_events("a" * 20_000),
        build_create_event(),
        *build_response_events("b"),
    )
    assert calls == [("Hi", "", "too_large"), ("", "", "unknown_api")]


def test_oversized_response_does_not_affect_next_response(monkeypatch):
    monkeypatch.setattr(capture, "MAX_BODY_BYTES", 10_000)
    calls = parse_script(
        build_create_event(),
        *build_response_events("a" * 4_000),
        build_create_event(),
        *build_response_events("b"),
    )
    assert calls == [("Hi", "", "too_large"), ("Hi", "b", "")]


def test_too_many_pending_requests_stop_parsing():
    assert len(parse_script(*[build_create_event()] * 1000)) < 300
