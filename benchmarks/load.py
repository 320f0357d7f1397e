#!/usr/bin/env python3
"""Hold many streams open on one core, with and without a hub, and check that each is analysed.

    load.py --corpus DIR [--streams 500] [--calls 2] -- modeltap

Each client makes sequential calls of 200 chunks at 20 per second. A chunk's delay runs from the
mock's write to the client's read; "direct" is the delay without a proxy.
Exits 1 if a call is modified or not analysed.
"""

import argparse
import asyncio
import os
import secrets
import tempfile
import time
from contextlib import AsyncExitStack, closing
from pathlib import Path
from statistics import median

import harness
from harness import Client, Mock, MockRequest, Process, Product, Sink, check_condition
from overhead import MODEL, RESOLVED, Traffic, start_product

CHUNKS, GAP = 200, 0.05
SETTLE_SECONDS = 30


class StreamLoad:
    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self.delays: list[float] = []
        self._open: dict[str, tuple[list[bytes], list[float]]] = {}  # events and their write times

    async def handle_request(self, request: MockRequest) -> None:
        events, write_times = self._open[request.headers["x-call"]]
        request.start()
        start_time = time.perf_counter()
        for index, event in enumerate(events):
            await asyncio.sleep(start_time + index * GAP - time.perf_counter())
            write_times.append(time.perf_counter())
            await request.write(event)
        request.end_response()

    async def run_call(self, client: Client) -> None:
        row, parts = self.traffic.rng.choice(self.traffic.rows), CHUNKS - 3
        text, size = row["output"], len(row["output"])
        deltas = [text[i * size // parts : (i + 1) * size // parts] for i in range(parts)]
        name = secrets.token_hex(8)
        events, write_times = self._open[name] = harness.build_chat_events(RESOLVED, deltas), []
        body = harness.build_chat_request(MODEL, row["prompt"], stream=True)
        reply = await client.send("POST", harness.CHAT, {**harness.JSON, "x-call": name}, body)
        event_count = 0
        async for chunk in reply.chunks:
            reply.body += chunk
            before, event_count = event_count, event_count + chunk.count(b"\n\n")
            self.delays += [
                time.perf_counter() - write_time for write_time in write_times[before:event_count]
            ]
        check_condition(reply.body == b"".join(events), "a stream was modified or truncated")
        del self._open[name]

    async def run_clients(self, port: int, streams: int, calls: int) -> str:
        async def run_client(delay: float) -> None:
            await asyncio.sleep(delay)
            with closing(Client(port)) as client:
                for _ in range(calls):
                    await self.run_call(client)

        self.delays = []
        await asyncio.gather(*(run_client(index / streams) for index in range(streams)))
        p50, p99 = median(self.delays) * 1e3, harness.compute_p99(self.delays) * 1e3
        return f"chunk delay p50 {p50:.2f} ms, p99 {p99:.1f} ms"


async def start_hub(
    command: list[str], work_directory: Path, stack: AsyncExitStack
) -> dict[str, str]:
    """Start a hub and return the settings of a sidecar that exports to it."""
    port, grpc, admin = (harness.allocate_port() for _ in range(3))
    argv = [*command, "hub", f"--port={port}", f"--grpc-port={grpc}", f"--admin-port={admin}"]
    hub = Process(
        [*argv, f"--state-dir={work_directory / 'hub'}"],
        work_directory / "hub.log",
        harness.build_environment(),
    )
    stack.callback(hub.kill)
    await hub.wait_until_ready(admin, "/readyz")
    return {"MODELTAP_HUB": f"http://{harness.HOST}:{port}", "MODELTAP_KEY": secrets.token_hex(32)}


async def wait_until_analysed(product: Product, sink: Sink, calls: int, with_hub: bool) -> None:
    async with harness.fail_after("some calls were not analysed", SETTLE_SECONDS):
        while True:
            metrics = await product.fetch_metrics()
            spans = [span for trace in sink.get_traces().values() for span in trace]
            shape_count = sum(span.attributes.get("modeltap.shape.chars", 0) > 0 for span in spans)
            request_count = harness.sum_metric(
                metrics, "modeltap_requests_total", response_model=RESOLVED
            )
            sent = not with_hub or f"\nmodeltap_observations_sent_total {calls:.1f}\n" in metrics
            check_condition(
                not harness.sum_metric(metrics, "modeltap_unanalysed_total"), "calls were skipped"
            )
            if shape_count == request_count == calls and sent:
                return
            await asyncio.sleep(0.5)


async def run_measurement(
    args: argparse.Namespace, streams: StreamLoad, url: str, with_hub: bool
) -> str:
    async with AsyncExitStack() as stack:
        work_directory = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="modeltap-load-"))
        )
        sink = await stack.enter_async_context(Sink())
        settings = await start_hub(args.command, work_directory, stack) if with_hub else {}
        product = await start_product(stack, args.command, url, sink.url, **settings)
        idle, cpu = harness.get_rss_mb(product.pid), harness.get_cpu_seconds(product.pid)
        start_time, calls = time.perf_counter(), args.streams * args.calls
        delays = await streams.run_clients(product.port, args.streams, args.calls)
        seconds = time.perf_counter() - start_time
        await wait_until_analysed(product, sink, calls, with_hub)
        share = (harness.get_cpu_seconds(product.pid) - cpu) / seconds
        return (
            f"{delays}; {calls} calls in {seconds:.0f} s, all analysed; {share:.0%} of a core; "
            f"RSS {idle:.0f} MB idle, {harness.get_peak_rss_mb(product.pid):.0f} MB at most"
        )


async def run_benchmark(args: argparse.Namespace) -> bool:
    streams = StreamLoad(Traffic(args.corpus, {}))
    async with Mock(streams.handle_request) as upstream:
        print("direct:", await streams.run_clients(upstream.port, args.streams, 1))
        print("alone:", await run_measurement(args, streams, upstream.url, with_hub=False))
        print("with a hub:", await run_measurement(args, streams, upstream.url, with_hub=True))
    print(f"load average {os.getloadavg()[0]:.1f}")
    return True


if __name__ == "__main__":
    parser = harness.create_corpus_parser(__doc__)
    parser.add_argument("--streams", type=int, default=500)
    parser.add_argument("--calls", type=int, default=2, help="per client")
    harness.run_and_exit(run_benchmark(parser.parse_args()))
