"""Run all detectors on a busy stream whose subjects drift by day and week.

    drifting_stream.py --corpus DIR --model NAME [--new-model NAME --share 0.05] [--days 8]

DIR has one NAME.jsonl.gz for each model, with `id`, `segment`, `prompt` and `output` in each row.
Each segment's popularity follows a daily and a weekly cycle, each prompt's follows a random walk,
and one prompt a day surges. A new fingerprint takes over gradually each day. `--new-model` answers
`--share` of the last day's calls, under the same fingerprints. Any other page is false, and
makes the exit code 1.
"""

import argparse
import gzip
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from msgspec import structs

from modeltap.config.phrases import Phrases
from modeltap.features import FeatureExtractor
from modeltap.pipeline.monitor import Monitor
from modeltap.records import Answer, Call, Finding, Observation, Prompt, Server

DAY_SECONDS, DAY_HOURS, WEEK_HOURS = 86400, 24, 168
STREAM_COUNT = 20  # that share one false alarm a year
CYCLE_AMPLITUDE, WALK_DEVIATION, WALK_PERSISTENCE = 1.0, 0.7, 0.99  # of log weights, by the hour
SURGE_SHARE, SURGE_HOURS = 0.03, range(9, 15)


def extract_corpus(path: Path, extractor: FeatureExtractor) -> dict[str, Observation]:
    with gzip.open(path) as lines:
        return {
            row["id"]: extractor.extract_observation(
                Call(
                    server=Server("", "", 0),
                    time=0,
                    segment=row["segment"],
                    prompt=Prompt(first_turn=row["prompt"], last_turn=row["prompt"], turns=1),
                    answer=Answer(text=row["output"]),
                )
            )
            for row in map(json.loads, lines)
        }


def generate_hourly_weights(segments: list[str], rng: np.random.Generator) -> Iterator[np.ndarray]:
    names, segment_indexes = np.unique(segments, return_inverse=True)
    phases = rng.random((2, len(names)))[:, segment_indexes]
    walk = rng.normal(0, WALK_DEVIATION, len(segments))
    for hour in range(sys.maxsize):
        if hour % DAY_HOURS == 0:
            surging_index = rng.integers(len(segments))
        step = rng.normal(0, WALK_DEVIATION * np.sqrt(1 - WALK_PERSISTENCE**2), len(segments))
        walk = walk * WALK_PERSISTENCE + step
        cycles = np.sin(2 * np.pi * (hour / np.array([[DAY_HOURS], [WEEK_HOURS]]) + phases))
        weights = np.exp(walk + CYCLE_AMPLITUDE * cycles.sum(axis=0))
        weights[surging_index] += SURGE_SHARE * weights.sum() * (hour % DAY_HOURS in SURGE_HOURS)
        yield weights / weights.sum()


def generate_calls(arguments: argparse.Namespace, change_index: int) -> Iterator[Observation]:
    rng = np.random.default_rng(arguments.seed)
    extractor = FeatureExtractor(f"key {arguments.seed}", phrases=Phrases())
    old, new = (
        extract_corpus(arguments.corpus / f"{name}.jsonl.gz", extractor)
        for name in (arguments.model, arguments.new_model or arguments.model)
    )
    ids = sorted(old.keys() & new.keys())
    hourly_weights = generate_hourly_weights([old[row_id].segment for row_id in ids], rng)
    index = 0
    for _ in range(arguments.days * DAY_HOURS):
        for row_index in rng.choice(len(ids), arguments.per_hour, p=next(hourly_weights)):
            index += 1
            is_new = index > change_index and rng.random() < arguments.share
            observation = (new if is_new else old)[ids[row_index]]
            days = index / arguments.per_hour / DAY_HOURS
            whole = int(rng.integers(1 << 62))  # so that no call is excluded as a repeat
            yield structs.replace(
                observation,
                time=days * DAY_SECONDS,
                segment="",  # the detectors must find the drift in the questions
                fingerprint=f"fp_{int(days + rng.random())}",
                request=structs.replace(observation.request, whole=whole),
                reply=structs.replace(observation.reply, whole=whole | 1 << 62),
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--new-model")
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--days", type=int, default=8)
    parser.add_argument("--per-hour", type=int, default=4167, help="calls; 100,000 a day")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    steady_days = arguments.days - bool(arguments.new_model)
    change_index = steady_days * DAY_HOURS * arguments.per_hour
    events: list[Finding] = []
    monitor = Monitor(notify=events.append, false_alarms_per_year=1 / STREAM_COUNT)
    false_count, notices, delay = 0, Counter(), None
    for number, observation in enumerate(generate_calls(arguments, change_index), 1):
        monitor.process_observation(observation)
        for finding in [event for event in events if not event.outcome]:
            if not finding.pages:
                notices[f"{finding.kind}, {finding.change.cause}"] += 1
                continue
            print(f"call {number:,}: {finding.change.what}", flush=True)
            monitor.accept_finding(finding.id, observation.time)
            if number > change_index:
                delay = number - change_index
            else:
                false_count += 1
        events.clear()
        if delay:
            break
    print(f"{false_count} false in {change_index:,} calls; other findings: {dict(notices)}")
    if arguments.new_model:
        print(f"caught after {delay:,} calls" if delay else "missed")
    return int(false_count > 0)


if __name__ == "__main__":
    sys.exit(main())
