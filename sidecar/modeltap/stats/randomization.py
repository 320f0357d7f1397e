"""A paired permutation test (Fisher, 1935).

If one model produced both runs, the two answers of each case are exchangeable. The test swaps them
at random and ranks the observed difference among the permuted ones. It is valid for any feature,
and the prompt's topic, which both answers share, cancels out.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

type Matrix = NDArray[np.float32]  # pairs by features; each value is after minus before

LOG2_PERMUTATIONS = 11  # 2,048 permutations, which is exhaustive for up to 12 pairs
SEED = 0
SPARSE_THRESHOLD = 4  # only z squared above this contributes to the sparse statistic


@dataclass(frozen=True)
class Shift:
    p: float = 1
    size: float = 0  # effect size: the consistency of the differences, from about 0 to 1


def compute_shift(blocks: Iterable[Matrix], pair_count: int) -> Shift:
    """Test each block with a dense statistic (many small effects) and a sparse one (few large).

    Their permutation p-values are combined by Fisher's method and ranked again (Pesarin).
    """
    signs = _build_permutations(pair_count)
    fisher_statistic, sizes = np.zeros(len(signs)), []
    for block in blocks:
        sum_of_squares = np.einsum("ij,ij->j", block, block)
        if not sum_of_squares.any():
            continue
        squares = (
            np.square(signs @ block[:, sum_of_squares > 0]) / sum_of_squares[sum_of_squares > 0]
        )
        for score in squares.sum(axis=1), np.maximum(squares - SPARSE_THRESHOLD, 0).sum(axis=1):
            fisher_statistic -= np.log(_compute_tail_fractions(score))
        sizes.append(float(squares[0].mean() - 1) / max(pair_count - 1, 1))
    return Shift(float(_compute_tail_fractions(fisher_statistic)[0]), max(sizes, default=0))


def compute_binomial_tail(successes: int, failures: int) -> float:
    """Return P(X >= successes) for X ~ Binomial(successes + failures, 0.5)."""
    trials = successes + failures
    log_ratios = np.log(np.arange(trials, 0, -1) / np.arange(1, trials + 1))
    log_binomials = np.concatenate([[0], log_ratios.cumsum()])[successes:]
    return min(1.0, float(np.exp(log_binomials - trials * np.log(2)).sum()))


def _build_permutations(pair_count: int) -> Matrix:
    """Return one row per permutation, with -1 for swapped pairs. Row 0 is the identity."""
    if (
        pair_count - 1 <= LOG2_PERMUTATIONS
    ):  # the statistics are symmetric, so the last pair is fixed
        swapped = np.arange(1 << max(pair_count - 1, 0))[:, None] >> np.arange(pair_count) & 1
    else:
        swapped = np.random.default_rng(SEED).integers(
            2, size=(1 << LOG2_PERMUTATIONS, pair_count), dtype="i1"
        )
        swapped[0] = 0
    return (1 - 2 * swapped).astype(np.float32)


def _compute_tail_fractions(scores: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the fraction of scores at or above each score. Rounding differences are ties."""
    lower = np.searchsorted(np.sort(scores), scores * (1 - 1e-5))
    return np.asarray(1 - lower / len(scores))
