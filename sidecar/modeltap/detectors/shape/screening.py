"""Cheap checks that trigger the full test early. They raise no finding, so they need no bound."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from modeltap.detectors.shape.blocks import build_answer_blocks, is_multi_turn, stack_counts
from modeltap.detectors.shape.evidence import compute_e_process
from modeltap.detectors.shape.row import Row

SCREENING_INTERVAL = 12  # calls
SHORT_CHECK_ROWS = 84  # every other check reads only these, and finds only a large change
WINDOWS, REFERENCE_ROWS = (24, 48, 96), 144
MIN_FEATURE_ROWS, VARIANCE_FLOOR, MIN_Z_SQUARED = 5, 0.1, 5.5
# The count threshold tracks the stream's own noise, so that about 1 check in 30 is a false trigger.
INITIAL_THRESHOLD, MIN_THRESHOLD, MAX_THRESHOLD = 10, 1, 1000
THRESHOLD_GROWTH, THRESHOLD_DECAY = 1.15, 0.995

# Conversations get the full test on fewer rows and features.
SAMPLE_WINDOW, SAMPLE_ROWS, SAMPLE_VOCABULARY, MIN_SAMPLE_EVIDENCE = 64, 200, 600, 1.5
MAX_SCALE = 3


class Screen(Struct):
    threshold: float = INITIAL_THRESHOLD

    def is_change_suspected(self, rows: Sequence[Row], tick: int, calls_per_row: float) -> bool:
        """`tick` counts the checks."""
        self.threshold = max(self.threshold * THRESHOLD_DECAY, MIN_THRESHOLD)
        if is_multi_turn(rows[:SAMPLE_ROWS]):  # counts would mistake unfinished ones for a change
            scale = min(math.sqrt(calls_per_row), MAX_SCALE)  # keeps the cost of a call constant
            interval = 2 * (round(scale) if len(rows) > SAMPLE_ROWS else int(scale))
            return tick % interval == 0 and _test_sample(rows, scale) > MIN_SAMPLE_EVIDENCE
        return _measure_count_shift(rows[:SHORT_CHECK_ROWS] if tick % 2 else rows) > self.threshold

    def record_false_trigger(self) -> None:
        self.threshold = min(self.threshold * THRESHOLD_GROWTH, MAX_THRESHOLD)


def _measure_count_shift(rows: Sequence[Row]) -> float:
    """Return the largest sum, over the features, of a window's squared z-scores beyond a cutoff."""
    windows = [window for window in WINDOWS if 2 * window <= len(rows)]
    if not windows:
        return math.inf
    parts = [rows[start:end] for start, end in pairwise([0, *windows])]
    parts.append(_sample_rows(rows[windows[-1] :], REFERENCE_ROWS))
    counts = [*map(_count_features, parts)]
    common = np.flatnonzero(sum(counts) >= MIN_FEATURE_ROWS)
    *inside, total = np.cumsum([part_counts[common] for part_counts in counts], axis=0)
    row_count, sizes = sum(map(len, parts)), np.array(windows)[:, None]
    shares = total / row_count
    variances = (shares * (1 - shares) + VARIANCE_FLOOR) * sizes * (1 - sizes / row_count)
    z_squared = (inside - sizes * shares) ** 2 / variances
    return float(np.maximum(z_squared - MIN_Z_SQUARED, 0).sum(axis=1).max())


def _count_features(rows: Sequence[Row]) -> NDArray[np.int16]:
    """Count the rows that have each field of `Shape`, and then those that have each hash."""
    hashes = np.frombuffer(b"".join([row.answer for row in rows]), "<u2")
    flags = np.count_nonzero(stack_counts(rows), axis=0)
    return np.concatenate([flags, np.bincount(hashes, minlength=1 << 16)], dtype=np.int16)


def _test_sample(rows: Sequence[Row], scale: float) -> float:
    window = min(round(SAMPLE_WINDOW / scale), len(rows) // 2)
    sample = [*rows[:window], *_sample_rows(rows[window:], round(SAMPLE_ROWS / scale) - window)]
    return compute_e_process(build_answer_blocks(sample, SAMPLE_VOCABULARY), window).strength


def _sample_rows(rows: Sequence[Row], max_count: int) -> Sequence[Row]:
    return rows[:: math.ceil(len(rows) / max_count)]
