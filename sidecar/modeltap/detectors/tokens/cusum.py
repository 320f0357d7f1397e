"""A sequential test for a shift in a per-call residual.

It is a two-sided CUSUM (Page, 1954) of the normal scores of each residual's rank among the
reference calls (Lombard and van Zyl, 2018). The threshold is Lorden's (1971) bound for the alarm
rate, multiplied by the design effect of conversations (Kish, 1965).
"""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from statistics import NormalDist, fmean, median_low
from typing import ClassVar

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

from modeltap.detectors.base import Detector, Verdicts
from modeltap.records import Change, Observation
from modeltap.records.token_counts import TokenCounts

MAX_REFERENCE_ROWS = 200
MIN_REFERENCE_CONVERSATIONS, MIN_RUN_CONVERSATIONS = 20, 12
MAX_RUN_ROWS = MAX_REFERENCE_ROWS  # a shift that is not reported by then becomes the baseline
DESIGN_SHIFT = 0.9  # in standard deviations: the shift for which the CUSUM is optimal
# Rows are scored in batches, which share NumPy's overhead. From ACTIVE_EVIDENCE on, they are small.
MAX_BATCH_ROWS, ACTIVE_BATCH_ROWS, ACTIVE_EVIDENCE = 24, 2, 5
# Below it, with a full reference, one call in IDLE_STRIDE and one every IDLE_SECONDS become rows.
IDLE_STRIDE, IDLE_SECONDS = 7, 60
RETURN_EVIDENCE, MAX_RETURN_STEP = 16, 1.5
MIN_INTERVAL_SECONDS = 0.001

_compute_normal_quantile = NormalDist().inv_cdf


class Row(Struct, array_like=True, gc=False):
    stratum: int  # only calls of one stratum are compared
    tokens: int
    features: bytes  # float32
    effort: int = 0
    question: bytes = b""  # the smallest hashes of the request's sketch
    time: float = 0
    conversation: int = 0
    score: float | None = None  # the residual; None if the reference had no comparable rows
    noise: float = 1  # proportional to the expected error of `score`
    support: int = 0  # the number of comparable rows


class Run(Struct):
    """One side of the CUSUM."""

    evidence: float = 0
    length: int = 0  # rows since `evidence` was last 0

    def add_normal_score(self, z: float, spread: float) -> None:
        """Add the log-likelihood ratio of N(DESIGN_SHIFT, spread²) to N(0, 1)."""
        shifted = (z - DESIGN_SHIFT) / spread
        evidence = self.evidence + (z * z - shifted * shifted) / 2 - math.log(spread)
        self.evidence, self.length = (evidence, self.length + 1) if evidence > 0 else (0, 0)


class Shift(Struct):
    """The shift of an open finding."""

    center: float  # of the reference scores
    effect: float
    variance: float  # of a score, including the design effect
    return_evidence: float = 0


