import re

import pytest

from modeltap.detectors.rollouts import ConcurrentControlDetector
from modeltap.detectors.rollouts.controls import BATCH_ROWS
from tests.detectors.rollouts.simulation import Simulation, generate_new_style

NEW_FINGERPRINT = {"fingerprint": "fp_new"}
NEW_MODEL = NEW_FINGERPRINT | {"model": generate_new_style}


@pytest.fixture
def simulation():
    detector = ConcurrentControlDetector()
    return Simulation(detector, fingerprint="fp_old", backend="host=a").run_calls(120)


@pytest.mark.parametrize(("attribute", "value"), [("fingerprint", "fp_new"), ("backend", "host=b")])
def test_new_value_with_another_style_is_reported(simulation, attribute, value):
    variant = {attribute: value, "model": generate_new_style}
    (change,) = simulation.run_calls(300, 0.2, variant).verdicts
    assert change.cause == "provider"
    share = re.match(rf"about (\d+)% of calls, those with {attribute} {value},", change.what)[1]
    assert 14 <= int(share) <= 26
    assert len(change.examples) == 3
    assert set(change.examples) <= simulation.variant_ids


def test_new_fingerprint_on_the_same_model_becomes_known(simulation):
    assert simulation.run_calls(900, 0.5, NEW_FINGERPRINT).transitions == []
    assert simulation.detector.trial is None


def test_edit_at_the_same_time_does_not_hide_the_rollout(simulation):
    simulation.run_calls(300, 0.2, NEW_MODEL, system="Be brief.", topics=["code"])
    assert simulation.transitions == ["provider"]


@pytest.mark.parametrize(
    "request_options",
    [{"suffix": " Please explain." * 30}, {"topics": ["code"]}, {"requested_backend": 1}],
    ids=["length", "subject", "requested"],
)
def test_routing_by_request_is_not_reported(simulation, request_options):
    assert simulation.run_calls(400, 0.3, NEW_MODEL | request_options).transitions == []


def test_value_without_concurrent_controls_is_not_reported(simulation):
    simulation.run_calls(1, **NEW_FINGERPRINT).run_calls(2 * BATCH_ROWS - 1)
    assert simulation.run_calls(200, **NEW_MODEL).transitions == []


def test_rare_value_does_not_block_the_next_trial(simulation):
    simulation.run_calls(1, fingerprint="fp_rare", requested_backend=1)
    assert simulation.run_calls(600, 0.2, NEW_MODEL).transitions == ["provider"]


@pytest.mark.parametrize("variant", [{}, NEW_FINGERPRINT], ids=["withdrawn", "repaired"])
def test_finding_closes_when_the_change_is_undone(simulation, variant):
    assert simulation.run_calls(500, 0.2, NEW_MODEL).transitions == ["provider"]
    assert simulation.reload_state().run_calls(300, 0.2, variant).transitions[1:] == ["returned"]


def test_accepted_calls_are_not_reported_under_their_other_attribute(simulation):
    variant = NEW_MODEL | {"backend": "host=b"}
    simulation.run_calls(300, 0.2, variant).accept_finding().run_calls(400, 0.2, variant)
    assert simulation.transitions == ["provider", "accepted"]


def test_backend_that_only_new_sidecars_report_is_not_a_new_value():
    simulation = Simulation(ConcurrentControlDetector(), fingerprint="fp_old").run_calls(150)
    assert simulation.run_calls(100, 0.5, {"backend": "host=a"}).detector.trial is None
