"""Behaviour that needs a real process: signals, memory and resource limits."""

import asyncio
import resource
import signal
import sys

import pytest

from tests.dialects.bodies import DONE, build_chunk, encode_sse
from tests.support.calls import (
    begin_stream,
    build_chat_request,
    build_chat_response,
    establish_baseline,
    swap_model,
)
from tests.support.sidecars import EPHEMERAL_PORT_FLAGS
from tests.support.wire import LAST_CHUNK, build_head, encode_chunks, wait_until

MEGABYTE = bytes(1 << 20)
EVENTS = encode_sse(build_chunk("Hello", "stop")) + DONE


@pytest.fixture
def start_server(modeltap, upstream):
    async def start_server(**options):
        command = await modeltap(
            "serve", *EPHEMERAL_PORT_FLAGS, "--upstream", upstream.url, **options
        )
        return command, await command.wait_for_client()

    return start_server


async def test_sigterm_drains_streams_then_flushes(
    start_server, start_sidecar, upstream, collector, monkeypatch
):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    command, sidecar = await start_server()
    client, server = await begin_stream(sidecar, upstream)
    await sidecar.connect()  # an idle connection must not delay shutdown
    command.process.terminate()
    await wait_until(lambda: "waiting for 1 open call" in command.log)
    assert (await sidecar.request_admin("GET /readyz")).status == 503
    assert (await sidecar.request_admin("GET /healthz")).status == 200
    server.send(rest := encode_chunks(EVENTS) + LAST_CHUNK)
    assert await client.read(len(rest)) == rest
    assert await command.wait_for_exit_code() == 0
    assert [span["modeltap.shape.chars"] for span in collector.spans] == [5]
    assert [s["calls"] for s in await (await start_sidecar(upstream.url)).get_streams()] == [1]
    assert all(" modeltap INFO " in line for line in command.log.splitlines())


async def test_second_signal_aborts_open_calls(start_server, upstream, collector):
    command, sidecar = await start_server()
    client, server = await begin_stream(sidecar, upstream)
    command.process.send_signal(signal.SIGINT)
    await wait_until(lambda: "signal again" in command.log)
    command.process.send_signal(signal.SIGINT)
    assert await command.wait_for_exit_code() == 0
    assert await client.is_disconnected()
    assert await server.is_disconnected()
    assert [span["error.type"] for span in collector.spans] == ["shutdown"]


async def test_finding_survives_sigkill(start_server, start_sidecar, upstream):
    command, sidecar = await start_server()
    await establish_baseline(sidecar, upstream)
    finding = await swap_model(sidecar, upstream)
    await sidecar.repeat_request(
        build_chat_request(), 1
    )  # once this is counted, the finding's batch is committed
    await sidecar.wait_for_metric("modeltap_requests_total", 36)
    command.process.kill()
    await command.wait_for_exit_code()
    assert f"modeltap WARNING model_id finding {finding['id']}" in command.log
    assert (await (await start_sidecar(upstream.url)).wait_for_finding("model_id"))[
        "id"
    ] == finding["id"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads memory from /proc")
async def test_large_bodies_are_relayed_in_bounded_memory(start_server, upstream):
    async def transfer_body(source, sink, megabytes):
        async def send_body():
            for _ in range(megabytes):
                source.send(MEGABYTE)
                await source.flush()

        sending = asyncio.create_task(send_body())
        await asyncio.sleep(0.5)  # without back-pressure, the relay would buffer the whole body
        await sink.read_head()
        for _ in range(megabytes):
            assert await sink.read(len(MEGABYTE)) == MEGABYTE
        await sending

    command, sidecar = await start_server()
    before = command.peak_megabytes
    upload = "POST /v1/chat/completions HTTP/1.1", "Host: localhost", f"Content-Length: {100 << 20}"
    client = await sidecar.connect(build_head(*upload))
    server = await upstream.accept()
    await transfer_body(client, server, 100)
    server.send(build_chat_response())
    await client.read_message()

    client.send(build_chat_request())
    await server.read_message()
    server.send(build_head("HTTP/1.1 200 OK", f"Content-Length: {200 << 20}"))
    await transfer_body(server, client, 200)
    assert await sidecar.wait_for_metric("modeltap_unanalysed_total", 2, reason="too_large") == 2
    assert command.peak_megabytes - before < 30


async def test_500_streams_work_with_default_file_limit(start_server, upstream):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (max(soft, 2048), hard)
    )  # for the test's own sockets
    _, sidecar = await start_server(open_files=1024)
    calls = [await begin_stream(sidecar, upstream) for _ in range(520)]  # two file descriptors each
    assert await sidecar.get_metric_total("modeltap_open_calls") == len(calls)
    for client, server in calls:
        server.send(rest := encode_chunks(EVENTS) + LAST_CHUNK)
        assert await client.read(len(rest)) == rest
