"""Matrix operations on sketches. None depends on the order of the rows, so the test is exact."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Matrix = NDArray[np.float32]
type Blocks = dict[str, Matrix]  # each has one row for each sample, and columns with a mean of 0

MIN_ROWS = 3  # that have a feature, and that lack it
VARIANCE_FLOOR = 0.05  # limits the weight of the rarest features
DAMPED_DIRECTIONS, DAMPING_POWER = 12, 0.5
QUANTILE_COUNT = 12
CHUNK_ROWS = 64
RIDGE = 3  # the variance of an answer that its question leaves, over the variance that it explains
_START_BASIS = np.cos(np.outer(np.arange(4096), np.arange(2, DAMPED_DIRECTIONS + 5) ** 0.5)).astype(
    np.float32
)

# glibc retains freed blocks up to the largest size freed so far. Without this it returns each
# test's matrices to the system, and the page faults take a tenth of a replay's time.
np.empty(12 << 20, np.uint8)


def build_presence_matrix(
    sketches: Sequence[bytes], vocabulary: int
) -> tuple[Matrix, NDArray[np.intp]]:
    """Return a weighted indicator column for each of the most varied hashes, and those hashes.

    The matrix has one more column, of zeros.
    """
    hashes = np.frombuffer(b"".join(sketches), "<u2").astype(np.intp)
    counts = np.bincount(hashes)
    selected = select_most_varied(counts, len(sketches), vocabulary)
    columns = np.full(len(counts), len(selected), np.int32)
    columns[selected] = np.arange(len(selected))
    present = np.zeros((len(sketches), len(selected) + 1), bool)
    cells = np.arange(0, present.size, len(selected) + 1).repeat([len(s) // 2 for s in sketches])
    cells += columns.take(hashes)
    present.ravel()[cells] = True
    shares = counts[selected] / len(sketches)
    matrix = present.astype(np.float32)
    matrix *= np.append((shares * (1 - shares) + VARIANCE_FLOOR) ** -0.5, 0).astype(np.float32)
    return matrix, selected


def select_most_varied(
    counts: NDArray[np.integer], row_count: int, max_count: int
) -> NDArray[np.intp]:
    candidates = (counts >= MIN_ROWS).nonzero()[0]
    minority = np.minimum(counts[candidates], row_count - counts[candidates]).astype(np.int16)
    order = np.argsort(-minority, kind="stable")[: min(max_count, (minority >= MIN_ROWS).sum())]
    return np.sort(candidates[order])


def build_quantile_indicators(values: NDArray[np.number]) -> NDArray[np.bool_]:
    """Return whether each value exceeds each quantile, so that a change of spread shows too."""
    quantiles = np.sort(values)[len(values) * np.arange(1, QUANTILE_COUNT) // QUANTILE_COUNT]
    return values[:, None] > quantiles


def standardize_columns(values: NDArray[Any], floor: float = VARIANCE_FLOOR) -> Matrix:
    """Constant columns are dropped."""
    matrix = values[:, (values != values[0]).any(axis=0)].astype(np.float32)
    matrix -= matrix.mean(axis=0)
    matrix /= np.sqrt(np.einsum("ij,ij->j", matrix, matrix) / len(matrix) + floor + 1e-9)
    return matrix


def center_strata(matrix: Matrix, strata: NDArray[np.integer]) -> Matrix:
    """Subtract the mean of each row's stratum, in place."""
    members = (np.unique(strata)[:, None] == strata).astype(np.float32)
    means = members / members.sum(axis=1, keepdims=True) @ matrix
    return _subtract_product(matrix, members.T, means)


def normalize_rows(matrix: Matrix) -> None:
    """Scale the rows to similar norms in place, so that long answers do not dominate a sum."""
    squares = np.einsum("ij,ij->i", matrix, matrix)[:, None]
    matrix /= np.sqrt(squares / (squares.mean() + 1e-9) + 0.1)


def damp_principal_directions(matrix: Matrix, count: int = DAMPED_DIRECTIONS) -> Matrix:
    """Centre `matrix` and shrink its top `count` directions, mostly topic and length, in place.

    They are found by subspace iteration (Halko, Martinsson and Tropp, 2011).
    """
    row_count, column_count = matrix.shape
    directions = _orthonormalize(matrix @ _START_BASIS[:column_count, : count + 3])
    directions = _orthonormalize(matrix @ (directions.T @ matrix).T)
    constant = np.full((row_count, 1), row_count**-0.5, np.float32)  # removing it centres the rows
    directions = np.hstack([constant, directions])
    projected = directions.T @ matrix
    variances, rotation = np.linalg.eigh(projected[1:] @ projected[1:].T)
    floor = max(variances[-count:][0], row_count)  # no direction ends up weaker than one feature
    shrinkage = 1 - (floor / np.maximum(variances, floor)) ** DAMPING_POWER
    projected[1:] = (rotation * shrinkage) @ rotation.T @ projected[1:]
    return _subtract_product(matrix, directions, projected)


def _subtract_product(matrix: Matrix, left: Matrix, right: Matrix) -> Matrix:
    """It works in place and in chunks, so the product stays in the CPU's cache."""
    for start in range(0, len(matrix), CHUNK_ROWS):
        matrix[start : start + CHUNK_ROWS] -= left[start : start + CHUNK_ROWS] @ right
    return matrix


def _orthonormalize(vectors: Matrix) -> Matrix:
    """Centre the columns too. It is faster than QR, and dependent columns become about 0."""
    vectors -= vectors.mean(axis=0)
    squares, rotation = np.linalg.eigh(vectors.T @ vectors)
    orthonormal: Matrix = vectors @ (rotation / np.sqrt(abs(squares) + 1e-5 * squares[-1] + 1e-6))
    return orthonormal


def build_ridge_kernel(blocks: Blocks) -> Matrix | None:
    """Return the rows' Gram matrix plus a ridge, or None if there are no features."""
    if not blocks:
        return None
    features = np.hstack([*blocks.values()])
    kernel: Matrix = features @ features.T
    kernel.flat[:: len(kernel) + 1] += RIDGE * kernel.diagonal().mean() + 1e-6
    return kernel


def build_loo_residual_matrix(kernel: Matrix) -> Matrix:
    """Return the map from targets to the leave-one-out residuals of kernel ridge regression."""
    inverse: Matrix = np.linalg.inv(kernel)
    inverse /= inverse.diagonal()[:, None]
    return inverse
