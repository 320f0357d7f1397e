from random import Random

import pytest
from msgspec import structs

from modeltap.detectors.shape import ShapeDetector
from modeltap.pipeline.monitor import checkpoints
from tests.support.observations import MonitorHarness

BASELINE = "a" * 25


def generate_changing_calls(random):
    """Yield phases with random changes, mixed with single-call model names."""
    for _ in range(8):
        model, ids = random.choice("xxxy"), random.choice(["a", "a", "b", "c", "aaab"])
        fingerprint, deployment = random.choice("pq"), random.choice(["d1", "d1", "d1", "d2"])
        slowness, error_rate = random.choice([1, 1, 4]), random.choice([0, 0, 0.6])
        for _ in range(random.randrange(20, 250)):
            yield {
                "model": model if random.random() < 0.98 else f"typo {random.random()}",
                "response_model": random.choice(ids),
                "fingerprint": fingerprint,
                "deployment": deployment,
                "error": "500" if random.random() < error_rate else "",
                "duration": slowness * random.lognormvariate(0, 0.4),
                "time_to_first_chunk": slowness * random.lognormvariate(-1, 0.4),
            }


def get_statuses(harness):
    statuses = sorted(harness.monitor.get_stream_statuses(harness.now), key=lambda s: s.stream)
    return [structs.replace(status, history_state=status.history) for status in statuses]


@pytest.mark.parametrize("seed", range(8))
def test_restarts_do_not_affect_results(create_harness, seed):
    random, steady, restarted = (
        Random(seed),
        MonitorHarness(max_streams=4),
        create_harness(max_streams=4),
    )
    for call in generate_changing_calls(random):
        assert restarted.submit_call(**call) == steady.submit_call(**call)
        if steady.events and random.random() < 0.005:
            assert restarted.accept_latest_finding() == steady.accept_latest_finding()
        if random.random() < 0.015:
            restarted.restart(cleanly=random.random() < 0.3)
        elif random.random() < 0.02:
            restarted.monitor.write_checkpoint()
    assert restarted.events == steady.events != []
    assert restarted.restart().monitor.get_findings() == steady.monitor.get_findings()
    assert get_statuses(restarted) == get_statuses(steady)


@pytest.mark.parametrize("seed", range(4))
def test_backlogs_and_restarts_do_not_affect_results(create_harness, seed):
    random, loaded, unloaded = Random(seed), MonitorHarness(), create_harness(loaded_budget_bytes=0)
    for call in generate_changing_calls(random):
        assert unloaded.submit_call(**call) == loaded.submit_call(**call)
        if loaded.events and random.random() < 0.005:
            arguments = loaded.events[-1].id, loaded.now
            if loaded.events[-1].id in {finding.id for finding in unloaded.events}:
                assert unloaded.monitor.accept_finding(*arguments).outcome == (
                    loaded.monitor.accept_finding(*arguments).outcome
                )
        if random.random() < 0.005:
            unloaded.restart(cleanly=random.random() < 0.3)
        elif random.random() < 0.05:
            unloaded.monitor.write_checkpoint()
        elif random.random() < 0.02:
            unloaded.monitor.process_backlogs(1)
    unloaded.restart().monitor.process_backlogs(1000)
    # An incident is named after the first of its findings to be judged, on any stream.
    findings = [
        {f.id: structs.replace(f, incident="") for f in harness.monitor.get_findings()}
        for harness in (loaded, unloaded)
    ]
    assert findings[0] == findings[1] != {}
    assert len(unloaded.events) == len(loaded.events)
    assert get_statuses(unloaded) == get_statuses(loaded)


@pytest.mark.parametrize("cleanly", [True, False])
def test_a_swap_during_a_restart_is_found(create_harness, cleanly):
    harness = (
        create_harness()
        .submit_responses("a")
        .restart()
        .submit_responses("a" * 24)
        .restart(cleanly=cleanly)
    )
    assert bool(harness.execute_sql("SELECT * FROM journal")) != cleanly
    assert harness.submit_responses("bbbbb").model_id_transitions == ["provider"]


def test_the_journal_is_bounded(create_harness):
    harness = create_harness()
    for _ in range(12):
        harness.submit_responses("a" * 100).monitor.write_checkpoint()
        assert len(harness.execute_sql("SELECT 1 FROM journal")) <= checkpoints.MAX_JOURNAL_ENTRIES


def test_stream_without_model_is_stored_separately_from_its_route(create_harness):
    harness = create_harness().submit_responses(BASELINE, model="").restart()
    assert harness.submit_responses("bbbbb", model="").model_id_transitions == ["provider"]


def test_write_failures_lose_no_state_and_pending_writes_are_bounded(create_harness):
    harness = create_harness(max_streams=3).submit_responses(BASELINE).restart()
    harness.set_writable(False)
    for turn in range(10):
        harness.submit_responses("b" * 20).submit_requests(
            f"typo {turn} {number}" for number in range(50)
        )
        with pytest.raises(OSError, match="cannot write"):
            harness.monitor.write_checkpoint()
    pending_writes = harness.monitor._checkpoints._pending_writes.values()
    assert len(pending_writes) <= 4
    assert not any(pending_write.entries for pending_write in pending_writes)

    harness.set_writable(True)
    findings, models = harness.monitor.get_findings(), harness.models
    assert (harness.restart().monitor.get_findings(), harness.models) == (findings, models)
    assert harness.submit_responses("bbbbb").model_id_transitions == ["provider"]


class TestUnreadable:
    def test_snapshot_is_quarantined_and_its_finding_expires(self, create_harness, caplog):
        harness = (
            create_harness()
            .submit_responses(BASELINE + "bbbbb")
            .submit_responses("a", model="other")
        )
        harness.restart(
            offline_sql="UPDATE snapshots SET snapshot = x'c1' WHERE watcher LIKE '%alias%'"
        )
        assert "unreadable" in caplog.text
        assert harness.models == {"other"}
        assert harness.restart().restart().execute_sql("SELECT * FROM unreadable") == [(b"\xc1",)]
        assert harness.model_id_transitions == ["provider", "expired"]

    def test_a_finding_is_raised_again(self, create_harness):
        harness = create_harness().submit_responses(BASELINE + "bbbbb")
        harness.restart(offline_sql="UPDATE findings SET finding = 'not JSON'")
        assert harness.submit_responses("b").model_id_transitions == ["provider", "provider"]
        assert harness.restart().execute_sql("SELECT * FROM unreadable") == [("not JSON",)]
        assert len(harness.execute_sql("SELECT * FROM findings")) == 1

    def test_baseline_survives_unreadable_journal(self, create_harness):
        harness = create_harness().submit_responses(BASELINE).restart().submit_responses("aa")
        harness.restart(offline_sql="UPDATE journal SET entry = x'90'")
        assert harness.restart().execute_sql("SELECT * FROM journal") == []
        assert harness.submit_responses("bbbbb").model_id_transitions == ["provider"]

    @pytest.mark.parametrize("fails_at_first", [True, False])
    def test_a_call_that_breaks_a_detector_does_not_stop_the_next_start(
        self, create_harness, monkeypatch, fails_at_first
    ):
        harness = (
            create_harness()
            .submit_responses(BASELINE)
            .restart()
            .submit_responses("" if fails_at_first else "a")
        )
        monkeypatch.setattr(ShapeDetector, "update_state", lambda *_: 1 / 0)
        if fails_at_first:
            with pytest.raises(ZeroDivisionError):
                harness.submit_call()
        assert harness.restart().monitor.get_stream_statuses(harness.now)[0].calls == 26
