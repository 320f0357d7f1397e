"""Spans equal those that OpenTelemetry's SDK produces under the same OTEL_* variables."""

import random
from unittest.mock import Mock

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import SpanKind, StatusCode, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from modeltap.dialects import Error
from modeltap.exporters.spans.attributes import build_attributes
from modeltap.exporters.spans.encoding import SpanEncoder
from modeltap.exporters.spans.sampling import Sampler, parse_traceparent
from modeltap.records import Answer, Call, Prompt, Server, Shape

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def extract_context(traceparent, tracestate=""):
    carrier = {"traceparent": traceparent, "tracestate": tracestate}
    return TraceContextTextMapPropagator().extract(carrier)


def create_sdk_tracer(context):
    """Create a tracer that generates the IDs of `context`."""
    id_generator = Mock()
    id_generator.generate_trace_id.return_value = int.from_bytes(context.trace_id)
    id_generator.generate_span_id.return_value = int.from_bytes(context.span_id)
    return TracerProvider(id_generator=id_generator, shutdown_on_exit=False).get_tracer("test")


def set_variables(monkeypatch, variables):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))


@pytest.mark.parametrize(
    "header",
    [
        f"00-{TRACE}-{PARENT}-01",
        f" 00-{TRACE}-{PARENT}-02\t",
        f"00-{TRACE}-{PARENT}-01-more",
        f"01-{TRACE}-{PARENT}-01-more",
        f"01-{TRACE}-{PARENT}-01more",
        f"ff-{TRACE}-{PARENT}-01",
        f"00-{TRACE.upper()}-{PARENT}-01",
        f"00-{'0' * 32}-{PARENT}-01",
        f"00-{TRACE}-{'0' * 16}-01",
        "",
    ],
)
def test_traceparent_is_parsed_as_by_the_sdk(header):
    expected = get_current_span(extract_context(header)).get_span_context()
    context = parse_traceparent(header)
    assert bool(context) == expected.is_valid
    if context:
        ids = int.from_bytes(context.trace_id), int.from_bytes(context.span_id)
        assert (*ids, context.flags) == (expected.trace_id, expected.span_id, expected.trace_flags)


@pytest.mark.parametrize(
    "variables",
    [
        "",
        "OTEL_TRACES_SAMPLER=always_on",
        "OTEL_TRACES_SAMPLER=ALWAYS_OFF",
        "OTEL_TRACES_SAMPLER=parentbased_always_off",
        "OTEL_TRACES_SAMPLER=traceidratio OTEL_TRACES_SAMPLER_ARG=0.4",
        "OTEL_TRACES_SAMPLER=traceidratio OTEL_TRACES_SAMPLER_ARG=-1",
        "OTEL_TRACES_SAMPLER=parentbased_traceidratio OTEL_TRACES_SAMPLER_ARG=0.4",
        "OTEL_TRACES_SAMPLER=parentbased_traceidratio OTEL_TRACES_SAMPLER_ARG=half",
        "OTEL_TRACES_SAMPLER=unknown",
    ],
)
def test_sampling_decisions_equal_the_sdks(monkeypatch, variables):
    set_variables(monkeypatch, variables)
    sampler, rng = Sampler(), random.Random(0)
    monkeypatch.setattr("modeltap.exporters.spans.sampling.random", rng)
    for flags in ["", "00", "01", "03"] * 5:
        header = flags and f"00-{rng.randbytes(16).hex()}-{PARENT}-{flags}"
        context = sampler.create_span_context(parse_traceparent(header))
        expected = create_sdk_tracer(context).start_span("", extract_context(header))
        assert context.flags == expected.get_span_context().trace_flags


@pytest.mark.parametrize("traceparent", ["", f"00-{TRACE}-{PARENT}-01"])
@pytest.mark.parametrize(
    "variables",
    [
        "",
        "OTEL_ATTRIBUTE_COUNT_LIMIT=9 OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=5",
        "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT=3",
    ],
)
def test_the_encoded_span_equals_the_sdks(monkeypatch, variables, traceparent):
    set_variables(monkeypatch, variables)
    parameters = {"temperature": 1.0, "top_k": 1, "top_p": 0, "seed": -5, "max_tokens": 1 << 70}
    call = Call(
        server=Server("provider", "example.com", 443),
        time=1000.5,
        duration=0.25,
        operation="chat",
        prompt=Prompt(model="modèle", stream=True, parameters=parameters),
        answer=Answer(finish_reasons=["stop", "length"]),
        error=next(iter(Error)),
        tracestate="a=1, b=2",
    )
    shape, parent = Shape(chars=1, refusal=True), parse_traceparent(traceparent)
    context = Sampler().create_span_context(parent)
    sdk_span = create_sdk_tracer(context).start_span(
        "chat modèle",
        extract_context(traceparent, call.tracestate),
        SpanKind.CLIENT,
        build_attributes(call, shape),
        start_time=1_000_500_000_000,
    )
    sdk_span.set_status(StatusCode.ERROR)
    sdk_span.end(1_000_750_000_000)
    expected = encode_spans([sdk_span]).resource_spans[0].scope_spans[0].spans[0]
    assert Span.FromString(SpanEncoder().encode_span(context, parent, call, shape)) == expected
