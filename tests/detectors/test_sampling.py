"""Streams of spans without content: tail sampling raises nothing, and real changes are found."""

from random import Random

import pytest
from msgspec import structs

from modeltap.pipeline.monitor import Monitor
from modeltap.records import Answer, Call, Prompt
from modeltap.records.token_counts import TokenCounts
from tests.support import traffic
from tests.support.application import EXTRACTOR, SERVER
from tests.support.observations import START, build_observation

CALLS_PER_PHASE = 600


def collect_findings(*phases, seed=0, source="opentelemetry"):
    """Each phase is keyword arguments of `generate_calls`."""
    random, monitor, now = Random(seed), Monitor(notify=lambda finding: None), START
    for phase in phases:
        for observation in generate_calls(random, now, source, **phase):
            monitor.process_observation(observation)
        now = observation.time
    return [(f.change.moved[0].name, f.change.cause) for f in monitor.get_findings()]


def generate_calls(
    random, now, source, sampling_rate=1.0, error_rate=0.01, slowdown=1, interval=1, stop_rate=0.01
):
    """The sampler keeps failed calls, the slowest 4%, and `sampling_rate` of the others."""
    count = 0
    while count < CALLS_PER_PHASE:
        now += random.expovariate(1 / interval)
        duration, is_failed = random.lognormvariate(0, 0.8), random.random() < error_rate
        if is_failed or duration > 4 or random.random() < sampling_rate:
            count += 1
            counts = TokenCounts(backend=0, total_input=100, reasoning=round(300 * duration))
            fields = {"unread": "no_content", "output_tokens": 100, "token_counts": counts}
            fields["stopped_early"] = random.random() < stop_rate
            fields = {"error": "500"} if is_failed else fields
            yield build_observation(time=now, duration=duration * slowdown, source=source, **fields)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sampling_rates", [(1, 0.02), (0.02, 1), (0.05, 0.05)])
def test_tail_sampling_raises_nothing_against_the_provider(sampling_rates, seed):
    findings = collect_findings(*({"sampling_rate": rate} for rate in sampling_rates), seed=seed)
    assert set(findings) <= {("reasoning_tokens", "unclear")}


def test_the_same_calls_are_findings_if_they_were_relayed():
    findings = collect_findings({}, {"sampling_rate": 0.02}, source="")
    assert set(findings) == {
        (name, "provider") for name in ("error_rate", "pace", "reasoning_tokens")
    }


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, {"error_rate": 0.5, "interval": 3}, ("error_rate", "provider")),
        ({}, {"slowdown": 3, "interval": 2}, ("pace", "provider")),
        (
            {"sampling_rate": 0.1},
            {"sampling_rate": 0.1, "error_rate": 0.2},
            ("error_rate", "provider"),
        ),
        ({}, {"slowdown": 8, "interval": 8}, ("pace", "provider")),
        ({}, {"stop_rate": 0.3}, ("early_stop_rate", "unclear")),
    ],
)
def test_real_changes_are_found(before, after, expected):
    assert expected in collect_findings(before, after)


@pytest.mark.parametrize(("source", "expected"), [("opentelemetry", False), ("", True)])
def test_shift_to_slow_answers_at_a_lower_rate_pages_only_if_relayed(source, expected):
    random, monitor, now, count = Random(0), Monitor(notify=lambda finding: None), START, 0
    while count < 600:
        now += random.expovariate(1)
        question = traffic.generate_question(random)
        text = traffic.PLAIN(random, question)
        if count < 400 or len(text) > 400 or random.random() < 0.02:
            count += 1
            prompt, answer = Prompt(turns=1, last_turn=question.text), Answer(text=text)
            call = Call(
                server=SERVER, time=now, prompt=prompt, answer=answer, duration=len(text) / 100
            )
            observation = EXTRACTOR.extract_observation(call)
            monitor.process_observation(structs.replace(observation, source=source))
    assert any(finding.pages for finding in monitor.get_findings()) == expected
