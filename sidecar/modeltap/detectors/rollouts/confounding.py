"""Bounds how much of an enrichment in answers the requests could explain.

A kind of request can multiply the rate of an answer feature by no more than its own rate was
multiplied (Cornfield et al., "Smoking and lung cancer", 1959). So the bound comes from the features
of the requests whose answers are in question. A sketch identifies a kind of request only in part,
so the ratios that it shows are raised to a power.
"""

import math

import numpy as np

from modeltap.detectors.rollouts.counts import REQUEST_HASHES, Counts
from modeltap.detectors.rollouts.enrichment import Effect, compare_counts, compute_fisher_scores

MIN_COVERAGE = 1 / 3  # of the matching calls, for one feature to identify their kind
MIN_SHARED_SCORE = 8  # minus the log of a p-value
SHARED_EXPONENT, RARE_EXPONENT = 2, 12
MAX_RARE_RATE = 0.05
MAX_SHIFT_EVIDENCE = 3.5  # steady requests exceed it in a few percent of tests


def detect_request_shift(group: Counts, control: Counts) -> bool:
    """Return whether any request hash differs in rate. The setup is left to `estimate_bias`."""
    group, control = (
        Counts(side.values[:, :REQUEST_HASHES], side.row_counts) for side in (group, control)
    )
    enrichment = compare_counts(group, control, Effect(odds_ratio=1, excess=0))
    return bool(enrichment and enrichment.evidence > MAX_SHIFT_EVIDENCE)


def estimate_bias(
    matches: Counts, match_count: float, group: Counts, control: Counts, margin: float = 1
) -> float:
    """Return the ratio of rates, at least 1, that the requests could explain.

    All are counts of request features. `matches` are calls of `group`, and `match_count` of them
    have the enriched pattern. The ratio of rare hashes is lowered by `margin` standard errors.
    """
    return max(
        _compute_shared_ratio(matches, match_count, group, control) ** SHARED_EXPONENT,
        _compute_rare_ratio(matches, group, control, margin) ** RARE_EXPONENT,
    )


def _compute_shared_ratio(
    matches: Counts, match_count: float, group: Counts, control: Counts
) -> float:
    """Return the largest ratio of a feature that many matches share, such as an edited prompt."""
    match_counts, counts, control_counts = (
        side.append_absences().values[0] for side in (matches, group, control)
    )
    ratios = counts / (control_counts + 0.5) * (control.row_count / group.row_count)
    indexes = np.flatnonzero((match_counts >= MIN_COVERAGE * match_count) & (ratios > 1.05))
    scores = compute_fisher_scores(
        counts[indexes], group.row_count, control_counts[indexes], control.row_count
    )
    return float(ratios[indexes[scores > MIN_SHARED_SCORE]].max(initial=1))


def _compute_rare_ratio(matches: Counts, group: Counts, control: Counts, margin: float) -> float:
    """Return the pooled ratio of the matches' rare hashes, such as the words of a new subject."""
    weights, counts, control_counts = (
        side.values[0, :REQUEST_HASHES] for side in (matches, group, control)
    )
    other_counts = np.maximum(counts - 1, 0)  # without the match itself
    totals = other_counts + control_counts
    is_rare = (totals >= 1) & (totals < MAX_RARE_RATE * (group.row_count + control.row_count))
    weights, shares = weights[is_rare], other_counts[is_rare] / totals[is_rare]
    in_group, in_control = float(weights @ shares), float(weights @ (1 - shares))
    if not in_group:
        return 1
    log_ratio = math.log(in_group / (in_control + 0.5) * control.row_count / group.row_count)
    expected_share = group.row_count / (group.row_count + control.row_count)
    variance = weights**2 @ (1 / totals[is_rare]) / (expected_share * (1 - expected_share))
    standard_error = math.sqrt(variance) / float(weights.sum())
    return math.exp(max(log_ratio - margin * standard_error, 0))
