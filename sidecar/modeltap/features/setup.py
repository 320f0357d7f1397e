"""A sketch of the application's configuration: its system prompt, tools, parameters and SDK.

It is a bit vector. The bits of a template's fixed text are set in every call, those of its
variables vary between calls, and an edit sets or clears some permanently.
"""

import struct
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from modeltap.features.dates import split_template
from modeltap.features.sketch import MIX, hash_bigrams
from modeltap.features.tokens import MAX_CHARS, Tokenizer, truncate_middle
from modeltap.records import Call
from modeltap.util.interning import intern_text

TEMPLATE_BITS, HASH_BITS = 4096, 32
# The labels of the hashes that follow the template's bits.
PARTS = (
    "prompt template",
    "tools",
    "token limit",
    "sampling parameters",
    "SDK",
    "modeltap phrase lists",
    "gateway deployment",
)
_HASHES = struct.Struct(f"<{len(PARTS)}I")


class SetupSketcher:
    def __init__(
        self, tokenize: Tokenizer, compute_hash: Callable[..., int], phrases: object
    ) -> None:
        self._tokenize, self._compute_hash, self._phrases = tokenize, compute_hash, repr(phrases)
        # Most calls repeat a recent value of each part.
        self._get_template_bits = lru_cache(maxsize=32)(self._sketch_template)
        self._get_middle_hash = lru_cache(maxsize=8)(self._hash_middle)
        self._get_hashes = lru_cache(maxsize=32)(self._hash_parts)

    def __call__(self, call: Call) -> bytes:
        prompt = call.prompt
        system, parameters = intern_text(prompt.system), prompt.parameters.copy()
        parameters.pop("seed", None)
        if prompt.steering:
            parameters["steering"] = self._compute_hash(prompt.steering)
        return self._get_template_bits(truncate_template(system)) + self._get_hashes(
            self._get_middle_hash(system if len(system) > MAX_CHARS else ""),
            intern_text(prompt.tools),
            prompt.wants_json,
            parameters.pop("max_tokens", None),
            tuple(sorted(parameters.items())),
            call.sdk,
            self._phrases,
            (call.deployment, call.fell_back),
        )

    def _sketch_template(self, template: str) -> bytes:
        pairs = hash_bigrams(self._tokenize(split_template(template)[0]).hashes)
        bits = np.zeros(TEMPLATE_BITS, bool)
        bits[(pairs * MIX >> 32).astype(np.intp) & (TEMPLATE_BITS - 1)] = True
        return np.packbits(bits).tobytes()

    def _hash_middle(self, system: str) -> int:
        """The truncated middle is hashed in whole lines: a variable at either end shifts it."""
        middle = system[MAX_CHARS // 2 : -MAX_CHARS // 8]
        return self._compute_hash(middle.partition("\n")[2].rpartition("\n")[0])

    def _hash_parts(self, middle_hash: int, tools: bytes, wants_json: bool, *rest: object) -> bytes:
        parts = middle_hash, self._compute_hash(tools, str(wants_json)), *rest
        return _HASHES.pack(*[self._compute_hash(repr(part)) % (1 << HASH_BITS) for part in parts])


def truncate_template(system: str) -> str:
    """Return the part of `system` that is sketched word by word."""
    return intern_text(truncate_middle(system, MAX_CHARS))
