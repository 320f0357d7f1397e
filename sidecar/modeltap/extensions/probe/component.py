"""Probes the endpoints that the `probes` setting names."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from modeltap.config.settings import Settings
from modeltap.evals.jobs import JobLauncher
from modeltap.extensions.probe.job_messages import JobReport
from modeltap.extensions.probe.metrics import ProbeCollector
from modeltap.extensions.probe.scheduler import ProbeScheduler
from modeltap.extensions.probe.status import build_admin_section
from modeltap.pipeline.context import Context

POLL_SECONDS = 1


@asynccontextmanager
async def create(settings: Settings, context: Context) -> AsyncIterator[None]:
    assert context.monitor
    launcher = JobLauncher(f"{__package__}.job", JobReport, context.url, settings.ca_file)
    scheduler = ProbeScheduler(settings, context.monitor, launcher, time.time)
    context.registry.register(ProbeCollector(scheduler))
    context.add_admin_section(build_admin_section(scheduler))
    stopping = threading.Event()

    def run_loop() -> None:
        while not stopping.wait(POLL_SECONDS):
            scheduler.poll_schedule()

    thread = threading.Thread(target=run_loop, name="probes", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        launcher.close()
        await asyncio.to_thread(thread.join)
