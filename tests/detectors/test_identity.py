from itertools import groupby
from random import Random

import pytest
from msgspec import structs

from modeltap.detectors.identity import ResponseModel
from modeltap.detectors.shares.detector import MAX_DEPLOYMENTS
from modeltap.records import MetricDelta
from modeltap.stats.shares import MAX_VALUES
from tests.support.observations import (
    ALARM_RATE,
    START,
    MonitorHarness,
    build_observation,
    collect_verdicts,
)

BASELINE = "a" * 25


def generate_ids(seed, call_count, share, old="a", new="b"):
    random = Random(seed)
    return "".join(new if random.random() < share else old for _ in range(call_count))


def collect_transitions(model_ids, turn_count=1):
    """Run the detector alone, on consecutive conversations of `turn_count` calls."""
    template, detector, transitions = build_observation(), ResponseModel(), []
    for index, model_id in enumerate(model_ids):
        conversation, turn_index = divmod(index, turn_count)
        observation = structs.replace(
            template,
            response_model=model_id,
            time=START + index,
            conversation=conversation + 1,
            turn_index=turn_index,
        )
        verdicts = detector.update_state(observation, ALARM_RATE * detector.spec.alarm_share)
        transitions += (getattr(verdict, "cause", verdict) for verdict in verdicts)
    return [transition for transition, _ in groupby(transitions)]


TRANSITIONS = {
    "no baseline": ("a" + "b" * 50, []),
    "repointed when young": (BASELINE + "b" * 5, ["provider"]),
    "repointed when old": ("a" * 500 + "b" * 3, ["provider"]),
    "stray when young": (BASELINE + "bba", ["unclear"]),
    "stray when old": ("a" * 5000 + "ba", ["unclear"]),
    "stray is reported once": (BASELINE + ("b" + "a" * 400) * 4, ["unclear", "returned"]),
    "rare share": (BASELINE + ("b" + "a" * 50) * 30, ["unclear", "learned"]),
    "repointed to a former stray": (
        BASELINE + "b" + "a" * 1000 + "b" * 5,
        ["unclear", "returned", "provider"],
    ),
    "repointed during a stray": (BASELINE + "ba" + "c" * 5, ["unclear", "provider"]),
    "never learned": (BASELINE + "b" * 2000, ["provider"]),
    "not yet returned": (BASELINE + "b" * 10 + "a" * 24, ["provider"]),
    "returned": (BASELINE + "b" * 10 + BASELINE, ["provider", "returned"]),
    "flapping": (BASELINE + ("b" * 30 + "a" * 30) * 20, ["provider", "returned", "provider"]),
    "third ID": (
        BASELINE + "b" * 30 + "c" * 30 + BASELINE,
        ["provider", "superseded", "provider", "returned"],
    ),
    "third ID in a rollout": (BASELINE + "bbbbbabaca", ["provider"]),
    "all IDs of a router replaced": ("ab" * 200 + "cd" * 200, ["provider"]),
    "no ID": ([*BASELINE, "", *BASELINE], []),
    "vendor prefix added": (["x"] * 50 + ["vendor/x"] * 50, []),
    "vendor prefix removed": (["vendor/x"] * 50 + ["x"] * 50, []),
    "another vendor": (["vendor/x"] * 50 + ["other/x"] * 5, ["provider"]),
}


@pytest.mark.parametrize("case", TRANSITIONS)
def test_transitions(case):
    model_ids, expected = TRANSITIONS[case]
    assert collect_transitions(model_ids) == expected


def test_finding_has_ids_start_time_count_and_examples():
    harness = MonitorHarness().submit_responses(BASELINE)
    for index, model_id in enumerate("bbbbbcb"):
        harness.submit_call(model_id, trace_id=f"trace {index}")
    (finding,) = harness.monitor.get_findings()
    assert finding.pages
    assert finding.change.moved == (MetricDelta("response_model", "a", "b, c"),)
    assert (finding.change.began, finding.change.responses) == (START + 26, 7)
    assert finding.change.examples == ("trace 0", "trace 1", "trace 2")


