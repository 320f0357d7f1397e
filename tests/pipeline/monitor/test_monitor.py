import pytest

from modeltap.detectors.registry import DETECTORS
from modeltap.detectors.shape import ShapeDetector
from modeltap.detectors.shape.detector import LEARNING_CALLS
from modeltap.extensions.probe.scheduler import ALARM_SHARE as PROBE_ALARM_SHARE
from modeltap.pipeline.monitor import Monitor, finding_repository, stream_table
from modeltap.pipeline.monitor.detector_sets import MAX_EXCLUSION_REASONS
from modeltap.records import Change
from tests.support.observations import DAY, START, MonitorHarness, build_observation

SWAP = "a" * 25 + "b" * 10


def get_status(harness, later=0):
    (only,) = harness.monitor.get_stream_statuses(harness.now + later)
    return only


class TestStatus:
    def test_learning_then_watching_then_stale(self, monkeypatch):
        harness = MonitorHarness().submit_responses("aaa")
        assert get_status(harness).state == "learning"
        monkeypatch.setattr(ShapeDetector, "watching", True)
        assert [get_status(harness, later).state for later in (600, 601)] == ["watching", "stale"]

    def test_a_daily_job_is_stale_by_its_own_cadence(self):
        harness = MonitorHarness()
        for _ in range(3):
            harness.now += DAY
            harness.submit_responses("a" * 20)
        assert [get_status(harness, days * DAY).state for days in (1.5, 2.5)] == [
            "learning",
            "stale",
        ]

    def test_excluded_calls_are_counted_by_reason(self, monkeypatch):
        harness = (
            MonitorHarness()
            .submit_responses("a")
            .submit_responses("aa", error="429")
            .submit_responses("a", unread="too_large")
        )
        monkeypatch.setattr(
            ShapeDetector, "get_exclusion_reason", lambda self, observation: "repeat"
        )
        now = get_status(harness.submit_responses("a"))
        assert now.left_out == {"error": 2, "too_large": 1, "repeat": 1}
        assert (now.calls, now.first_seen, now.last_seen) == (5, START + 1, START + 5)
        assert now.response_model == "a"

    def test_reasons_are_bounded(self):
        harness = MonitorHarness().submit_responses("a")
        for number in range(100):
            harness.submit_call(unread=f"reason {number}")
        excluded = get_status(harness).left_out
        assert (len(excluded), sum(excluded.values())) == (MAX_EXCLUSION_REASONS + 1, 100)


class TestFindings:
    def test_a_finding_is_kept_up_to_date_without_notifying_again(self):
        harness = MonitorHarness().submit_responses(SWAP)
        (first,), (latest,) = harness.events, harness.monitor.get_findings()
        assert (latest.id, latest.raised, latest.updated) == (first.id, START + 30, START + 35)
        assert harness.monitor.is_checkpoint_due
        harness.monitor.write_checkpoint()
        assert not harness.submit_responses("b").monitor.is_checkpoint_due

    def test_change_of_cause_emits_event(self, monkeypatch):
        causes = iter(["unclear", "unclear", "provider"])

        def update_state(self, observation, alarm_rate):
            yield Change(cause=next(causes), began=START, responses=1, what="")

        monkeypatch.setattr(ShapeDetector, "update_state", update_state)
        first, second = MonitorHarness().submit_responses("aaa").events
        assert (first.id, first.pages, second.pages) == (second.id, False, True)

    def test_established_streams_share_the_budget_of_false_alarms(self, monkeypatch):
        rates = []
        monkeypatch.setattr(
            ShapeDetector, "update_state", lambda _, __, rate: rates.append(rate) or ()
        )
        MonitorHarness(false_alarms_per_year=4).submit_requests("uv" + "xy" * LEARNING_CALLS + "x")
        assert rates[-1] == pytest.approx(
            ShapeDetector.spec.alarm_share * 2 / (365 * DAY), abs=0, rel=1e-9
        )

    def test_detectors_shares_fit_the_budget(self):
        shares = [PROBE_ALARM_SHARE, *(detector.spec.alarm_share for detector in DETECTORS)]
        assert sum(shares) <= 1 + 1e-9

    def test_accepting_twice_or_an_unknown_id_does_nothing(self):
        harness = MonitorHarness().submit_responses(SWAP)
        accepted = harness.accept_latest_finding()
        assert (accepted.outcome, accepted.closed) == ("accepted", harness.now)
        assert harness.monitor.accept_finding(accepted.id, harness.now + 1) == accepted
        assert harness.monitor.accept_finding("unknown", harness.now) is None
        assert harness.model_id_transitions == ["provider", "accepted"]

    def test_only_closed_findings_leave_memory(self, monkeypatch):
        monkeypatch.setattr(finding_repository, "MAX_CLOSED_FINDINGS", 2)
        harness = MonitorHarness().submit_responses(SWAP, route="open")
        for route in "123":
            harness.submit_responses(SWAP, route=route).accept_latest_finding()
        assert [f.stream.route for f in harness.monitor.get_findings()] == ["3", "2", "open"]

    def test_notify_callback_can_read_the_monitor(self):
        reads = []
        monitor = Monitor(notify=lambda finding: reads.append(monitor.get_findings() == [finding]))
        for name in SWAP:
            monitor.process_observation(build_observation(name))
        assert reads == [True]


