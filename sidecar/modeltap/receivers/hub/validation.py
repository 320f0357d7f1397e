"""Validate untrusted observations. A valid one is safe input for any detector."""

import re
from contextlib import suppress
from operator import attrgetter

import numpy as np
from msgspec import DecodeError, Struct, msgpack, structs

from modeltap.dialects.values import MAX_TOKENS
from modeltap.features.extractor import MAX_TOOLS
from modeltap.features.inputs import INPUTS
from modeltap.features.setup import HASH_BITS, PARTS, TEMPLATE_BITS
from modeltap.records import Observation
from modeltap.records.observation import MAX_LABELS, OBSERVATION_VERSION

# Each is well above what a sidecar sends.
MAX_BYTES = 32 << 10
MAX_NAME_CHARS = 512
MAX_SKETCH_BYTES = 4096
MAX_COUNT = 1 << 40
MAX_SECONDS = 7 * 86400  # of one call
# Allow for clock skew, and for a sidecar that buffered over a weekend.
MAX_AHEAD, MAX_AGE = 600, 3 * 86400

SETUP_BYTES = (TEMPLATE_BITS + len(PARTS) * HASH_BITS) // 8
TRACE_ID, REASON = re.compile(r"([0-9a-f]{32})?"), re.compile(r"[a-z0-9_]{0,40}")

_DECODE_ERRORS = DecodeError, UnicodeDecodeError, RecursionError
_SKETCH_TYPE = np.dtype("<u2")
_get_names = attrgetter(
    *("key_id", "sender", "response_model", "fingerprint", "segment"),
    *("deployment", "backend", "pinned_to", "error"),
)


class RejectedError(Exception):
    """Its argument is the `reason` label of the rejection counter."""


class _Versioned(Struct):
    version: int = OBSERVATION_VERSION


_decode, _decode_version = msgpack.Decoder(Observation).decode, msgpack.Decoder(_Versioned).decode


def decode_observation(body: bytes, now: float) -> Observation:
    """Other versions are accepted if the schema matches. Detectors never mix their sketches."""
    if len(body) > MAX_BYTES:
        raise RejectedError("too_large")
    try:
        observation = _decode(body)
    except _DECODE_ERRORS:
        raise _build_format_error(_get_version(body)) from None
    if observation.source or not _has_valid_features(observation):  # only the hub sets `source`
        raise _build_format_error(observation.version)
    return validate_metadata(observation, now)


def validate_metadata(observation: Observation, now: float) -> Observation:
    """Check what a call's reporter controls. Return `observation` with a time not after `now`."""
    if not _has_valid_metadata(observation):
        raise _build_format_error(observation.version)
    if not now - MAX_AGE <= observation.time <= now + MAX_AHEAD:
        raise RejectedError("clock")
    return structs.replace(observation, time=now) if observation.time > now else observation


def _get_version(body: bytes) -> int:
    with suppress(*_DECODE_ERRORS):
        return _decode_version(body).version
    return OBSERVATION_VERSION


def _build_format_error(version: int) -> RejectedError:
    return RejectedError("malformed" if version == OBSERVATION_VERSION else "version")


def _has_valid_metadata(observation: Observation) -> bool:
    """Ranges are written so that NaN is outside them."""
    return bool(
        observation.sender
        and _are_valid_names(_get_names(observation) + structs.astuple(observation.stream))
        and TRACE_ID.fullmatch(observation.trace_id)
        and REASON.fullmatch(observation.unread)
        and 0 <= observation.sequence <= MAX_COUNT
        and 0 <= (observation.output_tokens or 0) <= MAX_TOKENS
        and 0 <= (observation.duration or 0) <= MAX_SECONDS
        and 0 <= (observation.time_to_first_chunk or 0) <= MAX_SECONDS
    )


def _has_valid_features(observation: Observation) -> bool:
    request, reply = observation.request, observation.reply
    if observation.error or observation.unread:
        return not (request or reply)
    if not (request and reply):
        return False
    counts = request.chars, *structs.astuple(reply.shape)
    return (
        min(counts) >= 0
        and sum(counts) <= MAX_COUNT
        and len(request.setup) == SETUP_BYTES
        and len(reply.tools) <= MAX_TOOLS
        and len(request.inputs) in (0, INPUTS.itemsize)
        and len(reply.labels) <= MAX_LABELS
        and _are_valid_names(
            (request.language, *reply.tools, *[label.name for label in reply.labels])
        )
        and _is_valid_sketch(request.question)
        and (not request.undated_question or _is_valid_sketch(request.undated_question))
        and _is_valid_sketch(reply.sketch)
    )


def _are_valid_names(names: tuple[str, ...]) -> bool:
    """The total length is faster to compute, and usually decides."""
    return len("".join(names)) <= MAX_NAME_CHARS or max(map(len, names)) <= MAX_NAME_CHARS


def _is_valid_sketch(sketch: bytes) -> bool:
    """A sketch is strictly increasing 2-byte hashes, so that none counts twice."""
    if len(sketch) % 2 or not 0 < len(sketch) <= MAX_SKETCH_BYTES:
        return False
    hashes = np.frombuffer(sketch, _SKETCH_TYPE)
    return not np.count_nonzero(hashes[1:] <= hashes[:-1])
