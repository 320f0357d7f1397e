"""A feed's baseline runs, and the significance test of its latest runs against them.

Each run is compared with one baseline run, in round-robin order. Any `BASELINE_RUNS` consecutive
comparisons therefore share no response, so Fisher's method combines their p-values exactly.
Responses are paired by case, so missing cases do not bias the test.
"""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct, field
lazy from scipy.special import chdtrc

from modeltap.evals.diff import style
from modeltap.evals.diff.verdict import MIN_PAIR_COUNT
from modeltap.extensions.board.report import MAX_CASES, Reading, Report, Statistic
from modeltap.stats import randomization

BASELINE_RUNS = 3
MIN_P_VALUE = 2.0**-randomization.LOG2_PERMUTATIONS  # the resolution of one randomisation test
NEW_MODEL_ID_P_VALUE = 1e-12  # a new model ID is conclusive
DISSIMILAR_P_VALUE = 0.002  # threshold for a single comparison
BACKFILL_P_VALUE = 0.05  # a run with a lower p-value does not backfill the baseline

# These causes drop long responses first. Above this share, the remaining sample is biased.
LENGTH_BIASED_CAUSES, MAX_LENGTH_BIASED_SHARE = ("timeout", "disconnected"), 0.2
# As a fraction of a mean's range. Noisier runs have almost no power, so they must not count towards
# STABLE.
MAX_NOISE = 0.1


class BaselineRun(Struct):
    """One run of a baseline."""

    readings: dict[str, Reading]
    statistics: dict[str, Statistic]
    completed: int
    lost_share: float
    longest: float | None  # maximum response length, if longer responses may have been dropped


class Comparison(Struct, frozen=True, order=True):
    time: float
    p: float


class Baseline(Struct):
    samples: list[BaselineRun] = []
    resolved: set[str] = set()
    since: float | None = None
    next_index: int = field(default=0, name="turn")
    comparisons: list[Comparison] = field(
        default_factory=list, name="looks"
    )  # the latest BASELINE_RUNS, in time order
    before: float = 0  # start time of the run that precedes `comparisons`

    @property
    def is_learning(self) -> bool:
        return len(self.samples) < BASELINE_RUNS

    @property
    def p_value(self) -> float:
        return combine_p_values(self.comparisons)

    def estimate_onset(self) -> tuple[float, float]:
        """Return the start times of the last run before the change and the first run after it."""
        onset_index = min(
            range(len(self.comparisons)),
            key=lambda first: combine_p_values(self.comparisons[first:]),
        )
        after = self.comparisons[onset_index - 1].time if onset_index else self.before
        return after, self.comparisons[onset_index].time

    def add_report(self, report: Report, *, allow_backfill: bool) -> bool:
        """Add the run to the baseline or compare it. Return False if it has too few responses."""
        if not _is_comparable(report):
            return False
        new = _build_baseline_run(report)
        if self.is_learning:
            self._add_baseline_run(report, new)
            return True
        old = self.samples[self.next_index]
        p_value = _compare_runs(old, new) if self.has_model_ids(report) else NEW_MODEL_ID_P_VALUE
        if allow_backfill and (p_value is None or min(p_value, self.p_value) > BACKFILL_P_VALUE):
            _backfill_readings(old, new)
        if p_value is None:
            return False
        self.next_index = (self.next_index + 1) % BASELINE_RUNS
        self.comparisons = sorted([*self.comparisons, Comparison(report.started, p_value)])
        if len(self.comparisons) > BASELINE_RUNS:
            self.before = max(self.before, self.comparisons.pop(0).time)
        return True

    def has_model_ids(self, report: Report) -> bool:
        return not self.resolved or self.resolved.issuperset(report.resolved)

    def _add_baseline_run(self, report: Report, new: BaselineRun) -> None:
        """Append the run. A baseline covers one model, so a change during learning resets it."""
        if self.samples:
            renamed = not self.has_model_ids(report) and self.resolved.isdisjoint(report.resolved)
            if renamed or (_compare_runs(self.samples[-1], new) or 1) <= DISSIMILAR_P_VALUE:
                self.samples, self.resolved = [], set()
        if not self.samples:
            self.since = report.started
        self.samples.append(new)
        self.resolved.update(report.resolved)
        self.before = max(self.before, report.started)


