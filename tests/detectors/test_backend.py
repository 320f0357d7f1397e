from random import Random

from modeltap.records import MetricDelta
from modeltap.reporting.findings import format_summary
from tests.support.observations import MonitorHarness


def submit_backends(harness, hosts, **fields):
    for host in hosts:
        harness.submit_call(backend=f"host={host}" if host.strip() else "", **fields)
    return [finding.outcome or finding.change.cause for finding in harness.events]


def test_lasting_change_is_a_fingerprint_finding_that_does_not_page():
    harness = MonitorHarness()
    assert submit_backends(harness, "x" * 50 + "y" * 25) == ["provider"]
    (finding,) = harness.events
    assert (finding.kind, finding.pages) == ("fingerprint", False)
    assert finding.change.moved == (MetricDelta("backend", "host=x", "host=y"),)
    assert submit_backends(harness, "x" * 25) == ["provider", "returned"]


def test_brief_change_missing_backend_and_load_balancing_raise_nothing():
    assert submit_backends(MonitorHarness(), "x" * 50 + "y" * 20 + "x" * 50 + " " * 50) == []
    assert submit_backends(MonitorHarness(), Random(0).choices("xxxxyyz", k=1000)) == []


def test_requested_change_has_cause_app_and_is_learned():
    harness = MonitorHarness()
    submit_backends(harness, "x" * 50)
    assert submit_backends(harness, "y" * 100, requested_backend=7) == ["app", "learned"]
    assert "The application changed" in format_summary(harness.events[0])
