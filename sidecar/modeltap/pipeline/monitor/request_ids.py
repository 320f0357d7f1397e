"""Selects the provider request IDs that a finding keeps as examples."""

from modeltap.records import Finding, Observation

MAX_REQUEST_IDS = 5


def select_request_ids(finding: Finding, observation: Observation) -> tuple[str, ...]:
    """`observation` is the call on which a detector opened or updated `finding`."""
    request_ids, new_id = finding.request_ids, observation.request_id
    is_needed = new_id and len(request_ids) < MAX_REQUEST_IDS and new_id not in request_ids
    return (
        (*request_ids, new_id) if is_needed and _is_affected(finding, observation) else request_ids
    )


def _is_affected(finding: Finding, observation: Observation) -> bool:
    if finding.kind == "defect":
        return bool(observation.reply and observation.reply.defects)
    model_id = observation.response_model.rpartition("/")[2]  # without a vendor prefix
    return all(
        model_id in {value.rpartition("/")[2] for value in str(delta.after).split(", ")}
        for delta in finding.change.moved
        if delta.name == "response_model"
    )
