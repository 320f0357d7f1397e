import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from modeltap.exporters import otlp_metrics
from modeltap.util.otlp.environment import is_metric_export_enabled
from tests.support.calls import build_chat_request, build_chat_response
from tests.support.servers import ScriptedServer
from tests.support.wire import build_response

USAGE = {"prompt_tokens": 20, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 8}}


@pytest.fixture
async def export_metrics(start_sidecar, upstream, monkeypatch):
    """Relay one call per (model, response), and return the final export's data points by name."""

    async def relay_and_export(*calls):
        async with ScriptedServer() as server:
            server.answer = build_response()
            monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", f"{server.url}/v1/metrics")
            sidecar = await start_sidecar(upstream.url)
            for model, upstream.answer in calls:
                await sidecar.send_request(build_chat_request(model=model))
            await sidecar.stop()
        export = ExportMetricsServiceRequest.FromString(server.requests[-1].body)
        return {
            metric.name.removeprefix("gen_ai.client.inference."): [
                *metric.histogram.data_points,
                *metric.sum.data_points,
            ]
            for metric in export.resource_metrics[0].scope_metrics[0].metrics
        }

    return relay_and_export


def get_attributes(point):
    return {pair.key: pair.value.string_value for pair in point.attributes}


async def test_duration_and_usage_are_exported(export_metrics):
    points = await export_metrics(
        ("alias", build_chat_response(model="m-1", usage=USAGE)),
        ("alias", build_chat_response(model="m-1", usage=None)),
        ("alias", build_response("500 Error")),
    )
    successful, failed = points["duration"]
    expected = {"gen_ai.request.model": "alias", "gen_ai.response.model": "m-1"}
    assert (expected | {"gen_ai.operation.name": "chat"}).items() <= get_attributes(
        successful
    ).items()
    assert (successful.count, successful.explicit_bounds[-1]) == (2, 81.92)
    assert get_attributes(failed)["error.type"]
    (input_tokens,) = points["operation.input_tokens"]
    assert (input_tokens.count, input_tokens.sum) == (1, 20)
    totals = {
        name: point.as_int for name, (point, *_) in points.items() if name.startswith("usage")
    }
    assert totals == {
        "usage.input_tokens": 20,
        "usage.output_tokens": 5,
        "usage.cache_read.input_tokens": 8,
    }


async def test_attribute_sets_are_bounded(export_metrics, monkeypatch):
    monkeypatch.setattr(otlp_metrics, "MAX_ATTRIBUTE_SETS", 1)
    points = await export_metrics(*((model, build_chat_response()) for model in "abca"))
    counts = {get_attributes(p).get("gen_ai.request.model"): p.count for p in points["duration"]}
    assert counts == {"a": 2, None: 2}


@pytest.mark.parametrize(
    ("exporter", "expected"), [("", False), ("otlp", True), ("console", False)]
)
def test_general_endpoint_alone_does_not_enable_metrics(monkeypatch, exporter, expected):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", exporter)
    assert is_metric_export_enabled() == expected
