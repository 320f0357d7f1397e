"""False alarms and delay of the model ID test, on simulated routers at one call per second.

Run it with `python -m benchmarks.model_ids`.
"""

from collections.abc import Iterable, Iterator
from random import Random
from statistics import median

from modeltap.detectors.identity import ResponseModel
from modeltap.pipeline.monitor.monitor import YEAR_SECONDS
from modeltap.records import Change, Observation, StreamKey

ALARM_RATE = ResponseModel.spec.alarm_share / YEAR_SECONDS
ROUTERS = [[1 - share, share] for share in (0.5, 0.3, 0.1, 0.05, 0.03, 0.01, 0.001)]
ROUTERS += [[1] * 5, [2**-rank for rank in range(10)]]
# Streams per router, conversations per stream and calls per conversation.
SIZES = (300, 300, 1), (1, 100_000, 1), (30, 300, 12)
CHANGES = ([1, 1], [1, 0, 1]), ([98, 2], [70, 30]), ([1], [95, 5])
BASELINE_CALLS, CHANGED_CALLS, TRIAL_COUNT = 500, 2000, 40


def generate_ids(random: Random, weights: list[float], count: int) -> Iterator[str]:
    return map(str, random.choices(range(len(weights)), weights, k=count))


def find_first_page(model_ids: Iterable[str], turn_count: int = 1) -> int | None:
    """Return the index of the first conversation that pages. Each keeps one model ID."""
    detector, stream = ResponseModel(), StreamKey(upstream="provider", model="alias")
    for index, model_id in enumerate(model_ids):
        for turn_index in range(turn_count):
            observation = Observation(
                key_id="",
                sender="",
                sequence=0,
                stream=stream,
                time=index * turn_count + turn_index,
                response_model=model_id,
                conversation=index + 1,
                turn_index=turn_index,
            )
            for verdict in detector.update_state(observation, ALARM_RATE):
                if isinstance(verdict, Change) and verdict.cause == "provider":
                    return index
    return None


def main() -> None:
    random = Random(0)
    for stream_count, conversation_count, turn_count in SIZES:
        pages = [
            find_first_page(generate_ids(random, weights, conversation_count), turn_count)
            for weights in ROUTERS * stream_count
        ]
        page_count = len(pages) - pages.count(None)
        print(f"{page_count} of {len(pages)} paged in {conversation_count} x {turn_count} calls")
    for before, after in CHANGES:
        pages = [
            find_first_page(
                [
                    *generate_ids(random, before, BASELINE_CALLS),
                    *generate_ids(random, after, CHANGED_CALLS),
                ]
            )
            for _ in range(TRIAL_COUNT)
        ]
        delays = [index + 1 - BASELINE_CALLS for index in pages if index is not None]
        print(f"{before} to {after}: {len(delays)} of {TRIAL_COUNT}, median delay {median(delays)}")


if __name__ == "__main__":
    main()
