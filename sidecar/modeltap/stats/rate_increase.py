"""An anytime-valid test that a rare event has become more frequent than in its own past.

It is a mixture of Shiryaev-Roberts e-detectors (Shin, Ramdas and Rinaldo, "E-detectors", 2024). The
null rate is unknown, so each likelihood ratio is against the beta-binomial prediction from all
earlier trials. Each possible change point is weighted by its share of the false-alarm budget, and
the alarm is at a sum of 1. The bound on false alarms holds on average over the prior. Recovery is
Page's CUSUM (1954) in the other direction.

Trials that closely follow an event are skipped (runs declustering: Smith and Weissman, 1994). That
leaves independent trials independent, and makes a burst one event. `OutageTest` sees those trials
too, and raises the alarm if a burst does not end.
"""

import math

from msgspec import Struct, field

from modeltap.stats.outage import OutageTest

DAY = 86400
# Beta(PRIOR_EVENTS, 1): 29% of rates are above 0.1%, and half are below one in a million.
PRIOR_EVENTS = 0.05
# The null tolerates NULL_ODDS_RATIO times the baseline's odds. Each alternative has
# ALTERNATIVE_ODDS_RATIO times those odds, plus one of ADDED_ODDS.
NULL_ODDS_RATIO, ALTERNATIVE_ODDS_RATIO = 2, 4
ADDED_ODDS = (0.01, 0.03, 0.2)
# Their shares of the budget. A large increase has ample evidence by MIN_EVENTS, so it needs little.
ALTERNATIVE_WEIGHTS = (0.6, 0.35, 0.05)
MIN_EVENTS, MIN_INCREASE = 10, 0.005
# An outage needs a baseline in which most calls are clean. Otherwise long runs occur by chance.
MIN_BASELINE_TRIALS, MAX_BASELINE_RATE = 50, 1 / 3
# An event skips the next GAP_TRIALS. A flagged trial among them skips the next BURST_GAP_TRIALS,
# up to MAX_SKIPPED_TRIALS in all.
GAP_TRIALS, BURST_GAP_TRIALS, MAX_SKIPPED_TRIALS = 2, 8, 32
# A short baseline yields little evidence per event. So a new test gets ADVANCE_SECONDS of budget
# in addition, once, and spends half of it in its first ADVANCE_TRIALS.
ADVANCE_SECONDS, ADVANCE_TRIALS = 30 * DAY, 2000
PERIOD_TRIALS, PERIOD_SECONDS = 20_000, 7 * DAY  # the baseline is one to two periods long
RECOVERY_LOG_RATIO, RECOVERED_ODDS = 12, 0.001
MAX_EVIDENCE = 1e100  # prevents overflow


class Counts(Struct, frozen=True, array_like=True, gc=False):
    """Cumulative counts, or the difference of two."""

    seconds: float = 0
    trials: int = 0  # `trials` and `events` are the test's sample
    events: int = 0
    calls: int = 0  # `calls` and `flagged` include the calls that the test skips
    flagged: int = 0

    def __sub__(self, other: Counts) -> Counts:
        return Counts(
            self.seconds - other.seconds,
            self.trials - other.trials,
            self.events - other.events,
            self.calls - other.calls,
            self.flagged - other.flagged,
        )

    @property
    def event_rate(self) -> float:
        return self.events / max(self.trials, 1)

    @property
    def flagged_rate(self) -> float:
        return self.flagged / max(self.calls, 1)

    def scale_rate(self, odds_ratio: float, added_odds: float = 0) -> float:
        odds = odds_ratio * self.events / (self.trials - self.events + 1) + added_odds
        return odds / (1 + odds)


class Alternative(Struct, array_like=True, gc=False):
    evidence: float
    onset: Counts  # the counts just before its most likely change point


