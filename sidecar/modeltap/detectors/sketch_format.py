"""Sketches can be compared only in one format: one `key_id` and `version`."""

from modeltap.records import Observation

# Another format takes over once its calls lead by TAKEOVER_LEAD. A call in the current format
# subtracts CURRENT_FORMAT_WEIGHT from that lead.
TAKEOVER_LEAD, CURRENT_FORMAT_WEIGHT = 200, 3


def get_sketch_format(observation: Observation) -> str:
    return f"{observation.key_id}/{observation.version}"


def select_format(current_format: str, other_lead: int, call_format: str) -> tuple[str, int]:
    """Return `current_format` and `other_lead` as they are after a call in `call_format`."""
    if call_format == current_format:
        return current_format, max(other_lead - CURRENT_FORMAT_WEIGHT, 0)
    if current_format and other_lead + 1 < TAKEOVER_LEAD:
        return current_format, other_lead + 1
    return call_format, 0
