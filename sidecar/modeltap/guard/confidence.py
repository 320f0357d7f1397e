"""Aggregate the checks' scores into a confidence and an action."""

from modeltap.config.guard import Weights
from modeltap.records.guard import Action, Check, Verdict

PASS_THRESHOLD, FLAG_THRESHOLD = 0.8, 0.5
DRIFT_THRESHOLD = 0.7  # a lower drift score caps the confidence
LOW_SCORE_CAP = 0.79


def compute_verdict(checks: tuple[Check, ...], weights: Weights) -> Verdict:
    scores = {check.name: check.score for check in checks if check.score is not None}
    if not scores:
        return Verdict(confidence=None, action="unchecked", checks=checks)
    total_weight = sum(getattr(weights, name) for name in scores)
    mean = sum(getattr(weights, name) * score for name, score in scores.items()) / total_weight
    confidence = round(min(mean, *(_get_confidence_cap(*pair) for pair in scores.items())), 4)
    action: Action = (
        "pass"
        if confidence >= PASS_THRESHOLD
        else "flag"
        if confidence >= FLAG_THRESHOLD
        else "block"
    )
    if action == "pass" and get_errored_checks(checks):  # one of them might have failed
        return Verdict(confidence=confidence, action="unchecked", checks=checks)
    return Verdict(confidence=confidence, action=action, checks=checks)


def get_errored_checks(checks: tuple[Check, ...]) -> set[str]:
    """Return the names of the checks that applied but produced no score."""
    return {check.name for check in checks if check.status not in ("scored", "skipped")}


def _get_confidence_cap(name: str, score: float) -> float:
    """Return the upper bound that `score` puts on the confidence."""
    if name in ("schema", "rules") or (name == "drift" and score < DRIFT_THRESHOLD):
        return score
    return LOW_SCORE_CAP if score < FLAG_THRESHOLD else 1
