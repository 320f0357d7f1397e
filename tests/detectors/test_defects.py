import itertools
import random

import pytest
from msgspec import msgpack, structs

from modeltap.detectors.defects import DefectDetector
from modeltap.features.defects import Defect
from modeltap.records import Shape
from tests.support.application import Application
from tests.support.observations import (
    DAY,
    START,
    MonitorHarness,
    build_observation,
    collect_verdicts,
)
from tests.support.traffic import DEFAULT_TOPICS, PLAIN

TEMPLATE = build_observation()
EMPTY, LOOPS = Defect.EMPTY_ANSWERS.bit, Defect.LOOPS.bit


class Traffic:
    """Each call is a new request and a new conversation, unless overridden."""

    def __init__(self, interval=30):
        self._indexes, self._random, self._interval = itertools.count(1), random.Random(0), interval

    def build_calls(self, count, rate=0, defects=EMPTY, *, conversation=0, request=(), reply=()):
        calls = []
        for index in itertools.islice(self._indexes, count):
            present = defects if self._random.random() < rate else 0
            request_fields = {"whole": index, "link": None, "turn": index} | dict(request)
            reply_fields = {"whole": index, "defects": present} | dict(reply)
            calls.append(
                build_observation(
                    time=START + self._interval * index,
                    sequence=index,
                    conversation=conversation or index,
                    trace_id=f"{index:032x}",
                    request=structs.replace(TEMPLATE.request, **request_fields),
                    reply=structs.replace(TEMPLATE.reply, **reply_fields),
                )
            )
        return calls


@pytest.fixture
def traffic():
    return Traffic()


def test_increase_opens_at_its_onset_and_returns(traffic):
    calls = traffic.build_calls(1500) + traffic.build_calls(1000, 0.03) + traffic.build_calls(1000)
    (opened_index, change), (closed_index, outcome) = collect_verdicts(DefectDetector(), calls)
    flagged = [call for call in calls[: opened_index + 1] if call.reply.defects]
    assert 1500 < opened_index < 2100 < 2500 < closed_index
    assert change.began == flagged[0].time
    assert change.examples == tuple(call.trace_id for call in flagged[-3:])
    (delta,) = change.moved
    assert (delta.name, delta.before) == ("empty_answers", 0)
    assert delta.after == len(flagged) / change.responses
    assert outcome == "returned"


def test_one_finding_names_every_defect(traffic):
    calls = traffic.build_calls(1000) + traffic.build_calls(400, 0.1, EMPTY | LOOPS)
    ((_, change),) = collect_verdicts(DefectDetector(), calls)
    assert change.what.startswith("answers that loop went from 0% to ")
    assert " and empty answers went from 0% to " in change.what


def test_recovered_incident_does_not_enter_the_baseline(traffic):
    phases = (1000, 0), (1000, 0.2), (600, 0), (500, 0.05)
    calls = [call for phase in phases for call in traffic.build_calls(*phase)]
    _, _, (_, change) = collect_verdicts(DefectDetector(), calls)
    assert change.moved[0].before == 0


def test_accepted_rate_is_the_baseline_after_a_restart(traffic):
    detector = DefectDetector()
    assert collect_verdicts(detector, traffic.build_calls(1000) + traffic.build_calls(600, 0.05))
    detector.reset_baseline()
    detector = msgpack.decode(msgpack.encode(detector), type=DefectDetector)
    assert not collect_verdicts(detector, traffic.build_calls(2000, 0.05))
    ((_, change),) = collect_verdicts(detector, traffic.build_calls(1000, 0.5))
    assert change.moved[0].before == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize(
    "fields",
    [{"conversation": -1}, {"request": {"whole": -1}}, {"reply": {"checked_defects": 0}}],
    ids=["one conversation", "one request", "a sidecar without flags"],
)
def test_dependent_or_unchecked_calls_raise_nothing(traffic, fields):
    calls = traffic.build_calls(2000) + traffic.build_calls(500, 1, **fields)
    assert not collect_verdicts(DefectDetector(), calls)


def test_burst_raises_nothing(traffic):
    calls = traffic.build_calls(3000) + traffic.build_calls(70, 1) + traffic.build_calls(500)
    assert not collect_verdicts(DefectDetector(), calls)


