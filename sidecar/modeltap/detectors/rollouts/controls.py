"""`concurrent_controls`: the calls with a new fingerprint or backend are answered in another style.

The control group is the concurrent calls with a known value, so a shift in traffic or an edit of
the application affects both groups alike. One new value is on trial at a time.
"""

import math
from collections.abc import Container

from msgspec import Struct, field, structs

from modeltap.detectors.base import (
    MAX_EXAMPLES,
    Detector,
    DetectorSpec,
    Verdicts,
    get_example_trace_ids,
)
from modeltap.detectors.rollouts.confounding import detect_request_shift, estimate_bias
from modeltap.detectors.rollouts.counts import CountTable, sum_tables
from modeltap.detectors.rollouts.enrichment import Effect, Enrichment, compare_counts
from modeltap.detectors.rollouts.sampling import Batch, Sample, Sampler
from modeltap.detectors.rollouts.signature import Signature, describe_enrichment
from modeltap.detectors.rollouts.strata import Strata
from modeltap.features.statistics import format_percent
from modeltap.records import Change, Observation
from modeltap.util.bounded_dict import put_bounded

ATTRIBUTES = ("fingerprint", "backend")  # of an `Observation`
MIN_EFFECT = Effect(odds_ratio=2, excess=0.1)
LEARNING_CALLS = 100  # an attribute's values in its first calls are known without a trial
MAX_KNOWN_VALUES = 64  # for each attribute
BATCH_ROWS, MAX_BATCH_BYTES = 64, 48_000
MIN_GROUP_ROWS, MAX_TRIAL_ROWS = 24, 400
MIN_SHARE, MIN_SHARE_CALLS = 0.02, 256  # a rarer value's trial is abandoned after so many calls
# The false-alarm budget accrues with time, from this initial balance. A trial spends half of it.
INITIAL_BUDGET_SECONDS = 90 * 86400
INDEPENDENT_TESTS = 2  # that a trial's overlapping tests amount to, as measured
BIAS_MARGIN = 2  # standard errors; it is wide because `detect_request_shift` runs first
RETURN_EXPECTED_CALLS, MIN_RETURN_CALLS = 30, 100  # the value is gone once this many were absent


class KnownValues(Struct):
    call_count: int = 0
    values: dict[str, None] = {}  # least recently seen first

    def add_value(self, value: str) -> None:
        put_bounded(self.values, value, None, MAX_KNOWN_VALUES)

    def observe_value(self, value: str) -> bool:
        """Return whether `value` is known."""
        self.call_count += 1
        is_known = value in self.values or self.call_count <= LEARNING_CALLS
        if is_known:
            self.add_value(value)
        return is_known


class Group(Struct):
    batch: Batch = field(default_factory=Batch)
    table: CountTable | None = None

    def count_batch(self, strata: Strata) -> CountTable:
        """Add `batch` to `table`, and return that."""
        table = CountTable.from_samples(strata.label_samples(self.batch.restore_samples()))
        self.table = CountTable.from_tables([self.table, table]) if self.table else table
        return self.table


class Trial(Struct):
    attribute: str
    value: str
    requested_backend: int  # only calls that asked for the same backend are comparable
    start_time: float
    call_count: int = 0
    value_count: int = 0  # calls with `value`
    new: Group = field(default_factory=Group)
    control: Group = field(default_factory=Group)
    strata: Strata | None = None  # learned from the first batches
    examples: tuple[str, ...] = ()
    threshold: float | None = None  # set by the first test

    @property
    def share(self) -> float:
        return self.value_count / self.call_count

    @property
    def has_full_batch(self) -> bool:
        new, control = self.new.batch, self.control.batch
        return (
            len(new.samples) + len(control.samples) >= BATCH_ROWS
            or new.byte_count + control.byte_count > MAX_BATCH_BYTES
        )

    def add_call(self, observation: Observation, known_values: Container[str]) -> None:
        value = getattr(observation, self.attribute)
        self.call_count += 1
        self.value_count += value == self.value
        if observation.requested_backend != self.requested_backend:
            return
        if value == self.value:
            self.new.batch.add_sample(Sample.from_observation(observation))
            self.examples = (*get_example_trace_ids(observation), *self.examples)[:MAX_EXAMPLES]
        elif value in known_values:
            self.control.batch.add_sample(Sample.from_observation(observation))


