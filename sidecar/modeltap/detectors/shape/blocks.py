"""Rows as matrices, in blocks of related features. Nothing here depends on the rows' order."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

from modeltap.detectors.shape.row import FIRST_MESSAGE, Row, Turn, Turns
from modeltap.detectors.shape.setup_bits import drop_question_slots, split_setup, stack_inputs
from modeltap.detectors.shape.vectors import (
    CHUNK_ROWS,
    DAMPED_DIRECTIONS,
    VARIANCE_FLOOR,
    Blocks,
    Matrix,
    build_loo_residual_matrix,
    build_presence_matrix,
    build_quantile_indicators,
    build_ridge_kernel,
    center_strata,
    damp_principal_directions,
    normalize_rows,
    select_most_varied,
    standardize_columns,
)
from modeltap.features.sketch import FAMILIES, FAMILY_BITS, FAMILY_MARKS
from modeltap.records import Shape

RARE_SHARE, COMMON_SHARE = 0.01, 0.1  # of the rows that have a hash
CHARS, TOOL_CALLS = map(Shape.__struct_fields__.index, ["chars", "tool_calls"])
MIN_MULTI_TURN_SHARE = 0.1  # of the rows; with less, only first turns are tested
MIN_GROUP_TURNS = 20
# So large a sketch recurs only from a cache, unless it is a common canned answer.
MIN_CACHED_BYTES, MIN_CANNED_ROWS = 240, 20
DEPTH_BINS = 1, 2, 5, 12, 36
TURN_DAMPED_DIRECTIONS = 4  # centring on roles has removed the largest ones


def is_multi_turn(rows: Sequence[Row]) -> bool:
    later_count = sum(bool(row.later) or row.role != FIRST_MESSAGE for row in rows)
    return later_count >= MIN_MULTI_TURN_SHARE * len(rows)


def build_answer_blocks(rows: Sequence[Row], vocabulary: int) -> Blocks:
    if is_multi_turn(rows):
        return _build_conversation_blocks(rows, vocabulary, residualize=False)
    return _mask_cached_rows(_build_turn_blocks(rows, vocabulary), rows)


def build_residual_blocks(rows: Sequence[Row], answers: Blocks, vocabulary: int) -> Blocks:
    """Return `answers` less what other answers to similar questions predict of them.

    That is the leave-one-out residual of a kernel ridge regression. It costs several tests.
    """
    if is_multi_turn(rows):
        return _build_conversation_blocks(rows, 2 * vocabulary, residualize=True)
    blocks = answers | {"richness": _build_richness_block(rows)}
    if (kernel := build_ridge_kernel(build_question_blocks(rows))) is not None:
        residual = build_loo_residual_matrix(kernel)
        residual -= residual.mean(axis=0)
        blocks = {name: residual @ block for name, block in blocks.items()}
    return _mask_cached_rows(_drop_empty(blocks), rows)


def build_question_blocks(turns: Turns) -> Blocks:
    words = build_presence_matrix([turn.question for turn in turns], 800)[0]
    words /= np.einsum("ij,ij->i", words, words)[:, None] ** 0.25 + 1e-6  # or long ones dominate
    sizes = np.array([turn.question_chars for turn in turns])
    return _drop_empty(
        {
            "question": damp_principal_directions(words)[:, :-1],
            "size": standardize_columns(build_quantile_indicators(sizes)),
        }
    )


def build_request_blocks(rows: Sequence[Row]) -> Blocks:
    """Only the first turn counts: later requests depend on the model's own answers."""
    blocks = build_question_blocks(drop_question_slots(rows)) | build_attachment_blocks(rows)
    if parts := split_setup(rows):
        bits = np.hstack([part.bits for part in parts])
        selected = select_most_varied(bits.sum(axis=0), len(rows), 400)
        blocks["setup"] = standardize_columns(bits[:, selected])
    return _drop_empty(blocks)


