"""Estimates a persistent shift between rounds of samples, against their own variation.

The statistic is the unbiased squared maximum mean discrepancy (Gretton et al., "A Kernel
Two-Sample Test", 2012) with a linear kernel. Its unit is the round, not the sample: only distances
between different rounds enter, so sampling noise and a single unusual round both cancel.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

NEAREST_ROUND_FACTOR = 1.25  # offsets the downward bias of a minimum of noisy distances
MIN_VARIANCE_ROUNDS = 4  # U-centring is undefined below this

type Vector = Mapping[str, float]  # sparse: a missing key is 0
type RoundVectors = Mapping[str, Vector]  # by prompt
type Distances = Mapping[tuple[int, int], float]  # by the indexes of two rounds, the lower first


class Shift(NamedTuple):
    distance: float  # half the squared distance between the two means, averaged over prompts
    standard_error: float  # if nothing has changed
    baseline_distance: float  # the mean distance between two baseline rounds

    def compute_p_value(self, min_distance: float) -> float:
        """Approximate the probability of `distance` if the true one is at most `min_distance`.

        The null distribution is a weighted sum of chi-squared variables. This uses a single one,
        which has the heaviest tail.
        """
        if self.distance <= min_distance:
            return 1
        if not self.standard_error:
            return 0
        z_score = (self.distance - min_distance) / self.standard_error
        return math.erfc(math.sqrt((1 + math.sqrt(2) * z_score) / 2))


def compute_mean_vector(vectors: Sequence[Vector]) -> Vector:
    mean = defaultdict[str, float](float)
    for vector in vectors:
        for key, value in vector.items():
            mean[key] += value / len(vectors)
    return mean


def compute_distances(rounds: Sequence[RoundVectors]) -> Distances:
    return {
        (i, j): _compute_distance(rounds[i], rounds[j])
        for i, j in combinations(range(len(rounds)), 2)
    }


def estimate_shift(distances: Distances, baseline: Sequence[int], window: Sequence[int]) -> Shift:
    """Compare `window` with at least two earlier `baseline` rounds, given as ascending indexes.

    A window of one round is biased upwards.

    >>> old, new = {"prompt": {"a": 1.0}}, {"prompt": {"b": 1.0}}
    >>> distances = compute_distances([old, old, old, new, new])
    >>> estimate_shift(distances, [0, 1, 2], [3, 4])
    Shift(distance=1.0, standard_error=0.0, baseline_distance=0.0)
    >>> estimate_shift(distances, [0, 1], [2, 3]).distance
    0.0
    """
    baseline_count, window_count = len(baseline), max(len(window), 2)
    baseline_distances = {pair: distances[pair] for pair in combinations(baseline, 2)}
    within_baseline = fmean(baseline_distances.values())
    within_window = fmean([distances[pair] for pair in combinations(window, 2)] or [0])
    to_window_mean = [fmean(distances[i, j] for j in window) - within_window / 2 for i in baseline]
    variance_factor = (
        2 / (window_count * (window_count - 1))
        + 2 / (baseline_count * (baseline_count - 1))
        + 4 / (window_count * baseline_count)
    )
    return Shift(
        # The nearest baseline round bounds it: a return to an earlier backend is no change.
        min(
            fmean(to_window_mean) - within_baseline / 2, NEAREST_ROUND_FACTOR * min(to_window_mean)
        ),
        _estimate_kernel_deviation(baseline_distances, baseline_count) * math.sqrt(variance_factor),
        within_baseline,
    )


def _compute_distance(first: RoundVectors, second: RoundVectors) -> float:
    """Average over the prompts that both rounds have. For two single tokens, it is 0 or 1."""
    pairs = [(vector, second[prompt]) for prompt, vector in first.items() if prompt in second]
    total = sum(
        (a.get(key, 0) - b.get(key, 0)) ** 2 for a, b in pairs if a != b for key in {**a, **b}
    )
    return total / (2 * len(pairs)) if pairs else 0


def _estimate_kernel_deviation(distances: Distances, count: int) -> float:
    """Return the standard deviation of the inner product of two rounds' deviations from the mean.

    It uses U-centring (Székely and Rizzo, 2014), or an upper bound if there are too few rounds.
    """
    if count < MIN_VARIANCE_ROUNDS:
        return fmean(distances.values()) / 2
    row_terms = defaultdict[int, float](float)
    for pair, distance in distances.items():
        for index in pair:
            row_terms[index] += distance / (count - 2)
    total_term = sum(row_terms.values()) / (count - 1)
    squares = sum(
        (distance - row_terms[i] - row_terms[j] + total_term) ** 2
        for (i, j), distance in distances.items()
    )
    return math.sqrt(2 * squares / (count * (count - 3))) / 2
