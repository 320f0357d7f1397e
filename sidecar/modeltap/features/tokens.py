"""Convert text to an array of keyed token hashes. It uses no vocabulary, so any language works.

A token is a word, a number, one ideograph, one symbol, or whitespace other than a single space
within a line. It is vectorised: a Python loop over words would cost more than the relay.
"""

import hashlib
import unicodedata
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Hashes = NDArray[np.uint64]
type Indexes = NDArray[np.intp]

MAX_CHARS = 8000
MAX_BATCH_CHARS = 1 << 15  # keeps a batch's arrays in the CPU cache
PLANE = 0x10000  # higher code points, mostly emoji, all map to one symbol
# Character classes, which are also token kinds. Runs of the first three form one token.
LETTER, DIGIT, SPACE, IDEOGRAPH, MARK, BREAK = range(6)
UNSPACED = [(0x0E00, 0x0F00), (0x1000, 0x10A0), (0x1780, 0x1800), (0x2E80, 0xA000)]
START, END = "\x02", "\x03"


class Tokens(NamedTuple):
    """The tokens of consecutive texts. Each text starts with START and ends with END."""

    hashes: Hashes
    kinds: NDArray[np.uint8]
    offsets: Indexes  # of each text's first token, followed by the total token count


class Tokenizer:
    def __init__(self, key: bytes) -> None:
        random_values = np.frombuffer(hashlib.shake_256(key).digest(8 * (PLANE + 1)), "<u8")
        self._values, base = random_values[:PLANE], int(random_values[PLANE]) | 1
        self._kinds = _build_kind_table()
        # A token's hash is a polynomial in its characters' values, independent of its position.
        self._powers = np.cumprod(np.full(MAX_BATCH_CHARS, base, np.uint64))
        self._inverses = np.cumprod(np.full(MAX_BATCH_CHARS, pow(base, -1, 2**64), np.uint64))

    def __call__(self, *texts: str, max_chars: int = MAX_CHARS) -> Tokens:
        """Once truncated to `max_chars` and delimited, `texts` must fit in MAX_BATCH_CHARS."""
        delimited = [f"{START}{truncate_middle(text, max_chars)}{END}" for text in texts]
        encoded = "".join(delimited).encode("utf-32-le", "surrogatepass")
        code_points = np.frombuffer(encoded, "<u4").astype(np.intp)
        kinds = self._kinds.take(code_points, mode="clip")
        is_separator = _mark_separators(kinds)
        is_token_start = kinds >= IDEOGRAPH
        is_token_start[1:] |= kinds[1:] != kinds[:-1]
        is_token_start ^= is_separator
        starts = is_token_start.nonzero()[0]
        terms = self._values.take(code_points, mode="clip")
        terms *= self._powers[: len(terms)]
        terms *= ~is_separator  # so it does not change the previous token's hash
        # Differences of a running sum are faster than `np.add.reduceat`.
        ends = np.concatenate([starts[1:], [len(terms)]])
        sums = terms.cumsum(out=terms).take(ends - 1)
        hashes = sums.copy()
        hashes[1:] -= sums[:-1]
        hashes *= self._inverses.take(starts)
        offsets = starts.searchsorted([*accumulate(map(len, delimited), initial=0)])
        return Tokens(hashes, kinds.take(starts), offsets)


def _mark_separators(kinds: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Mark each single space within a line."""
    is_separator: NDArray[np.bool_] = kinds == SPACE
    is_visible = ~is_separator & (kinds != BREAK)
    is_separator[1:-1] &= is_visible[:-2] & is_visible[2:]
    return is_separator


def join_ends(text: str, head_chars: int, tail_chars: int) -> str:
    return text if len(text) <= head_chars + tail_chars else text[:head_chars] + text[-tail_chars:]


def truncate_middle(text: str, max_chars: int) -> str:
    """Return at most `max_chars` characters, removing the middle of a longer text."""
    return (
        text if len(text) <= max_chars else text[: max_chars * 3 // 4] + text[-(max_chars // 4) :]
    )


@cache
def _build_kind_table() -> NDArray[np.uint8]:
    by_category = {"L": LETTER, "M": LETTER, "N": DIGIT}
    categories = map(unicodedata.category, map(chr, range(PLANE)))
    kinds = np.fromiter((by_category.get(category[0], MARK) for category in categories), np.uint8)
    for start, end in UNSPACED:
        block = kinds[start:end]
        block[block == LETTER] = IDEOGRAPH
    kinds[ord(" ")] = SPACE
    kinds[[*map(ord, f"\n{START}{END}")]] = BREAK
    return kinds