def build_attachment_blocks(rows: Sequence[Row]) -> Blocks:
    inputs = stack_inputs(rows)
    types = inputs["media_types"][:, None] == np.unique(inputs["media_types"])[:32]
    sizes = build_quantile_indicators(inputs["attachment_bytes"])
    return _drop_empty({"attachments": standardize_columns(np.hstack([types, sizes]))})


def flatten_rows(rows: Sequence[Row]) -> tuple[list[Turn], NDArray[np.intp]]:
    """Return every turn, and the index of its row."""
    turns = [turn for row in rows for turn in row.turns]
    return turns, np.arange(len(rows)).repeat([1 + len(row.later) for row in rows])


def get_turn_strata(rows: Sequence[Row]) -> NDArray[np.intp]:
    """Return each turn's combination of role and depth, in the order of `flatten_rows`."""
    roles = np.array([turn.role for row in rows for turn in row.turns], np.intp)
    depths = [index * row.stride for row in rows for index in range(1 + len(row.later))]
    return 3 * np.digitize(depths, DEPTH_BINS) + roles


def sum_by_row(blocks: Blocks, owners: NDArray[np.intp], row_count: int) -> Blocks:
    """Map turns to rows. It is linear: normalising a row would bias the unfinished ones."""
    return {
        name: _sum_turns(block, owners, row_count) for name, block in _drop_empty(blocks).items()
    }