class ResidualCusum(Detector):
    min_effect: ClassVar[float]  # the smallest shift in the score that is reported
    design_spread: ClassVar[float] = 1  # the factor by which a change widens the scores
    max_turns: ClassVar[int] = 8  # later turns are skipped, so no conversation dominates

    reference: list[Row] = []
    recent: list[Row] = []  # the rows of the longer run, or those since the shift
    batch: list[Row] = []  # not yet scored
    is_active: bool = False  # a run has ACTIVE_EVIDENCE
    upper: Run = field(default_factory=Run)
    lower: Run = field(default_factory=Run)
    shift: Shift | None = None
    call_count: int = 0
    last_row_time: float = 0

    def build_row(self, counts: TokenCounts, observation: Observation) -> Row | None:
        """Return the unscored row, or None if this detector cannot use the call."""
        raise NotImplementedError

    def score_rows(self, rows: list[Row]) -> None:
        """Set `score` and `support` on each row for which the reference has comparable rows."""
        raise NotImplementedError

    def is_explained(self, run: list[Row], spread: float, observation: Observation) -> bool:
        """Return whether `run` may differ without a change. `spread` is the scores' deviation."""
        raise NotImplementedError

    def build_change(self, run: list[Row], effect: float, observation: Observation) -> Change:
        raise NotImplementedError

    def update_state(self, observation: Observation, alarm_rate: float) -> Verdicts:
        counts = observation.token_counts
        if not counts or observation.turn_index >= self.max_turns:
            return
        self.call_count += 1
        if (
            self.call_count % IDLE_STRIDE
            and not self.is_active
            and len(self.reference) == MAX_REFERENCE_ROWS
            and observation.time - self.last_row_time < IDLE_SECONDS
        ):
            return
        if not (row := self.build_row(counts, observation)):
            return
        row.time = self.last_row_time = observation.time
        # Calls without text have no conversation, but those of one trace are related too.
        trace = observation.trace_id and xxh32_intdigest(observation.trace_id.encode())
        row.conversation = observation.conversation or -int(trace or self.call_count)
        self.batch.append(row)
        # A batch is not compared with itself, so it is small while the reference is.
        batch_rows = ACTIVE_BATCH_ROWS if self.is_active else MAX_BATCH_ROWS
        if len(self.batch) >= batch_rows or 2 * len(self.batch) > len(self.reference):
            yield from self._process_batch(observation, alarm_rate)

    def reset_baseline(self) -> None:
        for row in self.recent:
            row.score = None  # it was relative to the previous reference
        self.reference, self.recent = self.recent, []
        self._reset_runs()
        self.shift = None

    def _reset_runs(self) -> None:
        self.upper, self.lower, self.is_active = Run(), Run(), False

    def _process_batch(self, observation: Observation, alarm_rate: float) -> Verdicts:
        rows, self.batch = self.batch, []
        if self.reference:
            self.score_rows(rows)
        if self.shift:
            yield from self._test_for_return(rows, self.shift)
        elif self._has_enough_reference():
            self._extend_runs(rows)
            yield from self._test_for_shift(observation, alarm_rate)
        else:
            self._extend_reference(rows)

    def _has_enough_reference(self) -> bool:
        conversations = set()
        for row in reversed(self.reference):
            if row.score is not None:
                conversations.add(row.conversation)
                if len(conversations) == MIN_REFERENCE_CONVERSATIONS:
                    return True
        return False

    def _extend_reference(self, rows: list[Row]) -> None:
        self.reference += rows
        del self.reference[:-MAX_REFERENCE_ROWS]

    def _extend_runs(self, rows: list[Row]) -> None:
        """Add `rows` to the CUSUM. Rows that are in neither run join the reference."""
        scores = sorted([row.score / row.noise for row in self.reference if row.score is not None])
        margin = self.min_effect / 8
        for row in rows:
            if row.score is None:
                self.reference.append(row)
                continue
            z = _compute_normal_score(scores, row.score / row.noise, margin / row.noise)
            self.upper.add_normal_score(z, self.design_spread)
            self.lower.add_normal_score(-z, self.design_spread)
            self.recent.append(row)
        cleared_count = len(self.recent) - max(self.upper.length, self.lower.length)
        self._extend_reference(self.recent[:cleared_count])
        del self.recent[:cleared_count]

    def _test_for_shift(self, observation: Observation, alarm_rate: float) -> Verdicts:
        side = self.upper if self.upper.evidence > self.lower.evidence else self.lower
        self.is_active = side.evidence >= ACTIVE_EVIDENCE
        if side.length < MIN_RUN_CONVERSATIONS:
            return
        run = self.recent[-side.length :]
        interval = max((observation.time - run[0].time) / len(run), MIN_INTERVAL_SECONDS)
        threshold = math.log(2 / (alarm_rate * interval)) if alarm_rate else math.inf
        if shift := self._confirm_shift(run, side.evidence / max(threshold, 1), observation):
            change = self.build_change(run, shift.effect, observation)
            self.shift, self.recent = shift, run
            self._reset_runs()
            if change.cause != "provider":
                self.reset_baseline()
            yield change
            if change.cause != "provider":
                yield "learned"
        elif len(self.recent) >= MAX_RUN_ROWS:
            self.reset_baseline()

    def _confirm_shift(
        self, run: list[Row], threshold_ratio: float, observation: Observation
    ) -> Shift | None:
        """`threshold_ratio` is the run's evidence over the threshold for independent calls."""
        if threshold_ratio < 1 or len({row.conversation for row in run}) < MIN_RUN_CONVERSATIONS:
            return None
        design_effect = _compute_design_effect(self.reference)
        if threshold_ratio < design_effect:
            return None
        scores = get_scores(self.reference)
        low, high = np.quantile(scores, (0.05, 0.95))
        spread = float(high - low) / 3.29  # the standard deviation, if scores are normal
        center = compute_trimmed_mean(scores)
        level = compute_trimmed_mean(get_scores(run))
        effect = level - center
        variance = design_effect * spread**2
        # The run's rows share the sampling error of the rows that they were compared with.
        reference_error = math.sqrt(variance / median_low(row.support for row in run))
        if min(abs(effect), abs(level)) < self.min_effect + 3 * reference_error:
            return None
        return (
            None if self.is_explained(run, spread, observation) else Shift(center, effect, variance)
        )

    def _test_for_return(self, rows: list[Row], shift: Shift) -> Verdicts:
        """A CUSUM of the normal log-likelihood ratio of no shift against `shift`."""
        for row in rows:
            if row.score is None:
                continue
            self.recent.append(row)
            step = (shift.effect / 2 - row.score + shift.center) * shift.effect
            step = min(max(step / (shift.variance or 1e-9), -MAX_RETURN_STEP), MAX_RETURN_STEP)
            shift.return_evidence = max(shift.return_evidence + step, 0)
        del self.recent[:-MIN_REFERENCE_CONVERSATIONS]
        self.is_active = shift.return_evidence >= ACTIVE_EVIDENCE
        if shift.return_evidence >= RETURN_EVIDENCE:
            self.shift, self.recent, self.is_active = None, [], False
            yield "returned"


