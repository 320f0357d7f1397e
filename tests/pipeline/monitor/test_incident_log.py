"""The incident record, and undoing an accept."""

from contextlib import closing

import pytest

from modeltap.pipeline.monitor import finding_repository, incident_log, undo_log
from modeltap.pipeline.store import Store
from modeltap.records.errors import ConflictError
from modeltap.records.incident import TimelineEntry
from tests.support.observations import DAY, MonitorHarness

BASELINE, SWAP = "a" * 30, "b" * 10


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path)) as store:
        yield store


@pytest.fixture
def harness(store):
    return MonitorHarness(store=store).submit_responses(BASELINE + SWAP)


def restart_monitor(harness, store):
    harness.monitor.write_checkpoint()
    harness.start(store=store)


def list_actions(harness, incident_id):
    return [e.action for e in harness.monitor.incidents.get_incident(incident_id).record.timeline]


def add_entry(harness, incident_id, action, **fields):
    entry = TimelineEntry(time=harness.now, action=action, **fields)
    return harness.monitor.incidents.add_entry(incident_id, entry)


def test_incident_on_two_streams_opens_and_closes_once(harness):
    harness.submit_responses(BASELINE + SWAP, route="other")
    [incident] = harness.monitor.incidents.list_incidents()
    assert len(incident.findings) == 2
    harness.submit_responses(BASELINE)
    assert list_actions(harness, incident.record.id) == ["opened"]
    harness.monitor.accept_finding(incident.findings[1].id, harness.now)
    assert list_actions(harness, incident.record.id) == ["opened", "accepted", "closed"]
    assert harness.monitor.incidents.get_incident(incident.record.id).record.outcome == "accepted"


def test_second_change_does_not_close_the_incident(harness):
    harness.submit_responses("c" * 30)
    [incident] = harness.monitor.incidents.list_incidents()
    assert list_actions(harness, incident.record.id) == ["opened"]


def test_pin_is_recorded_when_it_takes_effect_and_when_it_ends(harness):
    incident_id = harness.events[0].incident
    harness.submit_responses("aaa", pinned_to="a").submit_responses("b" * 30)
    assert list_actions(harness, incident_id) == ["opened", "mitigated", "unmitigated"]


def test_closed_incident_is_read_from_the_store(harness, store, monkeypatch):
    monkeypatch.setattr(finding_repository, "MAX_CLOSED_FINDINGS", 1)
    monkeypatch.setattr(incident_log, "MAX_CLOSED_INCIDENTS", 1)
    incident_id = harness.events[0].incident
    harness.submit_responses(BASELINE).monitor.write_checkpoint()
    harness.submit_responses(BASELINE + SWAP + BASELINE, model="other")
    add_entry(harness, incident_id, "noted", text="ticket 7")
    restart_monitor(harness, store)
    assert incident_id not in {finding.id for finding in harness.monitor.get_findings()}
    assert len(harness.monitor.incidents.list_incidents()) == 1
    assert harness.monitor.incidents.get_incident(incident_id).lead.outcome == "returned"
    assert list_actions(harness, incident_id) == ["opened", "closed", "noted"]


def test_findings_without_a_stored_record_get_one(harness, store):
    harness.submit_responses(BASELINE).monitor.write_checkpoint()
    expected = harness.monitor.incidents.list_incidents()
    with store.transaction():
        store.put_incident(expected[0].record.id, b"unreadable")
    harness.start(store=store)
    assert harness.monitor.incidents.list_incidents() == expected


def test_timeline_is_bounded_and_keeps_its_notes(harness, monkeypatch):
    monkeypatch.setattr(incident_log, "MAX_NOTES", 2)
    monkeypatch.setattr(incident_log, "MAX_TIMELINE_ENTRIES", 4)
    incident_id = harness.events[0].incident
    for action in "noted", "pinned", "noted", "pinned", "unpinned":
        add_entry(harness, incident_id, action)
    assert list_actions(harness, incident_id) == ["opened", "noted", "noted", "unpinned"]
    with pytest.raises(ConflictError, match="2 notes"):
        add_entry(harness, incident_id, "noted")


def test_undo_restores_the_baseline_across_restarts(harness, store):
    finding = harness.events[0]
    add_entry(harness, finding.incident, "acknowledged")
    harness.accept_latest_finding()
    restart_monitor(harness.submit_responses(SWAP), store)
    assert harness.monitor.undo_accept(finding.id, harness.now).closed is None
    assert not harness.monitor.incidents.get_incident(finding.incident).record.acknowledgement
    restart_monitor(harness, store)
    assert not store.load_undo_index()
    harness.submit_responses(BASELINE)
    assert harness.model_id_transitions == ["provider", "accepted", "provider", "returned"]
    assert list_actions(harness, finding.incident)[2:] == [
        *("accepted", "closed", "accept_undone", "reopened", "closed")
    ]


def test_undo_is_refused_while_a_later_finding_is_open(harness):
    finding = harness.accept_latest_finding()
    harness.submit_responses("b" * 30 + "c" * 10)
    with pytest.raises(ConflictError, match=harness.events[-1].id):
        harness.monitor.undo_accept(finding.id, harness.now)


def test_previous_baseline_is_deleted_after_the_retention_period(harness, store):
    finding = harness.accept_latest_finding()
    restart_monitor(harness, store)
    assert harness.monitor.get_undo_deadline(finding.id, harness.now) == harness.now + 7 * DAY
    harness.now += 7 * DAY
    with pytest.raises(ConflictError, match="no longer held"):
        harness.monitor.undo_accept(finding.id, harness.now)
    harness.submit_responses("b").monitor.write_checkpoint()
    assert not store.load_undo_index()


def test_size_limit_deletes_the_oldest_baseline(harness, store, monkeypatch):
    harness.accept_latest_finding()
    harness.monitor.write_checkpoint()
    monkeypatch.setattr(undo_log, "MAX_TOTAL_BYTES", 1.5 * store.load_undo_index()[0][2])
    latest = harness.submit_responses(BASELINE + SWAP, route="other").accept_latest_finding()
    harness.monitor.write_checkpoint()
    assert [row[0] for row in store.load_undo_index()] == [latest.id]


def test_finding_has_its_share_of_calls_and_request_ids_of_affected_ones():
    harness = MonitorHarness().submit_responses("a" * 200)
    for index, model_id in enumerate("baa" * 100):
        harness.submit_call(model_id, request_id=f"{model_id}-{index}")
    [finding] = harness.monitor.get_findings()
    assert [request_id[0] for request_id in finding.request_ids] == ["b"] * 5
    assert finding.change.responses / finding.stream_calls == pytest.approx(1 / 3, abs=0.02)
