from functools import reduce
from operator import add

from msgspec import msgpack, structs
from prometheus_client import CollectorRegistry

from modeltap.exporters.prometheus.call_metrics import CallMetrics
from modeltap.features.signals import SIGNALS, add_signal_ratios
from modeltap.features.statistics import STATISTICS
from modeltap.pipeline.monitor.history import LEVELS, Bin, History
from modeltap.records import Call, Change, Finding, MetricDelta, Server, Shape
from modeltap.reporting.plots.trends import build_change_trends
from tests.support.observations import build_observation


def build_turn(tool_calls, *, chars=0, follows_tool=True):
    template = build_observation()
    return build_observation(
        request=structs.replace(template.request, follows_tool=follows_tool),
        reply=structs.replace(template.reply, shape=Shape(chars=chars, tool_calls=tool_calls)),
    )


RUN = [
    build_turn(2, follows_tool=False),
    build_turn(1, chars=5),
    build_observation(error="500"),
    build_turn(1, chars=5),
    build_turn(0, chars=9),
]


def test_names_are_unique():
    names = [metric.name for metric in (*SIGNALS, *STATISTICS, *LEVELS)]
    assert len(set(names)) == len(names)


def test_tool_signals_count_only_applicable_answers():
    totals = {}
    for observation in RUN:
        add_signal_ratios(totals, observation)
    assert totals["turns_per_run"] == (4, 1)
    assert totals["parallel_tool_calls"] == (1, 3)
    assert totals["text_with_tool_calls"] == (2, 3)


def test_signal_is_exported():
    registry, metrics = CollectorRegistry(), CallMetrics()
    registry.register(metrics)
    for observation in RUN:
        metrics.record_call(Call(server=Server("up", "up", 1), time=0), observation)
    labels = {"upstream": "up", "request_model": "", "response_model": "", "route": ""}
    labels |= {"environment": "", "service": ""}
    labels["signal"] = "parallel_tool_calls"
    assert registry.get_sample_value("modeltap_signal_numerator_total", labels) == 1
    assert registry.get_sample_value("modeltap_signal_denominator_total", labels) == 3


def test_signal_is_plotted_from_stored_history_and_from_observations():
    history = History()
    for observation in RUN * 4:
        history.add(observation)
    history = msgpack.decode(msgpack.encode(history), type=History)
    deltas = (MetricDelta("parallel_tool_calls", 0.5, 0.25),)
    change = Change(cause="provider", began=0, responses=1, what="", moved=deltas)
    (trend,) = build_change_trends(
        Finding(id="f", kind="shape", stream=RUN[0].stream, change=change, raised=1, updated=1)
    )
    assert trend.levels == (0.5, 0.25)
    assert trend.measure_bin(reduce(add, history.get_recent_bins())) == (4, 12)
    assert [*map(trend.measure_observation, RUN)] == [(1, 1), (0, 1), None, (0, 1), None]


def test_bin_stored_without_signals_merges_with_a_new_one():
    new_bin = Bin.from_observations(RUN)
    old_bin = msgpack.decode(msgpack.encode(structs.astuple(new_bin)[:6]), type=Bin)
    assert (old_bin + new_bin).calls == 10
    assert (old_bin + new_bin).get_signal_ratio("parallel_tool_calls") == (1, 3)
