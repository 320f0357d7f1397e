import logging
from contextlib import closing

import pytest
from prometheus_client import CollectorRegistry

from modeltap.config.settings import Settings
from modeltap.exporters.prometheus.monitor_metrics import MonitorMetrics
from modeltap.notifiers.log import log_finding
from modeltap.pipeline.persistent_monitor import PersistentMonitor
from modeltap.pipeline.store import Store
from modeltap.util.error_reporter import ErrorReporter
from tests.support.observations import build_observation


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path)) as store:
        yield store


def raise_finding(store, listener=log_finding):
    registry = CollectorRegistry()
    persistent_monitor = PersistentMonitor(
        Settings(), store, registry, ErrorReporter(registry), [listener]
    )
    for model_id in "a" * 30 + "bbbbb":
        persistent_monitor.export_observation(build_observation(model_id))
    return persistent_monitor


def test_a_finding_is_saved_before_it_is_logged(store):
    saved = []
    raise_finding(store, lambda _: saved.append(len(store.load_findings())))
    assert saved == [1]


def test_a_finding_that_cannot_be_saved_is_still_logged(store, caplog):
    store._db.execute("PRAGMA query_only = ON")
    raise_finding(store)
    assert "state is not being saved" in caplog.text
    assert "model_id finding" in caplog.text


def test_backlog_is_judged_without_another_call(store):
    registry, events = CollectorRegistry(), []
    settings = Settings(loaded_streams_mb=0)
    persistent_monitor = PersistentMonitor(
        settings, store, registry, ErrorReporter(registry), [events.append]
    )
    for model_id in "a" * 30 + "bbbbb":
        persistent_monitor.export_observation(build_observation(model_id))
        persistent_monitor.monitor.write_checkpoint()
    assert (registry.get_sample_value("modeltap_backlog_streams"), events) == (1, [])
    persistent_monitor.flush_batch()
    assert (registry.get_sample_value("modeltap_backlog_streams"), len(events)) == (0, 1)


def test_incident_that_opens_and_closes_within_a_backlog_is_notified(store):
    registry = CollectorRegistry()
    settings = Settings(loaded_streams_mb=0)
    persistent_monitor = PersistentMonitor(settings, store, registry, ErrorReporter(registry))
    (queue,) = persistent_monitor.open_outbox(["http://127.0.0.1:1"]).queues
    for model_id in "a" * 30 + "b" * 5 + "a" * 60:
        persistent_monitor.export_observation(build_observation(model_id))
        persistent_monitor.monitor.write_checkpoint()
    persistent_monitor.flush_batch()
    assert [finding.outcome for finding in persistent_monitor.monitor.get_findings()] == [
        "returned"
    ]
    assert [event.type for event in queue._events.values()] == ["opened", "closed"]


def test_monitor_metric_is_available_in_restricted_registry(store):
    registry = CollectorRegistry()
    registry.register(MonitorMetrics(raise_finding(store).monitor))
    only = registry.restricted_registry(["modeltap_stream_calls_total"])
    assert [sample.value for metric in only.collect() for sample in metric.samples] == [35]


def test_only_actionable_events_are_warnings(store, caplog):
    caplog.set_level(logging.INFO, "modeltap.notifiers.log")
    persistent_monitor = raise_finding(store)
    persistent_monitor.export_observation(build_observation("a", pinned_to="a"))
    levels = {record.levelname for record in caplog.records if "mitigated" in record.message}
    assert (caplog.records[0].levelname, levels) == ("WARNING", {"INFO"})
