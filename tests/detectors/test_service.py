import math
import subprocess
import sys
from random import Random

import pytest
from msgspec import structs

from modeltap.detectors.service import MAX_VALUES, ErrorRate, FirstChunk, Pace
from modeltap.records import CLIENT_DISCONNECTED
from tests.support.observations import build_observation, collect_verdicts

FAILED, ANSWERED = build_observation(error="500"), build_observation()


def iterate_seeds(count):
    return map(Random, range(count))


def generate_errors(random, calls, rate):
    return [FAILED if random.random() < rate else ANSWERED for _ in range(calls)]


def generate_latencies(random, calls, median, spread=0.5):
    times = (median * random.lognormvariate(0, spread) for _ in range(calls))
    return [build_observation(time_to_first_chunk=time) for time in times]


def generate_answers(random, calls, tokens, start, per_token):
    return [
        build_observation(
            output_tokens=(count := 1 + int(tokens * random.lognormvariate(0, 0.6))),
            duration=(start + per_token * count) * random.lognormvariate(0, 0.3),
        )
        for _ in range(calls)
    ]


@pytest.mark.parametrize("rate", [0.005, 0.03, 0.3])
def test_a_steady_error_rate_raises_nothing(rate):
    assert not any(
        collect_verdicts(ErrorRate(), generate_errors(random, 3000, rate))
        for random in iterate_seeds(20)
    )


@pytest.mark.parametrize(("rate", "calls", "delay"), [(1, 30, 32), (0.3, 500, 130)])
def test_error_rate_rises_and_returns(rate, calls, delay):
    for random in iterate_seeds(20):
        (index, change), (_, outcome) = collect_verdicts(
            ErrorRate(),
            generate_errors(random, 500, 0.01)
            + generate_errors(random, calls, rate)
            + generate_errors(random, 500, 0.01),
        )
        assert 0 <= index - 500 <= delay
        assert change.moved[0].before < 0.04 < change.moved[0].after
        assert outcome == "returned"


def test_a_modest_rise_in_errors_is_detected_and_does_not_flap():
    for random in iterate_seeds(20):
        verdicts = collect_verdicts(
            ErrorRate(), generate_errors(random, 1000, 0.01) + generate_errors(random, 2000, 0.1)
        )
        assert len(verdicts) == 1


def test_client_disconnects_are_not_errors():
    assert (
        collect_verdicts(
            ErrorRate(), [ANSWERED] * 200 + [build_observation(error=CLIENT_DISCONNECTED)] * 200
        )
        == []
    )


def test_steady_heavy_tailed_latency_raises_nothing():
    assert not any(
        collect_verdicts(FirstChunk(), generate_latencies(random, 2000, 1, 1.5))
        for random in iterate_seeds(30)
    )


@pytest.mark.parametrize("median", [3, 0.25])
def test_latency_shifts_and_returns(median):
    for random in iterate_seeds(20):
        (index, change), (closed, outcome) = collect_verdicts(
            FirstChunk(),
            generate_latencies(random, 300, 1)
            + generate_latencies(random, 300, median)
            + generate_latencies(random, 200, 1),
        )
        assert 0 <= index - 300 <= 80
        assert change.moved[0].after == pytest.approx(median, rel=0.5)
        assert (outcome, 0 <= closed - 600 <= 120) == ("returned", True)


@pytest.mark.parametrize(("before", "after"), [(1, 1.25), (0.005, 0.05)])
def test_shift_below_min_effect_raises_nothing(before, after):
    for random in iterate_seeds(10):
        assert (
            collect_verdicts(
                FirstChunk(),
                generate_latencies(random, 500, before) + generate_latencies(random, 500, after),
            )
            == []
        )


@pytest.mark.parametrize("service", [(0.3, 0.02), (3, 0.002)])
@pytest.mark.parametrize(("before", "after"), [(30, 600), (600, 30)])
def test_length_change_is_not_a_pace_change(service, before, after):
    for random in iterate_seeds(5):
        calls = generate_answers(random, 300, before, *service) + generate_answers(
            random, 400, after, *service
        )
        assert collect_verdicts(Pace(), calls) == []


def test_slower_tokens_are_detected_also_after_lengths_have_changed():
    for random in iterate_seeds(10):
        calls = generate_answers(random, 300, 30, 0.3, 0.02) + generate_answers(
            random, 400, 600, 0.3, 0.02
        )
        ((index, change),) = collect_verdicts(
            Pace(), calls + generate_answers(random, 200, 600, 0.3, 0.05)
        )
        assert 0 <= index - 700 <= 64
        assert change.moved[0].after > 1.5 * change.moved[0].before


def test_once_accepted_the_new_level_is_the_baseline():
    random, detector = Random(0), FirstChunk()
    assert (
        len(
            collect_verdicts(
                detector, generate_latencies(random, 300, 1) + generate_latencies(random, 3000, 3)
            )
        )
        == 1
    )
    assert len(detector.values) <= MAX_VALUES + 16
    detector.reset_baseline()
    ((index, change),) = collect_verdicts(
        detector, generate_latencies(random, 300, 3) + generate_latencies(random, 100, 1)
    )
    assert index >= 300
    assert change.moved[0].before == pytest.approx(3, rel=0.2)


@pytest.mark.parametrize("seconds", [-1, math.nan, math.inf])
def test_an_impossible_time_is_ignored(seconds):
    observation = build_observation(duration=seconds, time_to_first_chunk=seconds)
    assert Pace().get_value(observation) is FirstChunk().get_value(observation) is None


def test_effect_of_a_requested_backend_has_cause_app_and_is_learned():
    for random in iterate_seeds(5):
        calls = generate_latencies(random, 300, 1) + [
            structs.replace(call, requested_backend=7)
            for call in generate_latencies(random, 400, 3) + generate_latencies(random, 100, 9)
        ]
        verdicts = collect_verdicts(FirstChunk(), calls)
        transitions = [getattr(verdict, "cause", verdict) for _, verdict in verdicts]
        assert transitions == ["app", "learned", "provider"]


def test_detectors_do_not_load_scipy_stats():
    program = (
        "import sys, modeltap.detectors.registry, modeltap.detectors.service as service;"
        "service.ADWIN().update(1); assert 'scipy.stats' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
