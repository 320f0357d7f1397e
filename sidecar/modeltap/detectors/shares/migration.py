"""Converts state version 1, which stored each model ID's run lengths and no counts."""

from typing import Any

from modeltap.detectors.shares.shift import Shift
from modeltap.detectors.shares.tracker import BASELINE_CALLS, ShareTracker
from modeltap.stats.shares import ShareTest, scale_counts

_LONGEST_RUN_INDEX, _STATUS_INDEX = 2, 3  # in a stored record


def list_ids_with_status(state: dict[str, Any], status: str) -> list[str]:
    return [key for key, record in state["records"].items() if record[_STATUS_INDEX] == status]


def migrate_tracker(state: dict[str, Any]) -> ShareTracker:
    stored_shift = state["visit"]
    counts = _estimate_counts(state, excluded_ids=stored_shift["strangers"] if stored_shift else [])
    tracker = ShareTracker(
        test=ShareTest.from_counts(counts), accepted=list_ids_with_status(state, "welcome")
    )
    if stored_shift:
        tracker.shift = Shift(
            values=stored_shift["strangers"],
            baseline=counts,
            began=stored_shift["began"],
            is_confirmed=not stored_shift["in_doubt"],
            splits_conversation=not stored_shift["in_doubt"],  # version 1 counted every call
            hit_count=stored_shift["calls"],
            call_count=stored_shift["calls"] + stored_shift["lulls"],
            idle_call_count=stored_shift["lull"],
        )
        if tracker.shift.is_confirmed:
            tracker.test = ShareTest()
    return tracker


def _estimate_counts(state: dict[str, Any], excluded_ids: list[str]) -> dict[str, int]:
    """Run lengths give rough shares, so they get the weight of only BASELINE_CALLS samples."""
    current_runs = {state["settled"]: BASELINE_CALLS, state["latest"]: state["run"]}
    weights = {
        key: max(record[_LONGEST_RUN_INDEX], current_runs.get(key, 1), 1)
        for key, record in state["records"].items()
        if key not in excluded_ids
    }
    counts = scale_counts(weights, min(max(state["calls"], 1), BASELINE_CALLS))
    if state["latest"] in counts:
        counts[state["latest"]] = max(counts[state["latest"]], state["run"])
    return counts
