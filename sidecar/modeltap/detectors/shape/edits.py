"""Finds the row at which the application, or its gateway, changed its requests.

A template's variables flip bits all the time. An edit leaves a bit constant on one side of a row,
and mostly different on the other. A rolling deploy or a run of fallbacks has no such row: it only
makes some bits more common.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from modeltap.detectors.shape.blocks import build_question_blocks
from modeltap.detectors.shape.evidence import compute_e_process
from modeltap.detectors.shape.row import Row
from modeltap.detectors.shape.setup_bits import (
    ATTACHMENTS,
    GATEWAY,
    MIN_REPLACEMENTS,
    TEMPLATE,
    Bits,
    SetupPart,
    count_lasting_values,
    drop_slot_bits,
    has_question_template,
    split_setup,
)
from modeltap.detectors.shape.vectors import build_presence_matrix
from modeltap.records import Cause

# Minus the log probability that a variable stays constant for as long as an edit's bit did.
EDIT_SURPRISAL = 25
SUSPECTED_EDIT_SURPRISAL = 13  # the same, for a run that is still growing and is worth awaiting
MIN_DIFFERENT_ROWS = 4
# The share of the other side's rows in which a bit must differ.
HASH_SHARE, TEMPLATE_SHARE, QUESTION_SHARE = 0.15, 0.5, 0.9
OPEN_ROW_QUANTILE = 0.95  # ignores the few conversations that stay open for very long
MIN_SHIFT_Z = 5  # of the share of rows that have a bit
MAX_QUESTION_EVIDENCE = 4  # below this log e-value, the questions have not shifted


class Edit(NamedTuple):
    rows: int  # how many of the newest rows came after it
    part: str
    cause: Cause


def find_edits(rows: Sequence[Row], changed: int, surprisal: float = EDIT_SURPRISAL) -> list[Edit]:
    """Both lists have the newest first. The answers differ in the newest `changed` rows.

    `surprisal` applies to runs that reach the newest row.
    """
    edits = _find_setup_edits(rows, surprisal)
    if any(row.final_setup for row in rows):
        edits |= _find_later_turn_edits(rows, changed, surprisal)
    if has_question_template(rows):
        words = drop_slot_bits(build_presence_matrix([row.question for row in rows], 2000)[0])
        edits |= {
            Edit(n, TEMPLATE, "app") for n in _find_run_ends(words, QUESTION_SHARE, surprisal)
        }
    return sorted(edits)


def find_gradual_edit(rows: Sequence[Row], changed: int) -> Edit | None:
    """Return the part of the setup that shifted in the newest rows, if the questions did not."""
    scale = np.sqrt(1 / changed + 1 / (len(rows) - changed))

    def compute_max_z(bits: Bits) -> float:
        shift = abs(bits[:changed].mean(axis=0) - bits[changed:].mean(axis=0))
        return float((shift / (bits.std(axis=0) * scale + 1e-9)).max())

    part = max(split_setup(rows), key=lambda part: compute_max_z(part.bits), default=None)
    if not part or compute_max_z(part.bits) < MIN_SHIFT_Z:
        return None
    if compute_e_process(build_question_blocks(rows), changed).strength >= MAX_QUESTION_EVIDENCE:
        return None
    return Edit(changed, part.name, _get_cause(part, changed))


def _find_setup_edits(rows: Sequence[Row], surprisal: float) -> set[Edit]:
    return {
        Edit(index, part.name, _get_cause(part, index))
        for part in split_setup(rows)
        for index in _find_run_ends(
            part.bits, HASH_SHARE if part.is_hash else TEMPLATE_SHARE, surprisal
        )
    }


def _find_later_turn_edits(rows: Sequence[Row], changed: int, surprisal: float) -> set[Edit]:
    """Find an edit of the prompt after a handoff, or one that reached open conversations.

    It affects every row that began after it and some older ones, so it has a range of onsets.
    Return the one nearest to `changed`.
    """
    indexes = [index for index, row in enumerate(rows) if row.final_setup is not None]
    indexes.sort(key=lambda index: -rows[index].final_time)
    finals = [
        structs.replace(row, setup=row.final_setup or row.setup, inputs=b"")
        for row in map(rows.__getitem__, indexes)
    ]
    edits = set()
    for edit in _find_setup_edits(finals, surprisal):
        if edit.cause == "unclear" and edit.part == TEMPLATE:
            continue  # a slot in the middle of a long prompt, which first turns show in detail
        newer_count = sum(row.time >= finals[edit.rows - 1].final_time for row in rows)
        open_indexes = [index for index in indexes[: edit.rows] if index >= newer_count]
        affected_count = int(np.quantile(open_indexes or [0], OPEN_ROW_QUANTILE)) + 1
        edits.add(edit._replace(rows=max(min(changed, affected_count), newer_count, 1)))
    return edits


def _get_cause(part: SetupPart, index: int) -> Cause:
    """A hash does not show whether one more routine change was larger than the harmless ones."""
    if part.name == GATEWAY:
        return "gateway"
    is_routine = part.is_hash and count_lasting_values(part.bits[index:]) > MIN_REPLACEMENTS
    return "unclear" if is_routine or part.name == ATTACHMENTS else "app"


def _find_run_ends(bits: NDArray[np.number], share: float, surprisal: float) -> list[int]:
    """Return where a constant run from either end stops, if `share` of the other rows differ."""
    indexes: list[int] = []
    for is_newest_first, ordered in (True, bits), (False, bits[::-1]):
        differs = ordered != ordered[0]
        run, different_count = differs.argmax(axis=0), differs.sum(axis=0)
        rate = different_count / (len(bits) - run + 1)
        is_edit = (rate >= share) & (different_count >= MIN_DIFFERENT_ROWS)
        is_edit &= run * -np.log1p(-rate) > (surprisal if is_newest_first else EDIT_SURPRISAL)
        # Chance lengthens some runs, but none is shorter than the true one.
        runs = np.unique(run[is_edit])
        shortest = runs[np.diff(runs, prepend=-99) > 5]
        indexes += [int(n if is_newest_first else len(bits) - n) for n in shortest]
    return indexes
