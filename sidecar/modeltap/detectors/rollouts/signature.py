"""The pattern that an open finding rests on, and whether its rate has returned."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import Self

from msgspec import Struct

from modeltap.detectors.rollouts.counts import ALL_STRATA, ANSWER_SHIFT
from modeltap.detectors.rollouts.enrichment import Enrichment, Pattern
from modeltap.detectors.rollouts.sampling import Sample
from modeltap.features.sketch import FAMILIES, FAMILY_BITS
from modeltap.features.statistics import format_percent
from modeltap.records import Outcome

RETURN_EVIDENCE = 10
REMAINING_EXCESS = 0.5  # the alternative to a return: this much of the excess rate remains
MAX_SKIPPED_CALLS = 1000  # consecutive ones outside the pattern's stratum, until it expires


class Signature(Struct):
    pattern: Pattern
    control_rate: float
    rate: float
    return_evidence: float = 0
    skipped_call_count: int = 0

    @classmethod
    def from_enrichment(cls, enrichment: Enrichment, latest: Sequence[Sample] = ()) -> Self:
        """The `latest` calls raise the rate if earlier, unchanged ones have clearly diluted it."""
        pattern = enrichment.patterns[0]
        latest = [sample for sample in latest if _is_in_stratum(sample, pattern.stratum)]
        hits = [index for index, sample in enumerate(latest) if has_pattern(sample, pattern)]
        span = hits[-1] - hits[0] + 1 if hits else 1
        min_latest_rate = (len(hits) - 2 * math.sqrt(len(hits))) / span
        control_rate = (enrichment.control_hit_count + 0.5) / (enrichment.control_row_count + 1)
        return cls(pattern, control_rate, max(enrichment.rate, min_latest_rate))

    def detect_end(self, sample: Sample) -> Outcome | None:
        """Return the finding's outcome, if it is over after `sample`."""
        if _is_in_stratum(sample, self.pattern.stratum):
            self.skipped_call_count = 0
            self._update_evidence(sample)
        else:
            self.skipped_call_count += 1
        if self.return_evidence > RETURN_EVIDENCE:
            return "returned"
        return "expired" if self.skipped_call_count >= MAX_SKIPPED_CALLS else None

    def _update_evidence(self, sample: Sample) -> None:
        """Update a CUSUM test (Page, 1954) of `control_rate` against a raised rate."""
        raised_rate = self.control_rate + (self.rate - self.control_rate) * REMAINING_EXCESS
        if has_pattern(sample, self.pattern):
            likelihood_ratio = self.control_rate / raised_rate
        else:
            likelihood_ratio = (1 - self.control_rate) / (1 - raised_rate)
        self.return_evidence = max(self.return_evidence + math.log(likelihood_ratio), 0)


def has_pattern(sample: Sample, pattern: Pattern) -> bool:
    if not _is_in_stratum(sample, pattern.stratum):
        return False
    feature = max(pattern.feature, ~pattern.feature)
    hashes = memoryview(sample.answer).cast("H")
    index = bisect_left(hashes, feature << ANSWER_SHIFT)
    is_present = index < len(hashes) and hashes[index] >> ANSWER_SHIFT == feature
    return is_present == (pattern.feature >= 0)


def describe_enrichment(enrichment: Enrichment) -> tuple[str, str, str, str]:
    """Return the leading pattern's family and name, and its rates in the control and the group."""
    (stratum, feature), rates = enrichment.patterns[0], (enrichment.control_rate, enrichment.rate)
    control_share, share = (format_percent(rate if feature >= 0 else 1 - rate) for rate in rates)
    family = FAMILIES[max(feature, ~feature) << ANSWER_SHIFT >> FAMILY_BITS]
    subject = "one pattern" if stratum == ALL_STRATA else "for one kind of request, one pattern"
    return family, subject, control_share, share


def _is_in_stratum(sample: Sample, stratum: int) -> bool:
    return stratum in (sample.stratum, ALL_STRATA)
