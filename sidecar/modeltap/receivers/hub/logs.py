"""OTLP logs: sidecars' observations, and the content of GenAI spans."""

import base64
import collections
import time

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from prometheus_client import Counter

from modeltap.importers.spans import SpanEvent, is_content_event
from modeltap.pipeline.reorder_buffer import ReorderBuffer
from modeltap.receivers.hub import decoding, validation
from modeltap.receivers.hub.content_join import TRACE_ID_ATTRIBUTE, ContentRecord
from modeltap.receivers.hub.ingester import CallIngester
from modeltap.receivers.hub.request_handler import REJECTION_MESSAGES, Endpoint
from modeltap.receivers.hub.validation import RejectedError
from modeltap.records import MAX_BODY_BYTES
from modeltap.util.otlp import observations

MAX_RECORDS = 20_000
MAX_JSON_VALUES = 25 * MAX_RECORDS  # each takes far more memory than its text


class LogsEndpoint(Endpoint):
    http_path, grpc_service = observations.HTTP_PATH, observations.GRPC_SERVICE
    max_request_bytes = MAX_BODY_BYTES  # a Collector's default batch of 8,192 observations fits
    max_concurrent_requests = 16

    def __init__(
        self, reorder_buffer: ReorderBuffer, ingester: CallIngester, rejection_counter: Counter
    ) -> None:
        super().__init__()
        self._reorder_buffer, self._ingester = reorder_buffer, ingester
        self._rejection_counter = rejection_counter

    def process_request(self, body: bytes, *, is_json: bool = False) -> ExportLogsServiceResponse:
        if self._reorder_buffer.busy:
            raise RejectedError("busy")
        scopes = [s for logs in parse_request(body, is_json).resource_logs for s in logs.scope_logs]
        if sum(len(scoped.log_records) for scoped in scopes) > MAX_RECORDS:
            raise RejectedError("too_large")
        now, rejections = time.time(), collections.Counter[str]()
        valid_observations, content_records = [], []
        for scoped in scopes:
            has_observations = scoped.scope.name == observations.SCOPE
            for record in scoped.log_records:
                try:
                    if has_observations:
                        valid_observations.append(
                            validation.decode_observation(record.body.bytes_value, now)
                        )
                    else:
                        content_records.append(_decode_content_record(record, is_json))
                except RejectedError as rejection:
                    rejections[str(rejection)] += 1
        if not self._reorder_buffer.submit_observations(valid_observations):
            raise RejectedError("busy")
        self._ingester.sidecar_coverage.add_observations(valid_observations)
        if content_records:
            self._ingester.submit_content_records(content_records)
        response = ExportLogsServiceResponse()
        for reason, count in rejections.items():
            self._rejection_counter.labels(reason).inc(count)
        if rejections:
            response.partial_success.rejected_log_records = rejections.total()
            response.partial_success.error_message = "; ".join(
                map(REJECTION_MESSAGES.__getitem__, rejections)
            )
        return response


def parse_request(body: bytes, is_json: bool) -> ExportLogsServiceRequest:
    if not is_json:
        return decoding.parse_protobuf(ExportLogsServiceRequest, body)
    if not isinstance(document := decoding.parse_json(body, MAX_JSON_VALUES), dict):
        raise RejectedError("malformed")
    try:
        return json_format.ParseDict(
            document, ExportLogsServiceRequest(), ignore_unknown_fields=True
        )
    except json_format.ParseError, TypeError, ValueError:
        raise RejectedError("malformed") from None


def _decode_content_record(record: LogRecord, is_json: bool) -> ContentRecord:
    event = SpanEvent(record.event_name, decoding.decode_attributes(record.attributes))
    if not (record.span_id and is_content_event(event)):
        raise RejectedError("foreign")
    event.body = decoding.decode_value(record.body)
    trace_id = event.attributes.get(TRACE_ID_ATTRIBUTE) or _format_id(record.trace_id, is_json)
    key = str(trace_id), _format_id(record.span_id, is_json)
    return ContentRecord(key, record.time_unix_nano or record.observed_time_unix_nano, event)


def _format_id(value: bytes, is_json: bool) -> str:
    """OTLP JSON has hexadecimal IDs, which protobuf's JSON parser has decoded as base64."""
    return base64.b64encode(value).decode().lower() if is_json else value.hex()
