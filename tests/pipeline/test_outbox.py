from contextlib import closing

import pytest
from msgspec import structs
from prometheus_client import CollectorRegistry

from modeltap.config.settings import Settings
from modeltap.pipeline.outbox import outbox
from modeltap.pipeline.outbox.events import NOTICE_WINDOW_SECONDS
from modeltap.pipeline.persistent_monitor import PersistentMonitor
from modeltap.pipeline.store import Store
from modeltap.records import BoardCorroboration, CanaryResult, Change, Finding, StreamKey
from modeltap.util.error_reporter import ErrorReporter
from tests.support.observations import START, build_observation

URL = "http://127.0.0.1/s3cr3t"
SWAP = "a" * 30 + "b" * 10


class EventHarness:
    """Each method changes one finding, and returns the resulting events."""

    def __init__(self):
        self.findings, self.queue = {}, outbox.EventQueue("")

    def add_finding(self, name, kind="shape", cause="provider", model="m", raised=0):
        self.findings[name] = Finding(
            id=name,
            kind=kind,
            stream=StreamKey(service=name, model=model),
            change=Change(cause=cause, began=raised, responses=1, what="it moved"),
            raised=raised,
            updated=raised,
            incident="incident" if cause == "provider" else "",
        )
        return self.update_finding(name)

    def update_finding(self, name, **fields):
        self.findings[name] = structs.replace(self.findings[name], **fields)
        self.queue.stage_events(list(self.findings.values()), 0)
        self.queue.release_events()
        return [
            (
                event.type if event.incident else "notice",
                *event.changes,
                *filter(None, [event.outcome]),
            )
            for event in drain_queue(self.queue)
        ]


def drain_queue(queue):
    events = []
    while event := queue.get_oldest_event():
        events.append(event)
        queue.remove_event(event, is_delivered=True)
    return events


def build_proof(verdict):
    return CanaryResult(canary="c", verdict=verdict, summary="", time=0)


def test_incident_opens_once_and_closes_with_its_last_paging_finding():
    harness = EventHarness()
    assert harness.add_finding("a") == [("opened",)]
    assert harness.add_finding("b") == []
    assert harness.add_finding("c", "fingerprint") == [("updated", "fingerprint")]
    assert harness.update_finding("a", closed=1, outcome="returned") == []
    assert harness.update_finding("b", closed=2, outcome="accepted") == [("closed", "accepted")]
    assert harness.update_finding("c", closed=3, outcome="learned") == []


def test_updates_are_sent_only_for_new_evidence_and_mitigation():
    harness = EventHarness()
    harness.add_finding("a")
    harness.add_finding("b")
    assert harness.update_finding("a", pinned_to="m-1") == []
    assert harness.update_finding("b", pinned_to="m-1") == [("updated", "mitigated")]
    assert harness.update_finding("a", pinned_to="") == [("updated", "unmitigated")]
    assert harness.update_finding("a", proof=build_proof("DRIFT")) == [("updated", "canary_drift")]
    assert harness.update_finding("a", proof=build_proof("INCONCLUSIVE")) == []
    assert harness.update_finding("b", proof=build_proof("DRIFT")) == []
    board = BoardCorroboration(model="m", organisations=3, watching=5, alert=True, without_us=True)
    assert harness.update_finding("a", elsewhere=board) == [("updated", "board_alert")]


def test_incident_closes_when_its_cause_changes():
    harness = EventHarness()
    harness.add_finding("a")
    change = structs.replace(harness.findings["a"].change, cause="gateway")
    assert harness.update_finding("a", change=change, incident="") == [("closed", "reattributed")]


def test_unclear_findings_of_one_change_share_a_notice():
    harness = EventHarness()
    assert harness.add_finding("a", cause="app") == []
    assert harness.add_finding("b", cause="unclear") == [("notice",)]
    assert harness.add_finding("c", cause="unclear") == []
    assert harness.add_finding("d", cause="unclear", model="other") == [("notice",)]
    assert harness.add_finding("e", cause="unclear", raised=NOTICE_WINDOW_SECONDS) == [("notice",)]
    change = structs.replace(harness.findings["b"].change, cause="provider")
    assert harness.update_finding("b", change=change, incident="b") == [("opened",)]
    assert harness.add_finding("f", cause="unclear", raised=9 * NOTICE_WINDOW_SECONDS) == []
    assert harness.update_finding("b", closed=1, outcome="accepted") == [("closed", "accepted")]


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path)) as store:
        yield store


def start_monitor(store, response_models="", url=URL):
    """No monitor is closed, so each call after the first is a restart after a crash."""
    registry = CollectorRegistry()
    monitor = PersistentMonitor(Settings(), store, registry, ErrorReporter(registry))
    (queue,) = monitor.open_outbox([url]).queues
    for index, model_id in enumerate(response_models):
        monitor.export_observation(build_observation(model_id, time=START + index))
    return monitor, queue


def test_event_survives_a_crash_until_it_is_delivered(store):
    expected = start_monitor(store, SWAP)[1].get_oldest_event()
    assert expected.type == "opened"
    monitor, queue = start_monitor(store)
    assert drain_queue(queue) == [expected]
    monitor.close()
    assert drain_queue(start_monitor(store)[1]) == []
    assert "s3cr3t" not in str(store.load_outbox_rows())


def test_second_swap_continues_the_incident(store):
    _, queue = start_monitor(store, SWAP + "c" * 40)
    assert [event.type for event in drain_queue(queue)] == ["opened"]


def test_corrected_url_receives_the_open_incident(store):
    start_monitor(store, SWAP)
    _, queue = start_monitor(store, url=f"{URL}/corrected")
    assert [event.type for event in drain_queue(queue)] == ["opened"]
    assert len({destination for destination, *_ in store.load_outbox_rows()}) == 1


def test_event_is_deliverable_while_the_store_fails_and_is_saved_later(store):
    store._db.execute("PRAGMA query_only = ON")
    monitor, queue = start_monitor(store, SWAP)
    assert (len(queue), store.load_findings(), store.load_outbox_rows()) == (1, [], [])
    store._db.execute("PRAGMA query_only = OFF")
    monitor.close()
    assert drain_queue(start_monitor(store)[1]) == drain_queue(queue)


def test_full_queue_drops_the_oldest_event(store, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_PENDING_EVENTS", 1)
    monitor, queue = start_monitor(store, SWAP)
    monitor.monitor.accept_finding(queue.get_oldest_event().lead.id, START + 100)
    monitor.flush_batch()
    assert (queue.dropped_count, [event.type for event in drain_queue(queue)]) == (1, ["closed"])


def test_undone_accept_opens_the_incident_again(store):
    monitor, queue = start_monitor(store, SWAP)
    finding = queue.get_oldest_event().lead
    for change_finding in monitor.monitor.accept_finding, monitor.monitor.undo_accept:
        change_finding(finding.id, START + 100)
        monitor.flush_batch()
    assert [(event.type, event.incident) for event in drain_queue(queue)] == [
        (event_type, finding.incident) for event_type in ("opened", "closed", "opened")
    ]
