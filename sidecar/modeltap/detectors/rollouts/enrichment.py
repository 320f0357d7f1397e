"""Finds the patterns that are more frequent in one group of calls than in a control group.

A pattern is a feature or its absence, in one stratum or in all. Each gets Fisher's exact test. The
leading p-values are merged by their generalised mean with exponent -1/2 (Vovk and Wang, "Combining
p-values via averaging", 2020), since a model's style shows in several hashes at once and chance
mostly in one. The correction for multiple tests counts the features that are frequent enough to be
significant (Tarone, "A modified Bonferroni method for discrete data", 1990).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modeltap.detectors.rollouts.counts import ALL_STRATA, Counts, pool_strata

_log_gamma = np.frompyfunc(math.lgamma, 1, 1)  # for few values, where SciPy would take 26 MB

MIN_HITS = 6  # fewer cannot be significant
MIN_ATTAINABLE_SCORE = 15  # a feature is tested if its count allows a p-value of exp(-15)
MIN_SQUARED_Z_SCORE = 14  # from which a feature gets the exact test
MAX_PATTERNS = 16  # whose p-values are merged
# A model's own patterns are mostly novel, so the p-values of the others are weighted down.
MAX_NOVEL_RATE, FAMILIAR_PENALTY = 0.002, 2
NULL_STRATUM_SCORE = 9  # about the largest merged score that chance gives a stratum
MIN_SHARE_SCORE = 8  # from which a pattern informs `Enrichment.share`

type Vector = NDArray[np.float64]


class Effect(NamedTuple):
    """The smallest difference in a pattern's rate that counts."""

    odds_ratio: float
    excess: float
    max_control_rate: float = 1

    def is_reached(self, rate: Vector, control_rate: Vector) -> NDArray[np.bool_]:
        return np.asarray(
            (rate * (1 - control_rate) >= self.odds_ratio * control_rate * (1 - rate))
            & (rate >= control_rate + self.excess)
            & (control_rate <= self.max_control_rate)
        )


class Pattern(NamedTuple):
    stratum: int  # or ALL_STRATA
    feature: int  # `~index` stands for the absence of `index`


class Enrichment(NamedTuple):
    """The counts are those of the leading pattern, in its stratum."""

    patterns: list[Pattern]  # most significant first
    evidence: float  # minus the log of the merged and corrected p-value
    share: float  # of the group's calls that must differ from the control's
    hit_count: float
    row_count: float
    control_hit_count: float
    control_row_count: float

    @property
    def rate(self) -> float:
        return self.hit_count / self.row_count

    @property
    def control_rate(self) -> float:
        return self.control_hit_count / self.control_row_count

    def discount_evidence(self, bias: float) -> float:
        """Return the evidence that the rate exceeds `bias` times the control's, or 0."""
        # The half count keeps a control without hits from outweighing any bias.
        if self.rate <= bias * (self.control_hit_count + 0.5) / (self.control_row_count + 1):
            return 0
        unbiased, biased = compute_fisher_scores(
            np.full(2, self.hit_count),
            self.row_count,
            np.full(2, self.control_hit_count),
            self.control_row_count / np.array([1, bias]),
        )
        return self.evidence * float(biased / unbiased)


class _Candidates(NamedTuple):
    """Patterns that exceed their expected count."""

    strata: NDArray[np.intp]
    features: NDArray[np.intp]
    tables: Vector  # a column each: hits, rows, control hits and control rows
    test_count: int


def find_testable_features(total: Counts) -> NDArray[np.intp]:
    return np.flatnonzero(total.values.sum(axis=0) >= MIN_HITS)


def compare_counts(group: Counts, control: Counts, min_effect: Effect) -> Enrichment | None:
    """Call `find_enrichment` on counts that have a column for every feature."""
    features = find_testable_features(group.add_counts(control))
    group, control = group.select_features(features), control.select_features(features)
    return find_enrichment(group, control, features, [min_effect])


