"""Compression bombs and oversized bodies, sent to processes with a memory limit."""

import asyncio
import gzip
import resource
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from dataclasses import replace

import brotli

from e2e.components import check_condition
from e2e.soak.calls import EVENTS, JSON, Call, build_call, encode
from e2e.soak.harness import FLEET_SECRETS, Harness, ModeltapProcess
from e2e.soak.sockets import build_frame
from tests.receivers.proxy.sockets import build_create_event

MIB = 1 << 20
MEMORY_LIMIT_BYTES = 768 * MIB  # the chart's limit for a sidecar
MAX_CPU_SECONDS = 5  # CPU time, so that high load causes no failure
NESTED_JSON = b'{"a":' + b"[" * 200_000 + b"]" * 200_000 + b"}"
OVERSIZED_CHUNKS = [b"a" * MIB] * 128
PROTOBUF = b"content-type: application/x-protobuf"
LONG_HEADER = b"x-long: " + b"a" * (8 * MIB)
# Each BLAS thread reserves memory, so usage would otherwise depend on the core count.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}


def build_compression_bombs() -> dict[str, bytes]:
    """Return a body per encoding that decompresses to 1 GiB, above the memory limit."""
    block, blocks = b" " * (16 * MIB), 64
    deflater, brotli_compressor = zlib.compressobj(), brotli.Compressor(quality=2)
    first = deflater.compress(block) + deflater.flush(zlib.Z_FULL_FLUSH)
    repeated = deflater.compress(block) + deflater.flush(zlib.Z_FULL_FLUSH)
    return {
        "gzip": gzip.compress(block) * blocks,
        "deflate": first + repeated * (blocks - 1),
        "br": b"".join(brotli_compressor.process(block) for _ in range(blocks))
        + brotli_compressor.finish(),
        "zstd": zstd.compress(block) * blocks,
    }


def generate_oversized_calls(bombs: dict[str, bytes]) -> Iterator[tuple[str, Call, str]]:
    """Yield (description, call, expected `reason` label)."""
    plain = build_call()
    streamed = replace(plain, response_headers=[EVENTS])
    for encoding, bomb in bombs.items():
        headers = [JSON, f"content-encoding: {encoding}".encode()]
        request_bomb = replace(plain, request=bomb, request_headers=headers)
        yield f"a {encoding} bomb as the request", request_bomb, "too_large"
        response_bomb = replace(plain, response=[bomb], response_headers=headers)
        yield f"a {encoding} bomb as the response", response_bomb, "too_large"
    yield "a deeply nested request", replace(plain, request=NESTED_JSON), "malformed"
    yield "a deeply nested response", replace(plain, response=[NESTED_JSON]), "malformed"
    events = [b"data: %b\n\n" % NESTED_JSON, *build_call(stream=True).response]
    yield "a deeply nested event", replace(streamed, response=events), "malformed"
    many_objects = b'{"choices":[' + b"{}," * (10 * MIB) + b"{}]}"
    yield "a crowd of objects", replace(plain, response=[many_objects]), "too_large"
    yield "an endless line", replace(streamed, response=[b"data: ", *OVERSIZED_CHUNKS]), "too_large"
    for label, target, start in [
        (b"x-ndjson", "/api/chat", b'{"message":{"content":"'),
        (b"vnd.amazon.eventstream", "/model/m/converse-stream", (128 * MIB).to_bytes(4)),
    ]:
        headers = [b"content-type: application/" + label]
        oversized_call = Call(target, b"{}", [start, *OVERSIZED_CHUNKS], response_headers=headers)
        yield f"an endless event for {target}", oversized_call, "too_large"
    yield "an endless request", replace(plain, request=b"".join(OVERSIZED_CHUNKS)), "too_large"


def limit_memory(pid: int) -> None:
    resource.prlimit(pid, resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))


def limit_memory_and_cpu(pid: int) -> None:
    limit_memory(pid)
    resource.prlimit(pid, resource.RLIMIT_CPU, (2 * MAX_CPU_SECONDS, 2 * MAX_CPU_SECONDS))


def create_timed_check(command: ModeltapProcess) -> Callable[[object, str], None]:
    """Return a `check_condition` that also fails after MAX_CPU_SECONDS of CPU time from now."""
    start_cpu_seconds = command.get_cpu_seconds()

    def check_within_cpu_limit(condition: object, description: str) -> None:
        seconds = command.get_cpu_seconds() - start_cpu_seconds
        check_condition(
            condition and seconds < MAX_CPU_SECONDS, f"{description}, in {seconds:.1f} s"
        )

    return check_within_cpu_limit


async def run(harness: Harness) -> None:
    bombs = build_compression_bombs()
    sidecar, hub = (
        harness.create_standalone_sidecar("serve", **ONE_THREAD),
        harness.create_hub(**ONE_THREAD),
    )
    sidecar.on_spawn = hub.on_spawn = limit_memory
    await asyncio.gather(sidecar.start(), hub.start())
    await _check_sidecar(harness, sidecar, bombs)
    await _check_websocket(harness, sidecar, bombs)
    await _check_hub(harness, hub, bombs)
    for command in sidecar, hub:
        peak = command.get_memory_megabytes("VmHWM")
        faults = await command.get_metric_total(
            "modeltap_unanalysed_total", reason="internal_error"
        )
        is_healthy = (
            await command.stop() == 0
            and not faults
            and "MemoryError" not in command.log.read_text()
        )
        check_condition(
            is_healthy, f"{command.log.stem} had no internal error, and peaked at {peak:.0f} MB"
        )
    await _check_replay(harness, bombs)


