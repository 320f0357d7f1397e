"""Decides which model is probed when, and reports the results to the monitor."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace
from yarl import URL

from modeltap.config.probes import MAX_FIRST_ROUND_CALLS, ProbeSettings
from modeltap.config.settings import Settings
from modeltap.evals.budget import SECONDS_PER_DAY, DailySpending
from modeltap.evals.client import read_api_key
from modeltap.evals.jobs import JobLauncher, is_relay_address
from modeltap.evals.probe.archive import FILE_NAME
from modeltap.evals.probe.discovery import ROUND_CALLS
from modeltap.evals.probe.target import build_target
from modeltap.evals.records import Cost
from modeltap.evals.state_file import load_state, save_state
from modeltap.evals.suite import Limits, Suite
from modeltap.extensions.probe.findings import ModelFindings
from modeltap.extensions.probe.job_messages import JobReport, JobRequest
from modeltap.extensions.probe.state import VERSION, ModelState, SchedulerState
from modeltap.pipeline.monitor import Monitor
from modeltap.pipeline.monitor.monitor import YEAR_SECONDS
from modeltap.records import StreamKey
from modeltap.records.errors import InputError
from modeltap.util.error_reporter import format_error_location
from modeltap.util.schedule import Schedule
from modeltap.util.text import escape_unprintable

log = logging.getLogger(__name__)

ALARM_SHARE = 0.02  # of `false_alarms_per_year`
TESTS_PER_ROUND = 4  # two signals, and two window sizes that can page
MAX_MODEL_COUNT = 20  # for each upstream: those with the most calls
MAX_IDLE_SECONDS = 7 * SECONDS_PER_DAY  # a model without traffic for longer is not probed
MIN_TRIGGER_INTERVAL_SECONDS = 600
MAX_ROUND_CALLS = 3 * ROUND_CALLS  # with further samples and retries
BUDGETED_ROUND_CALLS = 1.5 * ROUND_CALLS  # leaves a reserve for first and triggered rounds
MAX_TOKENS_PER_CALL = 250


class Endpoint(NamedTuple):
    settings: ProbeSettings
    target: Suite  # its model is a placeholder

    @property
    def daily_limit(self) -> Cost:
        return Cost(self.settings.daily_calls, self.settings.daily_tokens)


class ProbeScheduler:
    """Only one thread calls `poll_schedule`. Any thread may read the public attributes."""

    def __init__(
        self,
        settings: Settings,
        monitor: Monitor,
        launcher: JobLauncher[JobReport],
        clock: Callable[[], float],
    ) -> None:
        self._monitor, self._launcher, self._clock = monitor, launcher, clock
        self._alarm_rate = ALARM_SHARE * settings.false_alarms_per_year / YEAR_SECONDS
        self._archive_path = settings.state_dir.absolute() / FILE_NAME
        self._state_path = self._archive_path.with_suffix(".json")
        self.endpoints: dict[str, Endpoint] = {}  # by upstream
        for entry in settings.probes:
            self._add_endpoint(entry)
        exhausted = {
            upstream: DailySpending().advance_to(clock()).add_cost(endpoint.daily_limit)
            for upstream, endpoint in self.endpoints.items()
        }
        self.state = load_state(
            self._state_path, VERSION, SchedulerState(), SchedulerState(budgets=exhausted)
        )
        self.intervals: dict[StreamKey, float] = {}  # in seconds, for each probed model
        self.round_counts = Counter[tuple[StreamKey, str]]()  # by verdict, since startup
        self._last_error = ""

    def poll_schedule(self) -> None:
        """Update the findings, and run at most one round. Blocks until it ends."""
        try:
            self._run_if_due(self._clock())
            self._last_error = ""
        except Exception as error:
            message = str(error) if isinstance(error, OSError) else format_error_location(error)
            if message != self._last_error:
                log.error("probes cannot run: %s", escape_unprintable(message))
            self._last_error = message

    def get_model_state(self, key: StreamKey) -> ModelState:
        return self.state.models[key.upstream][key.model]

    def get_spending(self, upstream: str, now: float) -> DailySpending:
        return self.state.budgets.get(upstream, DailySpending()).advance_to(now)

    def _add_endpoint(self, entry: ProbeSettings) -> None:
        target = build_target(entry.api, entry.endpoint, entry.key_env, "unset")
        if is_relay_address(target.endpoint, self._launcher.relay_url):
            raise InputError("an endpoint in `probes` is this modeltap: use the provider's URL")
        read_api_key(target.key_env)
        upstream = entry.upstream or URL(target.endpoint).host_port_subcomponent or ""
        if upstream in self.endpoints:
            raise InputError(f"two entries of `probes` have the upstream {upstream!r}")
        self.endpoints[upstream] = Endpoint(entry, target)

    def _run_if_due(self, now: float) -> None:
        stream_pins = self._select_models(now)
        due = []
        with self._monitor.lock:  # a finding that is accepted meanwhile must not be reopened
            findings = self._monitor.get_findings()
            for key in {f.stream for f in findings if f.kind == "probe"} - stream_pins.keys():
                self._monitor.report_probe_verdict(key, "expired", now)
            for key, pins in stream_pins.items():
                model_findings = ModelFindings(key, findings)
                self._update_finding(key, model_findings, pins, now)
                trigger_ids = model_findings.list_trigger_ids(now)
                due.append((self._get_due_time(key, trigger_ids), key, trigger_ids))
        for due_time, key, trigger_ids in sorted(due):
            if due_time <= now and (granted := self._compute_grant(key, now)):
                self._run_round(key, granted, trigger_ids, now)
                return

    def _select_models(self, now: float) -> dict[StreamKey, list[str]]:
        """Return the models to probe, with the snapshot (or "") that each stream is pinned to."""
        call_counts = {upstream: Counter[StreamKey]() for upstream in self.endpoints}
        stream_pins = defaultdict(list)
        for status in self._monitor.get_stream_statuses(now):
            key = StreamKey(upstream=status.stream.upstream, model=status.stream.model)
            if key.upstream in call_counts and now - status.last_seen < MAX_IDLE_SECONDS:
                call_counts[key.upstream][key] += status.calls
                stream_pins[key].append(status.pinned_to)
        intervals, models = dict[StreamKey, float](), dict[str, dict[str, ModelState]]()
        initial = ModelState(schedule=Schedule(since=now), last_accepted_time=now)
        for upstream, counts in call_counts.items():
            keys = [key for key, _ in counts.most_common(MAX_MODEL_COUNT)]
            stored, settings = (
                self.state.models.get(upstream, {}),
                self.endpoints[upstream].settings,
            )
            models[upstream] = {key.model: stored.get(key.model, initial) for key in keys}
            supported_count = sum(not model.is_unsupported for model in models[upstream].values())
            min_days = supported_count * BUDGETED_ROUND_CALLS / settings.daily_calls
            interval = max(settings.every_hours * 3600, min_days * SECONDS_PER_DAY)
            intervals |= dict.fromkeys(keys, interval)
        self.state, self.intervals = replace(self.state, models=models), intervals
        return {key: stream_pins[key] for key in intervals}

    def _update_finding(
        self, key: StreamKey, findings: ModelFindings, stream_pins: list[str], now: float
    ) -> None:
        accepted_time = findings.get_last_accepted_time()
        if accepted_time > self.get_model_state(key).last_accepted_time:
            # Closing the probe's own finding below, at `now`, must not cause a second reset.
            accepted_time = max(accepted_time, now)
            self._update_model(key, result=None, needs_reset=True, last_accepted_time=accepted_time)
        max_p_value = self._alarm_rate * self.intervals[key] / len(self.intervals) / TESTS_PER_ROUND
        result = self.get_model_state(key).result
        verdict = findings.derive_verdict(result, max_p_value)
        self._monitor.report_probe_verdict(key, verdict, now, findings.get_mitigation(stream_pins))

    def _get_due_time(self, key: StreamKey, trigger_ids: tuple[str, ...]) -> float:
        model = self.get_model_state(key)
        if model.is_unsupported:
            return model.schedule.attempted + SECONDS_PER_DAY
        due_time = model.schedule.get_due_time(self.intervals[key])
        if model.schedule.failures or set(trigger_ids) <= set(model.trigger_ids):
            return due_time
        return min(due_time, model.schedule.attempted + MIN_TRIGGER_INTERVAL_SECONDS)

    def _compute_grant(self, key: StreamKey, now: float) -> Cost | None:
        """Return the round's cap, or None if the rest of the day's budget cannot cover it."""
        model, limit = self.get_model_state(key), self.endpoints[key.upstream].daily_limit
        call_count = MAX_ROUND_CALLS if model.result else MAX_FIRST_ROUND_CALLS
        remaining = limit - self.get_spending(key.upstream, now).spent
        granted = Cost(call_count, call_count * MAX_TOKENS_PER_CALL)
        if remaining.calls >= granted.calls and remaining.tokens >= granted.tokens:
            return granted
        self._update_model(key, problem="the remaining daily budget is insufficient for a round")
        return None

    def _run_round(
        self, key: StreamKey, granted: Cost, trigger_ids: tuple[str, ...], now: float
    ) -> None:
        model, (settings, target) = self.get_model_state(key), self.endpoints[key.upstream]
        budget = self.get_spending(key.upstream, now)
        # Charge first, so that a crash cannot overspend.
        self._update_model(
            key, budget.add_cost(granted), schedule=model.schedule.record_attempt(now)
        )
        limits = Limits(calls=granted.calls, tokens=granted.tokens, per_minute=settings.per_minute)
        request = JobRequest(
            suite=replace(target, model=key.model, limits=limits),
            archive=str(self._archive_path),
            reset_baseline=model.needs_reset,
        )
        report = self._launcher.run(request)
        result = report.result
        verdict = result.assessment.verdict if result else "incomplete"
        self.round_counts[key, verdict] += 1
        if result and verdict not in {"incomplete", "unsupported"}:
            changes: dict[str, Any] = {"result": result, "problem": "", "trigger_ids": trigger_ids}
            changes["schedule"] = self.get_model_state(key).schedule.record_success(self._clock())
        else:
            changes = {"problem": result.assessment.summary if result else report.problem}
            log.warning("%s", escape_unprintable(f"probe of {key.model}: {changes['problem']}"))
        self._update_model(
            key,
            budget.add_cost(result.spent if result else granted),
            is_unsupported=verdict == "unsupported",
            needs_reset=model.needs_reset and not result,
            **changes,
        )

    def _update_model(
        self, key: StreamKey, budget: DailySpending | None = None, **changes: Any
    ) -> None:
        """Persist before applying, so that a round does not start if its charge cannot be saved."""
        model = replace(self.get_model_state(key), **changes)
        upstream_models = self.state.models[key.upstream] | {key.model: model}
        state = SchedulerState(
            budgets=self.state.budgets | ({key.upstream: budget} if budget else {}),
            models=self.state.models | {key.upstream: upstream_models},
        )
        if state != self.state:
            save_state(state, self._state_path)
            self.state = state
