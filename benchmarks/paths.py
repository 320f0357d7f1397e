#!/usr/bin/env python3
"""Time uncommon call types, startup and a large scrape.

    paths.py --corpus DIR [--only WORD] -- modeltap

Each call goes to the mock and through modeltap in turn, and the added latency is the difference of
their medians and of their 99th percentiles. CPU is modeltap's, with its analysis and its spans.
Exits 1 if a call is modified or not analysed.
"""

import argparse
import base64
import gzip
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from statistics import median

import brotli
import harness
from harness import (
    CHAT,
    JSON,
    Client,
    Mock,
    Product,
    Sink,
    check_condition,
    encode_json,
)
from overhead import (
    MODEL,
    RESOLVED,
    Subject,
    Traffic,
    get_cpu_when_idle,
    start_product,
    time_start,
    wait_until_idle,
)

WARM_UP_CALLS = 600
STARTS, SCRAPES = 5, 30
STREAMS, CALLS_A_STREAM = 1000, 3


@dataclass
class Call:
    request: bytes
    answer: bytes
    path: str = CHAT
    request_headers: dict[str, str] = field(default_factory=JSON.copy)
    answer_headers: dict[str, str] = field(default_factory=JSON.copy)


class CallFactory:
    """Each method builds a new call of one kind."""

    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic

    def build_chat(self, size: int = 2_000) -> Call:
        request = self.traffic.build_request(size)
        return Call(request.body, harness.build_chat_response(RESOLVED, request.answer))

    def build_compressed_response(self, encoding: str, compress: Callable[[bytes], bytes]) -> Call:
        call = self.build_chat()
        call.answer, call.answer_headers["content-encoding"] = compress(call.answer), encoding
        return call

    def build_compressed_request(self) -> Call:
        call = self.build_chat(400_000)
        call.request = gzip.compress(call.request, 1)
        call.request_headers["content-encoding"] = "gzip"
        return call

    def build_from_messages(self, messages: list[dict[str, object]]) -> Call:
        return Call(encode_json({"model": MODEL, "messages": messages}), self.build_chat().answer)

    def build_conversation(self, count: int) -> Call:
        rows = self.traffic.rng.choices(self.traffic.rows, k=count)
        roles = ["assistant", "user"] * (count // 2)
        pairs = zip(roles, rows, strict=True)
        return self.build_from_messages(
            [{"role": role, "content": row["output"][:150]} for role, row in pairs]
        )

    def build_image_request(self, size: int) -> Call:
        url = "data:image/png;base64," + base64.b64encode(os.urandom(size * 3 // 4)).decode()
        parts = [
            {"type": "text", "text": "What is this?"},
            {"type": "image_url", "image_url": {"url": url}},
        ]
        return self.build_from_messages([{"role": "user", "content": parts}])

    def build_dialect_call(self, name: str) -> Call:
        row = self.traffic.rng.choice(self.traffic.rows)
        question, text = row["prompt"], row["output"]
        chat_request = {"model": MODEL, "messages": [{"role": "user", "content": question}]}
        message = {"role": "assistant", "content": [{"type": "text", "text": text}]}
        item = {"type": "message", "content": [{"type": "output_text", "text": text}]}
        candidate = {"content": {"parts": [{"text": text}]}, "finishReason": "STOP"}
        path, request, answer = {
            "Anthropic": ("/v1/messages", chat_request, {**message, "stop_reason": "end_turn"}),
            "Responses": (
                "/v1/responses",
                {"model": MODEL, "input": question},
                {"status": "completed", "output": [item]},
            ),
            "Gemini": (
                "/v1beta/models/m:generateContent",
                {"contents": [{"role": "user", "parts": [{"text": question}]}]},
                {"candidates": [candidate]},
            ),
            "Converse": (
                "/model/m/converse",
                {"messages": [{"role": "user", "content": [{"text": question}]}]},
                {"output": {"message": message}, "stopReason": "end_turn"},
            ),
            "Ollama": ("/api/chat", chat_request, {"message": {"content": text}, "done": True}),
            "Cohere": ("/v2/chat", chat_request, {"message": message, "finish_reason": "COMPLETE"}),
        }[name]
        return Call(encode_json(request), encode_json({"model": RESOLVED, **answer}), path)

    def build_embeddings(self, count: int) -> Call:
        rng = self.traffic.rng
        vector = [round(rng.gauss(0, 0.03), 9) for _ in range(1536)]
        texts = [row["prompt"] for row in rng.choices(self.traffic.rows, k=count)]
        data = [{"index": index, "embedding": vector} for index in range(count)]
        answer = encode_json({"data": data, "model": "e-1", "usage": {"prompt_tokens": 9}})
        return Call(encode_json({"model": "e", "input": texts}), answer, "/v1/embeddings")

    def get_kinds(self) -> dict[str, tuple[int, Callable[[], Call]]]:
        """Return the call count and the factory of each kind, by name."""
        dialects = "Anthropic", "Responses", "Gemini", "Converse", "Ollama", "Cohere"
        return {
            "2 KB chat": (200, self.build_chat),
            **{name: (200, lambda name=name: self.build_dialect_call(name)) for name in dialects},
            "gzip answer": (200, lambda: self.build_compressed_response("gzip", gzip.compress)),
            "Brotli answer": (200, lambda: self.build_compressed_response("br", brotli.compress)),
            "400 KB gzip request": (100, self.build_compressed_request),
            "2,000 turns": (100, lambda: self.build_conversation(2_000)),
            "5 MB image": (50, lambda: self.build_image_request(5_000_000)),
            "32 embeddings": (50, lambda: self.build_embeddings(32)),
        }


@dataclass
class Benchmark:
    upstream: Mock
    product: Product
    sent: int = 0

    async def time_call(self, client: Client, call: Call) -> float:
        self.upstream.script = harness.build_single_write_script(call.answer, call.answer_headers)
        start_time = time.perf_counter()
        reply = await client.send("POST", call.path, call.request_headers, call.request)
        check_condition(await reply.read() == call.answer, "an answer was changed")
        self.sent += client.port == self.product.port
        return time.perf_counter() - start_time

    async def repeat_call(self, count: int, build_call: Callable[[], Call]) -> None:
        with closing(Client(self.product.port)) as client:
            for _ in range(count):
                await self.time_call(client, build_call())

    async def get_cpu_seconds(self) -> float:
        return (await get_cpu_when_idle([Subject("", 0, self.product.pid)]))[0]

    async def run_measurement(
        self, name: str, count: int, build_call: Callable[[], Call], direct: int
    ) -> None:
        proxied_seconds, direct_seconds, before = [], [], await self.get_cpu_seconds()
        with (
            closing(Client(self.product.port)) as proxied_client,
            closing(Client(direct)) as direct_client,
        ):
            for call in (build_call() for _ in range(count)):
                for client, seconds in (
                    (direct_client, direct_seconds),
                    (proxied_client, proxied_seconds),
                ):
                    await wait_until_idle([self.product.pid])
                    seconds.append(await self.time_call(client, call))
        cpu = (await self.get_cpu_seconds() - before) / count
        added = [
            quantile(proxied_seconds) - quantile(direct_seconds)
            for quantile in (median, harness.compute_p99)
        ]
        metrics = await self.product.fetch_metrics()
        check_condition(
            not harness.sum_metric(metrics, "modeltap_unanalysed_total"), f"{name}: not analysed"
        )
        check_condition(
            harness.sum_metric(metrics, "modeltap_requests_total") == self.sent, f"{name}: lost"
        )
        print_row(name, cpu, *added)


def print_row(name: str, *seconds: float) -> None:
    print(f"| {name} |", " | ".join(f"{value * 1e3:.2f}" for value in seconds), "|", flush=True)


@asynccontextmanager
async def start_benchmark(
    command: list[str], upstream: Mock, **settings: str
) -> AsyncIterator[Benchmark]:
    async with Sink() as sink, AsyncExitStack() as stack:
        product = await start_product(stack, command, upstream.url, sink.url, **settings)
        yield Benchmark(upstream, product)


async def time_calls(command: list[str], upstream: Mock, calls: CallFactory, only: str) -> None:
    if selected := {name: kind for name, kind in calls.get_kinds().items() if only in name}:
        async with start_benchmark(command, upstream) as benchmark:
            await benchmark.repeat_call(WARM_UP_CALLS, calls.build_chat)
            for name, (count, build_call) in selected.items():
                await benchmark.run_measurement(name, count, build_call, upstream.port)


async def time_tls(command: list[str], plain: Mock, calls: CallFactory) -> None:
    """The direct calls use plain HTTP, so the added latency includes all TLS overhead."""
    with harness.create_tls_context() as (context, pem):
        async with (
            Mock(lambda request: plain.script(request), tls=context) as secure,
            start_benchmark(command, secure, MODELTAP_CA_FILE=pem) as benchmark,
        ):
            benchmark.upstream = plain
            await benchmark.repeat_call(WARM_UP_CALLS, calls.build_chat)
            await benchmark.run_measurement(
                "2 KB chat, TLS upstream", 200, calls.build_chat, plain.port
            )


async def time_scrape(command: list[str], upstream: Mock, calls: CallFactory) -> None:
    def build_routed_call(index: int) -> Call:
        call = calls.build_chat()
        call.request_headers["x-modeltap-route"] = f"route-{index % STREAMS}"
        return call

    async with start_benchmark(command, upstream) as benchmark:
        await benchmark.repeat_call(
            STREAMS * CALLS_A_STREAM, lambda: build_routed_call(benchmark.sent)
        )
        seconds, before = [], await benchmark.get_cpu_seconds()
        for _ in range(SCRAPES):
            start_time = time.perf_counter()
            await benchmark.product.fetch_metrics()
            seconds.append(time.perf_counter() - start_time)
        cpu = (await benchmark.get_cpu_seconds() - before) / SCRAPES
        print_row(
            f"A scrape, {STREAMS:,} streams", cpu, median(seconds), harness.compute_p99(seconds)
        )


async def time_starts(command: list[str], upstream: Mock, name: str, **settings: str) -> None:
    async with Sink() as sink:
        starts = [
            await time_start(command, upstream.url, sink.url, **settings) for _ in range(STARTS)
        ]
    seconds, cpu = zip(*starts, strict=True)
    print_row(name, median(cpu), median(seconds), harness.compute_p99(seconds))


async def run_benchmark(args: argparse.Namespace) -> bool:
    calls, command = CallFactory(Traffic(args.corpus, {})), args.command
    print("| Path | CPU, ms | Median, ms | p99, ms |\n|---|---|---|---|")
    async with Mock(harness.build_single_write_script(b"")) as upstream:
        await time_calls(command, upstream, calls, args.only)
        if args.only in "TLS":
            await time_tls(command, upstream, calls)
        if args.only in "scrape":
            await time_scrape(command, upstream, calls)
        if args.only in "start":
            hub = {"MODELTAP_HUB": upstream.url, "MODELTAP_KEY": "k" * 64}
            await time_starts(command, upstream, "The start, alone")
            await time_starts(command, upstream, "The start, with a hub", **hub)
    print(f"load average {os.getloadavg()[0]:.1f}")
    return True


if __name__ == "__main__":
    parser = harness.create_corpus_parser(__doc__)
    parser.add_argument("--only", default="", help="a word in a call's name, TLS, scrape or start")
    harness.run_and_exit(run_benchmark(parser.parse_args()))
