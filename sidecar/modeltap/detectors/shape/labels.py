"""Finds a classifier's labels among the answers, and whether their shares have moved."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modeltap.detectors.shape.blocks import is_multi_turn
from modeltap.detectors.shape.row import Row
from modeltap.detectors.shape.setup_bits import TOOLS, split_setup
from modeltap.features.statistics import format_percent
from modeltap.records import MetricDelta

MAX_CLASSES = 128
MIN_COVERAGE = 0.9  # of the rows, by known labels
# The share of old rows with a unique label estimates that of labels not yet seen (Good, 1953).
# Above MAX_UNSEEN_SHARE the values are no labels. A shift can multiply it by UNSEEN_GROWTH.
MAX_UNSEEN_SHARE, UNSEEN_GROWTH, MIN_KNOWN_SHARE = 0.35, 20, 0.15
MIN_SHIFT_Z = 4  # of Pearson's chi-squared statistic

type _Labelling = list[tuple[Hashable, str]]  # each row's label and its name, or (None, "")


class LabelShift(NamedTuple):
    z: float
    classes: NDArray[np.intp]  # of each row
    delta: MetricDelta  # of the label that moved most
    description: str


def find_label_shift(rows: Sequence[Row], changed: int) -> LabelShift | None:
    shifts = (_measure_shift(labelling, changed) for labelling in _iterate_labellings(rows))
    return max(filter(None, shifts), key=lambda shift: round(shift.z, 3), default=None)


def _iterate_labellings(rows: Sequence[Row]) -> Iterator[_Labelling]:
    """Those with the more informative names come first."""
    if is_multi_turn(rows):
        return
    for field, _ in Counter(label.field for row in rows for label in row.labels).most_common(4):
        labels = (next((x for x in row.labels if x.field == field), None) for row in rows)
        yield [(x.value, x.name and f"answers with {x.name}") if x else (None, "") for x in labels]
    if any(row.tools for row in rows):
        no_tool = "", "answers that call no tool"
        yield [
            (row.tools[0], f"answers that call {row.tools[0]}") if row.tools else no_tool
            for row in rows
        ]
        if any(part.name == TOOLS for part in split_setup(rows)):
            yield [(True, "answers that call a tool") if row.tools else no_tool for row in rows]
    yield [(row.answer, "") for row in rows]


def _measure_shift(labelling: _Labelling, changed: int) -> LabelShift | None:
    old_counts = Counter(label for label, _ in labelling[changed:] if label is not None)
    known = dict(old_counts.most_common(MAX_CLASSES))
    old_row_count = len(labelling) - changed
    # `changed` is an estimate, so its oldest fifth may hold rows from before the change.
    if not _are_labels(known, old_row_count, labelling[: changed - changed // 5]):
        return None
    indexes = {label: index for index, label in enumerate(known)}
    classes = np.array([indexes.setdefault(label, len(indexes)) for label, _ in labelling])
    old, new = (
        np.bincount(side, minlength=len(indexes)) for side in (classes[changed:], classes[:changed])
    )
    if (z := _compute_homogeneity_z(old, new)) < MIN_SHIFT_Z:
        return None
    before, after = old / old_row_count, new / changed
    index = int(abs(after - before).round(3).argmax())
    name = labelling[int((classes == index).argmax())][1]
    subject = name or f"answers with {'one' if index else 'the most common'} label"
    shares = " to ".join(format_percent(share[index]) for share in (before, after))
    delta = MetricDelta("label_share", float(before[index]), float(after[index]))
    return LabelShift(z, classes, delta, f"{subject} went from {shares}")


def _are_labels(old_counts: dict[Hashable, int], old_row_count: int, new: _Labelling) -> bool:
    """Return whether the values are a fixed set, from which the `new` rows are drawn too."""
    if len(old_counts) < 2 or sum(old_counts.values()) < MIN_COVERAGE * old_row_count:
        return False
    if sum(label is not None for label, _ in new) < MIN_COVERAGE * len(new):
        return False
    unseen_share = sum(count == 1 for count in old_counts.values()) / old_row_count
    min_share = max(MIN_COVERAGE - UNSEEN_GROWTH * unseen_share, MIN_KNOWN_SHARE)
    min_count = len(new) * min_share - 2 * np.sqrt(len(new) * min_share * (1 - min_share))
    # A label has a name if the request declares it.
    known_count = sum(label in old_counts or bool(label and name) for label, name in new)
    return bool(unseen_share <= MAX_UNSEEN_SHARE and known_count >= min_count)


def _compute_homogeneity_z(old: NDArray[np.intp], new: NDArray[np.intp]) -> float:
    """Standardise Pearson's statistic by its variance for small counts (Haldane, 1937)."""
    totals = old + new
    share = new.sum() / totals.sum()
    row_variance = share * (1 - share)
    statistic = ((new - share * totals) ** 2 / (row_variance * totals)).sum()
    variance = (2 + (1 / row_variance - 6) / totals).sum()
    return float((statistic - len(totals) + 1) / np.sqrt(variance + 1e-9))
