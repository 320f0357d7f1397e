"""The demo's three phases and their console output."""

import asyncio
import logging
import os
import signal
import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp
import anthropic
import uvloop
from rich.console import Console
from rich.padding import Padding
from rich.progress import BarColumn, MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text
from yarl import URL

from modeltap.cli.demo.provider import MockProvider, RecordedCall, Recording
from modeltap.config.settings import Settings
from modeltap.pipeline.analysis import BATCH_SECONDS
from modeltap.service import run_sidecar

ALIAS, OLD_ID, NEW_ID = "helpdesk-latest", "helpdesk-2026-03-01", "helpdesk-2026-09-15"
CONCURRENCY = 4
LAST_PHASE_CALLS = 40
EXIT_INCONCLUSIVE = 3


@dataclass
class Phase:
    title: str
    weights: str
    model_id: str
    calls: Sequence[RecordedCall]
    latencies: list[float] = field(default_factory=list)
    error_count: int = 0
    findings: list[dict[str, Any]] = field(default_factory=list)


def run_demo(*, keep: bool = False) -> int:
    # Keep all traffic on loopback, whatever proxy or collector the environment configures.
    os.environ.update(no_proxy="*", OTEL_TRACES_EXPORTER="none", OTEL_METRICS_EXPORTER="none")
    logging.getLogger("modeltap").setLevel(logging.ERROR)
    recording = Recording.load()
    (small_model, before), (large_model, after) = recording.answers.items()
    phases = [
        Phase("All is well", small_model, OLD_ID, before),
        Phase(
            "The weights change under the same ID", large_model, OLD_ID, after[:-LAST_PHASE_CALLS]
        ),
        Phase("The alias is repointed", large_model, NEW_ID, after[-LAST_PHASE_CALLS:]),
    ]
    console = Console(highlight=False, markup=False)
    console.print(
        f"The anthropic SDK asks for {ALIAS} through modeltap. The provider is a local mock "
        f"that replays a recording of {small_model}, and later one of {large_model}.\n"
    )
    with tempfile.TemporaryDirectory(prefix="modeltap-demo-") as state_directory:
        return uvloop.run(_run_phases(phases, recording, Path(state_directory), console, keep))


async def _run_phases(
    phases: list[Phase], recording: Recording, state_directory: Path, console: Console, keep: bool
) -> int:
    provider = MockProvider(recording)
    # A fixed key makes runs deterministic. Detector settings are the defaults.
    settings = Settings(port=0, admin_port=0, state_dir=state_directory, key="the key of the demo")
    async with (
        provider.run_server() as upstream,
        run_sidecar(settings, {"": URL(upstream)}) as service,
        anthropic.AsyncAnthropic(base_url=str(service.url), api_key="none", max_retries=0) as sdk,
        aiohttp.ClientSession(service.admin_url) as admin,
    ):
        reported_ids: set[str] = set()
        for number, phase in enumerate(phases, 1):
            provider.weights, provider.model_id = phase.weights, phase.model_id
            console.print(f"{number}. {phase.title}", style="bold")
            await _send_calls(phase, sdk, recording, console)
            await _wait_for_analysis(admin, sum(len(other.latencies) for other in phases))
            async with admin.get("/api/findings") as response:
                phase.findings = [f for f in await response.json() if f["id"] not in reported_ids]
            reported_ids |= {finding["id"] for finding in phase.findings}
            _print_findings(phase, console)
        exit_code = _print_conclusion(phases, console)
        if keep:
            await _wait_for_interrupt(service.admin_url, console)
        return exit_code


def _print_conclusion(phases: list[Phase], console: Console) -> int:
    console.print(_build_summary_table(phases))
    if [[finding["kind"] for finding in phase.findings] for phase in phases] != [
        [],
        ["shape"],
        ["model_id"],
    ]:
        console.print("\nExpected one shape and one model_id finding. Please report this.")
        return EXIT_INCONCLUSIVE
    console.print("\nNext, monitor a program of your own: modeltap run -- python app.py")
    return 0


async def _wait_for_interrupt(admin_url: URL, console: Console) -> None:
    stop = asyncio.Event()
    for signal_number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
    console.print(
        f"\nThe status page is at {admin_url.with_path('/')} until you press Ctrl-C.",
        soft_wrap=True,
    )
    await stop.wait()


async def _send_calls(
    phase: Phase, sdk: anthropic.AsyncAnthropic, recording: Recording, console: Console
) -> None:
    pending_calls = iter(phase.calls)
    columns = "  ", BarColumn(), MofNCompleteColumn(), "calls"
    with Progress(*columns, console=console, transient=console.is_terminal) as progress:
        bar = progress.add_task("", total=len(phase.calls))

        async def send_pending_calls() -> None:
            for call in pending_calls:
                start_time = time.perf_counter()
                try:
                    await sdk.messages.create(
                        model=ALIAS,
                        system=recording.system,
                        max_tokens=recording.max_tokens,
                        messages=[{"role": "user", "content": call.prompt}],
                    )
                    phase.latencies.append(time.perf_counter() - start_time)
                except anthropic.APIError:
                    phase.error_count += 1
                progress.advance(bar)

        await asyncio.gather(*(send_pending_calls() for _ in range(CONCURRENCY)))


async def _wait_for_analysis(admin: aiohttp.ClientSession, call_count: int) -> None:
    """Poll until the sidecar has analysed `call_count` calls."""
    for _ in range(100):
        async with admin.get("/api/streams") as response:
            if sum(stream["calls"] for stream in await response.json()) >= call_count:
                return
        await asyncio.sleep(BATCH_SECONDS)


def _print_findings(phase: Phase, console: Console) -> None:
    lines = [
        Text.assemble((f"{f['kind']} finding, cause {f['cause']}: ", "bold red"), f["summary"])
        for f in phase.findings
    ]
    for line in lines or [Text("No finding.", "green")]:
        console.print(Padding(line, (0, 0, 1, 3), expand=False))


def _build_summary_table(phases: list[Phase]) -> Table:
    table = Table("", "model ID", box=None, pad_edge=False)
    for title in "calls", "errors", "median latency":
        table.add_column(title, justify="right")
    table.add_column("modeltap")
    for number, phase in enumerate(phases, 1):
        table.add_row(
            f"{number}.",
            phase.model_id,
            str(len(phase.calls)),
            str(phase.error_count),
            f"{statistics.median(phase.latencies or [0]) * 1000:.0f} ms",
            ", ".join(finding["kind"] for finding in phase.findings) or "quiet",
        )
    return table
