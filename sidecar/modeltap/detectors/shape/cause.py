"""Tests whether the requests explain a change in the answers.

If the requests have shifted, a new row is not a uniform draw: rows with the new kind of request
are likelier. So estimate those odds from the requests, and repeat the test with them as the null
(weighted exchangeability: Tibshirani et al., 2019). What remains is the provider's change.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from modeltap.detectors.shape.blocks import (
    MIN_GROUP_TURNS,
    build_answer_blocks,
    build_attachment_blocks,
    build_question_blocks,
    build_request_blocks,
    build_residual_blocks,
    flatten_rows,
    get_turn_strata,
    is_multi_turn,
    sum_by_row,
)
from modeltap.detectors.shape.caching import select_original_rows
from modeltap.detectors.shape.evidence import (
    compute_block_scores,
    compute_combined_scores,
    compute_e_process,
)
from modeltap.detectors.shape.labels import find_label_shift
from modeltap.detectors.shape.row import TOOL_RESULT, Row
from modeltap.detectors.shape.setup_bits import stack_inputs
from modeltap.detectors.shape.vectors import (
    Blocks,
    Matrix,
    build_loo_residual_matrix,
    build_ridge_kernel,
    center_strata,
)
from modeltap.records import Cause

VOCABULARY = 1600
STEADY_EVIDENCE = 1.0  # the log e-value below which the requests have not shifted
UNEXPLAINED_SHARE = 0.75  # of the threshold, which the answers must reach after an adjustment
ODDS_INFLATION = 1.25  # a sketch shows only a part of what makes a request different
UNMATCHED_LOG_ODDS = 2.5  # above which the baseline holds almost no similar request
MIN_MATCHED_ROWS = 8
# With this log e-value on the requests, wait for MIN_CHANGED_ROWS before blaming the provider.
REQUEST_SHIFT_EVIDENCE, MIN_CHANGED_ROWS = 3.0, 50
MIN_PROVIDER_ROWS = 13  # in fewer rows, even an entirely new subject may give no evidence
MIN_LABEL_ROWS = 30  # in fewer rows, entirely new answers can pass for rare labels
PREDICTED_SHARE = 0.3  # if the questions predict this share of the shift, the threshold doubles
MIN_DISTINCT_QUESTIONS = 0.2  # as a share of the rows, for their text to show the subject
NOVEL_INPUT_QUANTILE = 0.95


class Attribution(NamedTuple):
    cause: Cause
    note: str = ""  # why the cause is `unclear`, if not for the usual reason


LABEL_SHARES = Attribution(
    "unclear", "Only the shares of known labels moved, as they also do when the inputs change."
)
ATTACHMENTS = Attribution("unclear", "Attached files, which modeltap cannot read, may explain it.")
CACHED_ANSWERS = Attribution(
    "unclear", "Only answers that recur word for word differ, as they do behind a response cache."
)
TOOL_RESULTS = Attribution("unclear", "The tool results changed too, which may explain it.")


def attribute_cause(
    rows: Sequence[Row], answers: Blocks, changed: int, threshold: float, *, has_response_ids: bool
) -> Attribution | None:
    """Attribute the change in the newest `changed` rows. Return None if it is too early to say."""
    cause = _compare_with_requests(rows, answers, changed, threshold)
    if cause is None:
        return None
    required = UNEXPLAINED_SHARE * threshold
    if _may_be_attachments(rows, answers, changed, required):
        return ATTACHMENTS
    if cause != "provider":
        return Attribution(cause)
    if _is_only_label_shift(rows, changed, required):
        return LABEL_SHARES if changed >= MIN_LABEL_ROWS else None
    originals = select_original_rows(rows, changed, has_response_ids=has_response_ids)
    if originals and _test_selected_rows(rows, originals, changed) <= required:
        return CACHED_ANSWERS
    if (tool_evidence := _test_tool_results(rows, changed, required)) > REQUEST_SHIFT_EVIDENCE:
        return TOOL_RESULTS if tool_evidence > threshold / 2 else None
    return Attribution("provider")


def compute_unmatched_share(requests: Blocks, changed: int) -> float:
    """Return the share of the newest `changed` rows with almost no similar request before them."""
    return float((_fit_log_odds(requests, changed)[:changed] >= UNMATCHED_LOG_ODDS).mean())


def measure_tool_result_shift(
    rows: Sequence[Row], changed: int
) -> tuple[float, Blocks, NDArray[np.intp]]:
    """Return the log e-value, the results' features, and the indexes of their turns."""
    turns, owners = flatten_rows(rows)
    indexes = np.flatnonzero([turn.role == TOOL_RESULT for turn in turns])
    is_new = owners[indexes] < changed
    if not is_multi_turn(rows) or min(is_new.sum(), (~is_new).sum()) < MIN_GROUP_TURNS / 2:
        return 0, {}, indexes
    results = build_question_blocks([turns[index] for index in indexes])
    strata = get_turn_strata(rows)[indexes]
    results = {name: center_strata(block, strata) for name, block in results.items()}
    blocks = sum_by_row(results, owners[indexes], len(rows))
    return compute_e_process(blocks, changed).strength, results, indexes


