"""One feed's state and its transitions. Times come from reports, never from a clock."""

from msgspec import Struct, field
lazy from scipy.special import bdtrc

from modeltap.extensions.board.baseline import BASELINE_RUNS, DISSIMILAR_P_VALUE, Baseline
from modeltap.extensions.board.deltas import describe_change
from modeltap.extensions.board.report import MAX_CASES, Cause, Report, Source
from modeltap.extensions.board.status import AlertKind, Outcome

# At most one false positive a year for an hourly feed, on average. Three coinciding is negligible.
SIGNIFICANCE_LEVEL = 1e-4
# Hysteresis: far above SIGNIFICANCE_LEVEL, so that a small change does not flap.
RECOVERY_P_VALUE = 0.1
MIN_BASELINE_FAILURE_RATE = 0.05  # a floor, because failures come in bursts
MAX_EPISODES = 50

# Other causes, including rate limits, may originate with the observer.
PROVIDER_FAULTS: set[Cause] = {
    "overloaded",
    "server_error",
    "timeout",
    "unreachable",
    "disconnected",
    "unreadable",
    "not_found",
}


class Episode(Struct, kw_only=True):
    """An interval in which a feed detected a change or failures: its organisation's vote."""

    kind: AlertKind
    after: float  # the latest time known to precede the onset
    began: float
    raised: float
    description: str = field(default="", name="what")  # the deltas in the run that raised it
    ended: float | None = None
    outcome: Outcome | None = None
    alert: str = ""  # ID of the alert that it counts for


class FeedHistory(Struct):
    """The large part of a feed's state, loaded only to evaluate a report."""

    baseline: Baseline = field(default_factory=Baseline)
    # The behaviour after a change, against which a second change is detected.
    changed_baseline: Baseline = field(default_factory=Baseline, name="lately")
    # (failure rate, provider fault rate) of each baseline run.
    failure_rates: list[tuple[float, float]] = field(default_factory=list, name="usual")


class FeedState(Struct, kw_only=True):
    id: str
    key: str
    organisation: str
    provider: str
    model: str
    source: Source
    first_run: float
    last_run: float = 0
    # Copied from the latest run.
    cadence: float = 0
    scheduled: int = 0
    suite_version: str = ""
    resolved: tuple[str, ...] = ()
    judged: bool = False  # the run had enough responses to evaluate
    failing: bool = False

    learned: int = 0  # runs in the baseline
    baseline_since: float | None = None
    episodes: list[Episode] = []

    def compute_stale_time(self, grace: float) -> float:
        return self.last_run + self.cadence + grace

    def get_open_episodes(self, kind: AlertKind) -> list[Episode]:
        return [e for e in self.episodes if e.kind == kind and e.ended is None]

    def end_episodes(self, kind: AlertKind, time: float, outcome: Outcome) -> None:
        for episode in self.get_open_episodes(kind):
            episode.ended, episode.outcome = time, outcome

    def apply_report(self, report: Report, history: FeedHistory) -> None:
        evaluated = self._evaluate_responses(report, history)
        if report.started >= self.last_run:
            self.last_run, self.cadence, self.judged = report.started, report.cadence, evaluated
            self.scheduled, self.resolved = report.scheduled, report.resolved
            self.suite_version = report.suite_version
            self._evaluate_failures(report, history)
        self.first_run = min(self.first_run, report.started)
        self.learned, self.baseline_since = len(history.baseline.samples), history.baseline.since
        del self.episodes[:-MAX_EPISODES]

    def _evaluate_responses(self, report: Report, history: FeedHistory) -> bool:
        baseline, changed = history.baseline, bool(self.get_open_episodes("change"))
        if not baseline.add_report(report, allow_backfill=not changed):
            return False
        if not changed:
            if baseline.p_value <= SIGNIFICANCE_LEVEL:
                self._open_change_episode(baseline, report, history)
        elif baseline.p_value > RECOVERY_P_VALUE:
            self.end_episodes("change", baseline.comparisons[-1].time, "returned")
            history.changed_baseline = Baseline()
        else:
            history.changed_baseline.add_report(report, allow_backfill=True)
            # Excludes a return to the original baseline.
            if (
                history.changed_baseline.p_value <= SIGNIFICANCE_LEVEL
                and baseline.comparisons[-1].p <= DISSIMILAR_P_VALUE
            ):
                self._open_change_episode(history.changed_baseline, report, history)
        return True

    def _open_change_episode(
        self, baseline: Baseline, report: Report, history: FeedHistory
    ) -> None:
        (after, began), raised = baseline.estimate_onset(), baseline.comparisons[-1].time
        description = describe_change(baseline, report)
        self.episodes.append(
            Episode(kind="change", after=after, began=began, raised=raised, description=description)
        )
        history.changed_baseline = Baseline()

    def _evaluate_failures(self, report: Report, history: FeedHistory) -> None:
        if not report.attempted:
            return
        faults = sum(n for cause, n in report.failures.items() if cause in PROVIDER_FAULTS)
        rates = 1 - report.completed / report.attempted, min(faults / report.attempted, 1)
        self.failing, faulty = (
            _is_rate_elevated(
                rate, [run_rates[index] for run_rates in history.failure_rates], report.attempted
            )
            for index, rate in enumerate(rates)
        )
        self.failing |= faulty
        if self.judged and len(history.failure_rates) < BASELINE_RUNS:
            history.failure_rates.append(rates)
        time = report.started
        if not faulty:
            self.end_episodes("failures", time, "returned")
        elif not self.get_open_episodes("failures"):
            self.episodes.append(Episode(kind="failures", after=time, began=time, raised=time))


def _is_rate_elevated(rate: float, baseline_rates: list[float], attempted: int) -> bool:
    calls = min(attempted, MAX_CASES)  # a larger reported count must not increase significance
    expected = max(sum(baseline_rates) / max(len(baseline_rates), 1), MIN_BASELINE_FAILURE_RATE)
    return bool(bdtrc(round(rate * calls) - 1, calls, expected) <= SIGNIFICANCE_LEVEL)
