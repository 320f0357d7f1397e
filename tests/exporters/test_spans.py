from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

from modeltap.records.errors import InputError
from tests.dialects.bodies import DONE, build_chunk, encode_sse
from tests.support.calls import (
    build_chat_request,
    build_chat_response,
    build_stream_response,
    establish_baseline,
)
from tests.support.servers import extract_spans, reserve_closed_port
from tests.support.wire import build_response, wait_until

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture
def grpc_collector(collector, monkeypatch):
    class Receiver(service.TraceServiceServicer):
        def Export(self, export, context):  # noqa: N802
            collector.spans += extract_spans(export)
            return messages.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    service.add_TraceServiceServicer_to_server(Receiver(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "none")
    server.start()
    yield
    server.stop(None).wait()


async def test_a_span_follows_the_conventions(sidecar, upstream, collector):
    usage = {
        "prompt_tokens": 10,
        "completion_tokens": 7,
        "prompt_tokens_details": {"cached_tokens": 4},
        "completion_tokens_details": {"reasoning_tokens": 2},
    }
    last = build_chunk(finish="stop") | {"usage": usage, "system_fingerprint": "fp_1"}
    upstream.answer = build_stream_response(encode_sse(build_chunk(" Hello\n"), last), DONE)
    await sidecar.send_request(
        build_chat_request(f"traceparent: 00-{TRACE}-{PARENT}-01", stream=True, temperature=0)
    )
    span = await collector.get_only_span()
    assert (span.proto.name, span.proto.kind) == ("chat alias", span.proto.SPAN_KIND_CLIENT)
    assert (span.proto.trace_id.hex(), span.proto.parent_span_id.hex()) == (TRACE, PARENT)
    assert span.resource["service.name"] == "modeltap"
    seconds = (span.proto.end_time_unix_nano - span.proto.start_time_unix_nano) / 1e9
    assert 0 < span.pop("gen_ai.response.time_to_first_chunk") <= seconds
    assert (span["modeltap.shape.chars"], span["modeltap.shape.tool_calls"]) == (7, 0)
    assert {name: value for name, value in span.items() if not name.startswith("modeltap.")} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "alias",
        "gen_ai.request.stream": True,
        "gen_ai.request.temperature": 0,
        "gen_ai.response.id": "c1",
        "gen_ai.response.model": "m-1",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.usage.cache_read.input_tokens": 4,
        "gen_ai.usage.reasoning.output_tokens": 2,
        "openai.api.type": "chat_completions",
        "openai.response.system_fingerprint": "fp_1",
        "server.address": "127.0.0.1",
        "server.port": upstream.port,
        "http.response.status_code": 200,
    }


async def test_spans_are_exported_over_grpc(grpc_collector, start_sidecar, upstream, collector):
    upstream.answer = build_response("429 Too Many Requests")
    sidecar = await start_sidecar(upstream.url)
    await sidecar.send_request(build_chat_request("traceparent: nonsense"))
    await sidecar.stop()
    span = await collector.get_only_span()
    assert (span.proto.name, span["error.type"]) == ("chat alias", "429")
    assert span.proto.status.code == span.proto.status.STATUS_CODE_ERROR
    assert not collector.requests


async def test_special_characters_break_neither_export_nor_scrape(
    start_sidecar, upstream, collector, monkeypatch
):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")  # one batch, at the end
    sidecar = await start_sidecar(upstream.url)
    for name in 'a"b\\', "a\nb", "a\ud800b", "plain":
        upstream.answer = build_chat_response(model=name, system_fingerprint=name)
        await sidecar.repeat_request(
            build_chat_request("x-modeltap-route: \xff", "tracestate: a=\xff", model=name), 5
        )
    await sidecar.wait_for_metric("modeltap_stream_calls_total", 20)
    for name in 'a"b\\', "a\nb", "plain":
        assert await sidecar.get_metric_total("modeltap_requests_total", response_model=name) == 5
    assert len(await sidecar.get_streams()) == 4
    await sidecar.stop()
    assert len(collector.spans) == 20


