"""Decides when each suite runs, and applies the results."""

import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from yarl import URL

from modeltap.config.settings import Settings
from modeltap.evals import suite as suites
from modeltap.evals.budget import DEFAULT_MONEY_LIMIT
from modeltap.evals.client import read_api_key
from modeltap.evals.jobs import JobLauncher, is_relay_address
from modeltap.evals.records import Cost
from modeltap.evals.state_file import save_state
from modeltap.evals.suite import Suite
from modeltap.extensions.canary.scheduled import state
from modeltap.extensions.canary.scheduled.daily_budget import build_run_limits
from modeltap.extensions.canary.scheduled.drift_state import DriftState, RunRecord
from modeltap.extensions.canary.scheduled.finding_selector import FindingSelector
from modeltap.extensions.canary.scheduled.job_messages import JobReport, JobRequest
from modeltap.extensions.canary.scheduled.state import SchedulerState
from modeltap.pipeline.monitor import Monitor
from modeltap.records import CanaryResult, Finding
from modeltap.records.errors import InputError
from modeltap.util.error_reporter import format_error_location
from modeltap.util.schedule import Schedule
from modeltap.util.text import escape_unprintable

log = logging.getLogger(__name__)

POLL_SECONDS = 1
RECHECK_SECONDS = 10  # after a poll that failed
MIN_FINDING_RUN_INTERVAL_SECONDS = 600
NO_BASELINE_SUMMARY = "It has no good run from before the change began."