class TestLimits:
    @pytest.mark.parametrize("failure", [{"error": "404"}, {"unread": "too_large"}])
    def test_failed_call_creates_no_stream(self, failure):
        harness = MonitorHarness()
        assert not harness.submit_call(**failure)
        assert harness.models == set()

    def test_one_off_names_evict_only_each_other(self):
        harness = MonitorHarness(max_streams=10).submit_requests(["settled"] * 25 + ["young"] * 2)
        harness.submit_responses("ab" * 20, model="router")
        for number in range(10_000):
            assert harness.submit_call(model=f"typo {number}", route=f"route {number}")
        assert harness.models > {"settled", "young", "router"}
        assert len(harness.monitor._stream_table.get_detector_sets()) <= 2 * 10

    @pytest.mark.parametrize("interval_seconds", [0, 3600])
    def test_two_new_streams_do_not_keep_evicting_each_other(self, interval_seconds):
        harness, tracked = MonitorHarness(max_streams=1), []
        for model in "xy" * 10:
            harness.now += interval_seconds
            tracked.append(harness.submit_call(model=model))
        assert tracked[2:] == [True, False] * 9
        assert get_status(harness).calls == 10

    def test_a_full_table_is_not_searched_on_each_call(self, monkeypatch):
        harness = MonitorHarness(max_streams=100).submit_requests(
            f"model {number // 2}" for number in range(200)
        )
        searched, get_idle_time = [], stream_table._get_idle_time
        monkeypatch.setattr(
            stream_table, "_get_idle_time", lambda s: searched.append(s) or get_idle_time(s)
        )
        assert not any(harness.submit_call(model=f"typo {number}") for number in range(300))
        assert len(searched) <= 2 * 100

    def test_a_route_outlives_a_one_off_name(self):
        harness = MonitorHarness(max_streams=2).submit_requests(["x"] * 25 + ["typo"] + ["y"] * 10)
        assert harness.model_id_transitions == ["app"]

    def test_idle_stream_with_fewest_calls_is_evicted(self):
        harness = MonitorHarness(max_streams=2).submit_requests("x" * 30 + "yy")
        assert not harness.submit_call(model="z")
        harness.now += 3600
        assert harness.submit_requests("z").models == {"x", "z"}

    def test_open_finding_prevents_eviction_until_it_expires(self):
        harness = MonitorHarness(max_streams=1).submit_responses(SWAP)
        harness.now += 29 * DAY
        assert not harness.submit_call(model="new")
        harness.now += 2 * DAY
        assert harness.submit_call(model="new")
        assert harness.model_id_transitions == ["provider", "expired"]

    def test_accepting_a_finding_allows_eviction(self):
        harness = MonitorHarness(max_streams=1).submit_responses(SWAP)
        harness.now += DAY
        assert not harness.submit_call(model="new")
        harness.accept_latest_finding()
        assert harness.submit_call(model="new")
