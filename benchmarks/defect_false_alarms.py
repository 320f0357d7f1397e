"""Count the false alarms of one defect's test on simulated streams that do not change."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from modeltap.detectors.defects import DefectDetector
from modeltap.pipeline.monitor.monitor import YEAR_SECONDS
from modeltap.stats.rate_increase import DAY, RateIncreaseTest

STREAM_COUNT = 20  # that share the budget
DEFECT_COUNT = 6  # that apply to a stream of prose, and share its budget
ALARM_RATE = DefectDetector.spec.alarm_share / STREAM_COUNT / DEFECT_COUNT / YEAR_SECONDS
BURST_CALLS, BUSY_CALLS_PER_DAY = 30, 100_000
RANDOM = random.Random(0)

type Calls = Iterator[tuple[bool, bool]]  # whether each call is flagged, and whether it is a trial


@dataclass
class Conversation:
    remaining_turns: int
    is_affected: bool
    was_flagged: bool = False


def generate_independent_calls(rate: float) -> Calls:
    while True:
        yield RANDOM.random() < rate, True


def generate_conversations(affected_share: float) -> Calls:
    """Five at a time, of heavy-tailed length. Most turns of an affected one are flagged."""
    active: list[Conversation] = []
    while True:
        while len(active) < 5:
            turn_count = min(int(2 * RANDOM.paretovariate(1.1)), 300)
            active.append(Conversation(turn_count, RANDOM.random() < affected_share))
        conversation = active[index := RANDOM.randrange(len(active))]
        is_flagged = conversation.is_affected and RANDOM.random() < 0.7
        yield is_flagged, not conversation.was_flagged
        conversation.was_flagged |= is_flagged
        conversation.remaining_turns -= 1
        if not conversation.remaining_turns:
            del active[index]


def generate_bursts(mean_gap_calls: float) -> Calls:
    """Each burst is consecutive flagged calls with distinct requests."""
    while True:
        gap_calls = round(RANDOM.expovariate(1 / mean_gap_calls))
        yield from islice(generate_independent_calls(0.001), gap_calls)
        yield from [(True, True)] * BURST_CALLS


def generate_cyclic_calls(mean_rate: float) -> Calls:
    """The rate varies by 50% over a day and by 25% over a week."""
    day = RANDOM.uniform(0, 7)
    while True:
        factor = (1 + math.sin(math.tau * day) / 2) * (1 + math.sin(math.tau * day / 7) / 4)
        yield from islice(generate_independent_calls(mean_rate * factor), BUSY_CALLS_PER_DAY // 100)
        day += 0.01


def raises_alarm(calls: Calls, interval_seconds: float, alarm_rate: float) -> bool:
    test = RateIncreaseTest.create_test(0)
    for index, (is_flagged, is_trial) in enumerate(calls):
        test.add_call(
            index * interval_seconds, alarm_rate, is_flagged=is_flagged, is_trial=is_trial
        )
        if test.onset:
            return True
    return False


def main() -> None:
    busy_interval = DAY / BUSY_CALLS_PER_DAY
    for generate_calls, parameters, stream_count, call_count, interval, budget in [
        (generate_independent_calls, (0.001, 0.005, 0.02, 0.1), 250, 4000, 30, 1),
        (generate_independent_calls, (0.005, 0.02), 250, 4000, 30, 10_000),
        (generate_conversations, (0.02, 0.2), 250, 4000, 30, 1),
        (generate_bursts, (5000, 1000), 50, 20_000, 30, 1),
        (generate_cyclic_calls, (0.002, 0.01, 0.05), 4, 700_000, busy_interval, 1),
    ]:
        for parameter in parameters:
            alarm_count = sum(
                raises_alarm(
                    islice(generate_calls(parameter), call_count), interval, budget * ALARM_RATE
                )
                for _ in range(stream_count)
            )
            print(
                f"{generate_calls.__name__}({parameter}), {budget=}: "
                f"{alarm_count} of {stream_count} streams of {call_count:,} calls"
            )


if __name__ == "__main__":
    main()