class TestRouter:
    @pytest.mark.parametrize("share", [0.5, 0.1, 0.03, 0.001])
    def test_constant_shares_do_not_page(self, share):
        for seed in range(20):
            assert "provider" not in collect_transitions(generate_ids(seed, 1000, share))

    @pytest.mark.parametrize(("before", "after"), [(0.5, 0.6), (0, 0.005), (0.1, 0.15)])
    def test_small_change_does_not_page_at_high_volume(self, before, after):
        model_ids = generate_ids(0, 20_000, before) + generate_ids(1, 20_000, after)
        assert "provider" not in collect_transitions(model_ids)

    @pytest.mark.parametrize(
        ("before", "after", "new", "max_delay"),
        [(0.5, 0.5, "c", 30), (0.02, 0.3, "b", 120), (0, 0.05, "b", 1000)],
    )
    def test_changed_shares_page(self, before, after, new, max_delay):
        for seed in range(10):
            model_ids = generate_ids(seed, 500, before)
            model_ids += generate_ids(seed + 10, max_delay, after, new=new)
            transitions = collect_transitions(model_ids)
            assert (transitions[-1], transitions.count("provider")) == ("provider", 1)

    def test_summary_gives_the_shares(self):
        harness = MonitorHarness().submit_responses("aaab" * 100 + "b" * 50)
        (finding,) = harness.monitor.get_findings()
        assert "model that answers is b went from 24.8% to 100.0%" in finding.change.what

    @pytest.mark.parametrize("share", [0.05, 0.3, 0.9])
    def test_partial_rollout_is_one_finding_until_rollback(self, share):
        for seed in range(5):
            rollout = "a" * 500 + generate_ids(seed, 2000, share)
            transitions = collect_transitions(rollout + "a" * 1000)
            assert transitions in (["provider", "returned"], ["unclear", "provider", "returned"])
            assert collect_transitions(rollout)[-1] == "provider"


class TestConversations:
    @pytest.mark.parametrize("share", [0.5, 0.1, 0.02])
    def test_sticky_router_does_not_page(self, share):
        for seed in range(10):
            model_ids = "".join(model_id * 12 for model_id in generate_ids(seed, 200, share))
            assert "provider" not in collect_transitions(model_ids, turn_count=12)

    @pytest.mark.parametrize("turn_count", [12, 1000])
    def test_repointing_in_mid_conversation_pages_in_five_calls(self, turn_count):
        model_ids = "a" * 30 + "b" * 5
        assert collect_transitions(model_ids, turn_count) == ["provider"]
        assert collect_transitions(model_ids + BASELINE, turn_count) == ["provider", "returned"]

    def test_repointing_between_conversations_pages_in_five_conversations(self):
        assert collect_transitions("a" * 12 * 25 + "b" * (12 * 4 + 1), 12) == ["provider"]


class TestAccepting:
    def test_rollback_after_accepting_pages(self):
        harness = MonitorHarness().submit_responses(BASELINE + "b" * 10)
        harness.accept_latest_finding()
        harness.submit_responses("a" * 5)
        assert harness.model_id_transitions == ["provider", "accepted", "provider"]
        assert harness.events[-1].change.moved == (MetricDelta("response_model", "b", "a"),)

    @pytest.mark.parametrize("seed", range(3))
    def test_accepted_rollout_completes_without_a_finding(self, seed):
        harness = MonitorHarness().submit_responses("a" * 200 + generate_ids(seed, 100, 0.3))
        harness.accept_latest_finding()
        harness.submit_responses(generate_ids(seed, 200, 0.3) + "b" * 250)
        assert harness.model_id_transitions[-2:] == ["provider", "accepted"]
        assert harness.submit_responses("a" * 10).model_id_transitions[-1] == "provider"

    def test_accepting_a_stray_does_not_accept_a_repointing(self):
        harness = MonitorHarness().submit_responses("a" * 200 + "baa")
        harness.accept_latest_finding()
        harness.submit_responses("b" * 5)
        assert harness.model_id_transitions == ["unclear", "accepted", "provider"]


