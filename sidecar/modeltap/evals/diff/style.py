"""The style difference between two runs, measured with the relay's text features."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from modeltap.evals.diff.pairs import Output, Pair
from modeltap.features.sketch import FAMILY_BITS, FAMILY_MARKS, Sketcher
from modeltap.features.structure import decode_documents, extract_structure
from modeltap.features.tokens import Tokenizer
from modeltap.records import Shape
from modeltap.stats import randomization

HASH_KEY = b"canary"  # constant, so that verdicts are reproducible
HASH_COUNT = 1 << 16
MAX_PAIRS = 1000  # bounds run time, and keeps negligible effects from becoming significant
MAX_HASHES = 1000  # per feature family
MIN_PAIRS = 3  # a hash is a feature only if this many pairs differ in it


def compute_shift(pairs: Sequence[Pair]) -> randomization.Shift:
    differing = [pair for pair in pairs if not pair.identical]
    if not differing:
        return randomization.Shift()
    differing.sort(key=lambda pair: _hash_text(pair.case.id))  # sample independently of file order
    sample = differing[:MAX_PAIRS]
    outputs = [output for pair in sample for output in (pair.before, pair.after)]
    shapes = [output.shape for output in outputs]
    shift = randomization.compute_shift(
        build_feature_blocks(shapes, sketch_outputs(outputs)), len(sample)
    )
    return randomization.Shift(shift.p, shift.size * len(differing) / len(pairs))


def build_feature_blocks(
    shapes: Sequence[Shape], sketches: Sequence[bytes]
) -> Iterator[randomization.Matrix]:
    """Yield the difference matrices. `shapes` and `sketches` alternate before, after."""
    counts = np.log1p(np.array([astuple(shape) for shape in shapes], np.float32))
    deltas = counts[1::2] - counts[::2]
    yield np.hstack([np.tanh(deltas), np.sign(deltas)])  # bounded, so that outliers cannot dominate

    # A key is a pair's index and a hash. Only the keys that are in one answer of a pair matter.
    before, after = _build_keys(sketches[::2]), _build_keys(sketches[1::2])
    keys = np.setxor1d(before, after, assume_unique=True)
    signs = np.where(np.isin(keys, after, assume_unique=True), 1, -1)
    pair_indexes, hashes = np.divmod(keys, HASH_COUNT)
    pair_counts = np.bincount(hashes, minlength=HASH_COUNT)
    for family_prefix in FAMILY_MARKS.tolist():
        family_counts = pair_counts[family_prefix : family_prefix + (1 << FAMILY_BITS)]
        candidates = np.flatnonzero(family_counts >= MIN_PAIRS)
        selected = candidates[np.argsort(-family_counts[candidates], kind="stable")[:MAX_HASHES]]
        columns = np.full(HASH_COUNT, len(selected))  # other hashes go to a column that is dropped
        columns[family_prefix + selected] = np.arange(len(selected))
        block = np.zeros((len(deltas), len(selected) + 1), np.float32)
        block[pair_indexes, columns[hashes]] = signs
        block = block[:, :-1]
        yield block / np.sqrt(np.abs(block).sum(axis=1, keepdims=True, dtype=np.float32) + 1)


def sketch_outputs(outputs: Iterable[Output]) -> list[bytes]:
    def hash_structure(output: Output) -> list[int]:
        documents = decode_documents(output.answer, is_json=output.shape.json_valid)
        return [*map(_hash_text, extract_structure(documents))]

    return _get_sketcher().sketch_answers((each.text, hash_structure(each)) for each in outputs)


def _build_keys(sketches: Sequence[bytes]) -> NDArray[np.int64]:
    offsets = np.arange(len(sketches)).repeat([len(sketch) // 2 for sketch in sketches])
    keys: NDArray[np.int64] = np.sort(
        offsets * HASH_COUNT + np.frombuffer(b"".join(sketches), "<u2")
    )
    return keys.compress(np.diff(keys, prepend=-1) > 0)  # an observer's sketch may repeat a hash


@cache
def _get_sketcher() -> Sketcher:
    return Sketcher(Tokenizer(HASH_KEY))


def _hash_text(text: str) -> int:
    return xxh3_64_intdigest(text.encode(errors="replace"))
