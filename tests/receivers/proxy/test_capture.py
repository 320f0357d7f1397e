"""Bodies are captured correctly and within limits, with no effect on the client."""

import gzip
import logging
import tracemalloc
import zlib

import pytest

from modeltap.receivers.proxy.capture import Capture, MemoryBudget
from modeltap.records import MAX_BODY_BYTES
from tests.dialects.bodies import (
    COMPRESSORS,
    DONE,
    MESSAGES,
    build_block_delta,
    build_chunk,
    build_completion,
    build_message_stream,
    encode_json,
    encode_sse,
)
from tests.support.calls import (
    EVENTS,
    JSON,
    begin_stream,
    build_chat_request,
    build_chat_response,
    build_stream_response,
    establish_baseline,
)
from tests.support.wire import (
    LAST_CHUNK,
    build_chunked_head,
    build_request,
    build_response,
    encode_chunks,
)

END = encode_sse(build_chunk(finish="stop")) + DONE


@pytest.fixture
def relay_response(sidecar, upstream, collector):
    """Relay a response, assert that it is unmodified, and return its span."""

    async def relay_response(body, *headers, status="200 OK", raw_request=None):
        upstream.answer = build_response(status, *headers, body=body)
        reply = await sidecar.send_request(raw_request or build_chat_request())
        assert reply.head + reply.body == upstream.answer
        return await collector.get_only_span()

    return relay_response


async def test_response_model_reaches_client_span_and_metric(sidecar, upstream, collector):
    upstream.answer = build_chat_response(model="m-2025-04-14")
    assert (await sidecar.send_request(build_chat_request())).json()["model"] == "m-2025-04-14"
    assert (await collector.get_only_span())["gen_ai.response.model"] == "m-2025-04-14"
    labels = {"request_model": "alias", "response_model": "m-2025-04-14"}
    assert await sidecar.get_metric_total("modeltap_requests_total", **labels) == 1


async def test_gzip_stream_is_forwarded_at_each_flush(sidecar, upstream, collector):
    client = await sidecar.connect(build_chat_request())
    server = await upstream.accept()
    server.send(build_chunked_head(EVENTS, "Content-Encoding: gzip"))
    assert (await client.read_head()).headers["content-encoding"] == "gzip"
    compressor = zlib.compressobj(wbits=31)
    for event in encode_sse(build_chunk("Hel")), encode_sse(build_chunk("lo")), END:
        fragment = compressor.compress(event) + compressor.flush(zlib.Z_SYNC_FLUSH)
        server.send(encode_chunks(fragment))
        assert await client.read_chunks(len(fragment)) == fragment
    server.send(encode_chunks(compressor.flush()) + LAST_CHUNK)
    assert (await collector.get_only_span())["modeltap.shape.chars"] == 5


@pytest.mark.parametrize(("encoding", "compress"), COMPRESSORS)
async def test_only_captured_body_is_decompressed(relay_response, encoding, compress):
    span = await relay_response(
        compress(encode_json(build_completion("Hello"))), JSON, f"Content-Encoding: {encoding}"
    )
    assert span["modeltap.shape.chars"] == 5


async def test_compressed_error_is_relayed(relay_response):
    body = gzip.compress(b'{"error": {"message": "no"}}')
    span = await relay_response(body, JSON, "Content-Encoding: gzip", status="400 Bad Request")
    assert span["error.type"] == "400"


async def test_compressed_request_is_relayed(sidecar, upstream, collector):
    upstream.answer = build_chat_response()
    body = gzip.compress(b'{"model": "packed"}')
    await sidecar.send_request(
        build_request("POST /v1/chat/completions", "Content-Encoding: gzip", body=body)
    )
    assert upstream.requests[0].body == body
    assert (await collector.get_only_span())["gen_ai.request.model"] == "packed"


async def test_decompression_is_capped(relay_response, sidecar):
    await relay_response(
        gzip.compress(bytes(MAX_BODY_BYTES + 1), 1), JSON, "Content-Encoding: gzip"
    )
    assert await sidecar.wait_for_metric("modeltap_unanalysed_total", reason="too_large") == 1


async def test_two_megabyte_line_is_relayed(relay_response):
    span = await relay_response(encode_sse(build_chunk("word " * 400_000)) + END, EVENTS)
    assert span["modeltap.shape.chars"] == 2_000_000


@pytest.mark.parametrize("text", ["까요", "a\u2028b\x85c"])
async def test_span_does_not_depend_on_read_boundaries(sidecar, upstream, collector, text):
    body = encode_sse(build_chunk(text)) + END
    client, server = await begin_stream(sidecar, upstream)
    for byte in map(int.to_bytes, body):
        server.send(encode_chunks(byte))
        assert await client.read_chunk() == byte
    server.send(LAST_CHUNK)
    await client.read_chunk()
    server.close()
    upstream.answer = build_stream_response(body)
    await sidecar.send_request(build_chat_request(stream=True))
    fragmented, unfragmented = await collector.wait_for(2)
    for span in fragmented, unfragmented:
        del span["gen_ai.response.time_to_first_chunk"]
    assert fragmented == unfragmented
    assert unfragmented["modeltap.shape.chars"] == len(text)


