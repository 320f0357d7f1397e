"""Measure how many GenAI spans a hub receives and judges per CPU-second.

    spans.py [--spans 20000] [--services 20] [--json] [--no-content]

Each span has 2 KB of synthetic text. Batches go over OTLP/HTTP to a `modeltap hub` process, which
first gets WARM_UP_CALLS for each service, so that every detector is past its learning phase.
"""

import argparse
import asyncio
import itertools
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack
from pathlib import Path
from random import Random

import aiohttp

sys.path.append(str(Path(__file__).resolve().parent.parent))

from e2e.soak.harness import FLEET_SECRETS, Harness, ModeltapProcess
from tests.support import traffic
from tests.support.spans import ReportedCall, build_traces_request, encode_otlp_json

PROMPT_CHARS = ANSWER_CHARS = 1024
BATCH_SPANS, WARM_UP_CALLS = 256, 512
SPAN_INTERVAL_SECONDS = 1 / 2000


def generate_calls(random: Random) -> Iterator[ReportedCall]:
    for start_time in itertools.count(time.time() - 3600, SPAN_INTERVAL_SECONDS):
        question = traffic.generate_question(random)
        prompt, answer = (traffic.generate_prose(random, question.topic, 30) for _ in range(2))
        split = random.randrange(-400, 400)
        yield ReportedCall(
            prompt=f"{question.text} {prompt}"[: PROMPT_CHARS + split],
            answer=answer[: ANSWER_CHARS - split],
            start_time=start_time,
        )


def generate_bodies(options: argparse.Namespace) -> Iterator[bytes]:
    batches = itertools.batched(generate_calls(Random(0)), BATCH_SPANS, strict=True)
    for index, calls in enumerate(batches):
        spans = (call.build_span(not options.no_content) for call in calls)
        request = build_traces_request(spans, **{"service.name": f"s{index % options.services}"})
        yield encode_otlp_json(request).encode() if options.json else request.SerializeToString()


async def measure_cpu_seconds(hub: ModeltapProcess, bodies: list[bytes], is_json: bool) -> float:
    """Return the hub's CPU time until it has judged every span of `bodies`."""
    headers = {
        "content-type": "application/json" if is_json else "application/x-protobuf",
        "authorization": f"Bearer {FLEET_SECRETS['MODELTAP_HUB_TOKEN']}",
    }
    metric = "modeltap_hub_observations_total"
    expected = await hub.get_metric_total(metric) + len(bodies) * BATCH_SPANS
    start_seconds = hub.get_cpu_seconds()
    async with aiohttp.ClientSession(hub.url, headers=headers) as session:
        for body in bodies:
            while (response := await session.post("/v1/traces", data=body)).status == 429:
                await asyncio.sleep(1)
            response.raise_for_status()
    while await hub.get_metric_total(metric) < expected:
        await asyncio.sleep(5)  # rarely, since each scrape costs the hub CPU time
    return hub.get_cpu_seconds() - start_seconds


async def run_benchmark(options: argparse.Namespace) -> None:
    bodies = generate_bodies(options)
    warm_up = list(itertools.islice(bodies, options.services * WARM_UP_CALLS // BATCH_SPANS))
    measured = list(itertools.islice(bodies, options.spans // BATCH_SPANS))
    async with AsyncExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        hub = Harness(stack, directory, Random(0), 0).create_hub(OPENBLAS_NUM_THREADS="1")
        await hub.start()
        await measure_cpu_seconds(hub, warm_up, options.json)
        seconds = await measure_cpu_seconds(hub, measured, options.json)
        span_count = len(measured) * BATCH_SPANS
        print(
            f"{span_count:,} spans: {span_count / seconds:,.0f} per CPU-second, "
            f"{1e6 * seconds / span_count:.0f} µs each, "
            f"peak RSS {hub.get_memory_megabytes('VmHWM'):.0f} MB, "
            f"{len(await hub.get_findings())} findings"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=20_000)
    parser.add_argument("--services", type=int, default=20)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--no-content", action="store_true")
    asyncio.run(run_benchmark(parser.parse_args()))
