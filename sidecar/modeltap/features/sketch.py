"""A sketch of a text: an unordered set of keyed 16-bit feature hashes.

The top two bits of a hash identify its family, so that a detector can weight families separately.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modeltap.features.tokens import (
    BREAK,
    DIGIT,
    END,
    IDEOGRAPH,
    LETTER,
    MARK,
    MAX_BATCH_CHARS,
    SPACE,
    START,
    Hashes,
    Indexes,
    Tokenizer,
    Tokens,
)

FAMILIES = ("opening and ending", "layout", "wording", "phrasing")
FAMILY_BITS = 14
FAMILY_MARKS = np.arange(len(FAMILIES), dtype="<u2") << FAMILY_BITS
HEAD, TAIL = 16, 32  # tokens that count as a text's opening and ending
QUESTION_CHARS, QUESTION_HASHES = 1000, 240  # the maximum scanned, and retained
ANSWER_CHARS, ANSWER_HASHES = 6000, 600

# Odd constants with well-mixed bits, which separate the hashes of different feature types.
SALTS = np.cumprod(np.full(32, 0x9E3779B97F4A7C15, np.uint64))
MIX = SALTS[0]
# In a skeleton, all words share one placeholder and all numbers share another.
PLACEHOLDERS = np.zeros(BREAK + 1, np.uint64)
PLACEHOLDERS[[LETTER, DIGIT]] = SALTS[[1, 2]]
_WINDOW = np.arange(max(HEAD, TAIL))

# A text, and hashes of other features that its sketch includes.
type Sample = tuple[str, Sequence[int]]
# Feature hashes, and the row of each: the index of its text in the batch.
type _Features = tuple[Hashes, _Rows]
type _Rows = NDArray[np.uint32]


class Sketcher:
    """Sketches many texts with the same NumPy calls, whose fixed cost exceeds one text's."""

    def __init__(self, tokenize: Tokenizer) -> None:
        self._tokenize = tokenize

    def sketch_questions(self, samples: Iterable[Sample]) -> list[bytes]:
        """Sketch the topic of each text. Its other hashes are retained first."""
        sketches = []
        for tokens, extra in self._tokenize_batches(samples, QUESTION_CHARS):
            hashes, offsets = tokens.hashes, tokens.offsets
            indexes = np.minimum(offsets[:-1, None] + _WINDOW[: HEAD // 2], offsets[1:, None] - 2)
            opening = _flatten_matrix(hash_bigrams(hashes).take(indexes))
            sketches += _pack_features(
                [[extra, opening], [(hashes, _expand_offsets(offsets))]], QUESTION_HASHES
            )
        return sketches

    def sketch_answers(self, samples: Iterable[Sample]) -> list[bytes]:
        """Sketch the style of each text. Its other hashes count as layout."""
        sketches = []
        for tokens, extra in self._tokenize_batches(samples, ANSWER_CHARS):
            rows, bigrams = _expand_offsets(tokens.offsets), hash_bigrams(tokens.hashes)
            is_mark = (tokens.kinds == SPACE) | (tokens.kinds >= MARK)
            skeleton = _build_skeleton(tokens, is_mark)
            # Word pairs encode the topic, so a pair needs a mark.
            is_phrasing = (is_mark[:-1] | is_mark[1:]) & (rows[:-1] == rows[1:])
            families = [
                [_hash_edges(tokens, bigrams, skeleton)],
                [*_hash_layout(skeleton), extra],
                [*_hash_wording(tokens, rows)],
                [_select_features(bigrams, rows, is_phrasing)],
            ]
            sketches += _pack_features(families, ANSWER_HASHES)
        return sketches

    def _tokenize_batches(
        self, samples: Iterable[Sample], max_chars: int
    ) -> Iterator[tuple[Tokens, _Features]]:
        for batch in _split_batches(samples, max_chars):
            hashes = [value for _, values in batch for value in values]
            rows = [row for row, (_, values) in enumerate(batch) for _ in values]
            tokens = self._tokenize(*[text for text, _ in batch], max_chars=max_chars)
            yield tokens, (np.array(hashes, np.uint64), np.array(rows, np.uint32))


def hash_bigrams(tokens: Hashes) -> Hashes:
    bigrams: Hashes = tokens[:-1] * MIX
    bigrams += tokens[1:]
    return bigrams


def _split_batches(samples: Iterable[Sample], max_chars: int) -> Iterator[list[Sample]]:
    batch: list[Sample] = []
    batch_chars = 0
    for sample in samples:
        char_count = min(len(sample[0]), max_chars) + len(START + END)
        if batch_chars + char_count > MAX_BATCH_CHARS:
            yield batch
            batch, batch_chars = [], 0
        batch.append(sample)
        batch_chars += char_count
    if batch:
        yield batch


def _build_skeleton(tokens: Tokens, is_mark: NDArray[np.bool_]) -> Tokens:
    """The skeleton is the punctuation and whitespace, with each run of words as one symbol."""
    kinds = tokens.kinds * (tokens.kinds != IDEOGRAPH)  # an ideograph counts as LETTER, which is 0
    indexes = (is_mark | _mark_run_starts(kinds)).nonzero()[0]
    kinds = kinds.take(indexes)
    symbols = tokens.hashes.take(indexes) * is_mark.take(indexes) + PLACEHOLDERS.take(kinds)
    return Tokens(symbols, kinds, indexes.searchsorted(tokens.offsets))


def _hash_edges(tokens: Tokens, bigrams: Hashes, skeleton: Tokens) -> _Features:
    """A window that exceeds its text repeats a hash, which has no effect on a set."""
    first, last = tokens.offsets[:-1, None], tokens.offsets[1:, None] - 1
    head = first + _WINDOW[:HEAD]
    opening = tokens.hashes.take(head, mode="clip") * (head <= last)
    tail = skeleton.offsets[1:, None] - 1 - _WINDOW[:8]
    ending = skeleton.hashes.take(tail, mode="clip") * (tail >= skeleton.offsets[:-1, None])
    edges = [
        (opening[:, :5] * SALTS[4:9]).cumsum(axis=1),  # each prefix
        (ending * SALTS[9:17]).cumsum(axis=1),  # each suffix
        tokens.hashes.take(np.minimum(head, last)),
        bigrams.take(np.minimum(head, last - 1)),
        tokens.hashes.take(np.maximum(last - _WINDOW[:TAIL], first)) + MIX,
    ]
    return _flatten_matrix(np.concatenate(edges, axis=1))


def _hash_layout(skeleton: Tokens) -> Iterator[_Features]:
    """Yield the trigrams and 4-grams of `skeleton`."""
    ngrams, rows = hash_bigrams(skeleton.hashes), _expand_offsets(skeleton.offsets)
    for shift in 2, 3:
        ngrams = ngrams[:-1] * MIX + skeleton.hashes[shift:]
        yield _select_features(ngrams, rows, rows[:-shift] == rows[shift:])


def _hash_wording(tokens: Tokens, rows: _Rows) -> Iterator[_Features]:
    """Yield the distinct tokens, and those that occur at least 2, 4 and 8 times in their text."""
    hashes = tokens.hashes.copy()
    for start, end in pairwise(tokens.offsets.tolist()):
        hashes[start:end].sort()
    # No run spans two texts: each has START and END, so its maximum exceeds the next one's minimum.
    starts = _mark_run_starts(hashes).nonzero()[0]
    counts = np.concatenate([starts[1:], [len(hashes)]]) - starts
    hashes, rows = hashes.take(starts), rows.take(starts)
    yield hashes, rows
    for min_count in 2, 4, 8:
        repeated, repeated_rows = _select_features(hashes, rows, counts >= min_count)
        yield repeated + SALTS[16 + min_count], repeated_rows


def _pack_features(families: list[list[_Features]], max_count: int) -> list[bytes]:
    """Return each row's sketch. Hashes beyond `max_count` are dropped, last family first."""
    hashes = np.concatenate([part for family in families for part, _ in family])
    hashes ^= hashes >> 29
    hashes *= MIX
    hashes >>= 64 - FAMILY_BITS
    # One sort orders all rows: a key is the row in 16 bits, the family in 2, and the hash in 14.
    keys = np.concatenate([rows for family in families for _, rows in family])
    keys <<= 16
    sizes = [sum([len(rows) for _, rows in family]) for family in families]
    keys |= hashes.astype(np.uint16) | FAMILY_MARKS[: len(families)].repeat(sizes)
    keys.sort()
    keys = keys.compress(_mark_run_starts(keys))
    starts = _mark_run_starts(keys >> 16).nonzero()[0].tolist()  # every row has START and END
    packed = keys.astype("<u2")
    return [
        packed[start : min(end, start + max_count)].tobytes()
        for start, end in pairwise([*starts, len(keys)])
    ]


def _select_features(hashes: Hashes, rows: _Rows, mask: NDArray[np.bool_]) -> _Features:
    indexes = mask.nonzero()[0]
    return hashes.take(indexes), rows.take(indexes)


def _flatten_matrix(hashes: Hashes) -> _Features:
    row_count, column_count = hashes.shape
    return hashes.ravel(), np.arange(row_count, dtype=np.uint32).repeat(column_count)


def _expand_offsets(offsets: Indexes) -> _Rows:
    return np.arange(len(offsets) - 1, dtype=np.uint32).repeat(offsets[1:] - offsets[:-1])


def _mark_run_starts(values: NDArray[Any]) -> NDArray[np.bool_]:
    is_run_start = np.empty(len(values), bool)
    is_run_start[0] = True
    np.not_equal(values[1:], values[:-1], is_run_start[1:])
    return is_run_start