def test_recurring_bursts_raise_nothing_even_if_several_coincide(traffic):
    calls = []
    for gap in 3000, 400, 50, 200, 100, 1, 1, 300:
        calls += traffic.build_calls(gap) + traffic.build_calls(30, 1)
    assert not collect_verdicts(DefectDetector(), calls)


@pytest.mark.parametrize(("rate", "max_delay"), [(1, 80), (0.9, 110), (0.5, 350), (0.2, 200)])
def test_outage_opens_soon_and_returns(traffic, rate, max_delay):
    calls = traffic.build_calls(500) + traffic.build_calls(400, rate) + traffic.build_calls(700)
    (opened_index, change), (_, outcome) = collect_verdicts(DefectDetector(), calls)
    assert 500 < opened_index < 500 + max_delay
    assert change.began == pytest.approx(calls[500].time, abs=30 * 20)
    assert change.moved[0].after == pytest.approx(rate, abs=0.1)
    assert outcome == "returned"


def test_outage_in_long_conversations_opens_after_20_of_them(traffic):
    calls = traffic.build_calls(500)
    for conversation in range(1, 25):
        calls += traffic.build_calls(5, 1, conversation=-conversation)
    ((opened_index, _),) = collect_verdicts(DefectDetector(), calls)
    assert 590 < opened_index < 610


@pytest.mark.parametrize("rate", [0.5, 0.9, 1])
def test_defect_that_was_always_frequent_raises_nothing(traffic, rate):
    assert not collect_verdicts(DefectDetector(), traffic.build_calls(2000, rate))


def test_frequent_defect_in_short_bursts_is_no_outage(traffic):
    calls, lengths = [], random.Random(0)
    for _ in range(50):
        for rate in 0, 1:
            calls += traffic.build_calls(round(lengths.expovariate(1 / 10)), rate)
    assert not collect_verdicts(DefectDetector(), calls)


def test_small_increase_raises_nothing_in_bounded_state(traffic):
    detector = DefectDetector()
    calls = traffic.build_calls(8000, 0.05) + traffic.build_calls(8000, 0.09)
    assert not collect_verdicts(detector, calls)
    assert len(msgpack.encode(detector)) < 20_000


def test_old_rate_leaves_the_baseline(monkeypatch):
    monkeypatch.setattr("modeltap.stats.rate_increase.PERIOD_TRIALS", 1000)
    traffic = Traffic(interval=DAY / 100)
    calls = (
        traffic.build_calls(1000, 0.3) + traffic.build_calls(2500) + traffic.build_calls(300, 0.1)
    )
    ((_, change),) = collect_verdicts(DefectDetector(), calls)
    assert change.moved[0].before == 0


def test_repeated_tool_calls_are_found_within_conversations(traffic):
    calls = []
    for run in range(1, 701):
        is_repeated = run > 500 and run % 8 == 0
        for turn in range(2):
            reply = {"shape": Shape(tool_calls=1), "whole": 0 if is_repeated else turn}
            request = {"follows_tool": bool(turn)}
            calls += traffic.build_calls(1, conversation=run, request=request, reply=reply)
    ((index, change),) = collect_verdicts(DefectDetector(), calls)
    assert index > 1000
    assert [delta.name for delta in change.moved] == ["repeated_tool_calls"]


def test_monitor_pages_and_accepts(traffic):
    harness = MonitorHarness()
    for call in traffic.build_calls(600) + traffic.build_calls(200, 0.15):
        harness.monitor.process_observation(call)
    (finding,) = [event for event in harness.events if event.kind == "defect"]
    assert finding.pages
    assert finding.incident
    assert harness.monitor.accept_finding(finding.id, finding.raised).outcome == "accepted"


@pytest.mark.parametrize(
    ("topics", "rate", "expected"),
    [
        (DEFAULT_TOPICS, 0.06, "provider"),
        (("billing",), 0.06, "unclear"),
        (("billing",), 0.3, "provider"),  # too many for harder tasks to explain
    ],
)
def test_shift_in_subjects_explains_only_a_small_rise_in_loops(topics, rate, expected):
    def generate_answer(random, question):
        return PLAIN(random, question) + " and so on" * 60 * (random.random() < rate)

    app = Application().run(500).run(500, generate_answer, topics=topics)
    assert next(f.change.cause for f in app.events if f.kind == "defect") == expected
