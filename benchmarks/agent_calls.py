#!/usr/bin/env python3
"""Send agent calls at a fixed rate through one core, and report the share that is analysed.

    agent_calls.py --corpus DIR [--rate 200] [--kilobytes 200] [--seconds 30] -- modeltap

Each request has a system prompt, tool definitions and all earlier turns of its conversation, which
grows by one answer and one tool result or user message per call.
Exits 1 if a call is modified or not analysed.
"""

import argparse
import asyncio
import os
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, closing
from pathlib import Path

import harness
from harness import Client, Mock, MockRequest, Product, Sink, check_condition, encode_json
from overhead import MODEL, RESOLVED, SPAN_DELAY_MS, Traffic

CONVERSATIONS = 50  # at once
TOOL_COUNT, SYSTEM_PARAGRAPHS = 20, 5
TOOL_CALL_SHARE = 0.8  # of the answers
SIZE_RANGE = 0.75, 1.25  # of a conversation's requests, relative to --kilobytes
SETTLE_SECONDS = 60

type Message = dict[str, object]


class AgentLoad:
    def __init__(self, traffic: Traffic, mean_bytes: int) -> None:
        self._rng, self._rows, self._mean_bytes = traffic.rng, traffic.rows, mean_bytes
        system = "\n\n".join(self._choose_text("output") for _ in range(SYSTEM_PARAGRAPHS))
        self._system = encode_json({"role": "system", "content": system})
        self._tools = encode_json([*map(self._build_tool, range(TOOL_COUNT))])
        self._responses: dict[str, bytes] = {}
        self.sent_bytes = 0

    async def handle_request(self, request: MockRequest) -> None:
        request.send_response(self._responses.pop(request.headers["x-call"]))

    async def run_clients(self, port: int, rate: float, calls_per_client: int) -> float:
        """Return the duration in seconds. A client that is late sends without a pause."""

        async def run_client(index: int) -> None:
            with closing(Client(port)) as client:
                for call_index in range(calls_per_client):
                    request, response = next(generators[index])
                    send_time = start_time + (call_index * CONVERSATIONS + index) / rate
                    await asyncio.sleep(send_time - time.perf_counter())
                    await self._run_call(client, request, response)

        generators = [self._generate_calls() for _ in range(CONVERSATIONS)]
        start_time = time.perf_counter() + 1  # after the first conversations are generated
        await asyncio.gather(*map(run_client, range(CONVERSATIONS)))
        return time.perf_counter() - start_time

    async def _run_call(self, client: Client, request: bytes, response: bytes) -> None:
        name = secrets.token_hex(8)
        self._responses[name] = response
        self.sent_bytes += len(request)
        reply = await client.send("POST", harness.CHAT, {**harness.JSON, "x-call": name}, request)
        check_condition(await reply.read() == response, "a response was modified or truncated")

    def _generate_calls(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield the requests and responses of one conversation after another."""
        min_bytes, max_bytes = (share * self._mean_bytes - len(self._tools) for share in SIZE_RANGE)
        start_bytes = self._rng.uniform(min_bytes, max_bytes)
        while True:
            messages = bytearray(self._system + b"," + encode_json(self._build_user_message()))
            while len(messages) < max_bytes:
                answer, next_input = self._build_turn()
                if len(messages) >= start_bytes:
                    fields = encode_json(MODEL), messages, self._tools
                    request = b'{"model":%b,"messages":[%b],"tools":%b}' % fields
                    yield request, _build_response(answer, len(request))
                messages += b",%b,%b" % (encode_json(answer), encode_json(next_input))
            start_bytes = min_bytes

    def _build_turn(self) -> tuple[Message, Message]:
        """Return an answer and the message after it. A tool returns JSON records or a document."""
        if self._rng.random() >= TOOL_CALL_SHARE:
            answer: Message = {"role": "assistant", "content": self._choose_text("output")}
            return answer, self._build_user_message()
        call_id, tool_index = f"call_{secrets.token_hex(12)}", self._rng.randrange(TOOL_COUNT)
        arguments = {"query": self._choose_text("prompt")[:80], "limit": self._rng.randint(1, 8)}
        function = {"name": f"search_{tool_index}", "arguments": encode_json(arguments).decode()}
        records = [
            {
                "id": self._rng.randrange(10**6),
                "title": self._choose_text("prompt")[:60],
                "tags": [],
            }
            for _ in range(self._rng.randint(1, 8))
        ]
        result = encode_json(records).decode() if tool_index % 2 else self._choose_text("output")
        tool_call = {"id": call_id, "type": "function", "function": function}
        return (
            {"role": "assistant", "content": None, "tool_calls": [tool_call]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        )

    def _build_user_message(self) -> Message:
        return {"role": "user", "content": self._choose_text("prompt")}

    def _build_tool(self, index: int) -> dict[str, object]:
        properties = {"query": {"type": "string"}, "limit": {"type": "integer"}}
        function = {
            "name": f"search_{index}",
            "description": self._choose_text("output")[:400],
            "parameters": {"type": "object", "properties": properties, "required": ["query"]},
        }
        return {"type": "function", "function": function}

    def _choose_text(self, column: str) -> str:
        return self._rng.choice(self._rows)[column]


def _build_response(answer: Message, request_bytes: int) -> bytes:
    finish_reason = "tool_calls" if "tool_calls" in answer else "stop"
    choice = {"index": 0, "message": answer, "finish_reason": finish_reason}
    usage = {"prompt_tokens": request_bytes // 4, "completion_tokens": len(str(answer)) // 4}
    response_id = f"chatcmpl-{secrets.token_hex(12)}"
    return encode_json({"id": response_id, "model": RESOLVED, "choices": [choice], "usage": usage})


async def wait_for_unanalysed_count(product: Product, call_count: int) -> int:
    """Wait until each call is either analysed or counted as unanalysed."""
    async with harness.fail_after("some calls are not in the metrics", SETTLE_SECONDS):
        while True:
            metrics = await product.fetch_metrics()
            unanalysed_count = int(harness.sum_metric(metrics, "modeltap_unanalysed_total"))
            request_count = harness.sum_metric(metrics, "modeltap_requests_total")
            if request_count + unanalysed_count >= call_count:
                return unanalysed_count
            await asyncio.sleep(0.25)


async def run_benchmark(args: argparse.Namespace) -> bool:
    load = AgentLoad(Traffic(args.corpus, {}), args.kilobytes * 1000)
    calls_per_client = max(round(args.rate * args.seconds / CONVERSATIONS), 1)
    call_count = calls_per_client * CONVERSATIONS
    async with AsyncExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="modeltap-agent-")))
        upstream = await stack.enter_async_context(Mock(load.handle_request))
        sink = await stack.enter_async_context(Sink())
        with harness.pin_to_dedicated_core():
            product = Product(args.command, directory, upstream.url, sink.url, SPAN_DELAY_MS)
        stack.callback(product.kill)
        await product.wait_until_ready(product.admin_port, "/readyz")
        start_cpu_seconds = harness.get_cpu_seconds(product.pid)
        seconds = await load.run_clients(product.port, args.rate, calls_per_client)
        end_time = time.perf_counter()
        unanalysed_count = await wait_for_unanalysed_count(product, call_count)
        cpu_seconds = harness.get_cpu_seconds(product.pid) - start_cpu_seconds
        print(
            f"{call_count} calls of {load.sent_bytes / call_count / 1000:.0f} KB, "
            f"{call_count / seconds:.0f} a second; "
            f"{1 - unanalysed_count / call_count:.1%} analysed, "
            f"within {time.perf_counter() - end_time:.1f} s of the last; "
            f"{cpu_seconds / seconds:.0%} of a core, "
            f"{cpu_seconds / call_count * 1e3:.2f} ms a call; "
            f"RSS {harness.get_peak_rss_mb(product.pid):.0f} MB at most"
        )
    print(f"load average {os.getloadavg()[0]:.1f}")
    return not unanalysed_count


if __name__ == "__main__":
    parser = harness.create_corpus_parser(__doc__)
    parser.add_argument("--rate", type=float, default=200, help="calls per second")
    parser.add_argument("--kilobytes", type=int, default=200, help="mean size of a request")
    parser.add_argument("--seconds", type=float, default=30)
    harness.run_and_exit(run_benchmark(parser.parse_args()))