def _compare_with_requests(
    rows: Sequence[Row], answers: Blocks, changed: int, threshold: float
) -> Cause | None:
    requests = build_request_blocks(rows)
    shift = compute_e_process(requests, changed)
    is_new = np.arange(len(rows)) < changed
    scores = compute_combined_scores(answers, is_new, ~is_new)
    is_predicted = _compute_predicted_share(requests, scores, changed) >= PREDICTED_SHARE
    if shift.log_e_values[changed // 2 :].max() < STEADY_EVIDENCE and not is_predicted:
        return _confirm_provider(rows, answers, changed)
    log_odds = _fit_log_odds(requests, changed)
    inflated = log_odds.mean() + ODDS_INFLATION * (log_odds - log_odds.mean())

    # Shuffled, since the odds hold for the new rows together and not for each hour of them.
    order = np.r_[np.random.RandomState(0).permutation(changed), np.arange(changed, len(rows))]
    order = order[log_odds[order] < UNMATCHED_LOG_ODDS]
    matched = int((order < changed).sum())
    has_enough_rows = changed >= MIN_CHANGED_ROWS or shift.strength < REQUEST_SHIFT_EVIDENCE
    if matched >= MIN_MATCHED_ROWS and has_enough_rows:
        odds = np.logaddexp(0, inflated[order]).astype(np.float32) + 1e-6
        answer_evidence, request_evidence = (
            compute_e_process(_select_rows(blocks, order), matched, odds).log_e_values[-1]
            for blocks in (answers, requests)
        )
        # Wrong odds give evidence on the requests too, and the answers can reveal no more of them.
        required = threshold * UNEXPLAINED_SHARE * (2 if is_predicted else 1)
        if answer_evidence - max(request_evidence, 0) > required:
            return _confirm_provider(rows, answers, changed)
    if shift.strength < threshold / 2:
        return None
    return "unclear" if matched < changed / 2 else "traffic"


def _confirm_provider(rows: Sequence[Row], answers: Blocks, changed: int) -> Cause | None:
    """Return None while nearly all of the evidence comes from fewer than MIN_PROVIDER_ROWS."""
    if is_multi_turn(rows):
        return "provider"
    evidence = compute_e_process(answers, changed)
    is_early = evidence.log_e_values[:MIN_PROVIDER_ROWS].max() > 0.8 * evidence.strength
    return None if is_early else "provider"


def _may_be_attachments(
    rows: Sequence[Row], answers: Blocks, changed: int, required: float
) -> bool:
    """Attachments are ruled out by the rows without any, or by steady text, types and sizes."""
    digests = stack_inputs(rows)["attachments"]
    if (digests[:changed] > 0).mean() < 0.1 or len(np.unique(digests)) == 1:
        return False
    plain = np.flatnonzero(digests == 0)
    plain_changed = int((plain < changed).sum())
    if plain_changed < len(plain):
        evidence = compute_e_process(_select_rows(answers, plain), plain_changed)
        if evidence.strength > required:
            return False
    questions = [row.question for row, digest in zip(rows, digests, strict=True) if digest]
    if len(set(questions)) < MIN_DISTINCT_QUESTIONS * len(questions):
        return True
    shift = compute_e_process(build_attachment_blocks(rows), changed)
    return shift.strength > REQUEST_SHIFT_EVIDENCE


def _is_only_label_shift(rows: Sequence[Row], changed: int, required: float) -> bool:
    if len({row.question for row in rows}) == 1 or not (shift := find_label_shift(rows, changed)):
        return False
    # Each new row is compared with the old rows of its own label.
    answers = build_answer_blocks(rows, VOCABULARY)
    residuals = {name: center_strata(block, shift.classes) for name, block in answers.items()}
    residuals = {name: block for name, block in residuals.items() if abs(block).max() > 1e-3}
    return compute_e_process(residuals, changed, strata=shift.classes).strength <= required


def _test_selected_rows(rows: Sequence[Row], indexes: list[int], changed: int) -> float:
    """Return the log e-value for the change, from the rows at `indexes` alone."""
    selected = [rows[index] for index in indexes]
    answers = build_residual_blocks(selected, build_answer_blocks(selected, VOCABULARY), VOCABULARY)
    window = min(sum(index < changed for index in indexes), len(indexes) - 1)
    return compute_e_process(answers, window).strength


def _test_tool_results(rows: Sequence[Row], changed: int, required: float) -> float:
    """Return the log e-value for a shift in tool results, or 0 if the answers diverged first.

    A new model changes the tool results through its calls, and a failing tool changes the answers.
    So cut each conversation before its first novel result, and test the answers that remain.
    """
    evidence, results, indexes = measure_tool_result_shift(rows, changed)
    if evidence <= REQUEST_SHIFT_EVIDENCE:
        return evidence
    turns, owners = flatten_rows(rows)
    is_new = owners[indexes] < changed
    scores = compute_combined_scores(results, is_new, ~is_new, owners[indexes])
    is_novel = np.zeros(len(turns), bool)
    is_novel[indexes] = scores > np.quantile(scores[~is_new], NOVEL_INPUT_QUANTILE)
    prefixes = [
        structs.replace(row, later=row.later[: np.r_[is_novel[owners == index][1:], True].argmax()])
        for index, row in enumerate(rows)
    ]
    answers = build_residual_blocks(prefixes, build_answer_blocks(prefixes, VOCABULARY), VOCABULARY)
    return 0 if compute_e_process(answers, changed).strength > required else evidence


def _select_rows(blocks: Blocks, indexes: NDArray[np.intp]) -> Blocks:
    return {name: block[indexes] for name, block in blocks.items()}


def _compute_predicted_share(requests: Blocks, scores: Matrix, changed: int) -> float:
    """Return the share of the scores' shift that the old rows predict from the new questions."""
    kernel = build_ridge_kernel(
        {name: block for name, block in requests.items() if name != "setup"}
    )
    if kernel is None:
        return 0
    old_kernel, old = kernel[changed:, changed:], scores[changed:] - scores[changed:].mean()
    expected_old = old - build_loo_residual_matrix(old_kernel) @ old
    expected_new = kernel[:changed, changed:] @ np.linalg.solve(old_kernel, old)
    slope = max(expected_old @ old, 0) / (expected_old @ expected_old + 1e-9)  # undoes the ridge
    shift = scores[:changed].mean() - scores[changed:].mean()
    return float(slope * (expected_new.mean() - expected_old.mean()) / max(shift, 1e-9))


def _fit_log_odds(requests: Blocks, changed: int) -> NDArray[np.float64]:
    """Fit a logistic regression of being new on the blocks' scores, by Newton's method."""
    is_new = np.arange(len(next(iter(requests.values())))) < changed
    scores = compute_block_scores(requests, is_new, ~is_new)
    design = np.column_stack([np.ones(len(is_new)), scores])
    ridge = np.diag([1e-3, *[0.5] * scores.shape[1]])
    weights = np.zeros(design.shape[1])
    for _ in range(12):
        probability = 0.5 + np.tanh(design @ weights / 2) / 2
        hessian = (design.T * probability * (1 - probability)) @ design + ridge
        weights += np.linalg.solve(hessian, design.T @ (is_new - probability) - ridge @ weights)
    return np.asarray(design @ weights)
