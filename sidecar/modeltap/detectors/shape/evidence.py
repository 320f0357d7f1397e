"""An e-process that tests whether the newest rows differ from the rest.

Reveal the rows newest first. If they are exchangeable, each is a uniform draw from those not yet
revealed. Score every row by its similarity to the revealed ones, and multiply the e-value by
exp(λ·score) of the next row over the mean of that among the unrevealed. Each factor has mean 1
whatever the score, so the e-value ever reaches x with probability at most 1/x (Ville, 1939; testing
by betting: Shafer, 2021). No row is spent on calibration, so it holds for a young stream too.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from modeltap.detectors.shape.vectors import Blocks, Matrix

REFIT_GROWTH = 1.15  # scores are refitted when the revealed rows have grown by this factor
LAMBDA_GRID = np.array([0.15, 0.3, 0.55, 1.0], np.float32)  # at 30 rows; e-values are averaged
MAX_SCORE, RELATIVE_ERROR = 5, 1e-4
FOLDS = 10


@dataclass(frozen=True)
class Evidence:
    log_e_values: NDArray[np.float64]  # after 0, 1, 2... rows
    leading: str  # the block that predicted the rows best

    @property
    def strength(self) -> float:
        return float(self.log_e_values.max())

    @property
    def rows(self) -> int:
        """The estimated number of newest rows that differ from the rest."""
        return int(self.log_e_values.argmax())


def compute_e_process(
    blocks: Blocks,
    window: int,
    odds: Matrix | None = None,
    *,
    strata: NDArray[np.intp] | None = None,
) -> Evidence:
    """Reveal `window` rows. With `odds`, the null draws rows in proportion to them.

    With `strata`, it draws each row from its own stratum, whose shares then give no evidence.
    """
    if not blocks or window < 2:
        return Evidence(np.zeros(window + 1), "")
    total = len(next(iter(blocks.values())))
    odds = np.ones(total, np.float32) if odds is None else odds
    fit_sizes = _build_refit_schedule(window)  # how many rows each fit has seen
    rows = np.arange(1, window)
    fits = np.searchsorted(fit_sizes, rows, side="right") - 1  # the one that scores each row

    revealed = np.arange(total) < fit_sizes[:, None]
    probabilities = np.where(revealed, np.float32(0), odds)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    contrasts = (revealed / fit_sizes[:, None]).astype(np.float32) - probabilities

    # Each block is weighted by the z-score of its predictions so far.
    scores = np.array([_compute_scores(block, contrasts) for block in blocks.values()])
    scores = _standardize_scores(scores, probabilities)
    expected = np.sqrt(fit_sizes[fits])
    z_scores = np.zeros((len(blocks), window))
    z_scores[:, 1:] = (scores[:, fits, rows] * expected).cumsum(axis=1)
    z_scores[:, 1:] /= np.sqrt((expected**2).cumsum())
    weights = z_scores[:, fit_sizes - 1].astype(np.float32)
    weights += np.sqrt(weights**2 + 1.5)
    score = _standardize_scores(np.einsum("br,brn->rn", weights, scores), probabilities)

    lambdas = LAMBDA_GRID[:, None, None] * (fit_sizes[:, None].astype(np.float32) / 30) ** 0.2
    factors = np.exp(lambdas * score)
    weighted = factors * odds
    beyond_window = weighted[:, :, window:].sum(axis=2, keepdims=True)
    unrevealed = weighted[:, :, window - 1 :: -1].cumsum(axis=2)[:, :, ::-1] + beyond_window
    means = unrevealed[:, fits, rows] / odds[::-1].cumsum()[::-1][rows]
    if strata is not None:
        peers = odds * ((strata == strata[rows, None]) & (np.arange(total) >= rows[:, None]))
        means = (factors[:, fits] * peers).sum(axis=2) / peers.sum(axis=1)
    by_lambda = np.log(factors[:, fits, rows] / means).cumsum(axis=1, dtype=np.float64)
    mixture = np.logaddexp.reduce(by_lambda) - np.log(len(LAMBDA_GRID))
    log_e_values = np.concatenate([[0, 0], mixture])
    return Evidence(log_e_values, list(blocks)[z_scores[:, log_e_values.argmax() - 1].argmax()])


def compute_block_scores(
    blocks: Blocks,
    positive: NDArray[np.bool_],
    negative: NDArray[np.bool_],
    groups: NDArray[np.intp] | None = None,
) -> Matrix:
    """Return each row's cross-validated similarity to the `positive` rows, in a column a block.

    Rows with equal `groups` share a fold.
    """
    folds = (np.arange(len(positive)) if groups is None else groups) % FOLDS
    training = folds != np.arange(FOLDS)[:, None]
    ones, zeros = (
        (training & side) / np.maximum((training & side).sum(axis=1, keepdims=True), 1)
        for side in (positive, negative)
    )
    contrasts = (ones - zeros).astype(np.float32)
    probabilities = np.full(len(positive), 1 / len(positive), np.float32)
    scores = np.array([_compute_scores(block, contrasts) for block in blocks.values()])
    return _standardize_scores(scores, probabilities)[:, folds, np.arange(len(positive))].T


def compute_combined_scores(
    blocks: Blocks,
    positive: NDArray[np.bool_],
    negative: NDArray[np.bool_],
    groups: NDArray[np.intp] | None = None,
) -> Matrix:
    """Return one score for each row, with each block weighted by how well it separates the two."""
    if not blocks:
        return np.zeros(len(positive), np.float32)
    scores = compute_block_scores(blocks, positive, negative, groups)
    weights = np.maximum(scores[positive].mean(axis=0) - scores[negative].mean(axis=0), 0.01)
    return np.asarray(scores @ weights)


def _compute_scores(block: Matrix, contrasts: Matrix) -> Matrix:
    """Project the rows on each contrast's difference of means, weighted towards large z-scores."""
    direction = contrasts @ block
    variance = np.einsum("ij,ij->j", block, block) / len(block) + 1e-6
    z_squared = direction**2 / variance / np.einsum("ij,ij->i", contrasts, contrasts)[:, None]
    direction *= np.minimum(z_squared, 16) + 2
    scores: Matrix = direction @ block.T
    return scores


def _standardize_scores(scores: Matrix, probabilities: Matrix) -> Matrix:
    rounding_error = RELATIVE_ERROR * abs(scores).max(axis=-1, keepdims=True) + 1e-6
    scores -= (scores * probabilities).sum(axis=-1, keepdims=True)
    deviations = np.sqrt((scores**2 * probabilities).sum(axis=-1, keepdims=True))
    # Identical rows differ by rounding, which depends on their position and so would be evidence.
    scores /= np.where(deviations > rounding_error, deviations, np.inf)
    return scores.clip(-MAX_SCORE, MAX_SCORE, out=scores)


def _build_refit_schedule(window: int) -> NDArray[np.intp]:
    sizes = [1]
    while (next_size := max(sizes[-1] + 1, int(sizes[-1] * REFIT_GROWTH))) < window:
        sizes.append(next_size)
    return np.array(sizes)
