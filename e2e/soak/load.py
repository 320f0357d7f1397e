"""Mixed calls through a sidecar, with outages of its collector and its hub."""

import asyncio
import gzip
import signal
import time
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from dataclasses import replace
from random import Random
from statistics import median

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from e2e.components import check_condition
from e2e.questions import generate_questions
from e2e.soak.calls import DIALECTS, JSON, Call, Fault, build_call, build_error_call
from e2e.soak.endpoints import Client
from e2e.soak.harness import Collector, Harness, ModeltapProcess, wait_until
from modeltap.exporters.spans.exporter import BATCH_SPANS

MIN_CALLS, CLIENTS = 10_000, 48
STEPS = 100  # each step is 1% of the calls
BATCH = 1000  # clients stay within two batches of analysis, whose queue would otherwise overflow
OUTAGE_STEPS, RECOVERY_SECONDS = 3, 15
# Keyed by first step. The hub restarts early, so that its memory growth can be measured.
OUTAGES = {3: "collector", 8: "hub stops", 14: "hub hangs", 30: "collector", 40: "hub hangs"}
OUTAGES |= {55: "collector", 65: "hub hangs", 80: "collector", 88: "hub hangs"}
STEADY_STATE_STEP = 35  # by then the baselines, caches and buffers have filled
IDLE_SECONDS = 10  # for idle connections to close
MAX_GROWTH_MEGABYTES, MAX_GROWTH_FILES = 15, 4
ERRORS = {
    Fault.RESET_BEFORE_RESPONSE: "upstream_reset",
    Fault.RESET_DURING_RESPONSE: "upstream_reset",
    Fault.CLIENT_DISCONNECT: "client_disconnected",
}


def build_call_mix(random: Random) -> list[Call]:
    prompts, calls = generate_questions(seed=1), []
    words = [*" ".join(prompts[:200]).split(), "perhaps", "42", "**now**", "naïve", "答え", "🙂"]

    def generate_text(length: int) -> str:
        return " ".join(random.choices(words, k=length))

    def generate_call(*, stream: bool, prompt: int = 0, answer: int = 0) -> Call:
        dialect = random.choice(DIALECTS)
        return build_call(
            f"{random.choice(prompts)} {generate_text(prompt or random.randint(10, 200))}",
            generate_text(answer or random.randint(20, 150)),
            model=dialect.rpartition("/")[2],
            dialect=dialect,
            stream=stream,
        )

    def compress_response(plain: Call) -> Call:
        headers = [JSON, b"content-encoding: gzip"]
        return replace(plain, response=[gzip.compress(*plain.response)], response_headers=headers)

    for per_thousand, generate in [
        (590, lambda: generate_call(stream=False)),
        (280, lambda: generate_call(stream=True)),
        (50, lambda: compress_response(generate_call(stream=False))),
        (3, lambda: generate_call(stream=False, prompt=60_000)),
        (10, lambda: build_error_call(generate_call(stream=False), 429)),
        (10, lambda: build_error_call(generate_call(stream=True), 500)),
        (10, lambda: replace(generate_call(stream=False), fault=Fault.RESET_BEFORE_RESPONSE)),
        (10, lambda: replace(generate_call(stream=True), fault=Fault.RESET_DURING_RESPONSE)),
        (20, lambda: replace(generate_call(stream=True), fault=Fault.CLIENT_DISCONNECT)),
        (15, lambda: replace(generate_call(stream=True), fault=Fault.SLOW_CLIENT)),
        (2, lambda: replace(generate_call(stream=False, answer=60_000), fault=Fault.SLOW_CLIENT)),
    ]:
        calls += [generate() for _ in range(3 * per_thousand)]
    return calls


