"""The parts of the rows' setup as bit matrices, without the bits that cannot explain a change."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from modeltap.detectors.shape.row import FIRST_MESSAGE, Row
from modeltap.detectors.shape.vectors import build_presence_matrix
from modeltap.features.inputs import INPUTS
from modeltap.features.setup import HASH_BITS, PARTS, TEMPLATE_BITS
from modeltap.features.templates import MODULUS, stack_templates

type Bits = NDArray[np.uint8]  # one row for each `Row`, newest first

TEMPLATE, TOOLS, GATEWAY, ATTACHMENTS = PARTS[0], PARTS[1], PARTS[-1], "attached files"
INPUT_PARTS = {
    "examples": "few-shot examples",
    "prefill": "prefill",
    "other_inputs": "stored prompt or other parameters",
    "backend": "requested host, tier or region",
    "attachments": ATTACHMENTS,
}
UNSEEN_PARTS = {"SDK"}  # the model never sees these
BORROWED_ROWS = 50
MIN_TEMPLATE_HASHES = 12  # that every question shares, to show a template in the user's message
MIN_TEMPLATE_BITS, TEMPLATE_ROW_SHARE = 6, 0.9  # the same for the bits of its clauses
MAX_FIXED_ATTACHMENTS = 4
MIN_REPLACEMENTS = 3  # of a field's value, before the field is a slot
MIN_RUN, MIN_PERSISTENCE = 3, 0.6  # a value lasts for some rows, unlike a variable of each call
SLOT_PERSISTENCE = 0.85  # the same for a question's words, the most common of which persist too


class SetupPart(NamedTuple):
    name: str
    bits: Bits
    is_hash: bool  # otherwise each bit stands for a piece of text


def split_setup(rows: Sequence[Row]) -> list[SetupPart]:
    """Return the parts that vary, with only their varying bits."""
    setups = _unpack_bits(np.frombuffer(b"".join([row.setup for row in rows]), np.uint8), len(rows))
    inputs = stack_inputs(rows)
    template = np.hstack([setups[:, :TEMPLATE_BITS], _unpack_bits(inputs["numbers"], len(rows))])
    hashes = setups[:, TEMPLATE_BITS:].reshape(len(rows), -1, HASH_BITS).swapaxes(0, 1)
    hashed_parts = [SetupPart(name, bits, True) for name, bits in zip(PARTS, hashes, strict=True)]
    if all(row.inputs for row in rows):  # sections replace the single hash of a prompt's middle
        hashed_parts[:1] = _split_sections_and_tools(rows)
    parts = [
        SetupPart(TEMPLATE, drop_slot_bits(template), False),
        *hashed_parts,
        *_split_message_template(rows),
        *(
            SetupPart(name, _unpack_bits(inputs[f], len(rows)), True)
            for f, name in INPUT_PARTS.items()
        ),
    ]
    if len(np.unique(inputs["attachments"])) > MAX_FIXED_ATTACHMENTS:  # users' files, then
        parts = [part for part in parts if part.name != ATTACHMENTS]
    varying = (part._replace(bits=_drop_constant(part.bits)) for part in parts)
    return [part for part in varying if part.bits.size and part.name not in UNSEEN_PARTS]


def stack_inputs(rows: Sequence[Row]) -> NDArray[Any]:
    if not (sources := _select_input_sources(rows)):
        return np.zeros(len(rows), INPUTS)
    return np.frombuffer(b"".join([row.inputs for row in sources]), INPUTS)


def _select_input_sources(rows: Sequence[Row]) -> list[Row]:
    """Rows that lack inputs borrow those of their neighbours, so that they show no edit.

    Those are the rows of an older release, and rows that begin in mid-conversation.
    """
    known = np.flatnonzero([bool(row.inputs) and row.role == FIRST_MESSAGE for row in rows])
    if not len(known):
        return []
    sources = known[np.maximum(np.searchsorted(known, np.arange(len(rows)), side="right") - 1, 0)]
    oldest = known[-BORROWED_ROWS:]
    sources[known[-1] + 1 :] = np.resize(oldest, len(rows) - known[-1] - 1)
    return [rows[source] for source in sources]


def has_question_template(rows: Sequence[Row]) -> bool:
    older = rows[len(rows) // 2 :]
    hashes = np.frombuffer(b"".join([row.question for row in older]), "<u2")
    return bool((np.bincount(hashes) == len(older)).sum() >= MIN_TEMPLATE_HASHES)


def drop_question_slots(rows: Sequence[Row]) -> Sequence[Row]:
    """Remove from the questions the hashes of a slot in their template, such as the date."""
    if not has_question_template(rows):
        return rows
    matrix, hashes = build_presence_matrix([row.question for row in rows], 2000)
    present = matrix[:, :-1] > 0
    persists = (present[1:] & present[:-1]).sum(axis=0) >= SLOT_PERSISTENCE * present.sum(axis=0)
    is_retained = np.ones(1 << 16, bool)
    is_retained[hashes[persists]] = _select_non_slot_bits(present[:, persists])
    questions = (np.frombuffer(row.question, "<u2") for row in rows)
    return [
        structs.replace(row, question=question[is_retained[question]].tobytes())
        for row, question in zip(rows, questions, strict=True)
    ]


def drop_slot_bits[T: np.number](bits: NDArray[T]) -> NDArray[T]:
    bits = _drop_constant(bits)
    return bits[:, _select_non_slot_bits(bits)]


def _select_non_slot_bits(bits: NDArray[Any]) -> NDArray[np.bool_]:
    """Exclude the bits of a field whose value keeps being replaced, such as a build hash.

    Bits that first appear together are one version of some text. If several versions were each
    replaced by one of the next two, the text is a slot: had it mattered, the rows before it would
    have been discarded. Long-lived bits and unusually large versions still count as edits.
    """
    present = bits[::-1] > 0  # oldest first
    counts = present.sum(axis=0)
    is_lasting = (present[1:] & present[:-1]).sum(axis=0) >= MIN_PERSISTENCE * counts
    is_lasting &= counts >= MIN_RUN
    first_rows, last_rows = present.argmax(axis=0), len(bits) - 1 - present[::-1].argmax(axis=0)
    starts, sizes = np.unique(first_rows[is_lasting], return_counts=True)
    starts, sizes = starts[sizes >= 2], sizes[sizes >= 2]  # one token changes two bigrams
    deadlines = [*starts[2:], len(bits) - 1, 0][: len(starts)]
    replaced_sizes = [
        size
        for start, size, deadline in zip(starts, sizes, deadlines, strict=True)
        if (is_lasting & (first_rows == start) & (last_rows < deadline)).any()
    ]
    if len(replaced_sizes) < MIN_REPLACEMENTS:
        return np.ones(bits.shape[1], bool)
    is_edit = np.isin(first_rows, starts[1:][sizes[1:] > 2 * np.median(replaced_sizes) + 4])
    is_long_lived = present[: starts[MIN_REPLACEMENTS - 1] + 1].all(axis=0) & is_lasting
    return np.asarray(is_edit | is_long_lived)


def count_lasting_values(bits: Bits) -> int:
    """Return how many values of a hashed part each lasted for MIN_RUN rows in a row."""
    starts = np.flatnonzero(np.r_[True, (bits[1:] != bits[:-1]).any(axis=1)])
    return len(np.unique(bits[starts[np.diff(starts, append=len(bits)) >= MIN_RUN]], axis=0))


def _split_sections_and_tools(rows: Sequence[Row]) -> list[SetupPart]:
    inputs = np.frombuffer(b"".join([row.inputs for row in rows]), INPUTS)
    checksums = stack_templates(row.templates for row in rows)["system_checksums"].swapaxes(0, 1)
    sections = map(_erase_slot_sentence, inputs["sections"].T, checksums, strict=True)
    return [
        *(SetupPart(TEMPLATE, _unpack_bits(section, len(rows)), True) for section in sections),
        SetupPart(TOOLS, drop_slot_bits(_unpack_bits(inputs["tools"], len(rows))), False),
    ]


def _split_message_template(rows: Sequence[Row]) -> list[SetupPart]:
    """Return no part unless nearly all of the users' messages share some text."""
    sources = _select_input_sources(rows)
    if not any(row.templates for row in sources):
        return []
    templates = stack_templates(row.templates for row in sources)
    clauses = _unpack_bits(templates["clauses"], len(rows))
    if (clauses.mean(axis=0) >= TEMPLATE_ROW_SHARE).sum() < MIN_TEMPLATE_BITS:
        return []
    parts = [SetupPart(TEMPLATE, drop_slot_bits(clauses), False)]
    for checksums in templates["message_checksums"].swapaxes(0, 1):
        section = _erase_slot_sentence(checksums.view("<u2")[:, 0], checksums)
        # A section that holds variable text has no common value.
        if np.bincount(section)[1:].max(initial=0) >= len(rows) / 4:
            parts.append(SetupPart(TEMPLATE, _unpack_bits(section, len(rows)), True))
    return parts


