"""Create the OpenTelemetry SDK's exporters of metrics and logs, and shut their providers down."""

import threading
from collections.abc import Callable

# Only the configured protocol is imported: gRPC alone takes 15 MB.
lazy from opentelemetry.exporter.otlp.proto.grpc import log_exporter as grpc_logs
lazy from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as grpc_metrics
lazy from opentelemetry.exporter.otlp.proto.http import log_exporter as http_logs
lazy from opentelemetry.exporter.otlp.proto.http import metric_exporter as http_metrics
lazy from opentelemetry.sdk.logs import LoggerProvider
lazy from opentelemetry.sdk.logs.export import LogRecordExporter
lazy from opentelemetry.sdk.metrics import MeterProvider
lazy from opentelemetry.sdk.metrics.export import MetricExporter

from modeltap.util.otlp import environment
from modeltap.util.otlp.endpoint import get_grpc_compression

FLUSH_SECONDS = 5


def create_log_exporter() -> LogRecordExporter | None:
    return _create_exporter(
        "LOGS", lambda: grpc_logs.OTLPLogExporter, lambda: http_logs.OTLPLogExporter
    )


def create_metric_exporter() -> MetricExporter | None:
    return _create_exporter(
        "METRICS", lambda: grpc_metrics.OTLPMetricExporter, lambda: http_metrics.OTLPMetricExporter
    )


def shut_down_provider(provider: MeterProvider | LoggerProvider) -> None:
    """Flush for up to FLUSH_SECONDS. The SDK would wait 30 s for an unreachable collector."""
    flush = threading.Thread(target=provider.shutdown, daemon=True)
    flush.start()
    flush.join(FLUSH_SECONDS)


def _create_exporter[G, H](
    signal: str,
    load_grpc_class: Callable[[], Callable[..., G]],
    load_http_class: Callable[[], Callable[[], H]],
) -> G | H | None:
    """Create the exporter that OTEL_* configures for `signal`, or None if it is not exported."""
    match environment.get_protocol(signal):
        case "grpc":
            # The SDK's exporter fails to parse "none", which the specification allows.
            compression = get_grpc_compression(environment.get_compression(signal))
            return load_grpc_class()(compression=compression)
        case "http/protobuf":
            return load_http_class()()
    return None
