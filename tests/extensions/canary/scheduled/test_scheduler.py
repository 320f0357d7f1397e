"""The canary scheduler on a fake clock. Its jobs are real, and run in this process."""

from random import Random

import pytest
from msgspec import structs
from yarl import URL

from modeltap.config.settings import Settings
from modeltap.evals.archive import Archive
from modeltap.evals.records import Header, Run
from modeltap.extensions.canary.scheduled import job
from modeltap.extensions.canary.scheduled.scheduler import Canary
from modeltap.extensions.canary.scheduled.status import CanaryStatus
from tests.support import traffic
from tests.support.application import Application
from tests.support.llm import MockError, MockLlm
from tests.support.observations import DAY, MonitorHarness, build_observation

HOURS = 3600
CASES = [{"id": f"c{n}", "prompt": f"Question {n}"} for n in range(12)]


def build_responder(sentences):
    return lambda request: traffic.generate_prose(Random(request.prompt), "garden", sentences)


class Harness(MonitorHarness):
    relay_url = URL("http://127.0.0.1:1")

    def __init__(self, llm, directory):
        super().__init__()
        self.llm, self.directory, self.job_purposes, self.should_crash = llm, directory, [], False
        self.now = (self.now // DAY + 1) * DAY
        llm.answer = build_responder(2)
        self.path = llm.write_suite(directory / "desk", CASES)
        self.restart_canary()

    def restart_canary(self, **settings):
        settings = Settings(state_dir=self.directory, **settings)
        self.canary = Canary(self.path, settings, self.monitor, self, lambda: self.now)
        return self

    def run(self, request):
        self.job_purposes.append(request.purpose)
        self.last_request = request
        if self.should_crash:
            raise SystemExit
        return job.execute_job(request)

    def advance_clock(self, seconds=1):
        self.now += seconds
        self.canary.poll_schedule()
        return CanaryStatus.from_canary(self.canary, self.now)

    def observe_models(self, ids, services=("shop",), **stream):
        stream = {"upstream": URL(self.llm.url).authority} | stream
        for model_id in ids:
            self.now += 1
            for service in services:
                observed = build_observation(model_id, time=self.now)
                key = structs.replace(observed.stream, service=service, **stream)
                self.monitor.process_observation(structs.replace(observed, stream=key))
        return self

    @property
    def results(self):
        return [finding.proof for finding in self.monitor.get_findings()]


@pytest.fixture
def harness(tmp_path):
    with MockLlm() as llm:
        yield Harness(llm, tmp_path)


def test_a_drift_is_confirmed_and_is_never_the_baseline_until_accepted(harness):
    baseline = harness.advance_clock().baseline
    assert harness.advance_clock(5 * HOURS).state == "waiting"
    assert harness.advance_clock(HOURS).state == "stable"
    harness.llm.answer = build_responder(12)
    assert harness.advance_clock(6 * HOURS).state == "inconclusive"
    assert harness.advance_clock().state == "drift"
    status = harness.restart_canary().advance_clock(6 * HOURS)
    assert (status.state, status.baseline, len(harness.job_purposes)) == ("drift", baseline, 5)
    assert harness.canary.accept_latest_run()
    assert harness.advance_clock(6 * HOURS).state == "stable"


def test_forty_findings_trigger_one_run_and_accepting_moves_the_baseline(harness):
    harness.advance_clock()
    good = harness.advance_clock(6 * HOURS).proof.run
    services = [f"service-{n}" for n in range(40)]
    harness.observe_models("a" * 25, services).llm.answer = build_responder(12)
    harness.observe_models("bbbbb", services[:30]).advance_clock()
    harness.observe_models("bbbbb", services).advance_clock(HOURS)
    assert harness.job_purposes == ["schedule", "schedule", "finding"]
    (result,) = set(harness.results)
    assert (len(harness.results), result.verdict, result.against) == (40, "DRIFT", good)

    first, *others = harness.monitor.get_findings()
    harness.monitor.accept_finding(first.id, harness.now)
    assert harness.advance_clock().state == "drift"
    for finding in others:
        harness.monitor.accept_finding(finding.id, harness.now)
    assert harness.advance_clock().baseline == result.run


def test_findings_on_another_model_or_upstream_start_no_run(harness):
    harness.advance_clock()
    harness.observe_models("a" * 25 + "bbbbb", model="other").observe_models(
        "a" * 25 + "bbbbb", upstream="elsewhere"
    ).advance_clock()
    assert (harness.job_purposes, harness.results) == (["schedule"], [None, None])


def test_run_during_incident_does_not_become_baseline(harness):
    assert harness.observe_models("a" * 25 + "bbbbb").advance_clock().baseline == ""
    assert (harness.results[0].verdict, harness.job_purposes) == ("INCONCLUSIVE", ["schedule"])
    assert harness.observe_models("a" * 250).advance_clock().baseline


def test_a_baseline_made_after_the_change_began_is_dropped(harness):
    harness.observe_models("a" * 25)
    harness.now += 100
    assert harness.advance_clock().baseline
    harness.now -= 50  # a hub may receive observations late
    assert harness.observe_models("bbbbb").advance_clock(100).baseline == ""


def test_unclear_finding_is_resolved_by_run(harness):
    service = Application()
    harness.monitor, harness.now = service.monitor, service.get_call_time(0)
    harness.restart_canary().advance_clock()
    key = {"upstream": URL(harness.llm.url).authority}
    observe = service.monitor.process_observation
    service.monitor.process_observation = lambda observed: observe(
        structs.replace(observed, stream=structs.replace(observed.stream, **key))
    )
    service.run(100).run(70, topics=["russian"])
    harness.llm.answer = build_responder(12)
    harness.advance_clock(170 * 60)
    assert service.transitions == ["unclear", "provider"]
    harness.llm.answer = build_responder(2)
    harness.advance_clock(6 * HOURS)
    assert harness.advance_clock().state == "stable"
    assert service.transitions[-1] == "returned"


def test_an_edited_suite_moves_the_baseline_only_if_the_rest_is_stable(harness):
    first = harness.advance_clock().baseline
    harness.llm.write_suite(harness.path.parent, [*CASES, {"id": "new", "prompt": "And?"}])
    second = harness.advance_clock(6 * HOURS).baseline
    harness.llm.write_suite(harness.path.parent, CASES)
    harness.llm.answer = build_responder(12)
    assert first != second == harness.advance_clock(6 * HOURS).baseline


def test_budget_reserves_a_finding_run_and_persists_across_crash(harness):
    harness.restart_canary(canary_daily_calls=45, canary_every_hours=1).advance_clock()
    harness.should_crash = True
    with pytest.raises(SystemExit):
        harness.advance_clock(HOURS)
    harness.should_crash = False
    status = harness.restart_canary(canary_daily_calls=45, canary_every_hours=1).advance_clock(
        2 * HOURS
    )
    assert (status.budget_used, status.state) == ((12 + 18) / 45, "stale")
    assert "budget" in status.problem
    harness.observe_models("a" * 25 + "bbbbb").advance_clock()
    assert harness.job_purposes == ["schedule", "schedule", "finding"]
    assert harness.advance_clock(DAY).budget_used == 12 / 45


def test_failed_calls_count_as_missed_run_and_attach_no_result(harness):
    harness.advance_clock()
    harness.observe_models("a" * 25 + "bbbbb").llm.answer = MockError(401, "a secret prompt")
    status = harness.advance_clock()
    assert "unauthorized" in status.problem
    assert "secret" not in status.problem
    assert (harness.advance_clock(200).state, harness.results, len(harness.job_purposes)) == (
        "waiting",
        [None],
        2,
    )
    assert harness.advance_clock(8 * HOURS).state == "stale"
    harness.llm.answer = build_responder(2)
    assert (harness.advance_clock(600).state, harness.results[0].verdict) == ("stable", "STABLE")


def test_corrupt_state_does_not_reset_budget(harness):
    harness.advance_clock()
    (harness.directory / "canaries/desk/state.json").write_text("{")
    assert harness.restart_canary().advance_clock().budget_used == 1
    assert len(harness.job_purposes) == 1


@pytest.mark.parametrize(
    ("suite", "problem"),
    [
        ({"endpoint": "http://localhost:1/v1"}, "is this modeltap"),
        ({"key_env": "A_KEY_THAT_IS_NOT_SET"}, "set A_KEY_THAT_IS_NOT_SET"),
        ({"modle": "m"}, "modle"),
    ],
)
def test_invalid_suite_reports_error_and_reloads_when_fixed(harness, caplog, suite, problem):
    harness.llm.write_suite(harness.path.parent, CASES, **suite)
    assert problem in harness.advance_clock().problem
    assert (harness.advance_clock(2 * HOURS).state, harness.job_purposes, len(caplog.records)) == (
        "stale",
        [],
        1,
    )
    harness.llm.write_suite(harness.path.parent, CASES)
    assert harness.advance_clock().baseline


def test_old_runs_are_pruned_unless_they_are_still_needed(harness, monkeypatch):
    monkeypatch.setattr(job, "RETAINED_RUN_COUNT", 1)
    baseline = harness.advance_clock().baseline
    harness.llm.answer = build_responder(12)
    with Archive(harness.canary.archive) as archive:
        archive.create_run(Run(header=Header(id="by hand")))
        runs = [harness.advance_clock(6 * HOURS).proof.run for _ in range(3)]
        assert [run.id for run in archive.list_runs()] == [baseline, "by hand", *runs[1:]]
        harness.observe_models("a" * 25 + "bbbbb").advance_clock()
        (cited,) = harness.results
        harness.monitor.accept_finding(harness.monitor.get_findings()[0].id, harness.now)
        harness.advance_clock(6 * HOURS)
        assert baseline == cited.against in archive.list_run_ids()


def test_incomplete_run_is_inconclusive(harness):
    harness.advance_clock()
    harness.llm.script = [MockError(400)] * 3
    request = structs.replace(
        harness.last_request,
        reference_ids=[harness.canary.scheduler_state.drift_state.baseline.run],
    )
    (compared,) = job.execute_job(request).comparisons.values()
    assert compared.proof.verdict == "INCONCLUSIVE"


def test_clock_rollback_does_not_reset_budget(harness):
    used = harness.advance_clock().budget_used
    assert harness.advance_clock(-DAY).budget_used == used > 0


def test_money_budget_requires_prices(harness):
    assert "needs `prices`" in harness.restart_canary(canary_daily_money=1).advance_clock().problem
    assert not harness.job_purposes