async def _check_sidecar(
    harness: Harness, sidecar: ModeltapProcess, bombs: dict[str, bytes]
) -> None:
    for name, bomb, reason in generate_oversized_calls(bombs):
        before = await sidecar.get_metric_total("modeltap_unanalysed_total", reason=reason)
        calls, check_within_cpu_limit = (
            await sidecar.get_metric_total("modeltap_requests_total"),
            create_timed_check(sidecar),
        )
        await harness.send_calls(sidecar, [bomb, build_call()])
        await sidecar.wait_for_metric("modeltap_requests_total", calls + 2)
        counted = (
            await sidecar.get_metric_total("modeltap_unanalysed_total", reason=reason) - before
        )
        check_within_cpu_limit(counted == 1, f"{name} is relayed, and counted as {reason}")
    for side, status in ("request", 400), ("response", 502):
        for name, headers in ("header", [LONG_HEADER]), ("list of headers", [b"x: y"] * 100_000):
            check_within_cpu_limit = create_timed_check(sidecar)
            with harness.create_client(sidecar) as client:
                _, response = await client.send_unverified(
                    replace(build_call(), **{f"{side}_headers": headers})
                )
            # Closing while the client is sending causes a reset, which can overtake the response.
            refused = response.status == status or (side == "request" and not response.head)
            await harness.send_calls(sidecar, [build_call()])
            check_within_cpu_limit(refused, f"a {side}'s oversized {name} is rejected")


async def _check_websocket(
    harness: Harness, sidecar: ModeltapProcess, bombs: dict[str, bytes]
) -> None:
    request, metric = (
        build_frame(encode(build_create_event()), from_client=True),
        "modeltap_unanalysed_total",
    )
    for name, payload, deflated in [
        ("a bomb", bombs["deflate"][2:], True),  # without zlib's header
        ("deep nesting", NESTED_JSON, False),
        ("an endless message", b"".join(OVERSIZED_CHUNKS), False),
    ]:
        for side, from_client in ("client", True), ("provider", False):
            before, check_within_cpu_limit = (
                await sidecar.get_metric_total(metric, reason="too_large"),
                create_timed_check(sidecar),
            )
            expected_total = (
                await sidecar.get_metric_total(metric) + 2
            )  # the open call, and the rest of the socket
            bomb = build_frame(payload, from_client=from_client, deflated=deflated)
            await harness.sockets.run_script(sidecar.port, [request, bomb, request])
            await sidecar.wait_for_metric(metric, expected_total)
            counted = await sidecar.get_metric_total(metric, reason="too_large") - before
            check_within_cpu_limit(
                counted == 1, f"{name} from a WebSocket's {side} is relayed, and counted"
            )


async def _check_hub(harness: Harness, hub: ModeltapProcess, bombs: dict[str, bytes]) -> None:
    token = f"authorization: Bearer {FLEET_SECRETS['MODELTAP_HUB_TOKEN']}".encode()
    for name, body, headers, status in [
        *(
            (f"a {encoding} bomb", bomb, [JSON, f"content-encoding: {encoding}".encode()], 413)
            for encoding, bomb in bombs.items()
        ),
        ("deep nesting", NESTED_JSON, [JSON], 400),
        ("an endless line", b"".join(OVERSIZED_CHUNKS), [JSON], 413),
        ("a crowd of objects", b'{"resourceLogs":[' + b"{}," * (10 * MIB) + b"{}]}", [JSON], 413),
        ("a crowd in protobuf", b"\x0a\x00" * (15 * MIB), [PROTOBUF], 413),
    ]:
        check_within_cpu_limit = create_timed_check(hub)
        with harness.create_client(hub) as client:
            _, response = await client.send_unverified(
                Call("/v1/logs", body, request_headers=[token, *headers])
            )
        await hub.get("/readyz")
        check_within_cpu_limit(
            response.status == status, f"the hub answers {name} with {response.status}"
        )


async def _check_replay(harness: Harness, bombs: dict[str, bytes]) -> None:
    bomb, line = gzip.compress(b'{"a":') + bombs["gzip"], b"".join([b'{"a":"', *OVERSIZED_CHUNKS])
    for name, content in ("bomb", bomb), ("nesting", NESTED_JSON), ("line", line):
        (file := harness.directory / f"{name}.jsonl").write_bytes(content)
        replay = harness.create_process(f"replay-{name}", "replay", file, env=ONE_THREAD)
        replay.on_spawn = limit_memory_and_cpu
        await replay.spawn_process()
        code = await replay.wait_for_exit()
        file.unlink()
        check_condition(
            code == 2 and "Traceback" not in replay.log.read_text(), f"replay refuses {file.name}"
        )
