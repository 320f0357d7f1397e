import pytest

from modeltap.detectors.shape import ShapeDetector
from modeltap.records import Change
from tests.support.observations import START, MonitorHarness


def simulate_swap():
    harness = MonitorHarness().submit_responses("a" * 25 + "b" * 10)
    return harness, harness.events[0].id


def get_pinned_model(harness, finding_id):
    return next(f.pinned_to for f in harness.monitor.get_findings() if f.id == finding_id)


def test_pinning_does_not_page():
    harness = (
        MonitorHarness()
        .submit_responses("a" * 30)
        .submit_responses("c" * 300, pinned_to="c")
        .submit_responses("a" * 300)
    )
    assert harness.model_id_transitions == ["app", "learned"]


def test_a_pin_that_half_of_the_calls_escape_is_no_mitigation():
    harness, finding_id = simulate_swap()
    for _ in range(50):
        harness.submit_responses("b").submit_responses("a", pinned_to="a")
    assert get_pinned_model(harness, finding_id) == ""
    assert len(harness.events) < 8
    assert get_pinned_model(harness.submit_responses("a" * 6, pinned_to="a"), finding_id) == "a"


def test_a_pin_whose_calls_fail_is_no_mitigation():
    harness, finding_id = simulate_swap()
    assert (
        get_pinned_model(
            harness.submit_responses("a" * 30, pinned_to="typo", error="404"), finding_id
        )
        == ""
    )


def test_pinned_snapshot_is_monitored():
    harness = MonitorHarness().submit_responses("a" * 25 + "b" * 10, pinned_to="a")
    assert (harness.events[-1].pages, harness.events[-1].pinned_to) == (True, "")
    assert harness.submit_responses("c" * 250).model_id_transitions == [
        "app",
        "learned",
        "provider",
        "expired",
    ]


@pytest.mark.parametrize(
    ("pinned_to", "response_model"), [("b", "b"), ("vendor/b", "alias"), ("deployment-2", "b")]
)
def test_pin_to_the_changed_model_is_no_mitigation(pinned_to, response_model):
    harness, finding_id = simulate_swap()
    harness.submit_responses([response_model] * 30, pinned_to=pinned_to)
    assert get_pinned_model(harness, finding_id) == ""
    assert get_pinned_model(harness.submit_responses("a", pinned_to="a"), finding_id) == "a"


def test_pin_to_the_model_whose_shape_changed_is_no_mitigation(monkeypatch):
    change = Change(cause="provider", began=START, responses=1, what="")
    monkeypatch.setattr(ShapeDetector, "update_state", lambda *_: [change])
    harness = MonitorHarness().submit_responses("a" * 30)
    finding_id = harness.events[0].id
    assert get_pinned_model(harness.submit_responses("a", pinned_to="a"), finding_id) == ""
    assert get_pinned_model(harness.submit_responses("z", pinned_to="z"), finding_id) == "z"
