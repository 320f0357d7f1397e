"""`mixture`: a style pattern has become much more frequent than in the stream's history."""

import math

import numpy as np
from msgspec import field, structs

from modeltap.detectors.base import MAX_EXAMPLES, Detector, DetectorSpec, Verdicts
from modeltap.detectors.rollouts.confounding import detect_request_shift, estimate_bias
from modeltap.detectors.rollouts.counts import Counts, CountTable, count_requests, sum_tables
from modeltap.detectors.rollouts.enrichment import Effect, Enrichment, Pattern
from modeltap.detectors.rollouts.history import (
    MIN_HISTORY_ROWS,
    Splits,
    average_periods,
    compact_tables,
    compute_stratum_shares,
    count_rows,
)
from modeltap.detectors.rollouts.sampling import Batch, Sample, Sampler
from modeltap.detectors.rollouts.signature import Signature, describe_enrichment, has_pattern
from modeltap.detectors.rollouts.strata import Strata
from modeltap.features.statistics import format_percent
from modeltap.records import Change, Observation

RARE_EFFECT = Effect(odds_ratio=4, excess=0.005, max_control_rate=0.01)
# A common pattern follows the subject too, so it counts only while the requests are steady.
COMMON_EFFECT = Effect(odds_ratio=3, excess=0.02)
UNSTEADY_BATCHES = 8  # for which the requests are not tested again after a shift
# Each batch is followed by a test. Batches are smaller while a candidate's window is short.
MIN_BATCH_ROWS, MAX_BATCH_ROWS, BATCHES_PER_WINDOW = 32, 96, 8
MAX_BATCH_BYTES = 56_000
MIN_GAP_SECONDS = 3  # between counted calls, once the history has MIN_HISTORY_ROWS
# From CANDIDATE_EVIDENCE on, the calls that have one of the leading patterns are retained.
CANDIDATE_EVIDENCE, MAX_CANDIDATE_PATTERNS = 5, 4
MIN_MATCHES, MAX_MATCHES = 8, 20
TESTS_PER_WINDOW = 6  # independent tests that the overlapping ones amount to, as measured