def get_scores(rows: list[Row]) -> NDArray[np.float64]:
    return np.array([row.score for row in rows if row.score is not None])


def match_rows(rows: list[Row], reference: list[Row], field_name: str) -> NDArray[np.bool_]:
    """Return whether each of `rows` (axis 0) has the hash of each of `reference` (axis 1)."""
    hashes = np.asarray(array("Q", [getattr(row, field_name) for row in rows + reference]))
    return np.equal.outer(hashes[: len(rows)], hashes[len(rows) :])


def stack_features(rows: list[Row]) -> NDArray[np.float32]:
    data = b"".join([row.features for row in rows])
    return np.frombuffer(data, np.float32).reshape(len(rows), -1)


def compute_trimmed_mean(values: NDArray[np.float64]) -> float:
    trimmed_count = len(values) // 10
    return fmean(np.sort(values)[trimmed_count : len(values) - trimmed_count])


def _compute_normal_score(sorted_scores: list[float], score: float, margin: float) -> float:
    """Ranks are taken `margin` closer to the median, so ties and negligible shifts score 0."""
    higher_count = len(sorted_scores) - bisect_left(sorted_scores, score - margin)
    lower_count = bisect_right(sorted_scores, score + margin)
    tail = (min(higher_count, lower_count) + 1) / (len(sorted_scores) + 2)
    return math.copysign(_compute_normal_quantile(min(tail, 0.5)), lower_count - higher_count)


def _compute_design_effect(rows: list[Row]) -> float:
    """Return the factor by which correlation within conversations inflates a sum's variance."""
    scores = get_scores(rows)
    # Ranks, because the CUSUM uses them, and so that one outlier does not decide.
    ordered = np.sort(scores)
    ranks = ordered.searchsorted(scores) + ordered.searchsorted(scores, "right") - len(scores)
    totals: defaultdict[int, float] = defaultdict(float)
    for row, rank in zip([row for row in rows if row.score is not None], ranks, strict=True):
        totals[row.conversation] += rank
    estimate = float(sum(total**2 for total in totals.values()) / max(ranks @ ranks, 1))
    # An upper confidence bound of the excess, since the reference may hold few conversations.
    return 1 + max(estimate - 1, 0) * (1 + 3 * math.sqrt(2 / len(totals)))
