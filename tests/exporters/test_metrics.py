from prometheus_client import CollectorRegistry

from modeltap.exporters.prometheus.call_metrics import MAX_ANSWERED, MAX_FINGERPRINTS, CallMetrics
from modeltap.exporters.prometheus.cardinality import IDLE_SECONDS
from modeltap.records import Answer, Call, Prompt, Server
from tests.dialects.bodies import DONE, build_chunk, encode_sse
from tests.support.calls import build_chat_request, build_chat_response, build_stream_response
from tests.support.observations import build_observation
from tests.support.wire import build_response


async def test_calls_errors_speed_tokens_and_shape_are_counted(sidecar, upstream):
    usage = {"prompt_tokens": 10, "completion_tokens": 7}
    for upstream.answer in [
        build_chat_response("Hello", usage=usage, system_fingerprint="fp_1"),
        build_stream_response(encode_sse(build_chunk("Hi!", "stop")), DONE),
        build_response("500 Oops"),
    ]:
        await sidecar.send_request(build_chat_request("x-modeltap-route: faq"))
    assert (
        await sidecar.wait_for_metric(
            "modeltap_requests_total", 3, request_model="alias", route="faq"
        )
        == 3
    )
    assert await sidecar.get_metric_total("modeltap_errors_total", error_type="500") == 1
    assert await sidecar.get_metric_total("modeltap_tokens_total", type="output") == 7
    assert await sidecar.get_metric_total("modeltap_fingerprints_total", fingerprint="fp_1") == 1
    assert await sidecar.get_metric_total("modeltap_shape_numerator_total", statistic="length") == 8
    assert (
        await sidecar.get_metric_total("modeltap_shape_denominator_total", statistic="length") == 2
    )
    assert await sidecar.get_metric_total("modeltap_time_to_first_chunk_seconds_count") == 1
    *_, last = await sidecar.get_samples("modeltap_request_duration_seconds_bucket")
    models = {"request_model": "alias", "response_model": "m-1"}
    source = {"environment": "", "service": "", "upstream": upstream.address}
    assert (last.value, last.labels) == (2, {**source, **models, "le": "+Inf"})


async def test_invalid_model_names_do_not_displace_valid_labels(
    start_sidecar, upstream, monkeypatch
):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "none")
    sidecar = await start_sidecar(upstream.url)
    upstream.answer = build_chat_response()
    await sidecar.repeat_request(build_chat_request(model="before"), 1)
    upstream.answer = build_response("404 Not Found")
    client = await sidecar.connect(
        b"".join(build_chat_request(model=f"typo-{n}") for n in range(3000))
    )
    for _ in range(3000):
        await client.read_message()
    upstream.answer = build_chat_response()
    await sidecar.repeat_request(build_chat_request(model="after"), 5)
    await sidecar.wait_for_metric("modeltap_stream_calls_total", 5, request_model="after")
    names = {
        s.labels["request_model"] for s in await sidecar.get_samples("modeltap_requests_total")
    }
    assert len(names) < 100
    assert {"before", "after", "other"} <= names
    assert await sidecar.get_metric_total("modeltap_errors_total") == 3000
    assert [stream["model"] for stream in await sidecar.get_streams()] == ["before", "after"]


def test_valid_labels_are_bounded_and_idle_ones_are_evicted():
    registry, metrics = CollectorRegistry(), CallMetrics()
    registry.register(metrics)

    def record_call(name, time):
        prompt, answer = Prompt(model=name), Answer(model=name, fingerprint=name)
        server = Server("up", "up", 1)
        metrics.record_call(
            Call(server=server, time=time, dialect="d", duration=1, prompt=prompt, answer=answer),
            build_observation(),
        )

    def collect_models(metric):
        samples = (sample for family in registry.collect() for sample in family.samples)
        return {sample.labels["request_model"] for sample in samples if sample.name == metric}

    for number in range(2000):
        record_call(f"m-{number}", 0)
    record_call("late", IDLE_SECONDS)
    for metric, limit in [
        ("modeltap_requests_total", MAX_ANSWERED),
        ("modeltap_request_duration_seconds_count", MAX_ANSWERED),
        ("modeltap_fingerprints_total", MAX_FINGERPRINTS),
    ]:
        assert len(names := collect_models(metric)) == limit + 1
        assert {"late", "other"} <= names
        assert "m-0" not in names


async def test_call_metrics_name_their_service(start_sidecar, upstream, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=eu")
    sidecar = await start_sidecar(upstream.url)
    upstream.answer = build_chat_response(system_fingerprint="fp", usage={"prompt_tokens": 1})
    await sidecar.send_request(build_chat_request())
    for name in "tokens_total", "request_duration_seconds_count", "fingerprints_total":
        assert await sidecar.wait_for_metric(f"modeltap_{name}", service="shop", environment="eu")
