"""A provider's change, from its first answer to its end."""

import re

import pytest

from modeltap.records import Answer
from tests.support.application import Application
from tests.support.observations import DAY
from tests.support.traffic import CHATTY, PLAIN, TERSE, Model


def test_steady_traffic_raises_nothing():
    app = Application().run(1000)
    assert app.events == []
    assert app.status.state == "watching"


def test_a_swap_is_one_finding_that_says_what_and_when():
    app = Application().run(300).run(200, CHATTY)
    assert app.transitions == ["provider"]
    finding, change = app.finding, app.finding.change
    assert finding.pages
    assert 300 < app.get_call_index(finding.raised) < 350
    assert (began := app.get_call_index(change.began)) == pytest.approx(300, abs=5)
    assert change.responses == app.get_call_index(finding.updated) - began + 1
    assert re.fullmatch(r"[a-z ]+ went from \d[^,]+ to \d.+ and .+ went from .+", change.what)
    moved = {movement.name: movement for movement in change.moved}
    assert moved["direct_openings"].before == pytest.approx(0.9, abs=0.1)
    assert moved["direct_openings"].after == pytest.approx(0.2, abs=0.1)
    assert len(change.examples) == 3
    assert all(int(trace_id) >= 300 for trace_id in change.examples)
    assert change.affected == ()


def test_going_back_closes_it_and_the_stream_is_watched_again():
    app = Application().run(300).run(100, CHATTY).run(200)
    assert app.transitions == ["provider", "returned"]
    assert app.run(80, TERSE).transitions == ["provider", "returned", "provider"]


def test_a_change_is_never_absorbed_in_silence():
    assert Application().run(200).run(700, CHATTY).transitions == ["provider"]


@pytest.mark.parametrize("later", [PLAIN, TERSE])
def test_accepting_makes_the_new_behaviour_the_baseline(later):
    app = Application().run(200).run(100, CHATTY).accept_finding().run(200, CHATTY)
    assert app.transitions == ["provider", "accepted"]
    assert app.run(80, later).transitions == ["provider", "accepted", "provider"]


def test_shorter_answers_are_caught():
    app = Application().run(300).run(80, TERSE)
    assert app.transitions == ["provider"]
    (length,) = (m for m in app.finding.change.moved if m.name == "length")
    assert length.after < length.before * 0.7


@pytest.mark.parametrize("constant", ["Yes.", ""])
def test_answers_that_never_varied_are_watched(constant):
    app = Application().run(200, lambda *_: constant)
    assert app.transitions == []
    assert app.run(50, lambda *_: "No, it is not.").transitions == ["provider"]


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ({"finish_reasons": ["length"], "truncated": True}, "cut off at the token limit"),
        ({"finish_reasons": ["new_filter"], "refused": True}, "refusals"),
    ],
)
def test_a_finish_reason_never_seen_is_evidence(ending, words):
    app = (
        Application()
        .run(200)
        .run(80, lambda *prompt_fields: Answer(text=PLAIN(*prompt_fields), **ending))
    )
    assert app.transitions == ["provider"]
    assert f"{words} went from 0% to " in app.finding.change.what


def test_fifty_calls_a_day_are_watched():
    app = Application(gap=DAY / 50).run(100)
    assert app.status.state == "watching"
    assert app.run(50, CHATTY).transitions == ["provider"]


def test_a_tiny_difference_on_a_busy_stream_does_not_page():
    assert Application(gap=0.01).run(800).run(1200, Model(lists=0.23)).transitions == []


@pytest.mark.parametrize(
    ("others", "affected_fields", "affected"),
    [
        ({"segment": "free"}, {"segment": "paid"}, r"segment paid"),
        ({}, {"topics": ["russian"]}, r"questions in (Russian|Cyrillic.*)"),
        (
            {},
            {
                "last_turn": lambda s: (
                    f"{s.calls}: " + "Please read all of this. " * s.random.randint(40, 80)
                )
            },
            r"questions of over [\d,]+ characters",
        ),
    ],
)
def test_it_says_who_is_affected(others, affected_fields, affected):
    app = Application()
    for model in [PLAIN] * 200 + [CHATTY] * 200:
        if app.random.random() < 0.35:
            app.run(1, model, **affected_fields)
        else:
            app.run(1, **others)
    assert app.transitions == ["provider"]
    assert any(re.fullmatch(affected, group) for group in app.finding.change.affected)


def test_undoing_an_accept_restores_the_previous_baseline():
    app = Application().run(200).run(100, CHATTY).accept_finding().run(100, CHATTY)
    app.monitor.undo_accept(app.finding.id, app.get_call_time(app.calls))
    assert app.run(150).transitions == ["provider", "accepted", "provider", "returned"]
