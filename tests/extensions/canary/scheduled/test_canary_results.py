from contextlib import closing

from modeltap.pipeline.store import Store
from modeltap.records import CanaryResult
from modeltap.reporting import findings
from tests.support.application import Application
from tests.support.observations import MonitorHarness


def create_unclear_finding(store=None):
    service = Application(store=store).run(100).run(70, topics=["russian"])
    assert service.transitions == ["unclear"]
    return service


def attach_result(service, verdict, run="1", same_suite=True, canary="c"):
    now = service.get_call_time(service.calls)
    result = CanaryResult(
        canary=canary, verdict=verdict, summary="So.", time=now, run=run, same_suite=same_suite
    )
    service.monitor.attach_canary_result(service.finding.id, result)
    return service.finding


def run_until_learned(service):
    while not service.finding.outcome:
        service.run(100, topics=["russian"])
    assert service.finding.outcome == "learned"
    return service


def test_drift_result_pages_until_two_runs_are_stable(tmp_path):
    with closing(Store(tmp_path)) as store:
        service = create_unclear_finding(store)
        service.monitor.write_checkpoint()
        finding = attach_result(service, "DRIFT")
        assert (finding.pages, finding.incident) == (True, finding.id)
        service.monitor.write_checkpoint()
        service.start(store)
    assert service.finding == finding
    assert "The canary c says DRIFT. So." in findings.format_log_line(finding)

    assert not service.run(150).finding.outcome  # the original topics do not close it
    for run in "ab":
        assert attach_result(service, "STABLE", run, canary="another").proof.verdict == "DRIFT"
    for run, verdict in enumerate(["STABLE", "DRIFT", "STABLE"]):
        assert attach_result(service, verdict, str(run)).outcome is None
    assert attach_result(service, "STABLE", "2").outcome is None
    assert attach_result(service, "STABLE", "3").outcome == "returned"
    assert service.run(60).transitions[-1] == "returned"


def test_only_same_suite_verdict_resolves_unclear_cause():
    service = create_unclear_finding()
    for verdict, same_suite in ("DRIFT", False), ("STABLE", False), ("INCONCLUSIVE", True):
        assert attach_result(service, verdict, same_suite=same_suite).change.cause == "unclear"
    assert attach_result(service, "STABLE").change.cause == "traffic"
    assert attach_result(service, "DRIFT", "2").change.cause == "traffic"


def test_learned_finding_reopens_on_drift_and_can_be_accepted():
    service = run_until_learned(create_unclear_finding())
    finding = attach_result(service, "DRIFT")
    assert (finding.pages, finding.closed) == (True, None)
    assert service.accept_finding().run(100, topics=["russian"]).transitions[-2:] == [
        "provider",
        "accepted",
    ]


def test_a_stable_canary_does_not_close_a_paging_finding():
    harness = MonitorHarness().submit_responses("a" * 25 + "bbbbb")
    for run in "12":
        result = CanaryResult(
            canary="c", verdict="STABLE", summary="", time=0, run=run, same_suite=True
        )
        harness.monitor.attach_canary_result(harness.events[0].id, result)
    assert harness.model_id_transitions == ["provider", "provider"]
    assert harness.monitor.get_findings()[0].proof.run == "2"