class ConcurrentControlDetector(Detector):
    spec = DetectorSpec(
        name="concurrent_controls",
        kind="shape",
        mitigated_by_pin=True,
        reads_embeddings=False,
        leads_shared_finding=True,  # only it can name the fingerprint or backend
        alarm_share=0.03,
    )

    sampler: Sampler = field(default_factory=Sampler)
    known: dict[str, KnownValues] = {}  # by attribute
    trial: Trial | None = None
    budget_start_time: float | None = None  # the unspent budget has accrued since then
    change: Change | None = None
    signature: Signature | None = None
    absent_call_count: int = 0  # since the last call with the reported value

    def update_state(self, observation: Observation, alarm_rate: float) -> Verdicts:
        if not (observation.fingerprint or observation.backend or self.change):
            return
        if self.sampler.update_format(observation):
            if self.change:
                yield "expired"
            self._end_trial()
        if not self.sampler.select_call(observation):
            return
        if self.change:
            yield from self._test_for_return(observation)
            return
        for attribute in ATTRIBUTES:
            if value := getattr(observation, attribute):
                is_known = self.known.setdefault(attribute, KnownValues()).observe_value(value)
                if not (is_known or self.trial):
                    self.trial = Trial(
                        attribute, value, observation.requested_backend, observation.time
                    )
        if self.trial:
            yield from self._update_trial(self.trial, observation, alarm_rate)

    def reset_baseline(self) -> None:
        if self.trial:
            self.known[self.trial.attribute].add_value(self.trial.value)
        for known in self.known.values():  # the same calls may have a new value of each attribute
            known.call_count = 0
        self._end_trial()

    def _update_trial(self, trial: Trial, observation: Observation, alarm_rate: float) -> Verdicts:
        known = self.known[trial.attribute]
        trial.add_call(observation, known.values)
        enrichment = None
        if trial.has_full_batch:
            if trial.new.batch.samples and trial.control.batch.samples:  # they are concurrent
                enrichment = self._test_groups(trial, observation.time, alarm_rate)
            trial.new.batch, trial.control.batch = Batch(), Batch()
        if enrichment:
            yield self._open_finding(trial, enrichment)
        elif trial.value_count >= MAX_TRIAL_ROWS:
            known.add_value(trial.value)
            self._end_trial()
        elif trial.call_count >= MIN_SHARE_CALLS and trial.share < MIN_SHARE:
            self._end_trial()

    def _test_groups(self, trial: Trial, now: float, alarm_rate: float) -> Enrichment | None:
        trial.strata = trial.strata or Strata.from_samples(
            trial.new.batch.samples + trial.control.batch.samples
        )
        new, control = (group.count_batch(trial.strata) for group in (trial.new, trial.control))
        if min(new.row_count, control.row_count) < MIN_GROUP_ROWS:
            return None
        if trial.threshold is None:
            alarm_probability = alarm_rate * self._spend_budget(now) / INDEPENDENT_TESTS
            trial.threshold = max(-math.log(alarm_probability), 0)
        enrichment = compare_counts(
            sum_tables([new], "answers"), sum_tables([control], "answers"), MIN_EFFECT
        )
        if not enrichment or enrichment.evidence <= trial.threshold:
            return None
        requests, control_requests = (sum_tables([t], "requests") for t in (new, control))
        if detect_request_shift(requests, control_requests):
            return None  # the calls are routed by their requests
        bias = estimate_bias(
            requests, enrichment.hit_count, requests, control_requests, BIAS_MARGIN
        )
        return enrichment if enrichment.discount_evidence(bias) > trial.threshold else None

    def _spend_budget(self, now: float) -> float:
        """Return half of the unspent budget, in seconds of `alarm_rate`."""
        if self.budget_start_time is None:
            self.budget_start_time = now - INITIAL_BUDGET_SECONDS
        seconds = max(now - self.budget_start_time, 1) / 2
        self.budget_start_time += seconds
        return seconds

    def _open_finding(self, trial: Trial, enrichment: Enrichment) -> Change:
        family, subject, control_share, share = describe_enrichment(enrichment)
        self.signature = Signature.from_enrichment(enrichment)
        self.change = Change(
            cause="provider",
            began=trial.start_time,
            responses=trial.value_count,
            what=f"about {format_percent(trial.share)} of calls, those with {trial.attribute} "
            f"{trial.value}, differ in {family} from the other calls of the same hours: "
            f"{subject} is in {share} of their answers and {control_share} of the others",
            examples=trial.examples,
        )
        return self.change

    def _test_for_return(self, observation: Observation) -> Verdicts:
        assert self.trial
        assert self.change
        assert self.signature
        if getattr(observation, self.trial.attribute) == self.trial.value:
            self.absent_call_count = 0
            self.change = structs.replace(self.change, responses=self.change.responses + 1)
            assert self.trial.strata
            (sample,) = self.trial.strata.label_samples([Sample.from_observation(observation)])
            outcome = self.signature.detect_end(sample)
            if self.change.responses % BATCH_ROWS == 0:
                yield self.change
        else:
            self.absent_call_count += 1
            min_call_count = max(RETURN_EXPECTED_CALLS / self.trial.share, MIN_RETURN_CALLS)
            outcome = "returned" if self.absent_call_count >= min_call_count else None
        if outcome:
            self._end_trial()
            yield outcome

    def _end_trial(self) -> None:
        self.trial = self.change = self.signature = None
        self.absent_call_count = 0
