"""For each feature of answers and requests, the number of calls that have it.

Answers are counted by stratum, and requests as one stratum.
"""

from collections import Counter
from collections.abc import Sequence
from compression import zstd
from functools import reduce
from typing import Literal, NamedTuple, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from modeltap.detectors.rollouts.sampling import ANSWER_HASHES, Sample, flatten_hashes
from modeltap.detectors.rollouts.strata import MAX_STRATA
from modeltap.features.sketch import FAMILY_BITS

ANSWER_SHIFT = 1  # a feature is an answer hash without this many low bits
ANSWER_FEATURES, REQUEST_HASHES = ANSWER_HASHES >> ANSWER_SHIFT, 1 << FAMILY_BITS
ALL_STRATA = MAX_STRATA  # the index of the row that `pool_strata` appends
# Counts of more calls are scaled down to this. That bounds a table's size and a test's resolution.
MAX_ROWS = 8192

type Array = NDArray[np.float32]
type Side = Literal["answers", "requests"]


class Counts(NamedTuple):
    values: Array  # a row for each stratum, and a column for each feature
    row_counts: Array  # one column: the calls in each stratum

    @property
    def row_count(self) -> float:
        return float(self.row_counts.sum())

    def add_counts(self, other: Counts) -> Counts:
        return Counts(self.values + other.values, self.row_counts + other.row_counts)

    def subtract_counts(self, other: Counts) -> Counts:
        return Counts(self.values - other.values, self.row_counts - other.row_counts)

    def scale_rows(self, factor: float) -> Counts:
        return self if factor == 1 else Counts(self.values * factor, self.row_counts * factor)

    def limit_rows(self) -> Counts:
        return self.scale_rows(min(MAX_ROWS / self.row_count, 1))

    def select_features(self, features: NDArray[np.intp]) -> Counts:
        return Counts(self.values.take(features, axis=1), self.row_counts)

    def append_absences(self) -> Counts:
        """Follow the counts of the features with the counts of their absence."""
        present = self.values.clip(0, self.row_counts)
        return Counts(np.concatenate([present, self.row_counts - present], -1), self.row_counts)

    def append_pooled_stratum(self, weights: Array) -> Counts:
        return Counts(*(np.concatenate([array, weights.T @ array]) for array in self))


class CountTable(Struct, frozen=True, array_like=True):
    """The compressed counts of consecutive calls."""

    start_time: float
    row_counts: tuple[float, ...]  # by stratum
    answers: bytes
    requests: bytes

    @classmethod
    def from_counts(cls, start_time: float, answers: Counts, requests: Counts) -> Self:
        row_counts = tuple(answers.row_counts.ravel().tolist())
        return cls(start_time, row_counts, _encode_counts(answers), _encode_counts(requests))

    @classmethod
    def from_samples(cls, samples: Sequence[Sample]) -> Self:
        return cls.from_counts(samples[0].time, count_answers(samples), count_requests(samples))

    @classmethod
    def from_tables(cls, tables: Sequence[CountTable]) -> Self:
        answers, requests = _add_tables(tables, "answers"), _add_tables(tables, "requests")
        return cls.from_counts(tables[0].start_time, answers, requests)

    @property
    def row_count(self) -> float:
        return sum(self.row_counts)

    def scale_rows(self, factor: float) -> CountTable:
        answers, requests = self.decode_counts("answers"), self.decode_counts("requests")
        return self.from_counts(
            self.start_time, answers.scale_rows(factor), requests.scale_rows(factor)
        )

    def decode_counts(self, side: Side) -> Counts:
        row_counts = self.row_counts if side == "answers" else [self.row_count]
        data = np.frombuffer(zstd.decompress(getattr(self, side)), np.uint8)
        planes = data[1:].reshape(data[0], len(row_counts), -1)
        values = planes[0].astype(np.float32)
        if len(planes) > 1:
            values += planes[1] * np.float32(256)
        if self.row_count > MAX_ROWS:
            values *= self.row_count / MAX_ROWS
        return Counts(values, np.array(row_counts, np.float32)[:, None])


def sum_tables(tables: Sequence[CountTable], side: Side) -> Counts:
    return _add_tables(tables, side).limit_rows()


def pool_strata(group: Counts, control: Counts) -> tuple[Counts, Counts]:
    """Append the row ALL_STRATA to each: a sum of its strata, in the same proportions for both.

    Each stratum is weighted down on the side where its share is larger.
    """
    shares, control_shares = (side.row_counts / side.row_count for side in (group, control))
    max_shares = np.maximum(shares, control_shares).clip(1e-9)
    return (
        group.append_pooled_stratum(control_shares / max_shares),
        control.append_pooled_stratum(shares / max_shares),
    )


def count_answers(samples: Sequence[Sample]) -> Counts:
    rows, hashes = flatten_hashes([sample.answer for sample in samples])
    strata = np.array([sample.stratum for sample in samples], np.int32)
    cells = strata.take(rows) * ANSWER_FEATURES + (hashes >> ANSWER_SHIFT)
    values = _count_distinct_rows(rows, cells, MAX_STRATA * ANSWER_FEATURES)
    row_counts = np.bincount(strata, minlength=MAX_STRATA).astype(np.float32)
    return Counts(values.reshape(MAX_STRATA, -1), row_counts[:, None])


def count_requests(samples: Sequence[Sample]) -> Counts:
    """Count REQUEST_HASHES hashes, followed by the bits of the setup."""
    rows, hashes = flatten_hashes([sample.request for sample in samples])
    setups = Counter(sample.setup for sample in samples)
    bits = np.unpackbits(np.frombuffer(b"".join(setups), np.uint8)).reshape(len(setups), -1)
    parts = (
        _count_distinct_rows(rows, hashes % REQUEST_HASHES, REQUEST_HASHES),
        np.array([*setups.values()], np.float32) @ bits,
    )
    return Counts(np.concatenate(parts)[None], np.full((1, 1), len(samples), np.float32))


def _count_distinct_rows(rows: NDArray[np.int32], cells: NDArray[np.integer], size: int) -> Array:
    """Return the number of rows in which each cell below `size`, a power of 2, occurs."""
    keys = np.sort(rows * size + cells)
    distinct_cells = keys[np.diff(keys, prepend=-1) > 0] & size - 1
    return np.bincount(distinct_cells, minlength=size).astype(np.float32)


def _add_tables(tables: Sequence[CountTable], side: Side) -> Counts:
    return reduce(Counts.add_counts, (table.decode_counts(side) for table in tables))


def _encode_counts(counts: Counts) -> bytes:
    """Compress the number of byte planes, the low bytes, and the high bytes unless all are 0."""
    values = counts.limit_rows().values.round().astype(np.uint16)
    planes = [values, values >> 8] if values.max() > 255 else [values]
    parts = [bytes([len(planes)]), *(plane.astype(np.uint8).tobytes() for plane in planes)]
    return zstd.compress(b"".join(parts), level=1)
