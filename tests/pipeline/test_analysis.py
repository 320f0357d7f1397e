"""When analysis fails, calls succeed and a counter records the reason."""

import threading
from unittest.mock import Mock

import pytest

from modeltap import dialects
from modeltap.features import FeatureExtractor
from modeltap.pipeline import analysis
from modeltap.pipeline.analysis import Analyzer
from modeltap.records import Call, Server
from tests.support.calls import build_chat_request, build_chat_response
from tests.support.wire import TIMEOUT_SECONDS


@pytest.fixture(autouse=True)
def default_response(upstream):
    upstream.answer = build_chat_response()


async def test_a_full_queue_drops_copies_and_recovers(sidecar, monkeypatch):
    release, parse_exchange = threading.Event(), dialects.parse_exchange
    monkeypatch.setattr(
        dialects,
        "parse_exchange",
        lambda exchange: release.wait(TIMEOUT_SECONDS) and parse_exchange(exchange),
    )
    monkeypatch.setattr(analysis, "MAX_QUEUED_BYTES", 3.5 * analysis.EXCHANGE_OVERHEAD)
    await sidecar.repeat_request(build_chat_request(), 10)
    assert await sidecar.wait_for_metric("modeltap_unanalysed_total", 7, reason="queue_full") == 7
    release.set()
    await sidecar.wait_for_metric("modeltap_requests_total", 3)
    await sidecar.repeat_request(build_chat_request(), 1)
    assert await sidecar.wait_for_metric("modeltap_requests_total", 4) == 4


@pytest.mark.parametrize(
    "step",
    [
        "dialects.parse_exchange",
        "features.FeatureExtractor.extract_observations",
        "exporters.spans.component.parse_traceparent",
        "pipeline.monitor.Monitor.process_observation",
    ],
)
async def test_a_failing_step_is_counted_and_logged_once(sidecar, monkeypatch, caplog, step):
    def raise_error(*_):
        raise ValueError("SECRET")

    monkeypatch.setattr(f"modeltap.{step}", raise_error)
    await sidecar.repeat_request(build_chat_request(), 3)
    assert (
        await sidecar.wait_for_metric("modeltap_unanalysed_total", 3, reason="internal_error") == 3
    )
    assert caplog.text.count("analysis failed") == 1
    assert "SECRET" not in caplog.text


async def test_analysis_error_does_not_affect_other_calls_in_group(sidecar, monkeypatch):
    extract_observations = FeatureExtractor.extract_observations

    def fail_on_one(self, calls):
        assert all(call.prompt.model != "odd" for call in calls)
        return extract_observations(self, calls)

    monkeypatch.setattr(FeatureExtractor, "extract_observations", fail_on_one)
    await sidecar.repeat_request(build_chat_request(model="odd"), 1)
    await sidecar.repeat_request(build_chat_request(), calls := analysis.GROUP_CALLS + 1)
    assert await sidecar.wait_for_metric("modeltap_requests_total", calls) == calls
    assert await sidecar.wait_for_metric("modeltap_unanalysed_total", reason="internal_error") == 1


async def test_a_full_disk_stops_neither_traffic_nor_analysis(sidecar, monkeypatch, caplog):
    def raise_error(*_, **__):
        raise OSError("the disk is full")

    monkeypatch.setattr("modeltap.pipeline.monitor.Monitor.write_checkpoint", raise_error)
    monkeypatch.setattr(
        "modeltap.pipeline.monitor.Monitor.is_checkpoint_due",
        property(lambda _: True),
        raising=False,
    )
    await sidecar.wait_for_metric("modeltap_checkpoint_failures_total", 2)
    await sidecar.repeat_request(build_chat_request(), 1)
    assert await sidecar.wait_for_metric("modeltap_requests_total") == 1
    assert caplog.text.count("the disk is full") == 1


async def test_stream_over_max_streams_is_counted(start_sidecar, upstream):
    sidecar = await start_sidecar(upstream.url, max_streams=1)
    await sidecar.repeat_request(build_chat_request(), 25)
    await sidecar.repeat_request(build_chat_request(model="newcomer"), 1)
    assert (
        await sidecar.wait_for_metric("modeltap_unanalysed_total", reason="too_many_streams") == 1
    )


async def test_with_analysis_off_only_the_relay_and_health_remain(
    start_sidecar, upstream, state_dir
):
    sidecar = await start_sidecar(upstream.url, analysis=False, hub=upstream.url)
    await sidecar.repeat_request(build_chat_request(), 2)
    assert [
        (await sidecar.request_admin(f"GET {path}")).status for path in ("/healthz", "/readyz")
    ] == [200] * 2
    assert await sidecar.get_samples("modeltap_open_calls")
    await sidecar.stop()
    assert len(upstream.requests) == 2
    assert not state_dir.exists()


@pytest.mark.parametrize(
    ("arrival_counts", "expected_intervals"),
    [([], 1), ([1, 1], 3), ([1] * 20, 8), ([20, 20, 20], 2)],
)
def test_a_batch_waits_while_calls_keep_arriving(monkeypatch, arrival_counts, expected_intervals):
    analyzer = Analyzer(Mock(**{"extract_pairs.return_value": []}), [], Mock(), Mock())
    analyzer.close()
    counts = iter(arrival_counts)

    def submit_calls(timeout):
        for _ in range(next(counts, 0)):
            analyzer.submit(Call(server=Server("provider", "example.com", 443), time=0))

    monkeypatch.setattr(analyzer._stopping, "wait", wait := Mock(side_effect=submit_calls))
    analyzer._wait_for_batch()
    assert wait.call_count == expected_intervals