class Load:
    def __init__(self, harness: Harness) -> None:
        self._harness, self._call_mix = harness, build_call_mix(harness.random)
        self.collector = Collector(self._count_spans)
        self.hub = harness.create_hub()
        self.sidecar = harness.create_hub_sidecar(self.hub.url, **self.collector.env)
        self.call_count = self.exported = 0
        self.spans = set[bytes]()
        self.calls_without_hub = self.calls_without_collector = 0
        self.errors = Counter[str]()
        self._hub_recovery_time = self._collector_recovery_time = (
            0.0  # monotonic deadlines for recovery
        )

    async def warm_up(self) -> None:
        """Create each stream first: the hub does not count failed calls of an unknown stream."""
        calls_by_target = {
            c.target: c for c in self._call_mix if c.status == 200 and c.fault is Fault.NONE
        }
        await self._harness.send_calls(self.sidecar, list(calls_by_target.values()) * 5)
        self.call_count += len(calls_by_target) * 5
        await self.hub.wait_for_metric("modeltap_stream_calls_total", self.call_count)

    async def send_until_total(self, total: int, clients: list[Client]) -> None:
        async def run_client(client: Client) -> None:
            while batch:
                await client.send_verified(batch.pop())

        while self.call_count < total:
            batch = self._harness.random.choices(
                self._call_mix, k=min(BATCH, total - self.call_count)
            )
            self.errors.update(ERRORS.get(c.fault, str(c.status)) for c in batch)
            self.call_count += len(batch)
            self.calls_without_hub += len(batch) * (time.monotonic() < self._hub_recovery_time)
            self.calls_without_collector += len(batch) * (
                time.monotonic() < self._collector_recovery_time
            )
            await asyncio.gather(*map(run_client, clients))
            await self.sidecar.wait_for_metric("modeltap_requests_total", self.call_count - BATCH)

    @asynccontextmanager
    async def simulate_outage(self, kind: str) -> AsyncGenerator[None]:
        if kind == "collector":
            self._collector_recovery_time = float("inf")
            self.collector.stop()
            yield
            await self.collector.start()
            self._collector_recovery_time = time.monotonic() + RECOVERY_SECONDS
            return
        self._hub_recovery_time = float("inf")
        if kind == "hub hangs":
            self.hub.process.send_signal(signal.SIGSTOP)
            yield
            self.hub.process.send_signal(signal.SIGCONT)
        else:
            self.hub.process.terminate()
            yield
            await self.hub.wait_for_exit()
            await self.hub.start()
        self._hub_recovery_time = time.monotonic() + RECOVERY_SECONDS

    def _count_spans(self, export: bytes) -> None:
        resources = ExportTraceServiceRequest.FromString(export).resource_spans
        ids = [s.span_id for item in resources for scope in item.scope_spans for s in scope.spans]
        self.exported += len(ids)
        self.spans.update(ids)