class TestRequestedBackend:
    def test_its_effect_has_cause_app_and_a_later_repointing_pages(self):
        harness = MonitorHarness().submit_responses("a" * 100)
        harness.submit_responses("b" * 100, requested_backend=7)
        assert harness.model_id_transitions == ["app", "learned"]
        harness.submit_responses("c" * 5, requested_backend=7)
        assert harness.model_id_transitions[2:] == ["provider"]

    def test_earlier_change_does_not_explain_a_repointing(self):
        harness = MonitorHarness().submit_responses("a" * 100)
        harness.submit_responses("a" * 15 + "b" * 5, requested_backend=7)
        assert harness.model_id_transitions == ["provider"]

    def test_upgrade_of_a_sidecar_is_no_change(self):
        request = structs.replace(build_observation().request, link=None)
        harness = MonitorHarness().submit_responses("a" * 100, request=request)
        harness.submit_responses("b" * 5, requested_backend=7)
        assert harness.model_id_transitions == ["provider"]


def test_ids_and_deployments_are_bounded():
    detector = ResponseModel()
    calls = [build_observation("a")] * 25 + [build_observation(f"id {n}") for n in range(300)]
    calls += [build_observation("a", deployment=f"d{n}") for n in range(100)]
    collect_verdicts(detector, calls)
    assert len(detector.trackers) == MAX_DEPLOYMENTS
    tracker = detector.trackers[""]
    assert len(tracker.test.counters) == len(tracker.shift.values) == MAX_VALUES