def _sum_turns(matrix: Matrix, owners: NDArray[np.intp], row_count: int) -> Matrix:
    """`owners` is sorted. Correlated turns are summed, and scaled to the variance of one."""
    sums = np.zeros((row_count, matrix.shape[1]), np.float32)
    scales = (np.bincount(owners)[owners] ** -0.5).astype(np.float32)
    # A chunk of turns belongs to few rows, so the cost is linear in the number of turns.
    for start in range(0, len(owners), CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        first, end = owners[start], owners[chunk][-1] + 1
        weights = (np.arange(first, end)[:, None] == owners[chunk]) * scales[chunk]
        sums[first:end] += weights @ matrix[chunk]
    sums -= sums.mean(axis=0)
    return sums


def _build_conversation_blocks(
    rows: Sequence[Row], vocabulary: int, *, residualize: bool
) -> Blocks:
    """Each turn is centred on its role and depth, so an unfinished conversation has mean 0 too."""
    turns, owners = flatten_rows(rows)
    counts, turn_strata = stack_counts(turns), get_turn_strata(rows)
    has_text, has_calls = counts[:, CHARS] > 0, counts[:, TOOL_CALLS] > 0
    tool_use = np.column_stack([has_calls, counts[:, TOOL_CALLS] > 1, has_calls & has_text])
    blocks = sum_by_row(
        {"tool use": center_strata(standardize_columns(tool_use), turn_strata)},
        owners,
        len(rows),
    )
    # Each kind of turn has a style of its own, which the noise of the others would hide.
    kinds = {
        "": has_text & ~has_calls,
        " beside tool calls": has_text & has_calls,
        "tool calls": ~has_text,
    }
    for kind, is_member in kinds.items():
        indexes = np.flatnonzero(is_member)
        if len(indexes) < MIN_GROUP_TURNS:
            continue
        group, strata = [turns[index] for index in indexes], turn_strata[indexes]
        if kind == "tool calls":
            features = {"": _build_sketch_matrix(group, vocabulary, strata)[0]}
        else:
            features = _build_turn_blocks(group, vocabulary, strata)
            if residualize:
                features["richness"] = center_strata(_build_richness_block(group), strata)
        if residualize and (kernel := _build_question_kernel(group, strata)) is not None:
            weights = _sum_turns(build_loo_residual_matrix(kernel), owners[indexes], len(rows))
            features = {name: weights @ block for name, block in _drop_empty(features).items()}
        else:
            features = sum_by_row(features, owners[indexes], len(rows))
        blocks |= {name + kind: block for name, block in features.items()}
    return blocks


def _build_question_kernel(turns: Turns, strata: NDArray[np.integer]) -> Matrix | None:
    blocks = build_question_blocks(turns)
    return build_ridge_kernel(
        {name: center_strata(block, strata) for name, block in blocks.items()}
    )


def _build_turn_blocks(
    turns: Turns, vocabulary: int, strata: NDArray[np.integer] | None = None
) -> Blocks:
    matrix, hashes = _build_sketch_matrix(turns, vocabulary, strata)
    ends = np.searchsorted(hashes, FAMILY_MARKS[1:])
    blocks = dict(zip(FAMILIES, np.split(matrix, ends, axis=1), strict=True))
    counts = stack_counts(turns)
    for name, values in (
        ("length", build_quantile_indicators(counts[:, CHARS])),
        ("style", np.minimum(np.sqrt(counts[:, 2:]), 2)),
    ):
        block = standardize_columns(values)
        blocks[name] = block if strata is None else center_strata(block, strata)
    return _drop_empty(blocks)


def _build_sketch_matrix(
    turns: Turns, vocabulary: int, strata: NDArray[np.integer] | None
) -> tuple[Matrix, NDArray[np.intp]]:
    matrix, hashes = build_presence_matrix([turn.answer for turn in turns], vocabulary)
    count = DAMPED_DIRECTIONS
    if strata is not None:
        for family in np.split(matrix, np.searchsorted(hashes, FAMILY_MARKS[1:]), axis=1):
            normalize_rows(family)
        matrix, count = center_strata(matrix, strata), TURN_DAMPED_DIRECTIONS
    return damp_principal_directions(matrix, count)[:, :-1], hashes


def _mask_cached_rows(blocks: Blocks, rows: Sequence[Row]) -> Blocks:
    """A cache repeats one sample in a burst. Keep an arbitrary copy, and set the others to 0."""
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        if len(row.answer) >= MIN_CACHED_BYTES:
            groups[row.answer].append(index)
    is_retained = np.ones((len(rows), 1), bool)
    for indexes in groups.values():
        if 1 < len(indexes) < MIN_CANNED_ROWS:
            is_retained[indexes] = False
            is_retained[min(indexes, key=lambda i: xxh32_intdigest(str(rows[i].time).encode()))] = (
                True
            )
    if is_retained.all():
        return blocks
    weights = (is_retained.T / is_retained.sum()).astype(np.float32)
    return {name: (block - weights @ block) * is_retained for name, block in blocks.items()}


def _build_richness_block(turns: Turns) -> Matrix:
    """Count each family's rare, middling and common hashes, given the answer's length."""
    hashes = np.frombuffer(b"".join([turn.answer for turn in turns]), "<u2")
    bands = np.digitize(np.bincount(hashes) / len(turns), [RARE_SHARE, COMMON_SHARE], right=True)
    owners = np.arange(len(turns)).repeat([len(turn.answer) // 2 for turn in turns])
    cells = (owners * len(FAMILIES) + (hashes >> FAMILY_BITS)) * 3 + bands[hashes]
    counts = np.bincount(cells, minlength=len(turns) * len(FAMILIES) * 3).reshape(len(turns), -1)
    values = np.log(np.hstack([counts, stack_counts(turns)[:, :2]]) + 3)
    matrix = standardize_columns(values, floor=0)
    variances, rotation = np.linalg.eigh(matrix.T @ matrix / len(turns))
    whitened: Matrix = matrix @ (rotation * (variances + VARIANCE_FLOOR) ** -0.5) @ rotation.T
    return whitened


def stack_counts(turns: Turns) -> Matrix:
    return np.frombuffer(b"".join([turn.counts for turn in turns]), "<f4").reshape(len(turns), -1)


def _drop_empty(blocks: Blocks) -> Blocks:
    return {name: block for name, block in blocks.items() if block.size}
