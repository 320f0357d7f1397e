"""Divides a stream's requests into strata of similar ones.

A pattern that is common in one kind of request can be new in another, so answers are compared
within strata. These are learned once, by principal direction divisive partitioning (Boley, 1998),
and a Bernoulli naive Bayes classifier assigns later requests. Any fixed function of the request
keeps the tests valid: strata that fit the traffic badly only cost power.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from modeltap.detectors.rollouts.sampling import Sample, flatten_hashes

MAX_STRATA = 4
MAX_HASHES = 256  # that the classifier reads
MIN_STRATUM_SHARE = 0.1  # of the samples that the strata are learned from
PRIOR_ROWS = 2  # shrink a stratum's rates towards those of all samples

type Matrix = NDArray[np.float32]


class Strata(Struct, frozen=True, array_like=True):
    hashes: bytes  # sorted 16-bit request hashes
    weights: bytes  # float32, a column for each stratum: a row for each hash, then the intercepts

    @classmethod
    def from_samples(cls, samples: Sequence[Sample]) -> Self:
        hashes, counts = np.unique(_flatten_requests(samples)[1], return_counts=True)
        order = np.argsort(-np.minimum(counts, len(samples) - counts), kind="stable")
        hashes = np.sort(hashes[order[:MAX_HASHES]])
        matrix = _build_presence_matrix(samples, hashes)
        prior = PRIOR_ROWS * (matrix.sum(axis=0) + 0.5) / (len(matrix) + 1)
        rates = np.column_stack(
            [
                (part.sum(axis=0) + prior) / (len(part) + PRIOR_ROWS)
                for part in _partition_rows(matrix)
            ]
        )
        weights = np.vstack([np.log(rates / (1 - rates)), np.log(1 - rates).sum(axis=0)])
        return cls(hashes.tobytes(), weights.astype("<f4").tobytes())

    def label_samples(self, samples: Sequence[Sample]) -> list[Sample]:
        """Return `samples` with their `stratum` set."""
        hashes = np.frombuffer(self.hashes, "<u2")
        weights = np.frombuffer(self.weights, "<f4").reshape(len(hashes) + 1, -1)
        scores = _build_presence_matrix(samples, hashes) @ weights[:-1] + weights[-1]
        return [
            structs.replace(sample, stratum=stratum)
            for sample, stratum in zip(samples, scores.argmax(axis=1).tolist(), strict=True)
        ]


def _flatten_requests(samples: Sequence[Sample]) -> tuple[NDArray[np.int32], NDArray[np.uint16]]:
    return flatten_hashes([sample.request for sample in samples])


def _build_presence_matrix(samples: Sequence[Sample], hashes: NDArray[np.uint16]) -> Matrix:
    columns = np.zeros(1 << 16, np.uint16)  # column 0 takes all other hashes
    columns[hashes] = np.arange(1, len(hashes) + 1)
    rows, request_hashes = _flatten_requests(samples)
    matrix = np.zeros((len(samples), len(hashes) + 1), np.float32)
    matrix[rows, columns.take(request_hashes)] = 1
    return matrix[:, 1:]


def _partition_rows(matrix: Matrix) -> list[Matrix]:
    """Repeatedly split the rows of the part with the largest variance along one direction."""
    parts = [matrix]
    while len(parts) < MAX_STRATA:
        splits = [_find_split(part, MIN_STRATUM_SHARE * len(matrix)) for part in parts]
        index = max(range(len(parts)), key=lambda index: splits[index][0])
        variance, is_positive = splits[index]
        if not variance:
            break
        parts[index : index + 1] = parts[index][is_positive], parts[index][~is_positive]
    return parts


def _find_split(matrix: Matrix, min_row_count: float) -> tuple[float, NDArray[np.bool_]]:
    """Return the variance along the principal direction, or 0 if a side would be too small."""
    centered = matrix - matrix.mean(axis=0)
    variances, directions = np.linalg.eigh(centered @ centered.T)
    is_positive = directions[:, -1] > 0
    is_balanced = min(is_positive.sum(), (~is_positive).sum()) >= min_row_count
    return float(variances[-1]) * is_balanced, is_positive
