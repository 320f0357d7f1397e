#!/usr/bin/env python3
"""Measure a sidecar's resident memory: alone, with a hub, and in an outage.

    memory.py --corpus DIR [--baseline PATH] -- modeltap

The hub and the collector are mocks. In the outage both respond with 503, for enough 2 KB calls to
fill the queues of observations and of spans. For 500 open streams, see load.py.
Exits 1 if a call is modified or not analysed.
"""

import argparse
import asyncio
import secrets
from contextlib import AsyncExitStack, closing

import harness
from harness import Client, Mock, MockRequest, Product, check_condition
from overhead import CALLS, Subject, Traffic, add_baseline_argument, get_commands, start_product

ALONE_CALLS = 3000  # enough for every detector to run its tests
HUB_CALLS, OUTAGE_CALLS = 500, 9000
BURST_CALLS = 250  # each burst is analysed before the next, so that no backlog is measured


class Receiver(Mock):
    """Discards every export."""

    def __init__(self) -> None:
        super().__init__(self._receive_export)
        self.status = 200

    async def _receive_export(self, request: MockRequest) -> None:
        request.send_response(b"", status=self.status)


async def send_calls(traffic: Traffic, product: Product, call_count: int) -> None:
    subject = Subject("modeltap", product.port, product.pid)
    initial_count = await count_analysed_calls(product)
    with closing(Client(product.port)) as client:
        while subject.calls < call_count:
            for _ in range(BURST_CALLS):
                request = traffic.build_request(CALLS["small"][0])
                await traffic.time_request(subject, client, request)
            async with harness.fail_after("some calls were not analysed"):
                while await count_analysed_calls(product) < initial_count + subject.calls:  # noqa: ASYNC110
                    await asyncio.sleep(0.1)


async def count_analysed_calls(product: Product) -> float:
    metrics = await product.fetch_metrics()
    check_condition(
        not harness.sum_metric(metrics, "modeltap_unanalysed_total"), "calls were skipped"
    )
    return harness.sum_metric(metrics, "modeltap_requests_total")


async def measure_memory(traffic: Traffic, command: list[str], upstream: str) -> dict[str, float]:
    """Return the RSS in MB, by scenario."""
    rss_mb = {}
    async with Receiver() as receiver:
        async with AsyncExitStack() as stack:
            product = await start_product(stack, command, upstream, receiver.url)
            rss_mb["alone, at the start"] = harness.get_rss_mb(product.pid)
            await send_calls(traffic, product, ALONE_CALLS)
            rss_mb["alone, peak"] = harness.get_peak_rss_mb(product.pid)
        async with AsyncExitStack() as stack:
            settings = {"MODELTAP_HUB": receiver.url, "MODELTAP_KEY": secrets.token_hex(32)}
            product = await start_product(stack, command, upstream, receiver.url, **settings)
            rss_mb["with a hub, at the start"] = harness.get_rss_mb(product.pid)
            await send_calls(traffic, product, HUB_CALLS)
            rss_mb["with a hub, idle after calls"] = harness.get_rss_mb(product.pid)
            receiver.status = 503
            await send_calls(traffic, product, OUTAGE_CALLS)
            rss_mb["in the outage, peak"] = harness.get_peak_rss_mb(product.pid)
    return rss_mb


async def run_benchmark(args: argparse.Namespace) -> bool:
    traffic = Traffic(args.corpus, {})
    async with Mock(traffic.handle_request) as upstream:
        for name, command in get_commands(args).items():
            for scenario, rss_mb in (await measure_memory(traffic, command, upstream.url)).items():
                print(f"{name:10}{scenario:30}{rss_mb:4.0f} MB", flush=True)
    return True


if __name__ == "__main__":
    parser = harness.create_corpus_parser(__doc__)
    add_baseline_argument(parser)
    harness.run_and_exit(run_benchmark(parser.parse_args()))
