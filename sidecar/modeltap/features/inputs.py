"""A fixed-size sketch of the model's inputs that the setup sketch does not cover.

The two are separate because stored baselines, and older sidecars in a fleet, have only the setup.
"""

import struct
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

import numpy as np

from modeltap.features.dates import split_template
from modeltap.features.sections import SECTION_COUNT, SECTION_SENTENCES, Middle, get_system_middle
from modeltap.features.setup import truncate_template
from modeltap.records import Attachment, Prompt
from modeltap.util.interning import intern_text

TOOL_BITS, MAX_TOOL_PIECES = 128, 48
INPUTS = np.dtype(
    [
        ("numbers", "<u8"),  # a Bloom filter of the ranges and ratios in the system prompt
        ("examples", "<u4"),  # this and the next five are hashes, or 0 if the input is absent
        ("prefill", "<u4"),
        ("other_inputs", "<u4"),
        ("backend", "<u4"),
        ("attachments", "<u4"),
        ("media_types", "<u4"),
        ("attachment_bytes", "<u4"),
        ("tools", "u1", TOOL_BITS // 8),  # a Bloom filter of the tool definitions
        ("sections", "u1", SECTION_COUNT),  # hashes of the middle of a long system prompt
    ]
)
MAX_NUMBERS = 16  # more would saturate the filter

_INPUTS = struct.Struct(f"<Q7I{TOOL_BITS // 8}s{SECTION_COUNT}s")  # faster than NumPy for one call


class InputsSketcher:
    def __init__(self, compute_hash: Callable[..., int]) -> None:
        self._compute_hash = compute_hash
        self._get_numbers = lru_cache(maxsize=32)(self._sketch_numbers)
        self._get_sections = lru_cache(maxsize=8)(self._hash_sections)
        self._get_tools = lru_cache(maxsize=8)(self._sketch_tools)

    def __call__(self, prompt: Prompt) -> bytes:
        history = f"{prompt.history_digest or ''}"
        values = history, prompt.prefill, prompt.other_inputs, prompt.requested_backend
        middle = get_system_middle(prompt.system)
        return _INPUTS.pack(
            self._get_numbers(split_template(truncate_template(prompt.system))[1]),
            *[self._hash_value(value) if value else 0 for value in values],
            *(self._sketch_attachments(prompt.attachments) if prompt.attachments else (0, 0, 0)),
            self._get_tools(intern_text(prompt.tools)) if prompt.tools else b"",
            self._get_sections(middle) if middle else b"",
        )

    def _hash_value(self, value: str | bytes) -> int:
        return self._compute_hash(value) % 0xFFFFFFFF + 1

    def _sketch_attachments(self, attachments: list[Attachment]) -> tuple[int, int, int]:
        digests = " ".join([str(attachment.digest) for attachment in attachments])
        types = " ".join(sorted({attachment.media_type for attachment in attachments}))
        size = min(sum(attachment.size for attachment in attachments), 0xFFFFFFFF)
        return self._hash_value(digests), self._hash_value(types) if types else 0, size

    def _hash_sections(self, middle: Middle) -> bytes:
        sentences = middle.split_sentences()
        bounds = [*range(0, SECTION_COUNT * SECTION_SENTENCES, SECTION_SENTENCES), None]
        return bytes(self._compute_hash("".join(sentences[a:b])) % 256 for a, b in pairwise(bounds))

    def _sketch_tools(self, tools: bytes) -> bytes:
        """If each call offers other tools, their joint hash shows no edit of a common one."""
        bits = 0
        for piece in tools.split(b'"name"', MAX_TOOL_PIECES):
            for bit in divmod(self._compute_hash(piece) % TOOL_BITS**2, TOOL_BITS):
                bits |= 1 << bit
        return bits.to_bytes(TOOL_BITS // 8)

    def _sketch_numbers(self, number_pairs: tuple[str, ...]) -> int:
        bits = 0
        for pair in number_pairs[:MAX_NUMBERS]:
            first_bit, second_bit = divmod(self._compute_hash(pair) % 4096, 64)
            bits |= 1 << first_bit | 1 << second_bit
        return bits


def get_history_hash(inputs: bytes) -> int:
    """Return the hash of the messages before the last turn, or 0 if there are none."""
    return int(_INPUTS.unpack(inputs)[1]) if inputs else 0


def get_attachments_hash(inputs: bytes) -> int:
    """Return the hash of the attachments, or 0 if there are none."""
    return int(_INPUTS.unpack(inputs)[5]) if inputs else 0
