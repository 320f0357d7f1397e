"""Tests whether changed answers have returned to the baseline."""

import math

import numpy as np

MIN_LOG_LIKELIHOOD_RATIO, MIN_RECOVERED_ROWS = 10, 40


def count_recovered_rows(
    recent: np.ndarray, changed: np.ndarray, old: np.ndarray, min_rows: int
) -> int:
    """Return how many of the newest scores are at the old level again, by a CUSUM test; or 0."""
    step = (changed.mean() - old.mean()) * 2 / 3  # the rows that revealed a change overstate it
    variance = max(changed.var(), old.var(), step**2 / 4, 1e-9)
    log_ratios = (step / variance * (old.mean() + step / 2 - recent)).cumsum()
    count = int(log_ratios.argmax()) + 1
    error = math.sqrt(old.var() * (1 / count + 1 / len(old)))
    is_at_baseline = recent[:count].mean() - old.mean() <= 2 * error + step / 20
    is_significant = log_ratios.max() > MIN_LOG_LIKELIHOOD_RATIO and count >= min_rows
    return count if is_significant and is_at_baseline else 0