async def test_a_finding_cites_traces_that_were_exported(sidecar, upstream, collector):
    await establish_baseline(sidecar, upstream)
    upstream.answer = build_chat_response(model="m-2")
    unsampled_request = build_chat_request(f"traceparent: 00-{TRACE}-{PARENT}-00")
    await sidecar.repeat_request(unsampled_request, 2)
    await sidecar.repeat_request(build_chat_request(), 1)
    await sidecar.repeat_request(unsampled_request, 2)
    await sidecar.wait_for_metric("modeltap_stream_calls_total", 30)
    last = (await collector.wait_for(26))[-1]
    assert (await sidecar.wait_for_finding("model_id"))["trace_ids"] == [last.proto.trace_id.hex()]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
async def test_unreachable_collector_blocks_neither_calls_nor_shutdown(
    start_sidecar, upstream, monkeypatch, protocol
):
    monkeypatch.setattr("modeltap.exporters.spans.exporter.FLUSH_SECONDS", 0.1)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "2")
    upstream.answer = build_chat_response()
    with reserve_closed_port() as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        sidecar = await start_sidecar(upstream.url)
        await sidecar.repeat_request(build_chat_request(), 50)
        assert await sidecar.wait_for_metric("modeltap_requests_total", 50) == 50
        await sidecar.stop()


async def test_spans_are_retried_after_an_outage(start_sidecar, upstream, collector, monkeypatch):
    monkeypatch.setattr("modeltap.util.otlp.batching.INITIAL_BACKOFF_SECONDS", 0.01)
    upstream.answer = build_chat_response()
    accept_export, collector.answer = collector.answer, build_response("503 Unavailable")
    sidecar = await start_sidecar(upstream.url)
    await sidecar.repeat_request(build_chat_request(), 3)
    await wait_until(lambda: len(collector.requests) >= 2)
    collector.answer = accept_export
    assert len({span.proto.span_id for span in await collector.wait_for(3)}) == 3


async def test_a_full_batch_does_not_wait(start_sidecar, upstream, collector, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "2")
    upstream.answer = build_chat_response()
    sidecar = await start_sidecar(upstream.url)
    await sidecar.repeat_request(build_chat_request(), 2)
    await collector.wait_for(2)
    assert len(collector.requests) == 1


@pytest.mark.parametrize("setting", ["OTEL_TRACES_EXPORTER=none", "OTEL_SDK_DISABLED=true"])
async def test_spans_can_be_turned_off(start_sidecar, upstream, collector, monkeypatch, setting):
    monkeypatch.setenv(*setting.split("="))
    upstream.answer = build_chat_response()
    sidecar = await start_sidecar(upstream.url)
    await sidecar.repeat_request(build_chat_request(), 5)
    await sidecar.wait_for_metric("modeltap_stream_calls_total", 5)
    await sidecar.stop()
    assert not collector.requests


@pytest.mark.parametrize(
    "setting",
    [
        "OTEL_TRACES_EXPORTER=zipkin",
        "OTEL_EXPORTER_OTLP_PROTOCOL=http/json",
        "OTEL_EXPORTER_OTLP_ENDPOINT=127.0.0.1:1",
        "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:port",
        "OTEL_EXPORTER_OTLP_CERTIFICATE=no-such-file.pem",
        "OTEL_BSP_MAX_QUEUE_SIZE=-1",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE=9000",
        "OTEL_BSP_SCHEDULE_DELAY=-1",
        "OTEL_ATTRIBUTE_COUNT_LIMIT=many",
    ],
)
async def test_invalid_otel_variable_raises_input_error(
    start_sidecar, upstream, monkeypatch, setting
):
    monkeypatch.setenv(*setting.split("="))
    with pytest.raises(InputError, match="OTEL_"):
        await start_sidecar(upstream.url)
