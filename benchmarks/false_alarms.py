"""Count false pages from all detectors together on steady traffic, against the configured budget.

    false_alarms.py [--rate 1] [--streams 20] [--per-day 200] [--calls N] [--pooled] FILE...

Each FILE holds one model's conversations, as for traffic.py. An installation's streams are
simulated one after another, each with its share of the budget. A stream is one file in random
order, so it is young and lasts a few days. With --pooled it is all files in random order. Each
paging finding is accepted immediately. The exit code is 1 if the count is implausible under the
budget.
"""

import argparse
import math
import os
import random
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from msgspec import structs
from traffic import TURN_INTERVAL_RATIO, Variant, build_calls, load_conversations

from modeltap.config.phrases import Phrases
from modeltap.features import FeatureExtractor
from modeltap.importers import ImporterRegistry, ImportOptions
from modeltap.pipeline.monitor import Monitor
from modeltap.records import Finding, Observation

DAY_SECONDS, YEAR_DAYS = 86400, 365
REASONING_TOKENS = 300  # the median, so that the reasoning detector runs too

type Conversation = list[Observation]


def extract_conversations(
    path: Path, extractor: FeatureExtractor, rng: random.Random
) -> Iterator[Conversation]:
    importers, model = ImporterRegistry(ImportOptions()), {"model": "model"}
    for conversation in load_conversations(path).values():
        records = (
            {"time": "2026-01-01T00:00:00Z", "request": model | request, "response": model | body}
            for request, body in build_calls(
                conversation, Variant(reasoning_tokens=REASONING_TOKENS), rng
            )
        )
        yield extractor.extract_observations(
            [call for record in records for call in importers.parse_calls(record)]
        )


def find_pages(conversations: list[Conversation], gap: float, rate: float) -> Iterator[Finding]:
    events: list[Finding] = []
    monitor = Monitor(notify=events.append, false_alarms_per_year=rate)
    calls = [
        structs.replace(observation, time=(index + turn_index * TURN_INTERVAL_RATIO) * gap)
        for index, conversation in enumerate(conversations)
        for turn_index, observation in enumerate(conversation)
    ]
    for observation in sorted(calls, key=lambda call: call.time):
        monitor.process_observation(observation)
        for finding in [event for event in events if event.pages and not event.outcome]:
            monitor.accept_finding(finding.id, observation.time)
            yield finding
        events.clear()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--rate", type=float, default=1, help="false alarms a year")
    parser.add_argument("--streams", type=int, default=20)
    parser.add_argument("--per-day", type=float, default=200, help="conversations a stream")
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--pooled", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    rng = random.Random(arguments.seed)
    extractor = FeatureExtractor(f"key {arguments.seed}", phrases=Phrases())
    sources = [list(extract_conversations(path, extractor, rng)) for path in arguments.files]
    if arguments.pooled:
        sources = [[conversation for source in sources for conversation in source]]
    gap, rate = DAY_SECONDS / arguments.per_day, arguments.rate / arguments.streams
    call_count = stream_count = 0
    stream_years, pages = 0.0, Counter()
    while call_count < arguments.calls:
        conversations = sources[stream_count % len(sources)]
        rng.shuffle(conversations)
        for finding in find_pages(conversations, gap, rate):
            print(f"{finding.kind}: {finding.change.what}")
            pages[finding.kind] += 1
        stream_count += 1
        call_count += sum(map(len, conversations))
        stream_years += len(conversations) / arguments.per_day / YEAR_DAYS
    allowed = rate * stream_years
    print(
        f"{pages.total()} false {dict(pages)} in {call_count:,} calls, {stream_count} streams and "
        f"{stream_years:.3g} stream-years; {allowed:.3g} allowed"
    )
    return int(pages.total() > allowed + 3 * math.sqrt(allowed) + 1)


if __name__ == "__main__":
    sys.exit(main())