class RateIncreaseTest(Struct):
    origin: Counts  # the start of the baseline
    next_origin: Counts
    trials: int = 0
    events: int = 0
    calls: int = 0
    flagged: int = 0
    clean_trials: int = 0  # since the last event
    skipped_trials: int = 0  # since the last event
    trials_to_skip: int = 0
    alternatives: list[Alternative] = []  # one for each of ADDED_ODDS, or none
    onset: Counts | None = None  # set while the rate is increased
    recovery: float = 0
    outage: OutageTest = field(default_factory=OutageTest)
    burst_onset: Counts = Counts()  # the counts just before the burst that `outage` follows

    @staticmethod
    def create_test(now: float) -> RateIncreaseTest:
        return RateIncreaseTest(Counts(now), Counts(now))

    def get_counts(self, now: float) -> Counts:
        return Counts(now, self.trials, self.events, self.calls, self.flagged)

    def add_call(self, now: float, alarm_rate: float, *, is_flagged: bool, is_trial: bool) -> None:
        """`is_trial` must not depend on `is_flagged`. `alarm_rate` is per second."""
        if (is_flagged or self.outage.score) and not self.onset:
            self._test_for_outage(self.get_counts(now), is_flagged, is_trial)
        if is_trial and self.trials_to_skip:
            self._skip_trial(is_flagged)
            is_trial = False
        if is_trial and is_flagged and not self.onset:
            self._update_alternatives(self.get_counts(now), alarm_rate)
        self.calls += 1
        self.flagged += is_flagged
        if not is_trial:
            return
        self.trials += 1
        if is_flagged:
            self.events += 1
            self.clean_trials, self.skipped_trials, self.trials_to_skip = 0, 0, GAP_TRIALS
        else:
            self.clean_trials += 1
        if self.onset:
            self._update_recovery(self.onset, self.get_counts(now), is_flagged)
        elif is_flagged:
            self.onset = self._find_onset(self.get_counts(now))
        elif (
            self.trials - self.next_origin.trials >= PERIOD_TRIALS
            and now - self.next_origin.seconds >= PERIOD_SECONDS
        ):
            self.origin, self.next_origin = self.next_origin, self.get_counts(now)
            self.outage.decay_baseline()
            self._clear_evidence()

    def reset_baseline(self) -> None:
        """Make the increased rate the baseline."""
        if self.onset:
            self.origin = self.next_origin = self.onset
            self._clear_evidence()

    def _test_for_outage(self, counts: Counts, is_flagged: bool, is_trial: bool) -> None:
        if not self.outage.score:
            self.burst_onset = counts
        baseline = self.burst_onset - self.origin
        # `event_rate` counts a burst once, so it understates the rate of an event that has bursts.
        rate = max((counts - self.origin).event_rate, baseline.flagged_rate)
        is_outage = self.outage.add_call(rate, is_flagged=is_flagged, is_trial=is_trial)
        if is_outage and baseline.trials >= MIN_BASELINE_TRIALS and rate < MAX_BASELINE_RATE:
            self.onset = self.burst_onset

    def _skip_trial(self, is_flagged: bool) -> None:
        self.skipped_trials += 1
        gap = BURST_GAP_TRIALS if is_flagged else self.trials_to_skip - 1
        self.trials_to_skip = min(gap, MAX_SKIPPED_TRIALS - self.skipped_trials)

    def _update_alternatives(self, counts: Counts, alarm_rate: float) -> None:
        """Apply the clean trials since the last event in closed form, and then a new event."""
        past = counts - self.origin
        predicted_rate = (past.events + PRIOR_EVENTS) / (past.trials + PRIOR_EVENTS + 1)
        advance = ADVANCE_SECONDS * ADVANCE_TRIALS / (ADVANCE_TRIALS + counts.trials) ** 2
        budget = alarm_rate * (max(past.seconds, 0) / (past.trials + 1) + advance)
        self.alternatives = self.alternatives or [Alternative(0, counts) for _ in ADDED_ODDS]
        for alternative, added_odds, weight in zip(
            self.alternatives, ADDED_ODDS, ALTERNATIVE_WEIGHTS, strict=True
        ):
            baseline = alternative.onset - self.origin
            null_rate = max(predicted_rate, baseline.scale_rate(NULL_ODDS_RATIO))
            rate = baseline.scale_rate(ALTERNATIVE_ODDS_RATIO, added_odds)
            if (clean_ratio := (1 - rate) / (1 - null_rate)) >= 1:  # no increase over the null
                alternative.evidence, alternative.onset = 0, counts
                continue
            carried = alternative.evidence * clean_ratio**self.clean_trials
            added = (
                budget * weight * (1 - clean_ratio ** (self.clean_trials + 1)) / (1 - clean_ratio)
            )
            alternative.evidence = min((carried + added) * rate / null_rate, MAX_EVIDENCE)
            if carried < added:
                alternative.onset = counts

    def _find_onset(self, counts: Counts) -> Counts | None:
        if sum(alternative.evidence for alternative in self.alternatives) < 1:
            return None
        onset = max(self.alternatives, key=lambda alternative: alternative.evidence).onset
        before, after = onset - self.origin, counts - onset
        min_rate = before.scale_rate(NULL_ODDS_RATIO) + MIN_INCREASE
        is_material = after.event_rate >= min_rate and after.flagged_rate > before.flagged_rate
        return onset if is_material and after.events >= MIN_EVENTS else None

    def _update_recovery(self, onset: Counts, counts: Counts, is_flagged: bool) -> None:
        baseline = onset - self.origin
        recovered_rate = baseline.scale_rate(NULL_ODDS_RATIO, RECOVERED_ODDS)
        # The upper limit keeps a partial recovery from ending the alarm.
        low, high = (baseline.scale_rate(ALTERNATIVE_ODDS_RATIO, odds) for odds in ADDED_ODDS[:2])
        rate = min(max((counts - onset).event_rate, low), high)
        ratio = recovered_rate / rate if is_flagged else (1 - recovered_rate) / (1 - rate)
        self.recovery = max(self.recovery + math.log(ratio), 0)
        if self.recovery >= RECOVERY_LOG_RATIO:  # the incident does not enter the baseline
            self.trials, self.events = onset.trials, onset.events
            self.calls, self.flagged = onset.calls, onset.flagged
            self._clear_evidence()

    def _clear_evidence(self) -> None:
        self.alternatives, self.onset, self.recovery, self.clean_trials = [], None, 0, 0
        self.outage.discard_burst()
