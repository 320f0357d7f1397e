"""Selects independent calls, and reduces each to the features that are counted."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import Self
from zlib import crc32

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from modeltap.detectors.sketch_format import get_sketch_format, select_format
from modeltap.features.inputs import INPUTS
from modeltap.features.sketch import FAMILY_BITS
from modeltap.records import Observation
from modeltap.util.bounded_dict import put_bounded

# The first two families of an answer's sketch: opening and ending, and layout. The other two
# follow the subject more than the model.
ANSWER_HASHES = 2 << FAMILY_BITS
MAX_TRACKED_KEYS = 1200  # three a call
_SIZE_FEATURES = np.arange(64, dtype="<u2").tobytes()  # one for each half octave that is exceeded


class Sample(Struct, frozen=True, array_like=True, gc=False):
    time: float
    trace_id: str
    answer: bytes  # sorted 16-bit hashes below ANSWER_HASHES
    request: bytes  # 16-bit hashes
    setup: bytes  # a bit vector
    stratum: int = 0

    @classmethod
    def from_observation(cls, observation: Observation) -> Self:
        request, reply = observation.request, observation.reply
        assert request
        assert reply
        style_count = bisect_left(memoryview(reply.sketch).cast("H"), ANSWER_HASHES)
        categories = (
            f"language {request.language}",
            f"segment {observation.segment}",
            f"backend {observation.requested_backend}",
            f"turn {observation.turn_index}",
            # A classifier's label identifies the kind of request better than its words do.
            *[f"label {label.value}" for label in reply.labels[:1]],
        )
        request_hashes = [
            request.question,
            _SIZE_FEATURES[: 2 * int(2 * math.log2(request.chars + 1))],
            *[crc32(category.encode()).to_bytes(4)[:2] for category in categories],
        ]
        return cls(
            observation.time,
            observation.trace_id,
            reply.sketch[: 2 * style_count],
            b"".join(request_hashes),
            request.setup + request.inputs.ljust(INPUTS.itemsize, b"\0"),  # old sidecars send none
        )


class Batch(Struct):
    """Samples that are not counted yet. A setup is stored only where it changes."""

    samples: list[Sample] = []
    last_setup: bytes = b""
    byte_count: int = 0

    def add_sample(self, sample: Sample) -> None:
        if sample.setup == self.last_setup:
            sample = structs.replace(sample, setup=b"")
        else:
            self.last_setup = sample.setup
        self.samples.append(sample)
        self.byte_count += len(sample.answer) + len(sample.request) + len(sample.setup)

    def restore_samples(self) -> list[Sample]:
        setup = b""
        return [structs.replace(s, setup=(setup := s.setup or setup)) for s in self.samples]


class Sampler(Struct):
    sketch_format: str = ""  # the `key_id` and `version` of the selected calls
    other_format_lead: int = 0
    recent_keys: dict[int, None] = {}  # of requests, answers and conversations, oldest first

    def update_format(self, observation: Observation) -> bool:
        """Return whether another format took over, which invalidates all earlier samples."""
        old_format = self.sketch_format
        self.sketch_format, self.other_format_lead = select_format(
            old_format, self.other_format_lead, get_sketch_format(observation)
        )
        return self.sketch_format != old_format

    def select_call(self, observation: Observation) -> bool:
        """Select each conversation's first turn that is neither a retry nor a cached answer."""
        request, reply = observation.request, observation.reply
        if not (request and reply) or get_sketch_format(observation) != self.sketch_format:
            return False
        conversation_key = -observation.conversation
        if conversation_key in self.recent_keys:
            self._record_key(conversation_key)
            return False
        is_repeat = self._record_key(request.whole >> 31) | self._record_key(reply.whole >> 31)
        if is_repeat or request.follows_tool:
            return False
        if conversation_key:
            self._record_key(conversation_key)
        return True

    def _record_key(self, key: int) -> bool:
        """Return whether `key` was already recorded."""
        is_recorded = key in self.recent_keys
        put_bounded(self.recent_keys, key, None, MAX_TRACKED_KEYS)
        return is_recorded


def flatten_hashes(sketches: Sequence[bytes]) -> tuple[NDArray[np.int32], NDArray[np.uint16]]:
    """Return the index in `sketches` of each hash, and the hashes."""
    rows = np.arange(len(sketches), dtype=np.int32).repeat([len(s) // 2 for s in sketches])
    return rows, np.frombuffer(b"".join(sketches), "<u2")
