"""Wire format: an observation is a MessagePack log record body in the scope SCOPE."""

from collections.abc import Iterable, Mapping

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

SCOPE = "modeltap.observations"
HTTP_PATH = "/v1/logs"
PROTOBUF = "application/x-protobuf"
GRPC_SERVICE, GRPC_METHOD = "opentelemetry.proto.collector.logs.v1.LogsService", "Export"
MAX_BACKOFF_SECONDS = 5  # between a sidecar's retries, which a restarted hub waits for


def encode_export_request(resource: Mapping[str, object], bodies: Iterable[bytes]) -> bytes:
    request = ExportLogsServiceRequest()
    logs = request.resource_logs.add()
    for name, value in resource.items():
        if isinstance(value, str):
            logs.resource.attributes.add(key=name).value.string_value = value
    scoped = logs.scope_logs.add()
    scoped.scope.name = SCOPE
    for body in bodies:
        scoped.log_records.add().body.bytes_value = body
    return request.SerializeToString()
