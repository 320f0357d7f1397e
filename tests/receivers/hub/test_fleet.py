"""Sidecars and a hub together."""

import asyncio
import re
from pathlib import Path

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from tests.support.calls import build_chat_request, build_chat_response
from tests.support.hubs import KEY, TOKEN
from tests.support.servers import ScriptedServer
from tests.support.sidecars import EPHEMERAL_PORT_FLAGS
from tests.support.wire import wait_until

SENT, DROPPED = "modeltap_observations_sent_total", "modeltap_observations_dropped_total"


@pytest.fixture(params=["http", "grpc"])
def connect_sidecar(request, start_hub, start_sidecar, upstream, monkeypatch):
    upstream.answer = build_chat_response()

    def start(hub, **settings):
        monkeypatch.setattr("modeltap.exporters.hub.exporter.GRPC_PORT", hub.grpc_url.port)
        url = hub.grpc_url if request.param == "grpc" else hub.url
        return start_sidecar(upstream.url, hub=str(url), **{"key": KEY} | settings)

    return start


async def test_two_sidecars_make_one_finding_and_no_file(
    start_hub, connect_sidecar, upstream, state_dir
):
    hub = await start_hub(hub_token=TOKEN)
    sidecars = [await connect_sidecar(hub, hub_token=TOKEN) for _ in range(2)]
    for sidecar in sidecars:
        await sidecar.repeat_request(build_chat_request(), 15)
    await hub.wait_for_observations(30)
    upstream.answer = build_chat_response(model="another")
    for sidecar in sidecars:
        await sidecar.repeat_request(build_chat_request(), 10)
        assert await sidecar.wait_for_metric(SENT, 25) == 25
    assert await hub.wait_for_observations(50) == 50
    assert (await hub.wait_for_finding("model_id"))["cause"] == "provider"
    assert "hub" in (await sidecars[0].request_admin("GET /")).body.decode()
    assert (await sidecars[0].request_admin("GET /readyz")).status == 200
    assert not state_dir.exists()


async def test_a_sidecar_buffers_within_a_bound_while_the_hub_is_down(
    hub, start_hub, connect_sidecar, monkeypatch
):
    monkeypatch.setattr("modeltap.exporters.hub.exporter.MAX_QUEUED", 10)
    monkeypatch.setattr("modeltap.exporters.hub.exporter.BATCH", 2)
    sidecar = await connect_sidecar(hub)
    await hub.stop()
    await sidecar.repeat_request(build_chat_request(), 30)
    await sidecar.wait_for_metric("modeltap_requests_total", 30)
    hub = await start_hub(port=hub.url.port, grpc_port=hub.grpc_url.port)
    await sidecar.wait_for_metric(SENT, 10)
    dropped = await sidecar.get_metric_total(DROPPED, reason="queue_full")
    assert 18 <= dropped <= 20
    assert await hub.wait_for_observations(30 - dropped) == 30 - dropped


async def test_shutdown_flushes_the_queue(hub, connect_sidecar, monkeypatch):
    monkeypatch.setattr("modeltap.exporters.hub.exporter.SEND_SECONDS", 600)
    sidecar = await connect_sidecar(hub)
    await sidecar.repeat_request(build_chat_request(), 5)
    await sidecar.stop()
    assert await hub.wait_for_observations(5) == 5


async def test_a_wrong_token_is_counted_on_both_sides(start_hub, connect_sidecar, caplog):
    hub = await start_hub(hub_token=TOKEN)
    sidecar = await connect_sidecar(hub, hub_token=TOKEN + "?")
    await sidecar.repeat_request(build_chat_request(), 3)
    assert await sidecar.wait_for_metric(DROPPED, 3, reason="unauthorised") == 3
    assert await hub.wait_for_rejections("unauthorised")
    assert caplog.text.count("the hub rejected hub_token") == 1
    assert TOKEN not in caplog.text


async def test_batch_rejected_as_busy_is_retried(hub, connect_sidecar, monkeypatch):
    monkeypatch.setattr("modeltap.pipeline.reorder_buffer.MAX_QUEUED", 0)
    sidecar = await connect_sidecar(hub)
    await sidecar.repeat_request(build_chat_request(), 3)
    await hub.wait_for_rejections("busy")
    monkeypatch.setattr("modeltap.pipeline.reorder_buffer.MAX_QUEUED", 100)
    assert await hub.wait_for_observations(3) == 3
    assert await sidecar.get_metric_total(DROPPED) == 0


async def test_unresponsive_hub_blocks_neither_calls_nor_shutdown(
    start_hub, start_sidecar, upstream, monkeypatch, caplog
):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    upstream.answer = build_chat_response()
    async with ScriptedServer() as unresponsive_hub:
        sidecar = await start_sidecar(upstream.url, hub=unresponsive_hub.url, key=KEY)
        await sidecar.repeat_request(build_chat_request(), 1)
        sent = await (await unresponsive_hub.accept()).read_message()
        await sidecar.repeat_request(build_chat_request(), 4)
        await sidecar.stop()
    assert "stopping with 5 observations" in caplog.text
    (logs,) = ExportLogsServiceRequest.FromString(sent.body).resource_logs
    assert {a.key: a.value.string_value for a in logs.resource.attributes}["service.name"] == "shop"


async def test_serve_command_exports_to_hub_command(modeltap, upstream, monkeypatch):
    upstream.answer = build_chat_response()
    monkeypatch.setenv("MODELTAP_KEY", KEY)
    hub = await modeltap("hub", *EPHEMERAL_PORT_FLAGS, "--grpc-port", 0)
    await wait_until(lambda: "findings are at" in hub.log)
    url = re.search(r"observations at (\S+),", hub.log)[1]
    sidecar = await modeltap(
        "serve", *EPHEMERAL_PORT_FLAGS, "--upstream", upstream.url, "--hub", url
    )
    client = await sidecar.wait_for_client()
    await client.repeat_request(build_chat_request(), 2)
    assert await client.wait_for_metric(SENT, 2) == 2
    loaded = await asyncio.to_thread(Path(f"/proc/{sidecar.process.pid}/maps").read_text)
    assert "/numpy/" in loaded
    assert not re.search(r"/(river|scipy|grpc)/", loaded)
    for command in sidecar, hub:
        command.process.terminate()
        assert await command.wait_for_exit_code() == 0
