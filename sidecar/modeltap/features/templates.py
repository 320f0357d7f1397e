"""A sketch of the template text that the other sketches miss or cannot tell from a variable.

That is the user's message, of which the question sketch reads only the ends, and the position of a
variable in the middle of a long prompt.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from modeltap.features.dates import erase_dates
from modeltap.features.sections import (
    SECTION_COUNT,
    SECTION_SENTENCES,
    Middle,
    cut_middle,
    get_system_middle,
)
from modeltap.features.tokens import MAX_CHARS, join_ends
from modeltap.records import Prompt

CLAUSE_BITS = 1024
MIN_MESSAGE_CHARS = 250  # the question sketch shows all of a shorter template
# Sections cover up to MAX_MESSAGE_CHARS, except for a tail that the clauses cover.
MAX_MESSAGE_CHARS, MESSAGE_TAIL_CHARS = 40_000, 3500
# A section has two checksums modulo this prime: the sum of its sentences' hashes, and that sum
# weighted by position. Like Reed-Solomon syndromes, they locate a single sentence that changes.
MODULUS = 251
TEMPLATES = np.dtype(
    [
        ("clauses", "u1", CLAUSE_BITS // 8),  # a Bloom filter, of the ends of the user's message
        ("system_checksums", "u1", (SECTION_COUNT, 2)),
        ("message_checksums", "u1", (SECTION_COUNT, 2)),
    ]
)
_SENTENCE_BREAKS = bytes.maketrans(b".?!", b"\n\n\n")
_NO_CLAUSES, _NO_CHECKSUMS = bytes(CLAUSE_BITS // 8), bytes(2 * SECTION_COUNT)


class Message(NamedTuple):
    """The user's message without dates. It is empty for tool results."""

    text: str
    had_dates: bool


def extract_message(prompt: Prompt) -> Message:
    text = "" if prompt.follows_tool else prompt.last_turn
    text = join_ends(text, MAX_MESSAGE_CHARS, MAX_CHARS)
    undated = _erase_current_dates(text)
    return Message(undated, undated != text)


class TemplateSketcher:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._get_system_checksums = lru_cache(maxsize=8)(self._compute_checksums)

    def __call__(self, prompt: Prompt, message: Message) -> bytes:
        """Return a TEMPLATES record without its trailing zeros."""
        system, text = get_system_middle(prompt.system), message.text
        if len(text) < MIN_MESSAGE_CHARS and not system:
            return b""
        middle = len(text) > MAX_CHARS and cut_middle(text[:MAX_MESSAGE_CHARS], MESSAGE_TAIL_CHARS)
        fields = (
            self._sketch_clauses(join_ends(text, MAX_CHARS // 2, MAX_CHARS // 2)),
            self._get_system_checksums(system) if system else _NO_CHECKSUMS,
            self._compute_checksums(middle) if middle else b"",
        )
        return b"".join(fields).rstrip(b"\0")

    def _sketch_clauses(self, text: str) -> bytes:
        if len(text) < MIN_MESSAGE_CHARS:
            return _NO_CLAUSES
        clauses = text.replace("。", "\n").encode(errors="replace").translate(_SENTENCE_BREAKS)
        bits = np.zeros(CLAUSE_BITS, bool)
        bits[self._hash_lines(clauses.replace(b", ", b"\n"))[:, :2] % CLAUSE_BITS] = True
        return np.packbits(bits).tobytes()

    def _compute_checksums(self, middle: Middle) -> bytes:
        sentences = "\n".join(middle.split_sentences()).encode(errors="replace")
        hashes = self._hash_lines(sentences)[:, 0].astype(np.intp)
        indexes = np.arange(len(hashes))
        sections = np.minimum(indexes // SECTION_SENTENCES, SECTION_COUNT - 1)
        sums = [np.bincount(sections, terms, SECTION_COUNT) for terms in (hashes, hashes * indexes)]
        return (np.array(sums).T % MODULUS).astype(np.uint8).tobytes()

    def _hash_lines(self, text: bytes) -> NDArray[np.uint16]:
        """Return four hashes for each line."""
        digests = map(xxh3_64_digest, text.split(b"\n"), repeat(self._seed))
        return np.frombuffer(b"".join(digests), "<u2").reshape(-1, 4)


def stack_templates(records: Iterable[bytes]) -> NDArray[np.void]:
    padded = [record.ljust(TEMPLATES.itemsize, b"\0") for record in records]
    return np.frombuffer(b"".join(padded), TEMPLATES)


def _erase_current_dates(text: str, separators: tuple[str, ...] = ("\n", ". ")) -> str:
    """`erase_dates` is slow, so it only scans sentences that may hold a year or a weekday."""
    if "20" not in text and "day" not in text:
        return text
    if not separators:
        return erase_dates(text.replace(" PM", " AM"))  # it recognises only AM
    pieces = text.split(separators[0])
    return separators[0].join([_erase_current_dates(piece, separators[1:]) for piece in pieces])
