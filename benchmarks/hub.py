"""Measure a hub's start, cost per observation, memory and event-loop pauses, with full streams.

    hub.py --corpus DIR [--streams 1000] [--observations 150000] [--history 1500]

A hub starts from a state directory and receives batches over OTLP/HTTP at its maximum rate, for
streams chosen at random. The state is that of a saturated hub: its backlogs have every length.
Times are CPU times, excluding the sender's. With fewer than 1,000 streams, the budget for loaded
streams and the rate of loading are reduced in proportion.
"""

import argparse
import asyncio
import copy
import gc
import gzip
import itertools
import json
import os
import random
import resource
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import uvloop
from event_loop import measure_pauses
from msgspec import msgpack, structs

from modeltap.cli.serving import HUB_GC_THRESHOLD, SWITCH_INTERVAL_SECONDS
from modeltap.config.phrases import Phrases
from modeltap.config.settings import Settings
from modeltap.detectors.rollouts import MixtureDetector
from modeltap.detectors.shape import ShapeDetector
from modeltap.exporters.hub import create_transport
from modeltap.exporters.hub.exporter import BATCH
from modeltap.features import FeatureExtractor
from modeltap.pipeline import persistent_monitor
from modeltap.pipeline.context import Context
from modeltap.pipeline.monitor import Monitor
from modeltap.pipeline.monitor.checkpoints import MAX_JOURNAL_ENTRIES, Checkpoints, JournalEntry
from modeltap.pipeline.monitor.detector_sets import StoredStream
from modeltap.pipeline.monitor.monitor import YEAR_SECONDS
from modeltap.pipeline.store import Store
from modeltap.receivers.hub.logs import LogsEndpoint
from modeltap.records import Answer, Call, Observation, Prompt, Server, StreamKey, Usage
from modeltap.service import run_hub
from modeltap.util.otlp import observations
from modeltap.util.otlp.transports import RETRY, ExportError

RATE = 3000  # total observations per second, which sets the timestamps of each stream's history
HISTORY_VARIANTS = 16  # different history lengths, so that the streams' tests are not synchronised
MAX_FILE_ROWS = 200
WARM_UP_CALLS = 10  # for each stream
cpu_seconds: defaultdict[str, float] = defaultdict(float)
call_counts: Counter[str] = Counter()


def instrument_method(owner: type, method: str, *, is_generator: bool = False) -> None:
    original, name = getattr(owner, method), f"{owner.__name__}.{method}"

    def call_timed(*arguments, **options):
        start_time = time.thread_time()
        try:
            result = original(*arguments, **options)
            return list(result) if is_generator else result
        finally:
            cpu_seconds[name] += time.thread_time() - start_time
            call_counts[name] += 1

    setattr(owner, method, call_timed)