class MixtureDetector(Detector):
    spec = DetectorSpec(
        name="mixture",
        kind="shape",
        mitigated_by_pin=True,
        reads_embeddings=False,
        checked_against_requests=True,
        onset_error_rows=96,  # it is known only to within a batch
        alarm_share=0.15,
    )

    sampler: Sampler = field(default_factory=Sampler)
    batch: Batch = field(default_factory=Batch)
    batch_rows: int = MAX_BATCH_ROWS
    strata: Strata | None = None  # learned from the first batch
    tables: list[CountTable] = []  # oldest first; only the baseline while a finding is open
    matches: list[Sample] = []
    unsteady_batches: int = 0  # that remain
    last_time: float = 0  # of the last counted call
    change: Change | None = None
    signature: Signature | None = None

    def update_state(self, observation: Observation, alarm_rate: float) -> Verdicts:
        if self.sampler.update_format(observation):
            if self.change:
                yield "expired"
            self.reset_baseline()
        if not self.sampler.select_call(observation):
            return
        if self.change:
            yield from self._test_for_return(Sample.from_observation(observation))
        elif not self._is_rate_limited(observation.time):
            self.last_time = observation.time
            self.batch.add_sample(Sample.from_observation(observation))
            if (
                len(self.batch.samples) >= self.batch_rows
                or self.batch.byte_count > MAX_BATCH_BYTES
            ):
                yield from self._process_batch(alarm_rate)

    def reset_baseline(self) -> None:
        self.batch, self.tables, self.matches = Batch(), [], []
        self.strata = self.change = self.signature = None

    def _is_rate_limited(self, now: float) -> bool:
        return (
            abs(now - self.last_time) < MIN_GAP_SECONDS
            and count_rows(self.tables) >= MIN_HISTORY_ROWS
        )

    def _process_batch(self, alarm_rate: float) -> Verdicts:
        self.strata = self.strata or Strata.from_samples(self.batch.samples)
        batch = self.strata.label_samples(self.batch.restore_samples())
        self.batch, self.batch_rows = Batch(), MAX_BATCH_ROWS
        self.tables.append(CountTable.from_samples(batch))
        split, enrichment = self._find_best_split()
        if enrichment and enrichment.evidence > CANDIDATE_EVIDENCE:
            row_count = round(count_rows(self.tables[split:]) / BATCHES_PER_WINDOW)
            self.batch_rows = min(max(row_count, MIN_BATCH_ROWS), MAX_BATCH_ROWS)
            yield from self._test_candidate(split, enrichment, batch, alarm_rate)
        else:
            self.matches = []
        compact_tables(self.tables, split, self.last_time)

    def _find_best_split(self) -> tuple[int, Enrichment | None]:
        splits = Splits(self.tables)
        if self.unsteady_batches:
            self.unsteady_batches -= 1
            return splits.find_best(RARE_EFFECT)
        split, enrichment = splits.find_best(RARE_EFFECT, COMMON_EFFECT)
        if (
            enrichment
            and enrichment.evidence > CANDIDATE_EVIDENCE
            and detect_request_shift(*self._sum_requests(split))
        ):
            self.unsteady_batches = UNSTEADY_BATCHES
            return splits.find_best(RARE_EFFECT)
        return split, enrichment

    def _sum_requests(self, split: int) -> tuple[Counts, Counts]:
        """Return the counts from `split` on, and those before it."""
        recent, baseline = self.tables[split:], self.tables[:split]
        return sum_tables(recent, "requests"), sum_tables(baseline, "requests")

    def _test_candidate(
        self, split: int, enrichment: Enrichment, batch: list[Sample], alarm_rate: float
    ) -> Verdicts:
        baseline, recent = self.tables[:split], self.tables[split:]
        matches = self._update_matches(batch, enrichment.patterns, recent[0].start_time)
        window_seconds = max(self.last_time - recent[0].start_time, 1)
        threshold = max(-math.log(alarm_rate * window_seconds / TESTS_PER_WINDOW), 0)
        if enrichment.evidence <= threshold or len(matches) < MIN_MATCHES:
            return
        bias = estimate_bias(count_requests(matches), len(matches), *self._sum_requests(split))
        bias *= _compute_stratum_decline(matches, recent, baseline)
        evidence = enrichment.discount_evidence(bias)
        if evidence > threshold:
            self.tables, self.matches = baseline, []
            signature = Signature.from_enrichment(enrichment, batch)
            if not [*map(signature.detect_end, batch)][-1]:  # or else it is already undone
                self.change = _explain_change(recent, enrichment, matches)
                self.signature = signature
                yield self.change
        elif not evidence and len(matches) == MAX_MATCHES and bias >= RARE_EFFECT.odds_ratio:
            self.tables, self.matches = [average_periods(baseline, recent)], []

    def _update_matches(
        self, batch: list[Sample], patterns: list[Pattern], start_time: float
    ) -> list[Sample]:
        """Retain the calls with one of the leading `patterns`, and return those with the first."""
        matches, others = [], []
        for sample in self.matches + batch:
            if sample.time < start_time:
                continue
            if has_pattern(sample, patterns[0]):
                matches.append(sample)
            elif any(
                has_pattern(sample, pattern) for pattern in patterns[1:MAX_CANDIDATE_PATTERNS]
            ):
                others.append(sample)
        self.matches = (others + matches)[-MAX_MATCHES:]
        return matches[-MAX_MATCHES:]

    def _test_for_return(self, sample: Sample) -> Verdicts:
        assert self.change
        assert self.signature
        assert self.strata
        self.change = structs.replace(self.change, responses=self.change.responses + 1)
        if outcome := self.signature.detect_end(*self.strata.label_samples([sample])):
            self.change = self.signature = None
            yield outcome
        elif self.change.responses % MAX_BATCH_ROWS == 0:
            yield self.change


def _compute_stratum_decline(
    matches: list[Sample], recent: list[CountTable], baseline: list[CountTable]
) -> float:
    """Return the factor, at least 1, by which the share of the strata of `matches` has fallen.

    A kind of request whose own rate is steady makes up that much more of its stratum.
    """
    strata = [sample.stratum for sample in matches]
    declines = compute_stratum_shares(baseline) / compute_stratum_shares(recent).clip(1e-3)
    return max(float(np.mean(declines[strata])), 1)


def _explain_change(
    recent: list[CountTable], enrichment: Enrichment, matches: list[Sample]
) -> Change:
    family, subject, before, after = describe_enrichment(enrichment)
    return Change(
        cause="provider",
        began=recent[0].start_time,
        responses=count_rows(recent),
        what=f"about {format_percent(enrichment.share)} of calls changed in {family}: "
        f"{subject} went from {before} to {after} of answers",
        examples=tuple(sample.trace_id for sample in matches if sample.trace_id)[:MAX_EXAMPLES],
    )