def find_enrichment(
    group: Counts, control: Counts, features: NDArray[np.intp], min_effects: Sequence[Effect]
) -> Enrichment | None:
    """Test the patterns that reach any of `min_effects`. `features` names the counts' columns."""
    strata, features, tables, test_count = _screen_patterns(*pool_strata(group, control), features)
    rates, control_rates = tables[::2] / tables[1::2]
    indexes = np.flatnonzero(
        np.any([effect.is_reached(rates, control_rates) for effect in min_effects], axis=0)
    )
    if not len(indexes):
        return None
    scores = compute_fisher_scores(*tables[:, indexes])
    scores -= FAMILIAR_PENALTY * (control_rates[indexes] > MAX_NOVEL_RATE)
    order = np.argsort(-scores, kind="stable")
    indexes, scores = indexes[order], scores[order]
    leaders = indexes[:MAX_PATTERNS]
    return Enrichment(
        [*map(Pattern, strata[leaders].tolist(), features[leaders].tolist(), strict=True)],
        _combine_strata(scores, strata[indexes]) - math.log(test_count),
        _estimate_share(tables[:, indexes[scores >= min(scores[0], MIN_SHARE_SCORE)]]),
        *tables[:, leaders[0]].tolist(),
    )


def compute_fisher_scores(
    hits: NDArray[np.floating],
    row_count: float | Vector,
    control_hits: NDArray[np.floating],
    control_row_count: float | Vector,
) -> Vector:
    """Return minus the log of the one-sided p-values, for `hits` that exceed their expectation.

    The hypergeometric tail is bounded by the geometric series of its first two terms.
    """
    hits, control_hits = hits.astype(float), control_hits.astype(float)
    misses, control_misses = row_count - hits, control_row_count - control_hits
    log_probability = (
        _compute_log_binomial(hits, misses)
        + _compute_log_binomial(control_hits, control_misses)
        - _compute_log_binomial(hits + control_hits, misses + control_misses)
    )
    term_ratio = misses * control_hits / ((hits + 1) * (control_misses + 1))
    return np.asarray(np.log1p(-term_ratio) - log_probability)


def _compute_log_binomial(hits: NDArray[np.floating], misses: NDArray[np.floating]) -> Vector:
    total, first, second = _log_gamma(np.array([hits + misses, hits, misses]) + 1).astype(float)
    return np.asarray(total - first - second)


def _screen_patterns(group: Counts, control: Counts, features: NDArray[np.intp]) -> _Candidates:
    """Select by the normal approximation, which is much cheaper than the exact test."""
    totals, row_counts = group.add_counts(control)
    shares = group.row_counts / row_counts.clip(1e-6)
    min_shares = np.minimum(shares, 1 - shares).clip(1e-6)
    minorities = np.minimum(totals, row_counts - totals)
    is_tested = minorities >= MIN_ATTAINABLE_SCORE / -np.log(min_shares)
    is_tested &= np.minimum(group.row_counts, control.row_counts) >= 1
    excesses = group.values - totals * shares
    # The variance is understated by up to half, so that no pattern with this z-score is lost.
    min_squares = minorities * (MIN_SQUARED_Z_SCORE / 2 * shares * (1 - shares))
    cells = np.flatnonzero(is_tested & (excesses * excesses > min_squares))
    strata, columns = np.divmod(cells, len(features))
    is_present = excesses.take(cells) > 0
    tables: list[NDArray[np.float32]] = []
    for side in group, control:
        hits, rows = side.values.take(cells), side.row_counts.take(strata)
        tables += np.where(is_present, hits, rows - hits).clip(0, rows), rows
    features = np.where(is_present, features[columns], ~features[columns])
    return _Candidates(strata, features, np.array(tables, np.float64), int(is_tested.sum()))


def _combine_strata(scores: Vector, strata: NDArray[np.intp]) -> float:
    """Merge the descending `scores`.

    Strata are independent, so their scores beyond NULL_STRATUM_SCORE add up, as in the truncated
    product method (Zaykin et al., 2002).
    """

    def merge_scores(scores: Vector) -> float:
        return 2 * float(np.logaddexp.reduce(scores[:MAX_PATTERNS] / 2))

    *others, best = sorted(merge_scores(scores[strata == index]) for index in range(ALL_STRATA))
    product = best + sum(max(score - NULL_STRATUM_SCORE, 0) for score in others)
    return max(product, merge_scores(scores))


def _estimate_share(tables: Vector) -> float:
    """Return the share of the group that must be of a new kind, to account for a pattern's rate.

    The old model answers the rest, so the rate of a pattern's absence falls by no more than that
    share (Blanchard, Lee and Scott, "Semi-supervised novelty detection", 2010).
    """
    hits, row_counts = tables[::2], tables[1::2]
    miss_rates = (row_counts - hits + 1) / (row_counts + 1)
    ratios = miss_rates[0] / miss_rates[1]
    errors = np.sqrt(((1 - miss_rates) / miss_rates / row_counts).sum(axis=0))  # of their logs
    return 1 - float(ratios[(np.log(ratios) + 2 * errors).argmin()])
