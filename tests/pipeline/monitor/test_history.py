from copy import copy
from functools import reduce
from operator import add

import pytest
from msgspec import msgpack, structs

from modeltap.pipeline.monitor import history
from modeltap.pipeline.monitor.history import History
from modeltap.pipeline.store import Store
from tests.support.observations import DAY, MonitorHarness, build_observation


def add_calls(stream_history, calls, start, gap, name="a", **fields):
    for index in range(calls):
        stream_history.add(build_observation(name, time=start + index * gap, **fields))
        stream_history.completed = ()  # as the archive does
    return start + calls * gap


def count_responses(bins, name):
    return sum(source_bin.names.get("response_model", {}).get(name, 0) for source_bin in bins)


@pytest.mark.parametrize("gap", [1 / 50, DAY / 50])
def test_episode_retains_before_bins_in_bounded_size(gap):
    stream_history = History()
    change_time = add_calls(stream_history, 6000, 0, gap)
    now = add_calls(stream_history, 100, change_time, gap, "b")
    stream_history.open_episode("shape", change_time)
    before = stream_history.get_episode(change_time).before
    add_calls(stream_history, 10_001, now, gap, "b")
    episode = stream_history.get_episode(change_time)
    assert episode.before == before
    assert count_responses(before, "b") == count_responses(episode.after, "a") == 0
    assert count_responses(before, "a") > 1000
    assert count_responses(episode.after, "b") == 10_101
    assert 10 <= len(episode.after) <= history.SIDE_BINS
    assert len(msgpack.encode(stream_history)) < 100_000


def test_young_stream_keeps_its_resolution():
    stream_history = History()
    add_calls(stream_history, 3000, 0, 0.01)
    bins = stream_history.get_call_bins()
    assert sum(time_bin.calls for time_bin in bins) == 3000
    assert max(time_bin.last - time_bin.first for time_bin in bins) < 2


def test_bin_sums_match_calls():
    stream_history = History()
    add_calls(stream_history, 3, add_calls(stream_history, 17, 0, 1), 1, error="500")
    recent = reduce(add, stream_history.get_recent_bins())
    assert recent.get_ratio("error_rate") == (3, 20)
    assert recent.get_ratio("length") == (17 * len("Yes, it is."), 17)


def test_names_are_bounded_and_shallow_copy_is_immutable():
    stream_history = History()
    add_calls(stream_history, 5, 0, 1)
    snapshot = structs.replace(copy(stream_history), deploy_tracker=None)
    stored = msgpack.encode(snapshot)
    stream_history.open_episode("shape", 5)
    for index in range(100):
        add_calls(stream_history, 1, 5 + index, 1, f"name-{index}")
    assert (
        len(reduce(add, stream_history.get_recent_bins()).names["response_model"])
        == history.MAX_NAMES
    )
    assert msgpack.encode(snapshot) == stored


def test_bins_of_another_layout_are_discarded():
    stream_history = History()
    add_calls(stream_history, 16, 0, 1)
    stored = structs.asdict(stream_history)
    assert History(**stored).recent
    assert not History(**stored | {"layout": 1}).recent


def test_episode_survives_restart_and_closes_with_its_finding(tmp_path):
    def get_history():
        return harness.monitor.get_stream_statuses(harness.now)[0].history

    harness = MonitorHarness(store=(store := Store(tmp_path))).submit_responses("a" * 32 + "b" * 13)
    harness.monitor.write_checkpoint()
    previous = get_history()
    store.close()
    harness.start(store=(store := Store(tmp_path)))
    assert get_history() == previous
    assert (
        count_responses(get_history().get_episode(harness.events[0].change.began).before, "a") == 32
    )
    assert get_history().episodes
    harness.accept_latest_finding()
    assert not get_history().episodes
    store.close()