def extract_corpus(corpus: Path) -> list[Observation]:
    """Usage is estimated from the texts, so that the token detectors run."""
    extractor, pool = FeatureExtractor("a key", phrases=Phrases()), []
    for path in sorted(corpus.glob("*.jsonl.gz")):
        with gzip.open(path) as lines:
            for row in map(json.loads, itertools.islice(lines, MAX_FILE_ROWS)):
                question, text = row["prompt"], row["output"]
                prompt = Prompt(first_turn=question, last_turn=question, turns=1)
                answer = Answer(
                    text=text, usage=Usage(input=len(question) // 4, output=len(text) // 4)
                )
                call = Call(server=Server("", "", 0), time=0, prompt=prompt, answer=answer)
                pool.append(extractor.extract_observation(call))
    return pool


def generate_observations(pool: list[Observation]) -> Iterator[Observation]:
    """Yield observations with unique request hashes, so that none is excluded from detection."""
    rng = random.Random(0)
    for number in itertools.count():
        observation = rng.choice(pool)
        yield structs.replace(
            observation,
            response_model="model-1",
            fingerprint="fp",
            duration=rng.lognormvariate(0.5, 0.3),
            time_to_first_chunk=rng.lognormvariate(-1, 0.3),
            request=structs.replace(
                observation.request, whole=number, turn=number, link=-number % 2**63
            ),
        )


def build_stream_key(number: int) -> StreamKey:
    return StreamKey(service=f"service-{number:06}", upstream="provider", model="alias")


def write_initial_state(
    directory: Path, source: Iterator[Observation], streams: int, history: int
) -> None:
    histories, alarm_rate = [], 1 / YEAR_SECONDS / streams
    start_time, gap = time.time(), streams / RATE
    for length in range(history, history + 17 * HISTORY_VARIANTS, 17):
        histories.append(stream := StoredStream(build_stream_key(0)))
        for age in range(MAX_JOURNAL_ENTRIES + length, MAX_JOURNAL_ENTRIES, -1):
            observation = structs.replace(next(source), time=start_time - age * gap)
            list(stream.update_detectors(observation, alarm_rate))
    store = Store(directory)
    checkpoints = Checkpoints(store)
    for number in range(streams):
        stream = copy.copy(histories[number % HISTORY_VARIANTS])
        stream.key = build_stream_key(number)
        (unloaded,) = checkpoints.write([], [], [stream])
        for age in range(MAX_JOURNAL_ENTRIES * (streams - 1 - number) // streams, 0, -1):
            observation = structs.replace(
                next(source), stream=stream.key, time=start_time - age * gap
            )
            checkpoints.queue_journal_entry(unloaded, JournalEntry(observation, alarm_rate))
    checkpoints.write([], [])
    store.close()


def send_observations(hub: Context, source: Iterator[Observation], count: int) -> float:
    """Return the sender's CPU time, once the monitor has received every observation."""
    start_time, transport = time.thread_time(), create_transport(hub.url, None, None)
    final_count = call_counts["Monitor.process_observation"]
    for observation_batch in itertools.batched(
        itertools.islice(source, count), BATCH, strict=False
    ):
        final_count += len(observation_batch)
        request = observations.encode_export_request({}, map(msgpack.encode, observation_batch))
        while True:
            try:
                assert not transport.export(request), "the hub rejected observations"
                break
            except ExportError as error:
                if error.retry_policy != RETRY:
                    raise
                time.sleep(0.2)
    while call_counts["Monitor.process_observation"] < final_count:
        time.sleep(0.05)
    return time.thread_time() - start_time


def assign_streams(source: Iterator[Observation], streams: int) -> Iterator[Observation]:
    rng = random.Random(1)
    for sequence, observation in enumerate(source):
        key = build_stream_key(rng.randrange(streams))
        yield structs.replace(observation, sequence=sequence, stream=key, time=time.time())


async def measure_throughput(hub: Context, source: Iterator[Observation], count: int) -> None:
    cpu_seconds.clear()
    call_counts.clear()
    start_time = time.process_time()
    sender_seconds = await asyncio.to_thread(send_observations, hub, source, count)
    total, parts = time.process_time() - start_time - sender_seconds, cpu_seconds.copy()
    judged_count = call_counts["ShapeDetector.update_state"]
    shape = parts["ShapeDetector.update_state"] + parts["ShapeDetector.get_exclusion_reason"]
    rollouts = parts["MixtureDetector.update_state"]
    monitor = parts["Monitor.process_observation"] + parts["Monitor.process_backlogs"]
    loading = parts["Checkpoints.load_stream"]
    shares = {
        "decoding and checks": parts["LogsEndpoint.process_request"],
        "checkpoints": parts["Monitor.write_checkpoint"],
        "loading streams": loading,
        "shape detector": shape,
        "mixture detector": rollouts,
        "other detectors": monitor - loading - shape - rollouts,
    }
    shares["HTTP, queue and the rest"] = total - sum(shares.values())
    print(
        f"received {count:,}, judged {judged_count:,}, "
        f"loaded {call_counts['Checkpoints.load_stream']:,} streams"
    )
    count = min(count, judged_count)  # the backlogs may have grown or shrunk
    for name, seconds in shares.items():
        print(f"{name:26}{seconds / count * 1e6:7.0f} µs")
    print(f"{'total':26}{total / count * 1e6:7.0f} µs, {count / total:,.0f} per second per core")


async def run_measurement(
    directory: Path, source: Iterator[Observation], streams: int, count: int
) -> None:
    scale = min(streams / 1000, 1)
    persistent_monitor.BACKLOG_RUN_SECONDS /= scale
    settings = Settings(port=0, grpc_port=0, admin_port=0, state_dir=directory, max_streams=streams)
    settings = structs.replace(
        settings, loaded_streams_mb=round(settings.loaded_streams_mb * scale)
    )
    start_time = time.process_time()
    async with run_hub(settings) as hub:
        print(f"start: {time.process_time() - start_time:.1f} s")
        gc.freeze()  # as `modeltap hub` does
        await asyncio.to_thread(send_observations, hub, source, WARM_UP_CALLS * streams)
        await measure_throughput(hub, source, count)
        print("while it receives observations at its maximum rate:")
        is_finished = threading.Event()
        traffic = itertools.takewhile(lambda _: not is_finished.is_set(), source)
        sender = asyncio.ensure_future(asyncio.to_thread(send_observations, hub, traffic, 10**9))
        await measure_pauses(hub.admin_url)
        is_finished.set()
        await sender
        start_time = time.process_time()
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    size = sum(file.stat().st_size for file in directory.iterdir()) / 2**20  # noqa: ASYNC240
    print(
        f"stop: {time.process_time() - start_time:.1f} s; peak memory: {megabytes:,.0f} MB; "
        f"state: {size:,.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="directory of *.jsonl.gz")
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--observations", type=int, default=150_000)
    parser.add_argument("--history", type=int, default=1500, help="prior observations per stream")
    args = parser.parse_args()
    source = generate_observations(extract_corpus(args.corpus))
    with tempfile.TemporaryDirectory() as directory:
        write_initial_state(Path(directory), source, args.streams, args.history)
        instrument_method(LogsEndpoint, "process_request")
        instrument_method(Monitor, "process_observation")
        instrument_method(Monitor, "process_backlogs")
        instrument_method(Checkpoints, "load_stream")
        instrument_method(MixtureDetector, "update_state", is_generator=True)
        instrument_method(Monitor, "write_checkpoint")
        instrument_method(ShapeDetector, "get_exclusion_reason")
        instrument_method(ShapeDetector, "update_state", is_generator=True)
        sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)  # the settings of `modeltap hub`
        gc.set_threshold(HUB_GC_THRESHOLD)
        source = assign_streams(source, args.streams)
        uvloop.run(run_measurement(Path(directory), source, args.streams, args.observations))


if __name__ == "__main__":
    main()
