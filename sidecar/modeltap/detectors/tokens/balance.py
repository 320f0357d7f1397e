"""Two-sample tests of whether the calls before and after a shift are alike. Rows are calls."""

import numpy as np
from numpy.typing import NDArray

MAX_COLUMN_Z, MAX_JOINT_Z = 4.5, 3
PERMUTATION_COUNT = 100

type Table = NDArray[np.floating]


def has_column_shift(before: Table, after: Table) -> bool:
    """Return whether any column's mean differs, by a z-test with the permutation variance."""
    totals = _standardize_columns(before, after)[len(before) :].sum(axis=0)
    variance = len(before) * len(after) / (len(before) + len(after))
    return bool(np.any(totals**2 > MAX_COLUMN_Z**2 * variance))


def has_joint_shift(before: Table, after: Table) -> bool:
    """Return whether the means differ in all, by a permutation test. It finds diffuse shifts."""
    table = _standardize_columns(before, after)
    memberships = np.zeros((1 + PERMUTATION_COUNT, len(table)), table.dtype)
    memberships[:, len(before) :] = 1
    memberships[1:] = np.random.default_rng(0).permuted(memberships[1:], axis=1)
    distances = np.square(memberships @ table).sum(axis=1)
    return bool(distances[0] > distances[1:].mean() + MAX_JOINT_Z * distances[1:].std())


def _standardize_columns(before: Table, after: Table) -> Table:
    table = np.vstack((before, after), dtype=float)
    # The constant keeps rounding errors in a constant column from counting.
    standardized: Table = (table - table.mean(axis=0)) / (table.std(axis=0) + 1e-6)
    return standardized