def combine_p_values(comparisons: Sequence[Comparison]) -> float:
    """Fisher's method."""
    chi_square = -2 * sum(math.log(comparison.p) for comparison in comparisons)
    return float(chdtrc(2 * len(comparisons), chi_square)) if comparisons else 1.0


def _count_length_biased_failures(report: Report) -> int:
    return sum(count for cause, count in report.failures.items() if cause in LENGTH_BIASED_CAUSES)


def _is_comparable(report: Report) -> bool:
    biased_count = _count_length_biased_failures(report)
    return (
        report.completed >= MIN_PAIR_COUNT
        and (bool(report.readings) or any(map(_has_low_noise, report.statistics)))
        and biased_count <= MAX_LENGTH_BIASED_SHARE * (biased_count + report.completed)
    )


def _has_low_noise(statistic: Statistic) -> bool:
    return statistic.noise <= MAX_NOISE * (statistic.high - statistic.low)


def _build_baseline_run(report: Report) -> BaselineRun:
    longest = max((reading.shape.chars for reading in report.readings), default=0)
    return BaselineRun(
        {reading.case: reading for reading in report.readings},
        {statistic.name: statistic for statistic in report.statistics},
        report.completed,
        1 - report.completed / report.scheduled,
        longest if _count_length_biased_failures(report) else None,
    )


def _backfill_readings(old: BaselineRun, new: BaselineRun) -> None:
    """Add the unpaired readings of `new`, which no comparison has used, to `old`."""
    for case, reading in new.readings.items():
        if len(old.readings) < MAX_CASES:
            old.readings.setdefault(case, reading)


def _compare_runs(old: BaselineRun, new: BaselineRun) -> float | None:
    return _compare_readings(old, new) if new.readings else _compare_noisy_means(old, new)


def _compare_readings(old: BaselineRun, new: BaselineRun) -> float | None:
    # Apply either run's length limit to both runs.
    limit = min((s.longest for s in (old, new) if s.longest is not None), default=math.inf)
    shared = [(old.readings[c], new.readings[c]) for c in sorted(new.readings) if c in old.readings]
    pairs = [(a, b) for a, b in shared if max(a.shape.chars, b.shape.chars) <= limit]
    if len(pairs) < MIN_PAIR_COUNT:
        return None
    differing = [(a, b) for a, b in pairs if a != b]
    if not differing:
        return 1.0
    readings = [reading for pair in differing for reading in pair]
    sketches = [reading.sketch for reading in readings]
    checks = np.array([[b.passed - a.passed] for a, b in differing], np.float32)
    blocks = [
        checks,
        *style.build_feature_blocks([reading.shape for reading in readings], sketches),
    ]
    return randomization.compute_shift(blocks, len(differing)).p


def _compare_noisy_means(old: BaselineRun, new: BaselineRun) -> float | None:
    """Compare unpaired means, assuming the maximum variance and worst-case missing values."""
    p_values = []
    for name in old.statistics.keys() & new.statistics.keys():
        a, b = old.statistics[name], new.statistics[name]
        width = max(a.high, b.high) - min(a.low, b.low)
        difference = abs(b.value - a.value) - width * (old.lost_share + new.lost_share)
        sampling = width / 2 * math.sqrt(1 / old.completed + 1 / new.completed)
        z = max(difference, 0) / math.hypot(a.noise, b.noise, sampling)
        # The noise may be Gaussian or Laplacian.
        p_values.append(max(math.erfc(z / math.sqrt(2)), math.exp(-z * math.sqrt(2))))
    return min(max(min(p_values) * len(p_values), MIN_P_VALUE), 1) if p_values else None