class Canary:
    """Only one thread calls `poll_schedule`. Any thread may read or `accept_latest_run`."""

    def __init__(
        self,
        path: Path,
        settings: Settings,
        monitor: Monitor,
        launcher: JobLauncher[JobReport],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.path, self.name = path.absolute(), get_canary_name(path)
        self.archive = settings.state_dir.absolute() / "canaries" / self.name / "archive.db"
        self.pins_path = settings.get_pins_path().absolute()
        self.interval_seconds = settings.canary_every_hours * 3600
        self.daily_limit = Cost(
            settings.canary_daily_calls, settings.canary_daily_tokens, settings.canary_daily_money
        )
        self.scheduler_state = SchedulerState(schedule=Schedule(since=clock()))
        self.suite: Suite | None = None  # the last version that loaded
        self.blocking_error = ""  # why no run can start
        self.running = self.has_findings = False
        self.runs = Counter[str]()  # by verdict, since startup
        self._monitor, self._launcher, self._clock = monitor, launcher, clock
        self._phrases, self._state_path = settings.phrases, self.archive.with_name("state.json")
        self._suite_signature: tuple[int, ...] = ()
        self._lock, self._state_loaded = threading.Lock(), False

    def poll_schedule(self) -> None:
        """Apply findings and execute a run if one is due. Blocks until the run ends."""
        try:
            self._run_if_due(self._clock())
            self.blocking_error = ""
        except Exception as error:
            is_expected = isinstance(error, InputError | OSError)
            blocking_error = str(error) if is_expected else format_error_location(error)
            if blocking_error != self.blocking_error:
                log.error("canary %s cannot run: %s", self.name, escape_unprintable(blocking_error))
            self.blocking_error = blocking_error

    def accept_latest_run(self) -> bool:
        """Make the last complete run the baseline, if there is one."""
        with self._lock:
            if accepted := self.scheduler_state.drift_state.latest is not None:
                self._update_drift_state(
                    self.scheduler_state.drift_state.accept_latest(0), "it was accepted"
                )
            return accepted

    def _run_if_due(self, now: float) -> None:
        with self._lock:
            if not self._state_loaded:
                self.scheduler_state = state.load(self._state_path, self.daily_limit, now)
                save_state(self.scheduler_state, self._state_path)
                self._state_loaded = True
        suite = self._load_suite()
        findings = FindingSelector(self._monitor.get_findings(), suite, now)
        self.has_findings = findings.has_open_findings
        with self._lock:
            self._apply_findings(findings)
        waiting = [
            f
            for f in findings.all
            if not f.proof and not self._attach_known_result(f, findings, now)
        ]
        current = self.scheduler_state
        if now < current.schedule.get_earliest_attempt(self.interval_seconds):
            return
        interval_elapsed = (
            now >= current.last_finding_run_time + MIN_FINDING_RUN_INTERVAL_SECONDS
            or current.schedule.failures
        )
        if waiting and interval_elapsed:
            self._run_job(suite, findings, "finding", now)
        elif now >= current.schedule.get_due_time(
            self.interval_seconds
        ) or self._needs_immediate_run(findings):
            self._run_job(suite, findings, "schedule", now)

    def _needs_immediate_run(self, findings: FindingSelector) -> bool:
        drift_state = self.scheduler_state.drift_state
        return drift_state.needs_confirmation or not (
            drift_state.baseline or findings.has_open_findings
        )

    def _load_suite(self) -> Suite:
        file_status = self.path.stat()
        signature = file_status.st_ino, file_status.st_ctime_ns, file_status.st_size
        if not self.suite or signature != self._suite_signature:
            self.suite, self._suite_signature = suites.load(self.path), signature
        if is_relay_address(self.suite.endpoint, self._launcher.relay_url):
            raise InputError(
                f"the endpoint in {self.path} is this modeltap: use the provider's URL"
            )
        if self.daily_limit.money != DEFAULT_MONEY_LIMIT and not self.suite.prices:
            raise InputError(f"`canary_daily_money` needs `prices` in {self.path}")
        return self.suite

    def _apply_findings(self, findings: FindingSelector) -> None:
        """Discard runs made since an open incident began, or rebase on an accepted one."""
        drift_state = self.scheduler_state.drift_state
        if findings.paging:
            began = min(finding.change.began for finding in findings.paging)
            self._update_drift_state(
                drift_state.discard_runs_after(began), "it was made after a change began"
            )
        elif newly_accepted := [
            f
            for f in findings.accepted
            if (f.closed or 0) > self.scheduler_state.last_accepted_time
        ]:
            last = max(newly_accepted, key=lambda finding: finding.closed or 0)
            drift_state = drift_state.accept_latest(
                min(finding.raised for finding in newly_accepted)
            )
            self._update_drift_state(
                drift_state, f"finding {last.id} was accepted", last_accepted_time=last.closed
            )

    def _attach_known_result(self, finding: Finding, findings: FindingSelector, now: float) -> bool:
        """Attach a result that needs no new run. Return whether there was one."""
        result = findings.find_shared_result(finding)
        if not (
            result or self.scheduler_state.drift_state.find_good_run_before(finding.change.began)
        ):
            result = self._build_no_baseline_result(now)
        if result:
            self._monitor.attach_canary_result(finding.id, result)
        return result is not None

    def _build_no_baseline_result(self, now: float) -> CanaryResult:
        return CanaryResult(
            canary=self.name, verdict="INCONCLUSIVE", summary=NO_BASELINE_SUMMARY, time=now
        )

    def _run_job(self, suite: Suite, findings: FindingSelector, purpose: str, now: float) -> None:
        read_api_key(suite.key_env)
        with self._lock:
            current, drift_state = self.scheduler_state, self.scheduler_state.drift_state
            budget = current.budget.advance_to(now)
            reserve_finding_run = purpose == "schedule" and not drift_state.needs_confirmation
            if not (
                granted := budget.compute_grant(
                    suite, self.daily_limit, reserve_finding_run=reserve_finding_run
                )
            ):
                raise InputError("the remaining daily budget is insufficient for another run")
            self._update_state(
                budget=budget.add_cost(granted),
                schedule=current.schedule.record_attempt(now),
                last_finding_run_time=now
                if purpose == "finding"
                else current.last_finding_run_time,
            )
        reference_runs = {
            f.id: record
            for f in findings.all
            if (record := drift_state.find_good_run_before(f.change.began))
        }
        request = JobRequest(
            canary=self.name,
            suite=replace(suite, limits=build_run_limits(granted, suite)),
            archive=str(self.archive),
            purpose=purpose,
            reference_ids=sorted(
                {record.run for record in (*drift_state.good[:1], *reference_runs.values())}
            ),
            retained_ids=self._list_retained_runs(drift_state),
            phrases=self._phrases,
        )
        self.running = True
        try:
            report = self._launcher.run(request)
        finally:
            self.running = False
        for finding_id, record in reference_runs.items():
            # After an incomplete run, only a DRIFT verdict is attached to the finding.
            if not (comparison := report.comparisons.get(record.run)):
                if not report.problem:
                    self._monitor.attach_canary_result(
                        finding_id, self._build_no_baseline_result(now)
                    )
            elif not report.problem or comparison.proof.verdict == "DRIFT":
                self._monitor.attach_canary_result(finding_id, comparison.proof)
        has_open_findings = FindingSelector(
            self._monitor.get_findings(), suite, now
        ).has_open_findings
        with self._lock:
            self._apply_report(
                report,
                granted,
                drift_state,
                RunRecord(report.run, now, self._clock()),
                has_open_findings,
            )

    def _list_retained_runs(self, drift_state: DriftState) -> list[str]:
        results = [drift_state.proof, *(finding.proof for finding in self._monitor.get_findings())]
        cited = {run for result in results if result for run in (result.run, result.against)}
        return sorted(
            cited | {record.run for record in (*drift_state.good, drift_state.latest) if record}
        )

    def _apply_report(
        self,
        report: JobReport,
        granted: Cost,
        previous: DriftState,
        run: RunRecord,
        has_open_findings: bool,
    ) -> None:
        budget, drift_state = self.scheduler_state.budget, self.scheduler_state.drift_state
        if report.spent:
            budget = budget.add_cost(report.spent - granted)  # refund the unused grant
        if report.problem:
            self.runs["failed"] += 1
            log.warning("canary %s missed a run: %s", self.name, escape_unprintable(report.problem))
            self._update_state(budget=budget, problem=report.problem)
            return
        comparison = report.comparisons.get(previous.baseline.run) if previous.baseline else None
        self.runs[comparison.proof.verdict if comparison else "uncompared"] += 1
        outcome = (
            f"{comparison.proof.verdict}. {comparison.proof.summary}" if comparison else "complete"
        )
        level = logging.WARNING if outcome.startswith("DRIFT") else logging.INFO
        log.log(level, "canary %s, run %s: %s", self.name, run.run, outcome)
        if (
            drift_state.baseline == previous.baseline
        ):  # differs if a run was accepted during the job
            drift_state = drift_state.apply_run(
                run, comparison, has_open_findings=has_open_findings
            )
        self._update_drift_state(
            drift_state,
            "the suite has changed" if comparison else "it had none",
            budget=replace(budget, last_run_cost=report.spent),
            schedule=self.scheduler_state.schedule.record_success(run.finished),
            problem="",
        )

    def _update_drift_state(self, drift_state: DriftState, reason: str, **changes: Any) -> None:
        previous = self.scheduler_state.drift_state.baseline
        self._update_state(drift_state=drift_state, **changes)
        if drift_state.baseline != previous:
            action = f"takes run {drift_state.baseline.run} as" if drift_state.baseline else "drops"
            log.info("canary %s %s its baseline: %s", self.name, action, reason)

    def _update_state(self, **changes: Any) -> None:
        """Persist before applying, so that a run does not start if its charge cannot be saved."""
        if (changed := replace(self.scheduler_state, **changes)) != self.scheduler_state:
            save_state(changed, self._state_path)
            self.scheduler_state = changed


class CanaryScheduler:
    """Polls all canaries on one thread, so at most one job subprocess runs at a time."""

    def __init__(self, settings: Settings, monitor: Monitor, relay_url: URL) -> None:
        self._launcher = JobLauncher(f"{__package__}.job", JobReport, relay_url, settings.ca_file)
        self._stopping = threading.Event()
        self.canaries = [
            Canary(path, settings, monitor, self._launcher) for path in settings.canaries
        ]
        for name, count in Counter(canary.name for canary in self.canaries).items():
            if count > 1:
                raise InputError(f"two canaries are named {name!r}: rename the file of one")
        self._thread = threading.Thread(target=self._run_loop, name="canaries", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._launcher.close()
        self._thread.join()

    def _run_loop(self) -> None:
        next_poll_times = dict.fromkeys(self.canaries, 0.0)
        while not self._stopping.is_set():
            for canary, due in next_poll_times.items():
                if time.monotonic() >= due and not self._stopping.is_set():
                    canary.poll_schedule()
                    next_poll_times[canary] = time.monotonic() + RECHECK_SECONDS * bool(
                        canary.blocking_error
                    )
            self._stopping.wait(POLL_SECONDS)


def get_canary_name(path: Path) -> str:
    """Return the file stem, or the directory name if only the stem is `canary init`'s default.

    >>> paths = "canary/a.yaml", "b/suite.yaml", "canary/suite.yaml"
    >>> [get_canary_name(Path(path)) for path in paths]
    ['a', 'b', 'suite']
    """
    directory_name = Path(os.path.normpath(path.absolute())).parent.name
    return (
        directory_name
        if path.stem == "suite" and directory_name not in ("", "canary")
        else path.stem
    )
