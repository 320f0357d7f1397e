"""Detection continues on the state that the first release left after `kill -9`."""

import pytest
from msgspec import json

from tests.formats.product import open_monitor
from tests.formats.sample_files import copy_sample, execute_sql
from tests.formats.traffic import SAMPLE_END_TIME, generate_calls

STORED_CALL_COUNTS = {"stable": 820, "changed": 180, "router": 80}  # includes the journal
SWAP_CALL_COUNT = 40  # too few to learn a new baseline


@pytest.fixture
def database_path(state_dir):
    return copy_sample("state", state_dir, "1-full")


@pytest.fixture
def stored_findings(database_path):
    """The kind of each finding, by ID. All are open."""
    rows = execute_sql(database_path, "SELECT id, finding FROM findings")
    kinds = {row["id"]: json.decode(row["finding"])["kind"] for row in rows}
    assert sorted(kinds.values()) == ["fingerprint", "model_id", "service", "shape"]
    return kinds


def get_open_findings(monitor):
    return {
        finding.id: finding.kind for finding in monitor.get_findings() if finding.closed is None
    }


async def test_service_restores_findings_and_replays_journal(
    database_path, stored_findings, start_sidecar, upstream
):
    assert execute_sql(database_path, "SELECT * FROM journal")
    service = await start_sidecar(upstream.url)
    findings = (await service.request_admin("GET /api/findings")).json()
    assert {finding["id"]: finding["kind"] for finding in findings} == stored_findings
    assert {finding["status"] for finding in findings} == {"open"}
    streams = (await service.request_admin("GET /api/streams")).json()
    assert {stream["route"]: stream["calls"] for stream in streams} == STORED_CALL_COUNTS


def test_unchanged_traffic_raises_nothing(database_path, stored_findings):
    key_query = "SELECT watcher FROM snapshots ORDER BY watcher"
    stored_keys = execute_sql(database_path, key_query)
    with open_monitor(database_path.parent) as (monitor, submit_calls, events):
        for route in STORED_CALL_COUNTS:
            changes = {"swapped": route == "changed", "changed_metadata": route == "changed"}
            submit_calls(generate_calls(route, 200, start_time=SAMPLE_END_TIME, **changes))
        assert events == []
        assert get_open_findings(monitor) == stored_findings
    # The keys contain class names. A different key would leave a stale duplicate of each snapshot.
    assert execute_sql(database_path, key_query) == stored_keys
    assert execute_sql(database_path, "SELECT * FROM unreadable") == []


def detect_swap(state_directory):
    with open_monitor(state_directory) as (_, submit_calls, events):
        submit_calls(
            generate_calls("stable", SWAP_CALL_COUNT, start_time=SAMPLE_END_TIME, swapped=True)
        )
    return [(finding.kind, finding.change.cause) for finding in events]


def test_swap_after_upgrade_is_detected_from_stored_baseline(database_path, tmp_path):
    assert detect_swap(database_path.parent) == [("shape", "provider")]
    assert detect_swap(tmp_path / "empty") == []


@pytest.mark.parametrize("route", ["stable", "router"])
def test_repointing_after_upgrade_pages(database_path, route):
    calls = generate_calls(route, 5, start_time=SAMPLE_END_TIME)
    with open_monitor(database_path.parent) as (_, submit_calls, events):
        submit_calls(call | {"model_id": "m-3"} for call in calls)
    assert [(finding.kind, finding.pages) for finding in events] == [("model_id", True)]


def test_rollback_closes_stored_findings(database_path, stored_findings):
    """Each detector needs its state from before the change to recognise the rollback."""
    with open_monitor(database_path.parent) as (_, submit_calls, events):
        submit_calls(generate_calls("changed", 300, start_time=SAMPLE_END_TIME))
    outcomes = {finding.id: finding.outcome for finding in events}
    assert outcomes == dict.fromkeys(stored_findings, "returned")


def test_stored_findings_can_be_accepted(database_path, stored_findings):
    with open_monitor(database_path.parent) as (monitor, _, _):
        for finding_id in stored_findings:
            assert monitor.accept_finding(finding_id, SAMPLE_END_TIME).outcome == "accepted"


def test_open_conversations_raise_nothing(database_path):
    """The first release's links between turns are dropped, so each next turn starts a new row."""
    calls = generate_calls("stable", 100, start_time=SAMPLE_END_TIME)
    with open_monitor(database_path.parent) as (monitor, submit_calls, events):
        submit_calls(call | {"history_digest": index} for index, call in enumerate(calls, 1))
        statuses = monitor.get_stream_statuses(SAMPLE_END_TIME)
    assert events == []
    assert {status.stream.route: status.calls for status in statuses}["stable"] == 920
