#!/usr/bin/env python3
"""Time calls through `serve --intercept`.

    intercept.py --corpus DIR -- modeltap

Each call goes to a TLS mock directly and through the proxy in turn. CPU is modeltap's, with its
analysis and its spans. Exits 1 if a call is changed or is not counted.
"""

import argparse
import asyncio
import os
import ssl
import tempfile
import time
from pathlib import Path
from statistics import median

import harness
from harness import CHAT, HOST, JSON, Client, Mock, Product, Sink, check_condition
from overhead import RESOLVED, SPAN_DELAY_MS, Subject, Traffic, get_cpu_when_idle, wait_until_idle

CHUNKS = 500


class SecureClient(Client):
    def __init__(self, port: int, tls_context: ssl.SSLContext, proxy: int = 0) -> None:
        super().__init__(port)
        self._tls_context, self._proxy = tls_context, proxy

    async def send_chat_request(self, body: bytes) -> bytes:
        if not self._link:
            reader, writer = self._link = await asyncio.open_connection(
                HOST, self._proxy or self.port
            )
            if self._proxy:
                writer.write(harness.encode_head(f"CONNECT {HOST}:{self.port} HTTP/1.1", {}))
                await harness.read_head(reader)
            await writer.start_tls(self._tls_context, server_hostname=HOST)
        return await (await self.send("POST", CHAT, JSON, body)).read()


async def run_measurement(traffic: Traffic, upstream: Mock, product: Product) -> None:
    tls_context = ssl.create_default_context(cafile=product.state / "trust/bundle.pem")
    clients = (
        SecureClient(upstream.port, tls_context),
        SecureClient(upstream.port, tls_context, product.port),
    )
    subjects, sent = [Subject("", 0, product.pid)], 0
    print("| Call | CPU, ms | Added median, ms | Added p99, ms |\n|---|---|---|---|")
    for name, size, count in [
        ("warm-up", 2_000, 300),
        ("2 KB", 2_000, 500),
        ("2 KB, on a new connection", 2_000, 200),
        ("400 KB", 400_000, 200),
        ("A streamed chunk", 2_000, 5),
    ]:
        seconds: tuple[list[float], ...] = [], []
        (before,) = await get_cpu_when_idle(subjects)
        for _ in range(count):
            request = traffic.build_request(size, stream="stream" in name)
            if "stream" in name:
                events = harness.build_chat_events(RESOLVED, request.answer[:CHUNKS])
                answer, upstream.script = b"".join(events), harness.build_paced_script(events)
            else:
                answer = harness.build_chat_response(RESOLVED, request.answer)
                upstream.script = harness.build_single_write_script(answer)
            for client, times in zip(clients, seconds, strict=True):
                if "new connection" in name:
                    client.close()
                await wait_until_idle([product.pid])
                start_time = time.perf_counter()
                check_condition(
                    await client.send_chat_request(request.body) == answer, "an answer was changed"
                )
                times.append(time.perf_counter() - start_time)
        cpu = ((await get_cpu_when_idle(subjects))[0] - before) / count
        sent += count
        metrics = await product.fetch_metrics()
        check_condition(
            harness.sum_metric(metrics, "modeltap_requests_total") == sent, "a call was lost"
        )
        check_condition(
            not harness.sum_metric(metrics, "modeltap_unanalysed_total"), "a call was not analysed"
        )
        added = [
            quantile(seconds[1]) - quantile(seconds[0])
            for quantile in (median, harness.compute_p99)
        ]
        if "stream" in name:  # its duration is the mock's pacing
            print(f"| {name} | {cpu / CHUNKS * 1e3:.2f} | | |")
        elif name != "warm-up":
            print(f"| {name} |", *(f"{s * 1e3:.2f} |" for s in (cpu, *added)), flush=True)
    peak_mb = harness.get_peak_rss_mb(product.pid)
    print(f"{peak_mb:.0f} MB at most, load average {os.getloadavg()[0]:.1f}")


async def run_benchmark(args: argparse.Namespace) -> bool:
    with (
        tempfile.TemporaryDirectory() as work_directory,
        harness.create_tls_context() as (context, pem),
    ):
        async with (
            Mock(harness.build_single_write_script(b""), tls=context) as upstream,
            Sink() as sink,
        ):
            settings = {"MODELTAP_INTERCEPT": "true", "MODELTAP_CA_FILE": pem}
            if args.hub:
                settings |= {"MODELTAP_HUB": sink.url, "MODELTAP_KEY": "k" * 64}
            with harness.pin_to_dedicated_core():
                urls = upstream.url, sink.url
                product = Product(
                    args.command, Path(work_directory), *urls, SPAN_DELAY_MS, **settings
                )
            try:
                await product.wait_until_ready(product.admin_port, "/readyz")
                await run_measurement(Traffic(args.corpus, {}), upstream, product)
            finally:
                product.kill()
    return True


if __name__ == "__main__":
    parser = harness.create_corpus_parser(__doc__)
    parser.add_argument("--hub", action="store_true", help="send observations to a mock hub")
    harness.run_and_exit(run_benchmark(parser.parse_args()))
