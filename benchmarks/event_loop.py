"""Measure how long requests to the admin port pause the event loop."""

import asyncio
import statistics
import time
from collections.abc import Iterable
from urllib.request import urlopen

from yarl import URL

RUNS, TICK_SECONDS = 7, 0.001
PATHS = (
    "/metrics",
    "/",
    "/?show=streams",
    "/?show=incidents",
    "/api/streams",
    "/api/findings",
    "/api/incidents",
)


def count_body_bytes(url: str) -> int:
    with urlopen(url) as response:
        return len(response.read())


async def measure_pauses(base_url: URL, paths: Iterable[str] = PATHS) -> None:
    """A pause is how late a timer fires, so it includes other threads' GIL holds and collections.

    The process's CPU time during a pause excludes the time that other processes had the core.
    """
    for path in paths:
        times, pauses, cpu_pauses = [], [], []
        for _ in range(RUNS):
            start_time = time.perf_counter()
            url = str(base_url).rstrip("/") + path
            request_task = asyncio.ensure_future(asyncio.to_thread(count_body_bytes, url))
            while not request_task.done():
                tick_time, cpu_time = time.perf_counter(), time.process_time()
                await asyncio.sleep(TICK_SECONDS)
                pauses.append(time.perf_counter() - tick_time - TICK_SECONDS)
                cpu_pauses.append(time.process_time() - cpu_time)
            times.append(time.perf_counter() - start_time)
        print(
            f"  {path[:16]:18}{statistics.median(times) * 1000:5.0f} ms "
            f"{request_task.result() // 1000:5} kB, longest pause {max(pauses) * 1000:3.0f} ms "
            f"({max(cpu_pauses) * 1000:.0f} of CPU)"
        )
