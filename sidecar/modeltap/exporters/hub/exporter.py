"""Queues observations, and exports them to the hub in batches."""

from collections.abc import Mapping
from pathlib import Path

from google.protobuf.message import DecodeError
from msgspec import msgpack
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from prometheus_client import CollectorRegistry, Counter, Gauge
from yarl import URL

from modeltap.records import Observation
from modeltap.util.error_reporter import create_reason_counter
from modeltap.util.otlp import observations, transports
from modeltap.util.otlp.batching import DROP_REASONS, BatchExporter, BatchSettings
from modeltap.util.otlp.endpoint import GRPC_PORT, Endpoint
from modeltap.util.otlp.transports import REFUSED, ExportError, Transport

MAX_QUEUED, MAX_QUEUED_BYTES = 4000, 8 << 20
BATCH = 200
SEND_SECONDS = 0.5
FLUSH_SECONDS = 3


def create_transport(url: URL, token: str | None, ca_file: Path | None) -> Transport:
    """Create a transport to the hub at `url`. It does not use an outbound proxy."""
    path = url.raw_path.rstrip("/").removesuffix(observations.HTTP_PATH) + observations.HTTP_PATH
    grpc_method = f"/{observations.GRPC_SERVICE}/{observations.GRPC_METHOD}"
    endpoint = Endpoint(
        url=url.with_path(path, encoded=True),
        grpc_method=grpc_method if url.port == GRPC_PORT else "",
        headers={"authorization": f"Bearer {token}"} if token else {},
        ca_file=ca_file,
    )
    return transports.create_transport(endpoint)


class HubExporter(BatchExporter):
    record_name, receiver_name, credential_name = "observations", "the hub", "hub_token"

    def __init__(
        self, transport: Transport, resource: Mapping[str, object], registry: CollectorRegistry
    ) -> None:
        self._resource = resource
        self._sent = Counter(
            "modeltap_observations_sent", "Observations accepted by the hub", registry=registry
        )
        self._dropped = create_reason_counter(
            "modeltap_observations_dropped", "Observations dropped", DROP_REASONS, registry
        )
        settings = BatchSettings(
            max_queued=MAX_QUEUED,
            max_queued_bytes=MAX_QUEUED_BYTES,
            batch_size=BATCH,
            delay_seconds=SEND_SECONDS,
            flush_seconds=FLUSH_SECONDS,
        )
        super().__init__(transport, settings)
        queued = Gauge("modeltap_observations_queued", "Observations to send", registry=registry)
        queued.set_function(self.count_unsent)

    def export_observation(self, observation: Observation) -> None:
        self.enqueue_record(msgpack.encode(observation))

    def flush_batch(self) -> None:
        """No-op: the export thread has its own schedule."""

    def _send_batch(self, records: list[bytes]) -> tuple[int, str]:
        request = observations.encode_export_request(self._resource, records)
        try:
            response = ExportLogsServiceResponse.FromString(self._transport.export(request))
        except DecodeError:
            raise ExportError(REFUSED, "the response is not OTLP") from None
        return response.partial_success.rejected_log_records, response.partial_success.error_message

    def _count_sent(self, count: int) -> None:
        self._sent.inc(count)

    def _count_dropped(self, count: int, reason: str) -> None:
        self._dropped.labels(reason).inc(count)
