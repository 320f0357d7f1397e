"""The hub exporter handles receiver failures as the OTLP specification requires."""

import asyncio
import queue
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import Mock

import grpc
import pytest
import trustme
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from prometheus_client import CollectorRegistry
from yarl import URL

from modeltap.exporters.hub import HubExporter, create_transport
from modeltap.util.otlp import observations
from modeltap.util.otlp.transports import ExportError
from tests.support.observations import build_observation
from tests.support.servers import ScriptedServer
from tests.support.wire import TIMEOUT_SECONDS, build_response


@pytest.mark.parametrize(
    ("status", "retry_after", "retry_policy", "wait"),
    [
        (429, "7", "retry", 7),
        (502, "soon", "retry", 0),
        (503, "0", "retry", 0),
        (504, "0", "retry", 0),
        (413, "0", "refused", 0),
        (500, "0", "refused", 0),
    ],
)
async def test_http_statuses(status, retry_after, retry_policy, wait):
    async with ScriptedServer() as server:
        server.answer = build_response(f"{status} No", f"Retry-After: {retry_after}")
        with (
            closing(create_transport(URL(server.url), None, None)) as transport,
            pytest.raises(ExportError) as e,
        ):
            await asyncio.to_thread(transport.export, b"")
    assert (e.value.retry_policy, e.value.wait) == (retry_policy, wait)


async def test_a_certificate_is_checked(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    async with ScriptedServer(context) as server:
        server.answer = build_response()
        with pytest.raises(ExportError, match="certificate"):
            await asyncio.to_thread(create_transport(URL(server.url), None, None).export, b"x")
        with closing(create_transport(URL(server.url), None, ca_file)) as transport:
            await asyncio.to_thread(transport.export, b"x")
    assert len(server.requests) == 1


def test_a_partial_success_is_counted_and_not_sent_again():
    response = ExportLogsServiceResponse(partial_success={"rejected_log_records": 1})
    transport, registry = (
        Mock(**{"export.return_value": response.SerializeToString()}),
        CollectorRegistry(),
    )
    with closing(HubExporter(transport, {}, registry)) as exporter:
        exporter.export_observation(build_observation("a"))
    get_value = registry.get_sample_value
    assert (transport.export.call_count, get_value("modeltap_observations_sent_total")) == (1, 0)
    assert get_value("modeltap_observations_dropped_total", {"reason": "refused"}) == 1


async def test_a_connection_that_was_closed_while_idle_is_no_failure():
    async with ScriptedServer() as server:
        server.answer = build_response()
        with closing(create_transport(URL(server.url), None, None)) as transport:
            for _ in range(2):
                assert await asyncio.to_thread(transport.export, b"x") == b""
                server.peers[-1].close()
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("code", "delay", "retry_policy"),
    [
        ("UNAVAILABLE", 3, "retry"),
        ("DATA_LOSS", 0, "retry"),
        ("OUT_OF_RANGE", 0, "retry"),
        ("RESOURCE_EXHAUSTED", 3, "retry"),
        ("RESOURCE_EXHAUSTED", 0, "refused"),
        ("INTERNAL", 0, "refused"),
    ],
)
def test_grpc_codes(monkeypatch, code, delay, retry_policy):
    def abort_call(request, context):
        status = Status()
        if delay:
            status.details.add().Pack(RetryInfo(retry_delay={"seconds": delay}))
        context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
        context.abort(grpc.StatusCode[code], "no")

    methods = {observations.GRPC_METHOD: grpc.unary_unary_rpc_method_handler(abort_call)}
    handler = grpc.method_handlers_generic_handler(observations.GRPC_SERVICE, methods)
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [handler])
        url = URL(f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
        server.start()
        monkeypatch.setattr("modeltap.exporters.hub.exporter.GRPC_PORT", url.port)
        with (
            closing(create_transport(url, None, None)) as transport,
            pytest.raises(ExportError) as e,
        ):
            transport.export(b"")
        server.stop(None)
    assert (e.value.retry_policy, e.value.wait) == (retry_policy, delay)


def test_requested_retry_delay_is_honoured_up_to_a_limit(monkeypatch):
    monkeypatch.setattr("modeltap.exporters.hub.exporter.SEND_SECONDS", 0.001)
    monkeypatch.setattr("modeltap.util.otlp.batching.INITIAL_BACKOFF_SECONDS", 0.001)
    monkeypatch.setattr("modeltap.util.otlp.batching.MAX_RETRY_AFTER_SECONDS", 0.1)
    attempts, failures = queue.Queue(), [ExportError("retry", "busy", 3600)]

    class Throttling:
        def export(self, request):
            attempts.put(time.monotonic())
            if failures:
                raise failures.pop()
            return b""

        def close(self):
            pass

    with closing(HubExporter(Throttling(), {}, CollectorRegistry())) as exporter:
        exporter.export_observation(build_observation("a"))
        first, second = attempts.get(timeout=TIMEOUT_SECONDS), attempts.get(timeout=TIMEOUT_SECONDS)
    assert second - first >= 0.1
