"""Reported tokens against the text: another tokenizer, or a hidden prompt.

A call's tokens are predicted from the most similar reference calls with the same overhead, and
corrected by regression for the difference in text (Abadie and Imbens, 2011).
"""

import math
import struct
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from modeltap.detectors.base import DetectorSpec, get_example_trace_ids
from modeltap.detectors.tokens.balance import Table, has_column_shift, has_joint_shift
from modeltap.detectors.tokens.cusum import (
    ResidualCusum,
    Row,
    compute_trimmed_mean,
    get_scores,
    match_rows,
    stack_features,
)
from modeltap.features.token_counts import TYPICAL_TOKENS
from modeltap.records import Change, MetricDelta, Observation
from modeltap.records.token_counts import CLASS_COUNT, TextTokens, TokenCounts

MIN_MATCHES, MAX_MATCHES = 3, 15
MIN_DISTANCE = 5  # in tokens: different texts can have equal counts
PRIOR_VARIANCE = 0.25  # of a class's tokens per byte, around TYPICAL_TOKENS
EDIT_TOLERANCE = 0.75  # the share of an edit's tokens by which its prediction may be wrong
MAX_SPREAD = 0.12  # above it, the usage includes varying content that the text does not show
MAX_SUBJECT_EFFECT = 0.15  # the share of a text's tokens that a change of subject can explain
MIN_SUBJECT_CONVERSATIONS = 24  # fewer cannot show that the subjects are the same
QUESTION_BYTES, WORD_BUCKETS = 128, 512
MAX_DISPERSION = 0.6  # a shift's interquartile range, relative to its size

# Every byte counts towards a distance. Calls with the same system prompt are matched first.
_BYTE_WEIGHTS = (TYPICAL_TOKENS + 0.05).astype(np.float32)
_DISTANCE_WEIGHTS = np.concatenate((_BYTE_WEIGHTS, 8 * _BYTE_WEIGHTS), dtype=float)
_NO_TEXT = (0,) * CLASS_COUNT
_FEATURES = struct.Struct(f"{2 * CLASS_COUNT}f")


