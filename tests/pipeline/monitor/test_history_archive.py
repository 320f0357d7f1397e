from contextlib import closing

from modeltap.pipeline.monitor import history_archive
from modeltap.pipeline.store import Store
from tests.support.observations import DAY, START, MonitorHarness


def submit_calls(harness, call_count, gap, **fields):
    for index in range(call_count):
        harness.now += gap - 1
        harness.submit_call(**fields)
        if index % 100 == 0:
            harness.monitor.write_checkpoint()
    harness.monitor.write_checkpoint()


def load_bins(harness, status=None):
    status = status or harness.monitor.get_stream_statuses(harness.now)[0]
    return harness.monitor.archive.load_periods(status.stream, 0, harness.now)


def count_calls(harness):
    (status,) = harness.monitor.get_stream_statuses(harness.now)
    return sum(b.calls for b in (*load_bins(harness), *status.history.get_open_periods()))


def test_each_call_is_counted_once_across_compaction_and_journal_replay(tmp_path):
    with closing(Store(tmp_path)) as store:
        submit_calls(harness := MonitorHarness(store=store), 903, 200)
        assert len(load_bins(harness)) < 500
    with closing(Store(tmp_path)) as store:
        harness.start(store=store)
        submit_calls(harness, 20, 200)
        assert count_calls(harness) == 923


def test_history_older_than_the_retention_is_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(history_archive, "RETAINED_PERIODS", 8)
    monkeypatch.setattr(history_archive, "COMPACTED_PERIODS", 8)
    with closing(Store(tmp_path)) as store:
        submit_calls(harness := MonitorHarness(store=store), 60 * 8, DAY / 8)
        assert 30 * DAY < harness.now - min(b.first for b in load_bins(harness)) < 36 * DAY


def test_evicting_a_stream_deletes_its_history(tmp_path):
    with closing(Store(tmp_path)) as store:
        submit_calls(harness := MonitorHarness(store=store, max_streams=1), 20, 200)
        (status,) = harness.monitor.get_stream_statuses(START)
        assert load_bins(harness, status)
        submit_calls(harness, 1, DAY, model="other")
        assert not load_bins(harness, status)


def test_periods_are_readable_before_they_are_written(tmp_path, monkeypatch):
    with closing(Store(tmp_path)) as store:
        harness = MonitorHarness(store=store)
        with monkeypatch.context() as patch:
            patch.setattr(harness.monitor, "write_checkpoint", lambda: None)
            submit_calls(harness, 50, 200)
        assert count_calls(harness) == 50
        harness.monitor.write_checkpoint()
        assert count_calls(harness) == 50
