"""Counts a call once when it is reported twice: resent, or by both a framework and an SDK."""

from collections import OrderedDict

from msgspec import Struct

from modeltap.records import Call

MAX_KEYS = 200_000  # up to three a call


class CallIdentity(Struct, frozen=True, array_like=True, gc=False):
    """Hashes are 0 if absent, and valid only in this process. It contains no text."""

    span: int
    parent: int
    response: int
    start_time: float
    end_time: float
    output_tokens: int | None


def build_identity(call: Call) -> CallIdentity | None:
    """Return None if `call` has no ID, in which case it is never a duplicate."""
    answer, parent, response = call.answer, 0, 0
    if call.span_id:
        span = hash((call.trace_id, call.span_id))
        parent = hash((call.trace_id, call.parent_span_id)) if call.parent_span_id else 0
        response = hash((call.trace_id, answer.id, "response")) if answer.id else 0
    elif answer.id:  # a cache repeats the ID, but at a later time
        span = hash((answer.id, call.time, call.prompt.model, call.prompt.last_turn, answer.text))
    else:
        return None
    end_time = call.time + (call.duration or 0)
    return CallIdentity(span, parent, response, call.time, end_time, answer.usage.output)


class CallDeduplicator:
    """Accepts the first report of each call, and remembers the latest `max_keys` keys.

    Submit reports in order of end time where possible. The innermost span then wins, and that is
    the one that names the model that answered.
    """

    def __init__(self, max_keys: int = MAX_KEYS) -> None:
        self._max_keys = max_keys
        # A span's key maps to None if it was rejected. The complement maps to one of its children.
        self._identities: OrderedDict[int, CallIdentity | None] = OrderedDict()

    def is_duplicate(self, identity: CallIdentity) -> bool:
        """Record `identity`, and return whether its call was already accepted."""
        identities = self._identities
        if identity.span in identities:
            return True
        child, parent = identities.get(~identity.span), identities.get(identity.parent)
        other = identities.get(identity.response)
        is_duplicate = (
            _has_same_usage(identity, child)
            or _has_same_usage(identity, parent)
            or bool(other and _has_time_overlap(identity, other))
        )
        identities[identity.span] = None if is_duplicate else identity
        if identity.parent:  # even for a duplicate, since wrappers can be nested
            identities[~identity.parent] = identity
        if identity.response:
            identities[identity.response] = identity
        while len(identities) > self._max_keys:
            identities.popitem(last=False)
        return is_duplicate


def _has_same_usage(identity: CallIdentity, other: CallIdentity | None) -> bool:
    """A span with other usage is another call, such as a tool's, that started inside this one."""
    if other is None:
        return False
    counts = identity.output_tokens, other.output_tokens
    return not all(counts) or counts[0] == counts[1]


def _has_time_overlap(identity: CallIdentity, other: CallIdentity) -> bool:
    return identity.start_time < other.end_time and other.start_time < identity.end_time