class TokenAccounting(ResidualCusum):
    """A score is the unexplained tokens over `scale_offset` plus the text's typical tokens."""

    min_effect = 0.02
    design_spread = 1.4  # another tokenizer differs by a share that varies with the text
    max_effect: ClassVar[float] = math.inf
    scale_offset: ClassVar[int]
    signal: ClassVar[str]

    coefficients: list[float] = []  # tokens per byte of each class
    rows_until_refit: int = 0

    def get_text_tokens(self, counts: TokenCounts) -> TextTokens | None:
        raise NotImplementedError

    def format_excess(self, tokens: float, share: float) -> str:
        raise NotImplementedError

    def build_row(self, counts: TokenCounts, observation: Observation) -> Row | None:
        if not (usage := self.get_text_tokens(counts)):
            return None
        features = _FEATURES.pack(*usage.text, *(usage.system or _NO_TEXT))
        question = observation.request.question[:QUESTION_BYTES] if observation.request else b""
        stratum = usage.overhead ^ counts.backend
        return Row(stratum, usage.tokens, features, question=question)

    def score_rows(self, rows: list[Row]) -> None:
        is_comparable = match_rows(rows, self.reference, "stratum")
        supports = is_comparable.sum(axis=1)
        if supports.max() < MIN_MATCHES:
            return
        if self.rows_until_refit <= 0:
            self.coefficients = _fit_coefficients(self.reference).tolist()
            self.rows_until_refit = len(self.reference)
        self.rows_until_refit -= len(rows)
        count, all_rows = len(rows), self.reference + rows
        table = stack_features(all_rows)
        reference, features = table[:-count], table[-count:]
        offsets = np.array([row.tokens for row in all_rows]) - table @ np.tile(self.coefficients, 2)
        # From here on, axis 0 is the row and axis 1 its match.
        indexes = _find_nearest(features, reference, is_comparable)
        is_match = np.take_along_axis(is_comparable, indexes, axis=1)
        differences = np.abs(features[:, None] - reference[indexes])
        distances = differences[..., :CLASS_COUNT] @ _BYTE_WEIGHTS * is_match
        tolerances = differences[..., CLASS_COUNT:] @ (EDIT_TOLERANCE * _BYTE_WEIGHTS) * is_match
        residuals = offsets[-count:, None] - offsets[indexes]
        residuals -= np.minimum(np.maximum(residuals, -tolerances), tolerances)
        residuals[~is_match] = np.inf
        residuals.sort()
        match_counts, scales = np.clip(supports, 1, MAX_MATCHES), self._compute_scale(features)
        scores = residuals[np.arange(count), match_counts // 2] / scales
        noises = (MIN_DISTANCE + distances.sum(axis=1) / match_counts) / scales
        if self.shift:  # an edit this large would look like a return
            supports[tolerances.max(axis=1) > abs(self.shift.effect) * scales / 2] = 0
        results = zip(rows, scores.tolist(), noises.tolist(), supports.tolist(), strict=True)
        for row, score, noise, support in results:
            if support >= MIN_MATCHES:
                row.score, row.noise, row.support = score, noise, support

    def is_explained(self, run: list[Row], spread: float, observation: Observation) -> bool:
        """A tokenizer adds a steady share, and a hidden prompt a steady count, to the same text."""
        scores, scales = get_scores(run), self._compute_scale(stack_features(run))
        if spread > MAX_SPREAD or np.median(scores) > self.max_effect:
            return True
        excesses, scale = scores * scales, float(np.median(scales))
        if not (_is_steady(scores, spread) or _is_steady(excesses, spread * scale)):
            return True
        before, after = _select_first_rows(self.reference), _select_first_rows(run)
        compositions = _compute_composition(before), _compute_composition(after)
        if has_column_shift(*compositions):
            return True
        if abs(np.median(excesses)) > MAX_SUBJECT_EFFECT * (scale - self.scale_offset):
            return False
        if len(after) < MIN_SUBJECT_CONVERSATIONS:
            return True
        return has_joint_shift(*compositions) or has_joint_shift(
            _mark_words(before), _mark_words(after)
        )

    def build_change(self, run: list[Row], effect: float, observation: Observation) -> Change:
        features = stack_features(run)
        excess = compute_trimmed_mean(get_scores(run) * self._compute_scale(features))
        tokens = compute_trimmed_mean(np.array([row.tokens for row in run], float))
        share = excess / max(tokens - excess, 1)
        density = 100 * sum(row.tokens for row in run) / max(float(features.sum()), 1)
        return Change(
            cause="provider",
            began=run[0].time,
            responses=len(run),
            what=self.format_excess(excess, share),
            moved=(MetricDelta(self.signal, density / max(1 + share, 0.01), density),),
            examples=get_example_trace_ids(observation),
        )

    def _compute_scale(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        return np.asarray(self.scale_offset + features[..., :CLASS_COUNT] @ TYPICAL_TOKENS)


class InputTokens(TokenAccounting):
    spec = DetectorSpec(
        name="input_tokens",
        kind="tokens",
        pinned_calls="separate",
        mitigated_by_pin=True,
        reads_embeddings=False,
        alarm_share=0.015,
    )
    signal, scale_offset = "input_token_density", 400
    max_turns = 1  # a later turn's history is unique

    def get_text_tokens(self, counts: TokenCounts) -> TextTokens | None:
        return counts.input

    def format_excess(self, tokens: float, share: float) -> str:
        return (
            f"input tokens per call are {abs(tokens):.0f} {'more' if tokens > 0 else 'fewer'} "
            f"than the request's text explains ({share:+.0%})"
        )


class OutputTokens(TokenAccounting):
    spec = DetectorSpec(
        name="output_tokens",
        kind="tokens",
        pinned_calls="separate",
        mitigated_by_pin=True,
        reads_embeddings=False,
        alarm_share=0.015,
    )
    signal, scale_offset = "output_token_density", 50
    max_effect = 0.6  # a larger excess is reasoning that the usage does not report separately

    def get_text_tokens(self, counts: TokenCounts) -> TextTokens | None:
        return counts.output

    def format_excess(self, tokens: float, share: float) -> str:
        return (
            f"output tokens are {abs(share):.0%} {'more' if tokens > 0 else 'fewer'} "
            "than the answer's text explains"
        )


def _find_nearest(
    features: NDArray[np.float32], reference: NDArray[np.float32], is_comparable: NDArray[np.bool_]
) -> NDArray[np.intp]:
    """Return the indexes of each row's MAX_MATCHES nearest reference rows, in any order."""
    points, candidates = features * _DISTANCE_WEIGHTS, reference * _DISTANCE_WEIGHTS
    # The squared Euclidean distance, less a term that is constant for each row.
    distances: NDArray[np.float64] = np.vecdot(candidates, candidates) - 2 * points @ candidates.T
    distances[~is_comparable] = np.inf
    return distances.argpartition(min(MAX_MATCHES, len(reference)) - 1)[:, :MAX_MATCHES]


def _fit_coefficients(rows: list[Row]) -> NDArray[np.float64]:
    """Weighted ridge regression towards TYPICAL_TOKENS, with an intercept for each stratum."""
    features = stack_features(rows).astype(float)
    counts = features[:, :CLASS_COUNT] + features[:, CLASS_COUNT:]
    size = features[:, :CLASS_COUNT] @ TYPICAL_TOKENS
    outlier_factors = 1 + np.square([(row.score or 0) / MAX_SPREAD for row in rows])
    weights = 1 / ((1 + 0.2 * size + (0.03 * size) ** 2) * outlier_factors**2)
    table = np.column_stack((counts, [row.tokens for row in rows] - counts @ TYPICAL_TOKENS))
    strata = np.array([row.stratum for row in rows], np.uint64)
    membership = np.unique(strata)[:, None] == strata
    table -= membership.T @ ((membership * weights) @ table / (membership @ weights)[:, None])
    moments = (table.T * weights) @ table
    # The second term keeps the matrix invertible at any magnitude of the counts.
    ridge = np.diag(1 / PRIOR_VARIANCE + 1e-9 * moments.diagonal()[:-1])
    return TYPICAL_TOKENS + np.linalg.solve(moments[:-1, :-1] + ridge, moments[:-1, -1])


def _select_first_rows(rows: list[Row]) -> list[Row]:
    """Return each conversation's first row, since its other rows resemble it."""
    return list({row.conversation: row for row in reversed(rows)}.values())


def _mark_words(rows: list[Row]) -> Table:
    """Return which hash buckets the words of each request fall into."""
    table = np.zeros((len(rows), WORD_BUCKETS))
    for marks, row in zip(table, rows, strict=True):
        marks[np.frombuffer(row.question, "<u2") % WORD_BUCKETS] = 1
    return table


def _compute_composition(rows: list[Row]) -> Table:
    """Return each text's class shares and size, on scales with a stable variance."""
    counts = stack_features(rows)[:, :CLASS_COUNT].astype(float)
    sizes = counts.sum(axis=1, keepdims=True) + 1
    return np.hstack((np.sqrt(counts / sizes), np.log(sizes)))


def _is_steady(residuals: NDArray[np.float64], spread: float) -> bool:
    low, middle, high = np.quantile(residuals, (0.25, 0.5, 0.75))
    return bool(high - low <= MAX_DISPERSION * abs(middle) + 3 * spread)