async def run(harness: Harness) -> None:
    load = Load(harness)
    await harness.stack.enter_async_context(load.collector.serve_connections())
    await asyncio.gather(load.hub.start(), load.sidecar.start())
    await load.warm_up()
    clients = [
        harness.stack.enter_context(harness.create_client(load.sidecar)) for _ in range(CLIENTS)
    ]
    sizes: dict[ModeltapProcess, list[float]] = {load.sidecar: [], load.hub: []}
    start_time, step = time.monotonic(), 0
    while step < STEPS:
        if kind := OUTAGES.get(step):
            step += OUTAGE_STEPS
            async with load.simulate_outage(kind):
                await load.send_until_total(harness.calls * step // STEPS, clients)
            memory = ", ".join(f"{p.log.stem} {p.get_memory_megabytes():.0f} MB" for p in sizes)
            rate = load.call_count / (time.monotonic() - start_time)
            print(
                f"      {load.call_count:,} calls at {rate:.0f}/s; {kind} is over; {memory}",
                flush=True,
            )
            continue
        step += 1
        await load.send_until_total(harness.calls * step // STEPS, clients)
        if step == STEADY_STATE_STEP:
            files = await _count_idle_open_files(load, clients)
        if step >= STEADY_STATE_STEP:
            for command, memory_samples in sizes.items():
                memory_samples.append(command.get_memory_megabytes())
    files_after = await _count_idle_open_files(load, clients)
    check_condition(
        load.call_count == harness.calls and not harness.provider.unexpected_requests,
        f"{load.call_count:,} calls reached the provider once, unaltered in both directions",
    )
    await _check_counts(load)
    check_condition(not harness.provider.abandoned, "no connection outlived its client")
    for command, memory_samples in sizes.items():
        _check_no_growth(command.log.stem, memory_samples, files[command], files_after[command])
    cpu_seconds = [await command.get_metric_total("process_cpu_seconds_total") for command in sizes]
    print(
        "      CPU: sidecar {} s, hub {} s, both ends {:.0f} s".format(
            *cpu_seconds, time.process_time()
        )
    )
    check_condition(await load.sidecar.stop() == await load.hub.stop() == 0, "both stop cleanly")
    log_line_count = load.sidecar.log.read_text().count("\n")
    minutes = (time.monotonic() - start_time) / 60
    check_condition(
        log_line_count <= 20 + 2 * minutes, f"the sidecar's log has only {log_line_count} lines"
    )
    spans, repeats = len(load.spans), load.exported - len(load.spans)
    check_condition(
        max(1, load.call_count - load.calls_without_collector) <= spans <= load.call_count,
        f"the collector has {spans:,} spans: no fewer than the calls outside its outages",
    )
    max_duplicates = BATCH_SPANS * [*OUTAGES.values()].count(
        "collector"
    )  # batches whose response was lost
    check_condition(repeats <= max_duplicates, f"and received {repeats} of them twice")


async def _check_counts(load: Load) -> None:
    sidecar, hub = load.sidecar, load.hub

    async def is_queue_empty() -> bool:
        return not await sidecar.get_metric_total("modeltap_observations_queued")

    await sidecar.wait_for_metric("modeltap_requests_total", load.call_count)
    await wait_until("the sidecar's queue to drain", is_queue_empty)
    sent = await sidecar.get_metric_total("modeltap_observations_sent_total")
    await hub.wait_for_metric("modeltap_stream_calls_total", sent)
    await asyncio.sleep(3)  # long enough for double counting to show

    check_condition(
        await sidecar.get_metric_total("modeltap_requests_total") == load.call_count,
        "the sidecar counts each once",
    )
    del load.errors["200"]
    errors = {
        e: await sidecar.get_metric_total("modeltap_errors_total", error_type=e)
        for e in load.errors
    }
    others = await sidecar.get_metric_total("modeltap_errors_total") - load.errors.total()
    check_condition(
        errors == load.errors and not others, f"and each failure by its cause: {errors}"
    )
    for command in sidecar, hub:
        lost = await command.get_metric_total("modeltap_unanalysed_total")
        check_condition(not lost, f"the {command.log.stem} left {lost} unanalysed")
    check_condition(
        not await sidecar.get_metric_total("modeltap_open_calls"), "no call is still open"
    )
    dropped = await sidecar.get_metric_total("modeltap_observations_dropped_total")
    check_condition(
        sent + dropped == load.call_count and dropped <= load.calls_without_hub,
        f"{sent:,} observations were sent, and the hub's outages account for the other {dropped:,}",
    )
    analysed = await hub.get_metric_total("modeltap_stream_calls_total")
    repeats = await hub.get_metric_total("modeltap_hub_repeats_total")
    check_condition(
        analysed == sent, f"the hub analysed each once, and discarded {repeats:,} duplicates"
    )


async def _count_idle_open_files(load: Load, clients: list[Client]) -> dict[ModeltapProcess, int]:
    """Count when idle: under load the count follows the call rate, which hides a slow leak."""
    for client in clients:
        client.close()
    await asyncio.sleep(IDLE_SECONDS)
    return {command: command.count_open_files() for command in (load.sidecar, load.hub)}


def _check_no_growth(name: str, sizes: list[float], files: int, files_after: int) -> None:
    third = len(sizes) // 3
    size, size_after = median(sizes[:third]), median(sizes[-third:])
    description = f"the {name} went from {size:.0f} to {size_after:.0f} MB"
    check_condition(size_after <= size + MAX_GROWTH_MEGABYTES, description)
    check_condition(
        files_after <= files + MAX_GROWTH_FILES, f"and from {files} to {files_after} open files"
    )