def _erase_slot_sentence(hashes: NDArray[Any], checksums: NDArray[np.uint8]) -> NDArray[Any]:
    """Return `hashes` of one section, or hashes without its one sentence that keeps changing.

    The weighted sum, less `index` times the plain sum, does not depend on the sentence at `index`.
    """
    versions = np.unique(np.ascontiguousarray(checksums).view("<u2")).view(np.uint8).reshape(-1, 2)
    if len(versions) <= MIN_REPLACEMENTS:
        return hashes
    remainders = np.sort((versions[:, 1] - np.arange(MODULUS)[:, None] * versions[:, 0]) % MODULUS)
    counts = 1 + (remainders[:, 1:] != remainders[:, :-1]).sum(axis=1)
    index = counts.argmin()
    if counts[index] > min(len(versions) - MIN_REPLACEMENTS, min(len(versions), MODULUS) / 3):
        return hashes
    remainder = (checksums[:, 1] - index * checksums[:, 0].astype(int)) % MODULUS
    return np.asarray(remainder + 1, np.uint8)  # 0 stands for an absent section


def _unpack_bits(values: NDArray[Any], row_count: int) -> Bits:
    return np.unpackbits(np.ascontiguousarray(values).view(np.uint8)).reshape(row_count, -1)


def _drop_constant[T: np.number](bits: NDArray[T]) -> NDArray[T]:
    return bits[:, (bits != bits[0]).any(axis=0)]
