"""A stream's history: a few count tables, oldest first, that grow with their age.

That is the structure of ADWIN (Bifet and Gavaldà, "Learning from time-changing data with adaptive
windowing", 2007). A split is the index of the table at which a rollout may have begun.
"""

import statistics
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from modeltap.detectors.rollouts.counts import Counts, CountTable
from modeltap.detectors.rollouts.enrichment import (
    Effect,
    Enrichment,
    find_enrichment,
    find_testable_features,
)

MAX_TABLES, MIN_TABLES, MAX_TABLE_BYTES = 6, 3, 200_000  # in all
AGE_OFFSET_ROWS = 384  # added to a table's age, so that the newest tables are merged too
MIN_BASELINE_ROWS = 192
HISTORY_SECONDS, MIN_HISTORY_ROWS = 7 * 86400, 4096


class Splits:
    """The answer counts on both sides of each split, decoded once for several tests."""

    def __init__(self, tables: Sequence[CountTable]) -> None:
        counts = [table.decode_counts("answers") for table in tables]
        self._features = find_testable_features(reduce(Counts.add_counts, counts).limit_rows())
        *baselines, total = accumulate(
            (table.select_features(self._features) for table in counts), Counts.add_counts
        )
        self._periods = {
            split: (total.subtract_counts(baseline).limit_rows(), baseline.limit_rows())
            for split, baseline in enumerate(baselines, 1)
            if baseline.row_count >= MIN_BASELINE_ROWS
        }

    def find_best(self, *min_effects: Effect) -> tuple[int, Enrichment | None]:
        """Return the split with the most evidence, or 0 and None."""
        results = [
            (split, enrichment)
            for split, (recent, baseline) in self._periods.items()
            if (enrichment := find_enrichment(recent, baseline, self._features, min_effects))
        ]
        return max(results, key=lambda result: result[1].evidence) if results else (0, None)


def count_rows(tables: Sequence[CountTable]) -> int:
    return round(sum(table.row_count for table in tables))


def compute_stratum_shares(tables: Sequence[CountTable]) -> NDArray[np.float64]:
    return np.asarray(np.sum([table.row_counts for table in tables], axis=0) / count_rows(tables))


def average_periods(baseline: Sequence[CountTable], recent: Sequence[CountTable]) -> CountTable:
    """Weight both periods equally, so that neither's traffic is enriched when it recurs."""
    periods = [CountTable.from_tables(tables) for tables in (baseline, recent)]
    row_count = statistics.harmonic_mean([period.row_count for period in periods])
    return CountTable.from_tables([p.scale_rows(row_count / p.row_count) for p in periods])


def compact_tables(tables: list[CountTable], protected_split: int, now: float) -> None:
    """Drop expired tables, or else merge the smallest for their age, until within the limits."""
    while _exceeds_limits(tables):
        if (
            now - tables[1].start_time > HISTORY_SECONDS
            and count_rows(tables[1 : protected_split or None]) > MIN_HISTORY_ROWS
        ):
            index = 0
            del tables[0]
        else:
            index = min(
                (index for index in range(1, len(tables)) if index != protected_split),
                key=lambda index: (
                    count_rows(tables[index - 1 : index + 1])
                    / (count_rows(tables[index + 1 :]) + AGE_OFFSET_ROWS)
                ),
            )
            pair = slice(index - 1, index + 1)
            tables[pair] = [CountTable.from_tables(tables[pair])]
        protected_split -= index < protected_split


def _exceeds_limits(tables: Sequence[CountTable]) -> bool:
    byte_count = sum(len(table.answers) + len(table.requests) for table in tables)
    return len(tables) > (MIN_TABLES if byte_count > MAX_TABLE_BYTES else MAX_TABLES)
