"""Finds answers that a response cache may have repeated, where no response ID shows it.

A cache turns one sample into many, so a popular entry looks like a change. A model that gives a
canned answer repeats itself too, and that is a change.
"""

from collections import Counter
from collections.abc import Sequence

from modeltap.detectors.shape.blocks import is_multi_turn
from modeltap.detectors.shape.row import Row

MIN_COPY_SHARE = 0.05  # of a run of rows, for copies to matter
TAKEOVER_SHARE, TAKEOVER_ROWS = 0.8, 20  # so many copies among the newest rows are a canned answer
MIN_HISTORY_ROWS = 50


def select_original_rows(
    rows: Sequence[Row], changed: int, *, has_response_ids: bool
) -> list[int] | None:
    """Return the index of each answer's oldest row, or None if no cache can explain the change."""
    if is_multi_turn(rows):
        return None
    oldest = {row.answer: index for index, row in enumerate(rows)}
    copies = [row for index, row in enumerate(rows[:changed]) if oldest[row.answer] != index]
    if len(copies) < MIN_COPY_SHARE * changed:
        return None
    # `changed` is an estimate, so the rows just before it do not count as old.
    new = rows[: min(changed, TAKEOVER_ROWS)]
    old = rows[changed + min(changed, len(rows) - changed) // 2 :]
    # Behind a cache, new answers have always kept appearing and recurring.
    middle = max(len(old) // 2, MIN_HISTORY_ROWS)
    if _compute_new_copy_share(old[:middle], old[middle:]) < MIN_COPY_SHARE and (
        has_response_ids
        or _compute_new_copy_share(new, old) >= TAKEOVER_SHARE
        or 2 * sum(row.turns[0].shape.refusal for row in copies) > len(copies)
    ):
        return None
    return sorted(oldest.values())


def _compute_new_copy_share(newer: Sequence[Row], older: Sequence[Row]) -> float:
    """Return the share of `newer` whose answer recurs there, and is absent from `older`."""
    if not (newer and older):
        return 0
    known = {row.answer for row in older}
    counts = Counter(row.answer for row in newer if row.answer not in known)
    return sum(count for count in counts.values() if count > 1) / len(newer)
