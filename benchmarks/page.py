"""Measure the admin port's latency and event-loop pauses: `python -m benchmarks.page`."""

import asyncio
import gc
import sys
import time
from array import array
from contextlib import closing
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from msgspec import msgpack, structs
from prometheus_client import Counter

from benchmarks.event_loop import PATHS, measure_pauses
from modeltap.cli.serving import SIDECAR_GC_THRESHOLD, SWITCH_INTERVAL_SECONDS
from modeltap.exporters.prometheus.monitor_metrics import MonitorMetrics
from modeltap.extensions.admin.page.formatting import format_stream_link
from modeltap.pipeline.monitor.detector_sets import StoredStream
from modeltap.pipeline.monitor.history import PERIOD_SECONDS, History
from modeltap.pipeline.monitor.history_archive import compute_stream_id
from modeltap.pipeline.store import Store
from tests.extensions.admin.fleet import Fleet
from tests.support.observations import build_observation

STREAMS, MODELS = 1000, 25


def measure_history() -> None:
    history, calls = History(), [build_observation(time=t, duration=1.0) for t in range(50_000)]
    for state in "quiet", "with an open finding":
        start_time = time.process_time()
        for observation in calls:
            history.add(observation)
            history.completed = ()  # as the archive does
        seconds_per_call = (time.process_time() - start_time) / len(calls)
        print(
            f"history, {state}: {seconds_per_call * 1e6:.1f} µs a call, "
            f"{len(msgpack.encode(history)):,} bytes"
        )
        history.open_episode("shape", len(calls))


def fill_history(fleet: Fleet, store: Store) -> None:
    """Give one stream synthetic sums in every period of 32 days."""
    period_count, random = 32 * 86400 // PERIOD_SECONDS, Random(0)
    fleet.send_calls("busy", "m0", "a", 8, (32 * 1440, 32 * 1440), fingerprint="fp_1")
    (status,) = fleet.monitor.get_stream_statuses(fleet.now)
    stream, template = StoredStream(status.stream), status.history.recent[0]
    for index in range(period_count):
        start = fleet.now - (period_count - index) * PERIOD_SECONDS
        sums = array("d", [value * random.randrange(20, 40) for value in array("d", template.sums)])
        signals = {
            name: (n * random.randrange(20, 40), d * random.randrange(20, 40))
            for name, (n, d) in template.signals.items()
        }
        period = structs.replace(
            template, first=start, last=start + 299, sums=sums.tobytes(), signals=signals
        )
        stream.history.completed = (period,)
        fleet.monitor.archive.collect_history(stream)
        if index % 12 == 0:
            fleet.monitor.write_checkpoint()
    fleet.send_calls("busy", "m0", "a", 8, (20, 0), fingerprint="fp_1")
    size = sum(map(len, store.load_history(compute_stream_id(status.stream), 0, fleet.now)))
    print(f"30 days of a continuous stream: {size // 1000} kB in the store")


async def measure_page(streams: int, store: Store) -> None:
    """Each stream has an open finding that pages, and one more stream has a full history."""
    fleet, now = Fleet(store, max_streams=streams + 1), time.time()
    fill_history(fleet, store)
    stream_path = "/" + format_stream_link(fleet.monitor.get_stream_statuses(now)[0].stream)
    fleet.registry.register(MonitorMetrics(fleet.monitor))
    Counter("modeltap_unanalysed", "", ["reason"], registry=fleet.registry)
    for number in range(streams):
        for call in range(60):
            observation = build_observation("ab"[call >= 40], time=now - 60 + call, duration=1.0)
            key = structs.replace(
                observation.stream, service=f"s{number}", model=f"m{number % MODELS}"
            )
            fleet.monitor.process_observation(structs.replace(observation, stream=key))
    print(f"{streams} streams, {len(fleet.monitor.get_findings())} findings")
    async with fleet.open_client() as client:
        incident_path = f"/?incident={fleet.monitor.get_findings()[0].incident}"
        await measure_pauses(client.make_url("/"), (*PATHS, stream_path, incident_path))


if __name__ == "__main__":
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    gc.set_threshold(SIDECAR_GC_THRESHOLD)
    gc.freeze()
    measure_history()
    for size in 1, STREAMS:
        with TemporaryDirectory() as directory, closing(Store(Path(directory))) as store:
            asyncio.run(measure_page(size, store))