async def test_empty_model_in_first_event_is_ignored(sidecar, upstream, collector):
    await establish_baseline(sidecar, upstream)
    upstream.answer = build_stream_response(
        encode_sse({"model": "", "choices": []}, build_chunk("Hello")), END
    )
    await sidecar.repeat_request(build_chat_request(), 15)
    await sidecar.wait_for_metric("modeltap_stream_calls_total", 40)
    assert await sidecar.get_metric_total("modeltap_requests_total", response_model="m-1") == 40
    assert await sidecar.get_findings("model_id") == []


async def test_cumulative_usage_is_not_summed(relay_response):
    events = build_message_stream(
        build_block_delta(0, text="Hello"),
        first_usage={"input_tokens": 10, "output_tokens": 1},
        last_usage={"input_tokens": 10, "output_tokens": 7},
    )
    span = await relay_response(
        encode_sse(*events), EVENTS, raw_request=build_chat_request(path=MESSAGES)
    )
    assert (span["gen_ai.usage.input_tokens"], span["gen_ai.usage.output_tokens"]) == (10, 7)


async def test_an_error_event_makes_the_call_an_error(relay_response):
    span = await relay_response(
        encode_sse(build_chunk("Hel"), {"error": {"message": "overloaded"}}), EVENTS
    )
    assert span["error.type"] == "stream_error"
    assert "modeltap.shape.chars" not in span


async def test_interleaved_choices_are_not_merged(relay_response):
    events = (
        build_chunk("second", index=1),
        build_chunk("a"),
        build_chunk("!", "length", 1),
        build_chunk("b", "stop"),
    )
    span = await relay_response(
        encode_sse(*events) + DONE, EVENTS, raw_request=build_chat_request(n=2)
    )
    assert span["modeltap.shape.chars"] == 2
    assert span["gen_ai.response.finish_reasons"] == ["stop", "length"]


@pytest.mark.parametrize(
    ("path", "content_type", "reason"),
    [
        (
            "/model/m%3A0/invoke-with-bidirectional-stream",
            "application/vnd.amazon.eventstream",
            "unknown_api",
        ),
        ("/v9/new", "application/json", "unknown_api"),
        ("/v1/chat/completions", "audio/mpeg", "unknown_content_type"),
    ],
)
async def test_unknown_format_is_relayed_and_counted(
    relay_response, sidecar, path, content_type, reason
):
    await relay_response(
        bytes(range(256)),
        f"Content-Type: {content_type}",
        raw_request=build_chat_request(path=path),
    )
    assert await sidecar.wait_for_metric("modeltap_unanalysed_total", reason=reason) == 1


async def test_open_calls_share_and_release_memory_budget(start_sidecar, upstream, monkeypatch):
    monkeypatch.setattr("modeltap.receivers.proxy.capture.MAX_BYTES_IN_FLIGHT", 10_000)
    sidecar = await start_sidecar(upstream.url)
    client, server = await begin_stream(sidecar, upstream)
    server.send(encode_chunks(pending_event := encode_sse(build_chunk("x" * 6000))))
    await client.read_chunks(len(pending_event))
    upstream.answer = build_chat_response("y" * 6000)
    await sidecar.repeat_request(build_chat_request(), 1)
    client.close()
    assert await server.is_disconnected()
    await sidecar.repeat_request(build_chat_request(), 2)
    await sidecar.wait_for_metric("modeltap_requests_total", 4)
    assert await sidecar.get_metric_total("modeltap_unanalysed_total", reason="too_large") == 1


def test_long_stream_is_compressed_and_preserves_reads():
    def generate_reads():
        return (encode_sse(build_chunk(f"word {number}")) for number in range(1000))

    capture = Capture(MemoryBudget())
    tracemalloc.start()
    assert all(map(capture.add, generate_reads()))
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert allocated_bytes < sum(map(len, generate_reads())) / 3
    assert list(capture.get_chunks()) == list(capture.get_chunks()) == list(generate_reads())


async def test_keys_and_content_are_not_exported_or_stored(
    sidecar, upstream, collector, state_dir, caplog
):
    caplog.set_level(logging.DEBUG)
    keys = "Authorization: Bearer SECRET", "x-api-key: SECRET"
    not_found = build_response("404 Not Found", JSON, body=b'{"error": {"message": "SECRET"}}')
    for path, upstream.answer in [
        ("/v1/chat/completions", build_chat_response("SECRET")),
        ("/v1/chat/completions", not_found),
        ("/unknown", not_found),
    ]:
        await sidecar.send_request(
            build_chat_request(*keys, path=f"{path}?key=SECRET", question="SECRET")
        )
    await collector.wait_for(3)
    outputs = [
        (await sidecar.request_admin(f"GET {path}")).body for path in ("/metrics", "/api/streams")
    ]
    await sidecar.stop()
    outputs += [export.body for export in collector.requests]
    outputs += [file.read_bytes() for file in state_dir.iterdir()]
    assert b"secret" not in b"".join([*outputs, caplog.text.encode()]).lower()
