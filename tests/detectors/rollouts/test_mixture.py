import re

import pytest
from msgspec import msgpack

from modeltap.detectors.rollouts import MixtureDetector
from tests.detectors.rollouts.simulation import (
    GAP_SECONDS,
    OTHER_EXTRACTOR,
    Simulation,
    generate_new_style,
)
from tests.support.observations import START
from tests.support.traffic import PLAIN

NEW_MODEL = {"model": generate_new_style}
BASELINE_CALLS = 800


@pytest.fixture(scope="module")
def baseline_state():
    return Simulation(MixtureDetector()).run_calls(BASELINE_CALLS).detector


@pytest.fixture
def simulation(baseline_state):
    simulation = Simulation(baseline_state).reload_state()
    simulation.random.seed(1)
    simulation.call_count = BASELINE_CALLS
    return simulation


def test_rollout_is_reported_with_its_share_start_and_examples(simulation):
    (change,) = simulation.run_calls(400, 0.1, NEW_MODEL).verdicts
    assert change.cause == "provider"
    assert 5 <= int(re.match(r"about (\d+)% of calls", change.what)[1]) <= 15
    assert abs((change.began - START) / GAP_SECONDS - BASELINE_CALLS) < 100
    assert len(change.examples) == 3
    assert set(change.examples) <= simulation.variant_ids


def test_pattern_of_one_subject_that_spreads_to_another_is_reported_until_it_is_undone():
    def generate_with_code(random, question):
        return PLAIN(random, question._replace(topic="code"))

    simulation = Simulation(MixtureDetector(), topics=["code", "russian"]).run_calls(400)
    (change,) = simulation.run_calls(250, 0.25, {"model": generate_with_code}).verdicts
    assert "for one kind of request, one pattern went from 0% to" in change.what
    assert simulation.reload_state().run_calls(250).transitions == ["provider", "returned"]


def test_evidence_grows_with_volume(simulation):
    assert simulation.run_calls(2500).run_calls(300, 0.015, NEW_MODEL).transitions == []
    assert simulation.run_calls(2000, 0.015, NEW_MODEL).transitions == ["provider"]


def test_rollback_closes_the_finding_and_keeps_the_baseline(simulation):
    assert simulation.run_calls(400, 0.3, NEW_MODEL).transitions == ["provider"]
    assert simulation.reload_state().run_calls(400).transitions == ["provider", "returned"]
    assert simulation.run_calls(200, 0.3, NEW_MODEL).transitions[2:] == ["provider"]


def test_change_that_is_undone_within_a_batch_is_not_reported(simulation):
    simulation.run_calls(simulation.detector.batch_rows - len(simulation.detector.batch.samples))
    assert simulation.run_calls(40, **NEW_MODEL).run_calls(300).transitions == []


def test_accepted_rollout_is_not_reported_again(simulation):
    simulation.run_calls(200, 0.3, NEW_MODEL).accept_finding().run_calls(500, 0.3, NEW_MODEL)
    assert simulation.transitions == ["provider", "accepted"]


@pytest.mark.parametrize(
    "request_options",
    [{"topics": ["code"]}, {"suffix": " Use headings."}, {"system": "Use headings."}],
    ids=["subject", "instruction", "partial deploy"],
)
def test_requests_that_explain_the_answers_are_learned(simulation, request_options):
    variant = NEW_MODEL | request_options
    assert simulation.run_calls(500, 0.1, variant).transitions == []
    assert simulation.detector.matches == []


def test_edit_that_changes_a_minority_of_answers_is_not_reported(simulation):
    edited_system = "Be polite."
    assert simulation.run_calls(600, 0.1, NEW_MODEL, system=edited_system).transitions == []


def test_harmless_edit_in_the_baseline_does_not_hide_a_rollout(simulation):
    simulation.defaults = {"system": "Be polite."}
    assert simulation.run_calls(1000).run_calls(300, 0.2, NEW_MODEL).transitions == ["provider"]


def test_cached_answer_counts_once(simulation):
    answer = "## Summary\n\nAsk at the desk.\n\n**Good luck!**"
    assert simulation.run_calls(400, 0.2, {"model": lambda *_: answer}).transitions == []


def test_conversation_counts_once(simulation):
    assert simulation.run_calls(400, 0.2, NEW_MODEL | {"conversation": 7}).transitions == []


def test_calls_under_another_key_are_skipped(simulation):
    variant = NEW_MODEL | {"extractor": OTHER_EXTRACTOR}
    assert simulation.run_calls(400, 0.3, variant).transitions == []


def test_new_key_expires_the_finding(simulation):
    simulation.run_calls(200, 0.3, NEW_MODEL).run_calls(400, extractor=OTHER_EXTRACTOR)
    assert simulation.transitions == ["provider", "expired"]


def test_state_is_bounded_for_large_and_varied_calls():
    simulation, sizes = Simulation(MixtureDetector()), []

    def generate_noise(random, _=None):
        return "".join(random.choices("abcdefghijklmnopqrstuvwxyz      .,;:!?-()\n", k=1000))

    for index in range(1200):
        suffix = generate_noise(simulation.random)
        simulation.run_calls(1, model=generate_noise, suffix=suffix, system=str(index))
        sizes.append(len(msgpack.encode(simulation.detector)))
    assert max(sizes) < 300_000
