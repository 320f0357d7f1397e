import pytest

from modeltap.detectors.shape import ShapeDetector
from modeltap.pipeline.monitor import monitor
from modeltap.pipeline.monitor.checkpoints import MAX_JOURNAL_ENTRIES
from modeltap.pipeline.monitor.unloading import IDLE_SECONDS
from tests.support.observations import DAY

BASELINE, SWAP = "a" * 25, "b" * 5


@pytest.fixture
def harness(create_harness):
    """Its one stream has a baseline, and is unloaded at each checkpoint."""
    return create_harness(loaded_budget_bytes=0).submit_responses(BASELINE).restart()


def get_loaded_models(harness):
    return {key.model for key in harness.monitor._stream_table.loaded}


def test_backlog_is_counted_at_once_and_judged_after_a_crash(harness):
    harness.submit_responses(SWAP).restart()
    (status,) = harness.monitor.get_stream_statuses(harness.now)
    assert (status.calls, status.last_seen, harness.events) == (30, harness.now, [])
    assert get_loaded_models(harness) == set()
    harness.monitor.process_backlogs(1)
    assert harness.restart().model_id_transitions == ["provider"]
    assert harness.monitor.backlog_count == 0


def test_full_backlog_is_judged_by_the_next_call(harness):
    assert harness.submit_responses("b" * MAX_JOURNAL_ENTRIES).events == []
    assert harness.submit_responses("b").model_id_transitions == ["provider"]


def test_oldest_backlog_is_judged_first(harness):
    harness.submit_requests("xy").restart().submit_requests("yxy").monitor.process_backlogs(1)
    assert get_loaded_models(harness) == {"y"}


def test_start_loads_no_stream_and_a_call_within_the_budget_does(create_harness):
    harness = create_harness().submit_responses(BASELINE).restart(cleanly=True)
    assert get_loaded_models(harness) == set()
    assert harness.submit_responses(SWAP).model_id_transitions == ["provider"]


def test_idle_streams_are_unloaded_first_and_then_the_latest_loaded(create_harness):
    harness = create_harness().submit_requests("v")
    harness.now += 2 * IDLE_SECONDS
    harness.submit_requests("wxyz").monitor.write_checkpoint()
    harness.monitor._loaded_budget_bytes = harness.monitor._loaded_bytes // 2
    harness.monitor.write_checkpoint()
    assert get_loaded_models(harness) == {"w", "x", "y"}


def test_start_unloads_as_it_loads(create_harness, monkeypatch):
    harness = create_harness().submit_requests("xyz").restart()
    monkeypatch.setattr(monitor, "MAX_EXCESS_BYTES", 0)
    harness.start(store=harness.store, loaded_budget_bytes=0)
    assert (get_loaded_models(harness), harness.models) == (set(), {"x", "y", "z"})


def test_finding_of_an_unloaded_stream_is_accepted_and_reopened(harness):
    harness.submit_responses(SWAP).monitor.process_backlogs(1)
    finding = harness.restart().accept_latest_finding()
    harness.restart().monitor.undo_accept(finding.id, harness.now)
    assert harness.model_id_transitions == ["provider", "accepted", "provider"]


def test_backlog_survives_failed_writes(harness):
    harness.set_writable(False)
    with pytest.raises(OSError, match="cannot write"):
        harness.submit_responses(SWAP).monitor.write_checkpoint()
    harness.set_writable(True)
    harness.restart().monitor.process_backlogs(1)
    assert harness.model_id_transitions == ["provider"]


def test_unreadable_snapshot_expires_its_finding_when_it_is_loaded(harness):
    harness.submit_responses(SWAP).monitor.process_backlogs(1)
    harness.restart(
        offline_sql="UPDATE snapshots SET snapshot = x'c1' WHERE watcher LIKE '%alias%'"
    )
    harness.submit_responses("bb").monitor.process_backlogs(1)
    assert harness.restart().execute_sql("SELECT * FROM unreadable") == [(b"\xc1",)]
    assert harness.model_id_transitions == ["provider", "expired"]
    assert harness.monitor.get_stream_statuses(harness.now)[0].calls == 2


def test_unreadable_summary_loses_no_call(harness):
    harness.submit_responses(SWAP).restart(offline_sql="UPDATE summaries SET summary = x'c1'")
    assert harness.model_id_transitions == ["provider"]


def test_call_that_breaks_a_detector_does_not_stop_the_backlog(harness, monkeypatch, caplog):
    monkeypatch.setattr(
        ShapeDetector, "update_state", lambda _, call, __: 1 / 0 if call.segment else ()
    )
    harness.submit_responses("a", segment="s").submit_responses(SWAP).monitor.process_backlogs(1)
    assert harness.model_id_transitions == ["provider"]
    assert "ZeroDivisionError" in caplog.text


def test_stream_is_not_evicted_before_its_backlog_is_judged(create_harness):
    harness = create_harness(loaded_budget_bytes=0, max_streams=1).submit_responses(BASELINE)
    harness.restart().submit_responses("a").now += DAY
    assert not harness.submit_call(model="new")
    harness.monitor.process_backlogs(1)
    assert harness.restart().submit_call(model="new")
    assert harness.restart().execute_sql("SELECT count(*) FROM summaries") == [(1,)]