class TestGateway:
    def test_another_deployment_is_learned_in_both_directions(self):
        harness = (
            MonitorHarness()
            .submit_responses(BASELINE, deployment="d1")
            .submit_responses("b" * 25, deployment="d2")
        )
        assert harness.model_id_transitions == ["gateway", "learned"]
        assert harness.submit_responses(BASELINE, deployment="d1").model_id_transitions[2:] == [
            "gateway",
            "learned",
        ]

    @pytest.mark.parametrize(("first", "second"), [("d1", "d2"), ("d1", "d1"), ("", "")])
    def test_a_long_fallback_and_its_end_do_not_page(self, first, second):
        harness = MonitorHarness().submit_responses(BASELINE, deployment=first)
        harness.submit_responses("b" * 100, deployment=second, fell_back=True)
        harness.submit_responses("a" * 100, deployment=first)
        assert harness.model_id_transitions == ["gateway", "learned"] * 2

    def test_an_echoed_alias_is_identified_by_its_deployment(self):
        harness = (
            MonitorHarness()
            .submit_responses(["alias"] * 25, deployment="d1")
            .submit_responses(["alias"], deployment="d2")
        )
        assert harness.model_id_transitions == ["gateway"]
        assert "from deployment d1 to deployment d2" in harness.events[0].change.what

    def test_another_deployment_of_the_same_model_is_no_change(self):
        harness = (
            MonitorHarness()
            .submit_responses(BASELINE, deployment="d1")
            .submit_responses(BASELINE, deployment="d2")
        )
        assert harness.model_id_transitions == []

    @pytest.mark.parametrize("old", ["a", "alias"])
    def test_a_new_id_on_the_same_deployment_has_cause_provider(self, old):
        ids = [old] * 25 + ["b"] * 50 + [old] * 50
        assert MonitorHarness().submit_responses(ids, deployment="d1").model_id_transitions == [
            "provider",
            "returned",
        ]

    @pytest.mark.parametrize("new", ["b", "c"])
    def test_fallbacks_do_not_hide_a_swap(self, new):
        harness = MonitorHarness().submit_responses(BASELINE, deployment="d1")
        for _ in range(30):
            harness.submit_responses("b", deployment="d2", fell_back=True).submit_responses(
                "aaa", deployment="d1"
            )
        assert harness.submit_responses(new * 5, deployment="d1").model_id_transitions[2:] == [
            "provider"
        ]

    def test_balancing_over_two_models_does_not_hide_a_swap(self):
        harness = MonitorHarness()
        for second in "b" * 30 + "c" * 30 + "b" * 30:
            harness.submit_responses("a", deployment="d1").submit_responses(second, deployment="d2")
        assert harness.model_id_transitions == ["provider", "returned"]

    def test_a_swap_on_every_deployment_is_one_finding(self):
        harness = MonitorHarness()
        for model_id in BASELINE + "b" * 30 + "c" * 30 + BASELINE:
            harness.submit_responses(model_id, deployment="d1").submit_responses(
                model_id, deployment="d2"
            )
        assert harness.model_id_transitions == ["provider", "superseded", "provider", "returned"]

    def test_a_stray_on_one_deployment_does_not_hide_a_swap_on_another(self):
        harness = (
            MonitorHarness()
            .submit_responses(BASELINE, deployment="d1")
            .submit_responses(BASELINE, deployment="d2")
        )
        harness.submit_responses("ca", deployment="d1").submit_responses("b" * 5, deployment="d2")
        assert harness.model_id_transitions == ["unclear", "provider"]

    def test_rare_fallbacks_have_cause_gateway(self):
        harness = MonitorHarness().submit_responses(BASELINE)
        for _ in range(12):
            harness.submit_responses("b", fell_back=True).submit_responses("a" * 50)
        assert harness.model_id_transitions == ["gateway"]

    def test_accepting_covers_the_deployments_still_to_change(self):
        harness = MonitorHarness().submit_responses(BASELINE, deployment="d2")
        harness.submit_responses(BASELINE + "b" * 10, deployment="d1").accept_latest_finding()
        assert harness.submit_responses("b" * 30, deployment="d2").model_id_transitions == [
            "provider",
            "accepted",
        ]


class TestRequestedModel:
    def test_a_replacement_has_cause_app_and_is_learned(self):
        harness = MonitorHarness().submit_requests("x" * 25 + "y" * 10)
        (finding,) = harness.events
        assert not finding.pages
        assert finding.stream.model == "y"
        assert finding.change.moved == (MetricDelta("request_model", "x", "y"),)
        assert (finding.change.began, finding.change.responses) == (START + 26, 10)
        assert harness.submit_requests("y" * 15).model_id_transitions == ["app", "learned"]

    @pytest.mark.parametrize(
        ("models", "expected"),
        [
            pytest.param("xy" * 200, [], id="in turn"),
            pytest.param(("x" * 40 + "y" * 9) * 10, [], id="a side job"),
            pytest.param(("x" * 40 + "y" * 15) * 10, ["app", "returned"], id="a longer one"),
            pytest.param(("x" * 300 + "y" * 300) * 3, ["app", "learned"], id="in batches"),
            pytest.param("x" * 25 + "yxxyxyyx" + "y" * 25, ["app", "learned"], id="rolled out"),
        ],
    )
    def test_transitions(self, models, expected):
        assert MonitorHarness().submit_requests(models).model_id_transitions == expected

    def test_routes_are_independent(self):
        assert (
            MonitorHarness()
            .submit_requests("x" * 30, route="one")
            .submit_requests("y" * 30, route="two")
            .model_id_transitions
            == []
        )

    def test_finding_can_be_accepted(self):
        harness = MonitorHarness().submit_requests("x" * 25 + "y" * 10)
        harness.accept_latest_finding()
        assert harness.submit_requests("y" * 50).model_id_transitions == ["app", "accepted"]
