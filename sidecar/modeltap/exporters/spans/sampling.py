"""W3C trace context, and the samplers that OTEL_TRACES_SAMPLER names."""

import logging
import os
import random
import re

from msgspec import Struct

from modeltap.util.otlp.environment import get_number

log = logging.getLogger(__name__)

SAMPLED_FLAG, RANDOM_TRACE_ID_FLAG = 1, 2
DEFAULT_SAMPLER, PARENT_BASED_PREFIX = "parentbased_always_on", "parentbased_"
FIXED_RATIOS = {"always_on": 1.0, "always_off": 0.0}
RATIO_SAMPLER = "traceidratio"
# Version ff and IDs of all zeros are invalid. Only versions after 00 may have more fields.
_TRACEPARENT = re.compile(
    r"(?:00|(?!00|ff)(?P<later_version>[0-9a-f]{2}))-(?!0{32})(?P<trace_id>[0-9a-f]{32})"
    r"-(?!0{16})(?P<span_id>[0-9a-f]{16})-(?P<flags>[0-9a-f]{2})(?(later_version)(?:-.*)?)"
)


class SpanContext(Struct, frozen=True):
    trace_id: bytes
    span_id: bytes
    flags: int

    @property
    def is_sampled(self) -> bool:
        return bool(self.flags & SAMPLED_FLAG)

    def format_traceparent(self) -> str:
        return f"00-{self.trace_id.hex()}-{self.span_id.hex()}-{self.flags:02x}"


def parse_traceparent(header: str) -> SpanContext | None:
    if not (match := _TRACEPARENT.fullmatch(header.strip(" \t"))):
        return None
    trace_id, span_id, flags = map(bytes.fromhex, match.group("trace_id", "span_id", "flags"))
    return SpanContext(trace_id, span_id, flags[0])


class Sampler:
    def __init__(self) -> None:
        name = os.environ.get("OTEL_TRACES_SAMPLER", "").lower() or DEFAULT_SAMPLER
        if name.removeprefix(PARENT_BASED_PREFIX) not in {*FIXED_RATIOS, RATIO_SAMPLER}:
            log.warning("OTEL_TRACES_SAMPLER %r is unknown, so %s applies", name, DEFAULT_SAMPLER)
            name = DEFAULT_SAMPLER
        self._follows_parent = name.startswith(PARENT_BASED_PREFIX)
        ratio = FIXED_RATIOS.get(name.removeprefix(PARENT_BASED_PREFIX))
        self._bound = round((_get_ratio() if ratio is None else ratio) * 2**64)

    def create_span_context(self, parent: SpanContext | None) -> SpanContext:
        """A ratio applies to the trace ID's low 64 bits, so that every service decides alike."""
        trace_id = parent.trace_id if parent else random.randbytes(16)
        if parent and self._follows_parent:
            is_sampled = parent.is_sampled
        else:
            is_sampled = int.from_bytes(trace_id[8:]) < self._bound
        random_flag = parent.flags & RANDOM_TRACE_ID_FLAG if parent else RANDOM_TRACE_ID_FLAG
        return SpanContext(trace_id, random.randbytes(8), random_flag | SAMPLED_FLAG * is_sampled)


def _get_ratio() -> float:
    if 0 <= (ratio := get_number("OTEL_TRACES_SAMPLER_ARG", float, 1.0)) <= 1:
        return ratio
    log.warning("OTEL_TRACES_SAMPLER_ARG must be from 0 to 1, so 1 applies")
    return 1.0
